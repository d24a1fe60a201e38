# The check on real hardware, and its rehearsal on the emulator.

# A folder of its own, since it needs no Criterion and so has other settings.
GPU_CHECK = MAKE='$(MAKE_COMMAND)' $(CUDA_ROOT:%=CUDA_BIN=%/bin) scripts/gpu-check.sh $(BUILD)/gpu-check

.PHONY: gpu-check gpu-check-rehearsal gpu-check-programs
gpu-check: ## check and time the CUDA backend on a GPU, offline; honours OUT and PYTHON
	@$(GPU_CHECK)

gpu-check-rehearsal: $(if $(PYTHON),,$(PYTHON_SETUP)) | need-c++ ## run what gpu-check can with the emulator for a GPU
	+$(EMULATED_MAKE) gpu-check-programs
	@tests/scripts/bare_machine.sh env PYTHON='$(or $(PYTHON),$(PYTHON_ENV)/bin/python)' \
	    $(GPU_CHECK) $(EMULATED)
	@tests/scripts/gpu_programs.sh $(BUILD)/gpu-check $(EMULATED)

# Offline, the Python package takes dlpack.h from PyTorch. Without PyTorch nothing would use it.
FIND_TORCH := import importlib.util as u; print(*u.find_spec("torch").submodule_search_locations)
TORCH_DLPACK = $(addsuffix /include/ATen,$(shell $(BUILD_PYTHON) -c '$(FIND_TORCH)' 2>/dev/null))

# Those that this machine has the libraries for. scripts/on-this-machine.sh needs Open MPI.
HAS_NCCL = $(shell $(FINDS_NCCL) && echo yes)
HAS_MPI = $(shell $(MPIRUN) --version 2>&1 | grep -q 'Open MPI' && DEPS=no scripts/deps.sh mpi 2>/dev/null && echo yes)
SHARDING_PROGRAMS = $(strip $(if $(HAS_NCCL),cuda_loop_nccl bench-nccl) \
    $(if $(HAS_MPI),test-mpi-cuda $(if $(HAS_NCCL),test-nccl)))

gpu-check-programs: $(addprefix $(BUILD)/,$(TOOLS) test-cuda print-digests print-digests-cuda \
    cuda_loop bench-memory)
	+$(if $(SHARDING_PROGRAMS),$(MAKE) $(SHARDING_PROGRAMS:%=$(BUILD)/%))
	+$(if $(TORCH_DLPACK),$(MAKE) DLPACK_INCLUDE='$(or $(DLPACK_INCLUDE),$(TORCH_DLPACK))' $(PYTHON_PACKAGE))
