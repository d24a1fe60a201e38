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

SUPPORT_SOURCES := $(filter-out tests/support/device_%,$(wildcard tests/support/*.c))
CPU_SUPPORT_SOURCES := $(SUPPORT_SOURCES) $(RUNNER_SOURCES_$(RUNNER)) tests/support/device_cpu.c
SUITE_SOURCES := $(wildcard tests/suite/*.c tests/suite/*/*.c) $(SUPPORT_SOURCES) \
    $(RUNNER_SOURCES_$(RUNNER))
CPU_TEST_SOURCES := $(SUITE_SOURCES) $(wildcard tests/cpu/*.c) tests/support/device_cpu.c

$(BUILD)/obj/tests/%.o: PROGRAM_FLAGS = $(TEST_FLAGS)
$(call objects,$(CPU_TEST_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/test-cpu: $(call objects,$(CPU_TEST_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(RUNNER_LIBS_$(RUNNER)) -pthread -o $@

# Apart, so that the other tests run where there is no OpenBLAS.
BLAS_TEST_SOURCES := $(wildcard tests/blas/*.c) $(CPU_SUPPORT_SOURCES)
$(BUILD)/obj/tests/blas/%.o: TEST_FLAGS += $(OPENBLAS_FLAGS)
$(call objects,$(wildcard tests/blas/*.c)): | need-openblas $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/test-blas: $(call objects,$(BLAS_TEST_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(RUNNER_LIBS_$(RUNNER)) $(OPENBLAS_LIBS) -o $@

test-linear: $(BUILD)/test-blas
	$<

.PHONY: test test-unit test-linear
test: test-unit test-linear test-examples test-install ## run the tests

.PHONY: tracking
tracking: $(BUILD)/test-cpu ## show how closely compact moments follow f32
	$(Q)SHOW_TRACKING=1 $< $(ONE_AT_A_TIME) $(ONLY) 'tracking/*'

test-unit: $(BUILD)/test-cpu
	$(EMULATOR) $< $(TEST_ARGS)

# Other builds of the same tests, each in a folder of its own. All must print the digests that this
# build prints.

DIGEST_SOURCES := tests/tools/digests.c $(CPU_SUPPORT_SOURCES)
$(call objects,$(DIGEST_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/print-digests: $(call objects,$(DIGEST_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(RUNNER_LIBS_$(RUNNER)) -o $@

$(BUILD)/digests.txt: $(BUILD)/print-digests
	$(Q)$< > $@

# Every second digest is of extreme values, some of them right on the flushing boundary.
PICK_DIGESTS = grep -Ex '[0-9a-f]{16}' $(if $(ORDINARY_ONLY),| sed -n 'p;n')

.PHONY: test-same-bits
test-same-bits: $(BUILD)/print-digests
	$(EMULATOR) $< | $(PICK_DIGESTS) > $(BUILD)/digests.found
	test -s $(BUILD)/digests.found
	cat $(DIGESTS) | $(PICK_DIGESTS) | cmp - $(BUILD)/digests.found

variant = $(MAKE) BUILD=$(BUILD)/$(1) DIGESTS=$(BUILD)/digests.txt CUDA=0 test-unit test-same-bits
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

VARIANTS := test-sanitize test-clang test-no-openmp test-wide test-qemu
.PHONY: test-variants $(VARIANTS)
test-variants: $(VARIANTS) ## run the tests in all the other builds
$(VARIANTS): $(BUILD)/digests.txt

test-sanitize: ## run the tests under ASan and UBSan
	+$(call variant,sanitize) RUNNER=builtin CFLAGS='$(SANITIZE)' test-linear

test-clang: | need-clang ## run the tests on a Clang build
	+$(call variant,clang) CC=clang OPENMP=1

test-no-openmp: ## run the tests on a build without OpenMP
	+$(call variant,no-openmp) OPENMP=0

test-wide: ## run the tests with 16 portable lanes and flushing in software
	+OPTIM_ISA=portable $(call variant,wide) RUNNER=builtin \
	    CPPFLAGS='-DPORTABLE_VECTOR_BYTES=64 -DSOFTWARE_FLUSH -Wno-psabi'

# qemu-user cannot start threads after a fork, and its x86 flushes before rounding, unlike hardware.
# Its AVX2 is of no use: it flushes f16 subnormals, which hardware does not.
# Tracking and combinations would be slow, and the digests already show that the bits are the same.
NOT_IN_QEMU := '!fork/*' '!tracking/*' '!combinations/*'
test-qemu: | need-qemu need-aarch64 ## run the tests on emulated NEON and pre-AVX CPUs
	+$(call variant,aarch64) RUNNER=builtin CC=aarch64-linux-gnu-gcc TEST_ARGS="$(NOT_IN_QEMU)" \
	    EMULATOR='qemu-aarch64 -L /usr/aarch64-linux-gnu'
	+$(call variant,x86) RUNNER=builtin ORDINARY_ONLY=1 TEST_ARGS="$(NOT_IN_QEMU) '!boundary/*'" \
	    EMULATOR='qemu-x86_64 -cpu Nehalem'
