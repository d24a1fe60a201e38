# Formatting and static checks.

find_files = $(sort $(shell find $(wildcard $(2)) -type f \( $(1) \)))
CODE_FOLDERS := include src tests bench examples tools python
C_FILES = $(call find_files,-name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh',$(CODE_FOLDERS))
SHELL_FILES = $(call find_files,-name '*.sh',scripts tests) .ci/run
# tests/windows compiles only with MinGW-w64.
TIDY_SOURCES = $(filter-out src/cpu/loops/loops.c tests/windows/%,$(filter %.c,$(C_FILES)))
TIDY_FLAGS = $(LANGUAGE) -fopenmp -Isrc -Itests -Itests/runner -Ibench -Iexamples -Itools/common \
    -DTEST_DATA='"tests/data"' $(EMULATOR_INCLUDE) $(MPI_FLAGS) $(EXTENSION_FLAGS) \
    $(patsubst -I%,-isystem %,$(shell pkg-config --cflags openblas 2>/dev/null))

LINT_VENV := $(BUILD)/lint-venv
$(LINT_VENV)/installed: scripts/lint-requirements.txt

.PHONY: format lint lint-layers lint-format lint-tidy lint-loops lint-shell lint-python
format: | need-lint ## format the C, C++ and CUDA code
	$(Q)clang-format -i $(C_FILES)

lint: lint-layers lint-format lint-tidy lint-loops lint-shell lint-python ## run the formatters' checks and the linters

lint-layers: | need-python
	python3 scripts/check_layers.py src
	@tests/scripts/layers.sh

lint-format: | need-lint
	$(Q)clang-format --dry-run --Werror $(C_FILES)

lint-tidy lint-loops: | $(EXTENSION_SETUP)
lint-tidy: | need-lint need-clang need-openblas need-zlib need-mpi
	$(Q)printf '%s\n' $(TIDY_SOURCES) | \
	    xargs -P "$$(nproc)" -I{} clang-tidy --quiet {} -- $(TIDY_FLAGS) -fno-caret-diagnostics

lint-loops: | need-lint need-clang
	$(Q)$(foreach isa,$(ISAS),$(foreach bits,32 64,clang-tidy --quiet src/cpu/loops/loops.c -- \
	    $(TIDY_FLAGS) -fno-caret-diagnostics $(call loop_flags,$(isa),$(bits)) &&)) true

lint-shell: | need-lint
	$(Q)shellcheck --external-sources $(SHELL_FILES)

lint-python: $(LINT_VENV)/installed
	$(LINT_VENV)/bin/ruff check .
	$(LINT_VENV)/bin/ruff format --check .
	$(LINT_VENV)/bin/mypy

# The CUDA code is checked as the emulator compiles it.
tidy_each = printf '%s\n' $(1) | xargs -P "$$(nproc)" -I{} clang-tidy --quiet {} -- \
    $(EMULATOR_LANGUAGE) -fno-caret-diagnostics $(2)

.PHONY: lint-gpu lint-emulator
lint: lint-gpu
lint-gpu: lint-emulator | need-lint need-clang need-c++
	$(Q)$(call tidy_each,$(GPU_SOURCES),$(CUDA_AS_CXX))

lint-emulator: | need-lint need-clang need-c++
	$(Q)$(call tidy_each,$(EMULATOR_SOURCES) $(filter-out %/stubs.cpp,$(INTERPRETER_SOURCES)) $(NCCL_STAND_IN_SOURCES) $(EMULATOR_SELF_TESTS),-Itests -Itests/runner)

.PHONY: compile_commands.json
compile_commands.json: | need-bear ## write the compilation database for editors
	bear --output $@ -- $(MAKE) --always-make all $(BUILD)/test-cpu
