# The tests in builds other than the usual one, and all that a release must pass.

# One after the other, since each keeps the cores busy. It takes the usual GPUs, and so all of them.
# The two tests of the wheel share a run of make, so that it is built once.
RELEASE_TESTS := gpu-reports 'WHOLE=1 test-gpu-ptx' test-cmake test-variants test-windows test-macos \
    test-oldest-cuda 'test-wheel test-oldest-torch' test-peers test-mpich test-nccl-install test-bench \
    gpu-check-rehearsal lint-tests-deeply

# It goes on after a failure, so that one long run shows them all.
.PHONY: test-release
test-release: ## run what is too slow for .ci/run; a release must pass both
	+$(Q)status=0 summary=; for goals in $(RELEASE_TESTS); do \
	    start=$$(date +%s) outcome=passed; \
	    $(MAKE) CUDA=1 $$goals || outcome=FAILED status=1; \
	    summary="$$summary== $$outcome in $$(($$(date +%s) - start)) s: make CUDA=1 $$goals\n"; \
	done; printf %b "$$summary"; exit $$status

# -- The CPU tests in other builds, each in a folder of its own. All must print this build's digests.

variant = $(MAKE) BUILD=$(BUILD)/$(1) DIGESTS=$(BUILD)/digests.txt CUDA=0 test-unit test-same-bits

VARIANTS := test-clang test-no-openmp test-wide test-qemu
.PHONY: test-variants test-sanitize $(VARIANTS)
test-variants: $(VARIANTS) ## run the tests with Clang, without OpenMP, with wide lanes and under qemu
test-sanitize $(VARIANTS): $(BUILD)/digests.txt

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

# -- The library in builds that are not ours: inside a CMake project, and under a user's own flags.

.PHONY: test-cmake test-flags
test: test-flags

test-cmake: $(BUILD)/liboptim.a $(BUILD)/digests.txt | need-cmake need-c++ ## compare CMake's build with this one
	@CC='$(CC)' CXX='$(CXX)' OPENMP=$(OPENMP) \
	    DIGEST_PARTS='$(abspath $(call objects,$(DIGEST_SOURCES))) $(RUNNER_LIBS_$(RUNNER))' \
	    NVCC='$(if $(filter 1,$(CUDA)),$(NVCC))' NVCC_FLAGS='$(GENCODE) $(NVCC_DEFAULTS) $(NVCC_REQUIRED)' \
	    ARCHS='$(if $(filter file,$(origin CUDA_ARCHS)),,$(CUDA_ARCHS))' \
	    tests/cmake/run.sh $(abspath $(BUILD)) $(VERSION) $(LIBRARY_OBJECTS:$(BUILD)/obj/%.o=%)

# A library of one object is enough to show what the link adds.
$(BUILD)/fast-math.so: private override LDFLAGS += -Ofast -ffast-math -funsafe-math-optimizations
$(BUILD)/fast-math.so: $(call objects,src/base/sort.c) mk/flags.mk
	$(SAY)
	$(Q)$(LINK) -shared $< -o $@

test-flags: $(BUILD)/fast-math.so $(BUILD)/digests.txt ## test that a user's flags cannot change the bits unnoticed
	@MAKE='$(MAKE_COMMAND)' CC='$(CC)' ARCH=$(ARCH) EXACT_MATH='$(EXACT_MATH)' tests/scripts/flags.sh $(abspath $(BUILD))

# -- The builds for Windows and macOS, made on Linux, each in a folder of its own.

.PHONY: test-windows test-macos

test-windows: $(BUILD)/digests.txt | need-mingw need-wine need-pkg-config ## build with MinGW-w64, and test under Wine
	+$(MAKE) BUILD=$(BUILD)/windows DIGESTS=$< CC=x86_64-w64-mingw32-gcc CFLAGS=-O2 CUDA=0 OPENMP=1 \
	    RUNNER=builtin windows-checks

ifeq ($(TARGET_SYSTEM),windows)
# The other files of tests/cpu need Linux's files or pages, or are slow. The library's own sources
# come in for what its API cannot reach.
WINDOWS_TEST_SOURCES := $(SUITE_SOURCES) $(wildcard tests/windows/*.c) tests/support/device_cpu.c \
    $(addprefix tests/cpu/,test_isa.c test_sparse_threads.c test_threads.c) \
    src/base/error.c src/base/os/failure.c $(wildcard src/base/os/*windows*.c)

# Linux checks their formats, and they compile faster at -O1.
TEST_FLAGS += -Wno-format -O1 -Itests/windows/include -include tests/windows/posix.h

$(BUILD)/test-windows.exe: $(call objects,$(WINDOWS_TEST_SOURCES))

$(BUILD)/print-digests.exe: $(call objects,tests/windows/posix.c)

# Wine keeps to the build folder, installs neither .NET nor a browser, and finds the compiler's DLLs.
COMPILER_DLLS = $(foreach dll,libgomp-1 libwinpthread-1,$(dir $(shell $(CC) -print-file-name=$(dll).dll)))
WINE_SETTINGS = WINEPREFIX='$(abspath $(BUILD))/wine' WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe=' \
    WINEPATH='$(subst / ,;,$(COMPILER_DLLS))'

$(BUILD)/wine/system.reg:
	$(SAY)
	$(Q)export $(WINE_SETTINGS); wine wineboot --init >/dev/null 2>&1 && wineserver --wait

.PHONY: windows-checks
windows-checks: $(BUILD)/wine/system.reg all $(addprefix $(BUILD)/,minimal.exe test-windows.exe print-digests.exe)
	@$(WINE_SETTINGS) CC='$(CC)' MAKE='$(MAKE_COMMAND)' tests/scripts/windows.sh $(BUILD) $(DIGESTS) $(TEST_ARGS)
endif

ZIG_VENV := $(BUILD)/zig-venv
$(ZIG_VENV)/installed: scripts/zig-requirements.txt
# The program itself, since its launcher would start Python for each file.
ZIG = $(shell $(ZIG_VENV)/bin/python -c 'import ziglang; print(ziglang.__path__[0])')/zig
# It would otherwise spend seconds on building two runtimes that nothing here needs.
ZIG_CC = $(ZIG) cc -fno-sanitize=undefined -rtlib=none
ZIG_CACHE := $(abspath $(BUILD))/zig-cache

# Nothing runs, and the loops compile three times as fast at -O0.
MACOS_CFLAGS ?= -O0 -g0
MACOS_TESTS := test-macos-aarch64 test-macos-x86_64
.PHONY: $(MACOS_TESTS)
test-macos: $(MACOS_TESTS) ## compile and link for macOS on Arm and x86; nothing is run
$(MACOS_TESTS): test-macos-%: $(ZIG_VENV)/installed | need-llvm need-pkg-config
	+ZIG_GLOBAL_CACHE_DIR=$(ZIG_CACHE) ZIG_LOCAL_CACHE_DIR=$(ZIG_CACHE) $(MAKE) BUILD=$(BUILD)/macos-$* \
	    CC='$(ZIG_CC) -target $*-macos.11.0' AR='$(ZIG) ar' CFLAGS='$(MACOS_CFLAGS)' CUDA=0 OPENMP=0 macos-checks

ifeq ($(TARGET_SYSTEM),macos)
.PHONY: macos-checks
macos-checks: all $(BUILD)/minimal
	@CC='$(CC)' MAKE='$(MAKE_COMMAND)' tests/scripts/macos.sh $(BUILD) $(ARCH)
endif

# -- A build with the oldest toolkit that is supported.

OLDEST_CUDA := 12.0
FETCHED_CUDA := $(CACHE)/cuda-$(OLDEST_CUDA)

# OLDEST_CUDA_HOME names one that you already have.
OLDEST_CUDA_HOME ?= $(FETCHED_CUDA)

$(FETCHED_CUDA)/ready: CONDA_PACKAGES = cuda-version=$(OLDEST_CUDA) cuda-nvcc-impl cuda-cudart-static

.PHONY: test-oldest-cuda
test-oldest-cuda: $(if $(filter $(FETCHED_CUDA),$(OLDEST_CUDA_HOME)),$(FETCHED_CUDA)/ready) ## build with CUDA 12.0, from conda-forge
	+$(MAKE) BUILD=$(BUILD)/oldest-cuda CUDA=1 NVCC=$(OLDEST_CUDA_HOME)/bin/nvcc CFLAGS=-O0 PORTABLE_ONLY=1 \
	    $(if $(filter file,$(origin CUDA_ARCHS)),CUDA_ARCHS=90) all
	$(BUILD)/oldest-cuda/optim-info

# -- The long sweep over combinations of formats, options and calls.

.PHONY: test-combinations test-combinations-cpu test-combinations-emulated
test-combinations: test-combinations-cpu test-combinations-emulated ## run far more combinations of formats, options and calls

test-combinations-cpu: $(BUILD)/test-cpu
	OPTIM_TEST_ALL_COMBINATIONS=1 $< $(ONLY) 'all_combinations/*'

test-combinations-emulated:
	+OPTIM_TEST_ALL_COMBINATIONS=1 $(MAKE) test-emulated-only TEST_ARGS="'all_combinations/*'"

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
