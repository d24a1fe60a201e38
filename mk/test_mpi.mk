# The tests of sharding.

# Criterion runs each test in a new process, which MPI does not allow, so these always take the
# built-in runner, and objects of their own.
rank_objects = $(patsubst %.c,$(BUILD)/obj/mpi/%.o,$(1))
RANK_TESTS := $(call rank_objects,$(filter-out %/over_mpi.c,$(wildcard tests/mpi/*.c)) tests/runner/runner.c \
    $(addprefix tests/support/,counting_allocator.c expect.c numbers.c))

$(BUILD)/obj/mpi/%.o: %.c $(SETTINGS_FILE) | need-mpi
	$(SAY)
	$(Q)$(COMPILE) -Wno-double-promotion -Itests -Itests/runner $(MPI_FLAGS) $(NCCL_FLAGS) -c $< -o $@

$(BUILD)/test-mpi: $(call rank_objects,$(wildcard tests/mpi/cpu/*.c) tests/support/device_cpu.c)
$(BUILD)/test-mpi-cuda: $(call rank_objects,$(wildcard tests/mpi/gpu/*.c) tests/support/device_cuda.c)
$(BUILD)/test-mpi $(BUILD)/test-mpi-cuda: $(RANK_TESTS) $(call rank_objects,tests/mpi/over_mpi.c) \
    $(BUILD)/liboptim_mpi.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_MPI) $(if $(filter %-cuda,$@),$(CUDA_LIBS)) -o $@

.PHONY: test-mpi
test-mpi: all mpi $(addprefix $(BUILD)/,test-mpi fashion_mnist fashion_mnist_mpi bench-mpi) | need-pkg-config need-cmake need-c++ ## test sharding on 1 to 4 ranks
	@MAKE='$(MAKE_COMMAND)' MPICC='$(MPICC)' MPIRUN='$(MPIRUN)' tests/mpi/run.sh $(BUILD)
	@$(DOCS_TOOLS) MPIRUN='$(MPIRUN)' tests/docs/check.sh $(MPI_PAGES)

# Open MPI itself leaks. The tests count the library's allocations instead.
.PHONY: test-mpi-unit test-mpi-sanitize
test-mpi-unit: $(BUILD)/test-mpi
	@ASAN_OPTIONS=detect_leaks=0 MPIRUN='$(MPIRUN)' tests/mpi/run.sh $(BUILD) 3

test-mpi-sanitize: ## run the sharded tests on 3 ranks under ASan and UBSan
	+$(MAKE) BUILD=$(BUILD)/sanitize CUDA=0 RUNNER=builtin CFLAGS='$(SANITIZE)' test-mpi-unit

# Open MPI 4 has no sessions. It is installed first, so that it stays what `mpicc` means.
.PHONY: test-mpich
test-mpich: $(BUILD)/liboptim.so | need-mpi ## run a sharded step under MPICH, on a session's communicator
	@$(PROVIDE) mpich
	$(Q)mpicc.mpich $(LANGUAGE) -Wall -Wextra -Werror src/dist/transport/mpi/adapter.c tests/mpi/mpich/session.c \
	    $(USE_LIBRARY) -o $(BUILD)/test-mpich
	timeout 60 mpirun.mpich -launcher fork -hosts localhost -n 2 $(BUILD)/test-mpich | grep 'the weight is 0.999'
