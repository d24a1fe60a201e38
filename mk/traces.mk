# The traces are committed, so no other target needs the frameworks.

# TRACE_PYTHON names a Python that already has tests/traces/requirements.txt.
TRACE_VENV := $(BUILD)/trace-venv
TRACE_PYTHON ?= $(TRACE_VENV)/bin/python
TRACE_SETUP := $(if $(filter $(TRACE_VENV)/%,$(TRACE_PYTHON)),$(TRACE_VENV)/installed)

$(TRACE_VENV)/installed: tests/traces/requirements.txt | need-python
	python3 -m venv $(TRACE_VENV)
	$(TRACE_VENV)/bin/python -m pip install --quiet -r $<
	touch $@

# A process for each script, since PyTorch and Paddle bring their own OpenMP runtimes.
.PHONY: traces
traces: $(TRACE_SETUP) | need-python ## record tests/data again from the other frameworks
	$(Q)for script in $(patsubst %,tests/traces/%_*.py,torch paddle keras optax megatron); do \
	    $(TRACE_PYTHON) $$script || exit; \
	done
