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

.PHONY: format lint lint-layers lint-format lint-shell lint-python lint-tests-deeply
format: | need-lint ## format the C, C++ and CUDA code
	$(Q)clang-format -i $(C_FILES)

# clang-tidy has a target for each source, such as tidy/src/api/step.c. The CUDA code is checked as
# the emulator compiles it. The interpreter's stubs compile only with NVIDIA's own headers.
TIDY_C := $(addprefix tidy/,$(TIDY_SOURCES))
TIDY_CXX := $(addprefix tidy/,$(filter-out %/stubs.cpp,$(filter %.cpp,$(C_FILES))) $(GPU_SOURCES))
TIDY_STUBS := $(if $(filter 1,$(CUDA)),tidy/tests/emulator/ptx/stubs.cpp)
TIDY_LOOPS := $(foreach isa,$(ISAS),tidy-loops/$(isa)/32 tidy-loops/$(isa)/64)
TIDY_TESTS := $(filter tidy/tests/%,$(TIDY_C) $(TIDY_CXX) $(TIDY_STUBS))
TIDY = clang-tidy --quiet $(TIDY_OPTIONS) $(1) -- -fno-caret-diagnostics

lint: lint-layers lint-format lint-shell lint-python $(TIDY_LOOPS) $(TIDY_CXX) $(TIDY_STUBS) $(TIDY_C) ## run the formatters' checks and the linters

lint-tests-deeply: ## run clang-tidy on the tests with its analyzer, which takes minutes
	+$(MAKE) TIDY_OPTIONS= $(TIDY_TESTS)

$(TIDY_TESTS): TIDY_OPTIONS := --checks='-clang-analyzer-*'

$(TIDY_C): tidy/%: | need-lint need-clang need-openblas need-zlib need-mpi $(EXTENSION_SETUP)
	$(Q)$(call TIDY,$*) $(TIDY_FLAGS)

$(TIDY_CXX): tidy/%: | need-lint need-clang need-c++
	$(Q)$(call TIDY,$*) $(EMULATOR_LANGUAGE) $(if $(filter %.cu,$*),$(CUDA_AS_CXX),-Itests -Itests/runner)

$(TIDY_STUBS): tidy/%: | need-lint need-clang need-c++
	$(Q)$(call TIDY,$*) -std=c++17 $(CUDA_INCLUDE) -idirafter tests/emulator/include

$(TIDY_LOOPS): tidy-loops/%: | need-lint need-clang
	$(Q)$(call TIDY,src/cpu/loops/loops.c) $(LANGUAGE) -Isrc $(call loop_flags,$(*D),$(*F))

lint-layers: | need-python
	python3 scripts/check_layers.py src

lint-format: | need-lint
	$(Q)clang-format --dry-run --Werror $(C_FILES)

lint-shell: | need-lint
	$(Q)shellcheck --external-sources $(SHELL_FILES)

lint-python: $(PYTHON_SETUP)
	$(IN_PYTHON_ENV) ruff check .
	$(IN_PYTHON_ENV) ruff format --check .
	$(IN_PYTHON_ENV) mypy --config-file pyproject.toml --cache-dir $(CACHE)/mypy
	$(IN_PYTHON_ENV) mypy --config-file mypy.ini --cache-dir $(CACHE)/mypy-scripts

.PHONY: compile_commands.json
compile_commands.json: | need-bear ## write the compilation database for editors
	bear --output $@ -- $(MAKE) --always-make all $(BUILD)/test-cpu
