# Making the files in tests/data. They are committed, so no other target needs these.

# TRACE_PYTHON names a Python that already has tests/traces/requirements.txt.
TRACE_VENV := $(BUILD)/trace-venv
TRACE_PYTHON ?= $(TRACE_VENV)/bin/python
TRACE_SETUP := $(call env_for,$(TRACE_PYTHON),$(TRACE_VENV))
$(TRACE_VENV)/installed: tests/traces/requirements.txt

# A process for each script, since PyTorch and Paddle bring their own OpenMP runtimes.
.PHONY: traces
traces: $(TRACE_SETUP) | need-python ## record tests/data again from the other frameworks
	$(Q)for script in $(patsubst %,tests/traces/%_*.py,torch paddle keras optax megatron); do \
	    $(TRACE_PYTHON) $$script || exit; \
	done

SAMPLE_SOURCES := tests/tools/checkpoint_samples.c $(SUPPORT_SOURCES) tests/support/device_cpu.c
$(call objects,$(SAMPLE_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/write-samples: $(call objects,$(SAMPLE_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(RUNNER_LIBS_criterion) -o $@

# Not into tests/data: the files there stay as they were first written.
.PHONY: checkpoint-samples
checkpoint-samples: $(BUILD)/write-samples ## write a checkpoint of each format to the build folder
	$< $(BUILD)/sample_
