# The check on real hardware, and its rehearsal on the emulator.

# A folder of its own, since it needs no Criterion and so has other settings.
GPU_CHECK = MAKE='$(MAKE_COMMAND)' $(CUDA_ROOT:%=CUDA_BIN=%/bin) scripts/gpu-check.sh $(BUILD)/gpu-check

.PHONY: gpu-check gpu-check-rehearsal gpu-check-programs
gpu-check: ## check and time the CUDA backend on a GPU, offline; honours STAGES, OUT and PYTHON
	@$(GPU_CHECK)

gpu-check-rehearsal: $(if $(PYTHON),,$(PYTHON_SETUP)) | need-c++ ## run what gpu-check can with the emulator for a GPU
	+$(EMULATED_MAKE) gpu-check-programs
	@tests/scripts/bare_machine.sh env PYTHON='$(or $(PYTHON),$(PYTHON_ENV)/bin/python)' \
	    $(GPU_CHECK) $(EMULATED)
	@tests/scripts/gpu_programs.sh $(BUILD)/gpu-check $(EMULATED)

# The folder of a package that PYTHON has.
python_folder = $(shell $(BUILD_PYTHON) -c 'import importlib.util as u; print(*u.find_spec("$(1)").submodule_search_locations)' 2>/dev/null)

# Offline, the Python package takes dlpack.h from PyTorch. Without PyTorch nothing would use it.
TORCH_DLPACK = $(addsuffix /include/ATen,$(call python_folder,torch))

# Where the system has no NCCL, PyTorch has brought one. scripts/on-this-machine.sh needs Open MPI.
SYSTEM_NCCL = $(shell $(FINDS_NCCL) && echo yes)
PYTORCHS_NCCL = $(if $(SYSTEM_NCCL),,$(call python_folder,nvidia.nccl))
HAS_NCCL = $(SYSTEM_NCCL)$(PYTORCHS_NCCL)
HAS_MPI = $(shell $(MPIRUN) --version 2>&1 | grep -q 'Open MPI' && DEPS=no scripts/deps.sh mpi 2>/dev/null && echo yes)
GPU_CHECK_PROGRAMS = $(TOOLS) test-cuda print-digests print-digests-cuda cuda_loop bench-memory \
    $(if $(HAS_NCCL),cuda_loop_nccl bench-nccl test-nccl-own-messages) \
    $(if $(HAS_MPI),test-mpi-cuda $(if $(HAS_NCCL),test-nccl))

# In one call, so that with -k none of them needs another to have been built.
gpu-check-programs:
	+$(MAKE) $(PYTORCHS_NCCL:%=NCCL_HOME=%) $(GPU_CHECK_PROGRAMS:%=$(BUILD)/%) \
	    $(if $(TORCH_DLPACK),DLPACK_INCLUDE='$(or $(DLPACK_INCLUDE),$(TORCH_DLPACK))' $(PYTHON_PACKAGE))
