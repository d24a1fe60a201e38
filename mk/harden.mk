# Checks that take long or need a build of their own, and the test of the docs.

.PHONY: test-combinations test-combinations-cpu test-combinations-emulated
test-combinations: test-combinations-cpu test-combinations-emulated ## run far more combinations of formats, options and calls

test-combinations-cpu: $(BUILD)/test-cpu
	OPTIM_TEST_ALL_COMBINATIONS=1 $< $(ONLY) 'all_combinations/*'

test-combinations-emulated:
	+OPTIM_TEST_ALL_COMBINATIONS=1 $(MAKE) test-emulated-only TEST_ARGS="'all_combinations/*'"

# Just the tests that TEST_ARGS names.
.PHONY: test-emulated-only
test-emulated-only: | need-c++
	+$(EMULATED_MAKE) test-emulated-unit

# -- Large sizes.

LARGE_SOURCES := $(wildcard tests/large/*.c) $(CPU_SUPPORT_SOURCES)
RACE_SOURCES := $(wildcard tests/threads/*.c) $(CPU_SUPPORT_SOURCES)
$(call objects,$(LARGE_SOURCES) $(RACE_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/test-sizes: $(call objects,$(LARGE_SOURCES))
$(BUILD)/test-races: $(call objects,$(RACE_SOURCES))
$(BUILD)/test-sizes $(BUILD)/test-races: $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(RUNNER_LIBS_$(RUNNER)) -pthread -o $@

.PHONY: test-large
test-large: $(BUILD)/test-sizes ## test 2^31 elements, a million tensors and a million steps, in 13 GB
	$< $(ONE_AT_A_TIME) $(TEST_ARGS)

# -- Races. Without optimization, no access is left out and the loops compile in a moment.

RACES := $(BUILD)/threads/test-races

.PHONY: test-threads
test-threads: ## run two optimizers on two threads under ThreadSanitizer
	+$(MAKE) BUILD=$(BUILD)/threads CUDA=0 RUNNER=builtin CFLAGS='-O0 -g -fsanitize=thread' $(RACES)
	TSAN_OPTIONS=halt_on_error=1 $(RACES) --no-fork 'races/*'
	! TSAN_OPTIONS=halt_on_error=1 $(RACES) --no-fork 'planted/*' 2> $(RACES).log
	grep 'SUMMARY: ThreadSanitizer: data race' $(RACES).log

# -- Coverage. Every line of src/ that this machine compiles is counted once, and is run if any
# build or instantiation of it is. So an instruction set that the CPU lacks counts as not run, one of
# another architecture is left out, and src/gpu counts as it runs under the emulator, which
# needs ASan.

COVERED := $(BUILD)/coverage
COUNTING := -O0 -g --coverage -fprofile-update=atomic
COVERED_MAKE = $(MAKE) BUILD=$(COVERED) CUDA=0 RUNNER=builtin CFLAGS='$(COUNTING)' \
    SANITIZE='$(COUNTING) -fsanitize=address'
LEAST_COVERAGE := 95

.PHONY: coverage coverage-report
coverage: | need-gcovr ## count the library's lines that the tests run, and fail under 95%
	$(Q)mkdir -p $(COVERED) && find $(COVERED) -name '*.gcda' -delete
	+$(COVERED_MAKE) test-unit test-linear TEST_ARGS="'!tracking/*'"
	+$(COVERED_MAKE) test-emulated-only TEST_ARGS="'!published/*' '!combinations/*'"
	+$(COVERED_MAKE) test-mpi-unit
	+$(MAKE) coverage-report

coverage-report: | need-gcovr
	gcovr --root . --filter src/ --fail-under-line $(LEAST_COVERAGE) $(COVERED)

# -- The docs.

# MPI is optional, so the page on it is checked with its tests.
MPI_PAGES := docs/mpi.md
DOCS_TOOLS = LIBRARY='$(USE_LIBRARY)' COMPILE='$(CC) -std=c11 -Wall -Wextra -Wpedantic -Werror \
    $(CFLAGS) -Iinclude -Itests/docs $(EMULATOR_INCLUDE) $(OPENBLAS_FLAGS)'

.PHONY: test-docs
test: test-docs
test-docs: $(BUILD)/liboptim.so | need-openblas ## compile the docs' C code, and check their links and make targets
	@$(DOCS_TOOLS) tests/docs/self_test.sh
	@$(DOCS_TOOLS) tests/docs/check.sh README.md $(filter-out $(MPI_PAGES),$(wildcard docs/*.md))
