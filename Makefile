# `make help` lists the targets, and docs/installing.md the variables.

BUILD ?= build
CFLAGS ?= -O2 -g

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:
MAKEFLAGS += --no-print-directory

# In this order, since each file uses variables of those before it.
include $(patsubst %,mk/%.mk,deps python_env flags toolchain systems cuda library adapters mpi nccl \
    tools install examples python wheel)
include $(patsubst %,mk/%.mk,test digests test_gpu emulator test_builds test_combinations test_large \
    test_growth test_threads test_mpi test_nccl test_programs test_cmake test_python test_data fuzz \
    coverage docs abi)
include $(patsubst %,mk/%.mk,bench gpu_check gpu_report ptx oldest_cuda ports lint)

.PHONY: clean help
clean: ## remove everything that was built
	rm -rf $(BUILD)

help: ## list the targets
	@sed -n 's/^\([a-z_.-]*\):.* ## /\1|/p' Makefile mk/*.mk | sort | \
	    awk -F'|' '{ printf "  %-22s %s\n", $$1, $$2 }'

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
