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

gpu-check-programs: $(addprefix $(BUILD)/,optim-info test-cuda print-digests print-digests-cuda \
    cuda_loop bench-memory liboptim_scan.so)
