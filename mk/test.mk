# tests/suite runs on any backend, and tests/cpu on the CPU alone.

# RUNNER=builtin does without Criterion.
RUNNER ?= criterion
RUNNER_FLAGS_builtin := -Itests/runner
RUNNER_SOURCES_builtin := tests/runner/runner.c
RUNNER_FLAGS_criterion = $(shell pkg-config --cflags criterion 2>/dev/null)
RUNNER_LIBS_criterion = $(shell pkg-config --libs criterion 2>/dev/null || echo -lcriterion)
RUNNER_NEEDS_criterion := need-criterion
ONLY := $(if $(filter criterion,$(RUNNER)),--filter)
ONE_AT_A_TIME := --jobs 1
# The reference works in long double on purpose.
TEST_FLAGS = -Wno-double-promotion -Itests -Isrc $(RUNNER_FLAGS_$(RUNNER)) -DTEST_DATA='"$(abspath tests/data)"'
LINK_TESTS = $(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(RUNNER_LIBS_$(RUNNER)) -pthread -o $@
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

SUPPORT_SOURCES := $(filter-out tests/support/device_%,$(wildcard tests/support/*.c))
CPU_SUPPORT_SOURCES := $(SUPPORT_SOURCES) $(RUNNER_SOURCES_$(RUNNER)) tests/support/device_cpu.c
SUITE_SOURCES := $(wildcard tests/suite/*.c tests/suite/*/*.c) $(SUPPORT_SOURCES) \
    $(RUNNER_SOURCES_$(RUNNER))
CPU_TEST_SOURCES := $(SUITE_SOURCES) $(wildcard tests/cpu/*.c) tests/support/device_cpu.c

$(BUILD)/obj/tests/%.o: PROGRAM_FLAGS = $(TEST_FLAGS)
$(call objects,$(CPU_TEST_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/test-cpu: $(call objects,$(CPU_TEST_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK_TESTS)

# Apart, so that the other tests run where there is no OpenBLAS.
BLAS_TEST_SOURCES := $(wildcard tests/blas/*.c) $(CPU_SUPPORT_SOURCES)
$(BUILD)/obj/tests/blas/%.o: TEST_FLAGS += $(OPENBLAS_FLAGS)
$(call objects,$(wildcard tests/blas/*.c)): | need-openblas $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/test-blas: $(call objects,$(BLAS_TEST_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK_TESTS) $(OPENBLAS_LIBS)

test-linear: $(BUILD)/test-blas
	$<

.PHONY: test test-unit test-linear
test: test-unit test-linear ## run the tests

.PHONY: tracking
tracking: $(BUILD)/test-cpu ## show how closely compact moments follow f32
	$(Q)SHOW_TRACKING=1 $< $(ONE_AT_A_TIME) $(ONLY) 'tracking/*'

test-unit: $(BUILD)/test-cpu
	@tests/scripts/sequences.sh
	$(EMULATOR) $< $(TEST_ARGS)
