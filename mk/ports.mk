# The builds for Windows and macOS, made on Linux, each in a folder of its own.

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

$(BUILD)/test-windows.exe: $(call objects,$(WINDOWS_TEST_SOURCES)) $(BUILD)/$(LINK_NAME)
	$(SAY)
	$(Q)$(LINK_TESTS)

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
