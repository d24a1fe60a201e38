# The tests of sharding on GPUs. MPI starts their ranks.

NCCL_TESTS := $(call rank_objects,tests/nccl/over_nccl.c tests/nccl/test_nccl.c tests/mpi/gpu/test_gpus.c \
    tests/support/device_cuda.c $(if $(CUDA_STAND_IN),$(wildcard tests/nccl/emulated/*.c)))

$(BUILD)/test-nccl: $(RANK_TESTS) $(NCCL_TESTS) $(BUILD)/liboptim_nccl.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_NCCL) $(MPI_LIBS) -o $@

# It needs no MPI.
$(call objects,tests/nccl/own_messages.c): TEST_FLAGS += $(NCCL_FLAGS)
$(BUILD)/test-nccl-own-messages: $(call objects,tests/nccl/own_messages.c $(SUPPORT_SOURCES) \
    $(RUNNER_SOURCES_$(RUNNER)) tests/support/device_cuda.c) $(BUILD)/liboptim_nccl.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_NCCL) $(RUNNER_LIBS_$(RUNNER)) -ldl -o $@

NCCL_PROGRAMS := $(addprefix $(BUILD)/,cuda_loop_nccl bench-nccl test-nccl-own-messages)
GPU_RANK_TESTS := $(addprefix $(BUILD)/,test-nccl test-mpi-cuda)

.PHONY: test-nccl-emulated test-nccl-programs test-nccl-install test-nccl-real
test-nccl-emulated: | need-c++ need-mpi ## test sharding on 1 to 4 emulated GPUs, with a stand-in for NCCL
	+$(EMULATED_MAKE) test-nccl-programs
	@MPIRUN='$(MPIRUN)' tests/nccl/run.sh $(EMULATED)

test-nccl-programs: $(NCCL_PROGRAMS) $(GPU_RANK_TESTS)

# Where there is no NCCL, this takes conda-forge's.
FETCHED_NCCL := $(CACHE)/nccl
$(FETCHED_NCCL)/ready: CONDA_PACKAGES = nccl

test-nccl-install: ## build, link and install liboptim_nccl with the real NCCL, which needs no GPU
	+if $(FINDS_NCCL); then $(MAKE) test-nccl-real; \
	    else $(MAKE) $(FETCHED_NCCL)/ready && $(MAKE) NCCL_HOME=$(FETCHED_NCCL) test-nccl-real; fi

test-nccl-real: all nccl test-nccl-programs | need-pkg-config need-cmake
	@MAKE='$(MAKE_COMMAND)' CUDAToolkit_ROOT='$(CUDA_ROOT)' tests/nccl/install.sh $(BUILD) '$(NCCL_FOLDER)'
