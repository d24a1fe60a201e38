# What the compiler can do, and the flags that all C code shares.

MACHINE_WORDS := $(subst -, ,$(shell $(CC) -dumpmachine))
ARCH := $(patsubst arm64,aarch64,$(firstword $(MACHINE_WORDS)))
TARGET_SYSTEM := $(strip $(if $(filter mingw32 windows,$(MACHINE_WORDS)),windows,\
    $(if $(filter darwin% macos%,$(MACHINE_WORDS)),macos,linux)))
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)

OPENMP ?= auto
ifeq ($(OPENMP),auto)
# The linker for Windows cannot write to /dev/null, so there the header must do as proof.
override OPENMP := $(shell echo 'int main(void) { return !omp_get_max_threads(); }' | \
    $(CC) -fopenmp -include omp.h -x c - $(if $(filter windows,$(TARGET_SYSTEM)),-S) -o /dev/null 2>/dev/null && echo 1 || echo 0)
ifeq ($(OPENMP),0)
$(info $(CC) has no OpenMP, so the library will use one thread)
endif
endif
ifeq ($(filter 0 1,$(OPENMP)),)
$(error OPENMP is '$(OPENMP)', but must be auto, 1 or 0)
endif
OPENMP_FLAG := $(if $(filter 1,$(OPENMP)),-fopenmp)

WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wdouble-promotion -Wstrict-prototypes \
    -Wmissing-prototypes -Wvla $(if $(filter 1,$(WERROR)),-Werror)
LANGUAGE := $(C_DIALECT) -Iinclude

# -fno-fast-math does not undo all of -Ofast: GCC may still invent stores, and Clang flush constants.
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS:-Ofast=-O3) $(EXACT_MATH) $(OPENMP_FLAG) -MMD -MP
LINK = $(CC) $(CFLAGS) $(EXACT_MATH) $(OPENMP_FLAG) $(LDFLAGS) $(EXACT_LINK)

# Objects depend on this file, which is rewritten when a setting changes.
SETTINGS_FILE := $(BUILD)/settings
SETTINGS = $(subst ','\'',$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $(OPENMP) $(LINK_OPENMP) $(WERROR) $(RUNNER) $(PORTABLE_ONLY) $(CUDA_SETTINGS))
.PHONY: FORCE
$(SETTINGS_FILE): FORCE
	@mkdir -p $(@D)
	@echo '$(SETTINGS)' | cmp -s - $@ || echo '$(SETTINGS)' > $@

# `V=1` shows whole commands.
Q := $(if $(filter 1,$(V)),,@)
SAY = @mkdir -p $(@D); $(if $(Q),echo '  $@' >&2,true)
