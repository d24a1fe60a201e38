# tests/suite runs on any backend, and tests/cpu on the CPU alone.

# RUNNER=builtin does without Criterion.
RUNNER ?= criterion
RUNNER_FLAGS_builtin := -Itests/runner
RUNNER_SOURCES_builtin := tests/runner/runner.c
RUNNER_FLAGS_criterion = $(shell pkg-config --cflags criterion 2>/dev/null)
RUNNER_LIBS_criterion = $(shell pkg-config --libs criterion 2>/dev/null || echo -lcriterion)
RUNNER_NEEDS_criterion := need-criterion
TEST_FLAGS = -Itests -Isrc $(RUNNER_FLAGS_$(RUNNER)) -DTEST_DATA='"$(abspath tests/data)"'

SUPPORT_SOURCES := $(filter-out tests/support/device_%,$(wildcard tests/support/*.c))
SUITE_SOURCES := $(wildcard tests/suite/*.c) $(SUPPORT_SOURCES) $(RUNNER_SOURCES_$(RUNNER))
CPU_TEST_SOURCES := $(SUITE_SOURCES) $(wildcard tests/cpu/*.c) tests/support/device_cpu.c

$(BUILD)/obj/tests/%.o: tests/%.c $(SETTINGS_FILE) | $(RUNNER_NEEDS_$(RUNNER))
	$(SAY)
	$(Q)$(COMPILE) $(TEST_FLAGS) -c $< -o $@

$(BUILD)/test-cpu: $(call objects,$(CPU_TEST_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(RUNNER_LIBS_$(RUNNER)) -pthread -o $@

.PHONY: test test-unit
test: test-unit test-examples test-install ## run the tests

test-unit: $(BUILD)/test-cpu
	$(EMULATOR) $< $(TEST_ARGS)
