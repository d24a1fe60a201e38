# Judging the kernels by their machine code, which needs no GPU.

# Not every toolkit has the two programs that read it.
SASS_VENV := $(BUILD)/sass-venv
SASS_SETUP := $(if $(and $(shell command -v cuobjdump),$(shell command -v nvdisasm)),,$(SASS_VENV)/installed $(SASS_VENV)/programs)
WITH_SASS_PROGRAMS = env PATH="$$PATH:$(abspath $(SASS_VENV))/programs"
GPU_REPORT = $(WITH_SASS_PROGRAMS) python3 tools/gpu_report/report.py

$(SASS_VENV)/installed: tools/gpu_report/requirements.txt
$(SASS_VENV)/programs: | $(SASS_VENV)/installed
	ln -sfn $(abspath $(@D))/lib/python*/site-packages/nvidia/cu13/bin $@

.PHONY: gpu-report test-gpu-report
ifeq ($(CUDA),1)
gpu-report: $(BUILD)/liboptim.so $(SASS_SETUP) | need-python ## print each kernel's registers and instructions, and fail on a spill; takes GPU_REPORT_ARGS
	$(Q)$(GPU_REPORT) $< $(GPU_REPORT_ARGS)

test-gpu-report: $(SASS_SETUP) | need-python
	@tests/scripts/gpu_report.sh '$(NVCC)' $(GPU_REPORT)
else
gpu-report test-gpu-report:
	$(error $@ needs a build with CUDA, and so nvcc)
endif
