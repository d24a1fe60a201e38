# The CPU tests in other builds, each in a folder of its own. All must print this build's digests.

variant = $(MAKE) BUILD=$(BUILD)/$(1) DIGESTS=$(BUILD)/digests.txt CUDA=0 test-unit test-same-bits

VARIANTS := test-sanitize test-clang test-no-openmp test-wide test-qemu
.PHONY: test-variants $(VARIANTS)
test-variants: $(VARIANTS) ## run the tests in all the other builds
$(VARIANTS): $(BUILD)/digests.txt

# For the builds whose objects no other shares. It compiles faster.
NO_DEBUG_INFO = CFLAGS='$(filter-out -g,$(CFLAGS))'

# Tracking is slow in these builds, and tells nothing more where the bits are the same.
WITHOUT_TRACKING = TEST_ARGS="$(or $(TEST_ARGS),'!tracking/*')"

test-sanitize: ## run the tests under ASan and UBSan
	+$(call variant,sanitize) RUNNER=builtin $(WITHOUT_TRACKING) CFLAGS='$(SANITIZE)' test-linear

test-clang: | need-clang ## run the tests on a Clang build
	+$(call variant,clang) CC=clang OPENMP=1 $(NO_DEBUG_INFO)

test-no-openmp: ## run the tests on a build without OpenMP
	+$(call variant,no-openmp) OPENMP=0

test-wide: ## run the tests with 16 portable lanes and flushing in software
	+OPTIM_ISA=portable $(call variant,wide) $(NO_DEBUG_INFO) RUNNER=builtin $(WITHOUT_TRACKING) \
	    CPPFLAGS='-DPORTABLE_VECTOR_BYTES=64 -DSOFTWARE_FLUSH -Wno-psabi'

# qemu-user cannot start threads after a fork, and its x86 flushes before rounding, unlike hardware.
# Its AVX2 is of no use: it flushes f16 subnormals, which hardware does not.
# Tracking and combinations would be slow, and the digests already show that the bits are the same.
NOT_IN_QEMU := '!fork/*' '!tracking/*' '!combinations/*'
test-qemu: | need-qemu need-aarch64 ## run the tests on emulated NEON and pre-AVX CPUs
	+$(call variant,aarch64) RUNNER=builtin CC=aarch64-linux-gnu-gcc $(NO_DEBUG_INFO) TEST_ARGS="$(NOT_IN_QEMU)" \
	    EMULATOR='qemu-aarch64 -L /usr/aarch64-linux-gnu'
	+$(call variant,x86) RUNNER=builtin ORDINARY_ONLY=1 TEST_ARGS="$(NOT_IN_QEMU) '!boundary/*'" \
	    EMULATOR='qemu-x86_64 -cpu Nehalem'
