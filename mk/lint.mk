# Formatting and static checks.

find_files = $(sort $(shell find $(wildcard $(2)) -type f \( $(1) \)))
CODE_FOLDERS := include src tests bench examples tools python
C_FILES = $(call find_files,-name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh',$(CODE_FOLDERS))
SHELL_FILES = $(call find_files,-name '*.sh',scripts tests) .ci/run
TIDY_SOURCES = $(filter-out src/cpu/loops.c,$(filter %.c,$(C_FILES)))
TIDY_FLAGS = $(LANGUAGE) -fopenmp -Isrc -Itests -Itests/runner -Ibench -Iexamples -Itools \
    -DTEST_DATA='"tests/data"' $(TIDY_EXTRA_FLAGS) $(MPI_FLAGS) \
    $(patsubst -I%,-isystem %,$(shell pkg-config --cflags openblas 2>/dev/null))

LINT_VENV := $(BUILD)/lint-venv
$(LINT_VENV)/ready: scripts/lint-requirements.txt | need-python
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	touch $@

.PHONY: format lint lint-format lint-tidy lint-loops lint-shell lint-python
format: | need-lint ## format the C, C++ and CUDA code
	$(Q)clang-format -i $(C_FILES)

lint: lint-format lint-tidy lint-loops lint-shell lint-python ## run the formatters' checks and the linters

lint-format: | need-lint
	$(Q)clang-format --dry-run --Werror $(C_FILES)

lint-tidy: | need-lint need-clang need-openblas need-zlib need-mpi
	$(Q)printf '%s\n' $(TIDY_SOURCES) | \
	    xargs -P "$$(nproc)" -I{} clang-tidy --quiet {} -- $(TIDY_FLAGS) -fno-caret-diagnostics

lint-loops: | need-lint need-clang
	$(Q)$(foreach isa,$(ISAS),$(foreach bits,32 64,clang-tidy --quiet src/cpu/loops.c -- \
	    $(TIDY_FLAGS) -fno-caret-diagnostics $(call loop_flags,$(isa),$(bits)) &&)) true

lint-shell: | need-lint
	$(Q)shellcheck --external-sources $(SHELL_FILES)

lint-python: $(LINT_VENV)/ready
	$(LINT_VENV)/bin/ruff check .
	$(LINT_VENV)/bin/ruff format --check .
	$(LINT_VENV)/bin/mypy

.PHONY: compile_commands.json
compile_commands.json: | need-bear ## write the compilation database for editors
	bear --output $@ -- $(MAKE) --always-make all $(BUILD)/test-cpu
