# `make help` lists the targets, and docs/installing.md the variables.

BUILD ?= build
CFLAGS ?= -O2 -g

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:
MAKEFLAGS += --no-print-directory

# In this order, since each file uses variables of those before it.
include $(patsubst %,mk/%.mk,deps flags toolchain library install examples python test test_gpu \
    test_release bench lint)

.PHONY: clean help
clean: ## remove everything that was built
	rm -rf $(BUILD)

help: ## list the targets
	@sed -n 's/^\([a-z_.-]*\):.* ## /\1|/p' Makefile mk/*.mk | sort | \
	    awk -F'|' '{ printf "  %-22s %s\n", $$1, $$2 }'

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
