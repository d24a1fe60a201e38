# `make help` lists the targets, and docs/installing.md the variables.

BUILD ?= build
CFLAGS ?= -O2 -g

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:
MAKEFLAGS += --no-print-directory

include mk/deps.mk
include mk/toolchain.mk
include mk/cuda.mk
include mk/library.mk
include mk/tools.mk
include mk/install.mk
include mk/examples.mk
include mk/test.mk
include mk/test_gpu.mk
include mk/harden.mk
include mk/traces.mk
include mk/checkpoints.mk
include mk/bench.mk
include mk/mpi.mk
include mk/abi.mk
include mk/python.mk
include mk/gpu_check.mk
include mk/gpu_report.mk
include mk/oldest_cuda.mk
include mk/lint.mk

.PHONY: clean help
clean: ## remove everything that was built
	rm -rf $(BUILD)

help: ## list the targets
	@sed -n 's/^\([a-z_.-]*\):.* ## /\1|/p' Makefile mk/*.mk | sort | \
	    awk -F'|' '{ printf "  %-22s %s\n", $$1, $$2 }'

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
