# The compilers, and the system that they build for.

# -- What the compiler can do, and the flags that all C code shares.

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

# -- What differs between the systems that the compiler may build for: the names of the files, and how
# they are linked. A program is linked with LINK_NAME, and then loads SONAME.

version_part = $(shell sed -n 's/^.define OPTIM_VERSION_$(1) //p' include/optim.h)
VERSION := $(call version_part,MAJOR).$(call version_part,MINOR).$(call version_part,PATCH)
SOVERSION := $(shell sed -n 's/^OPTIM_\([0-9]*\) .*/\1/p' packaging/liboptim.map)

EXE :=
STANDALONE :=
THREAD_LIBS := -pthread
FIND_IN_BUILD = -Wl,-rpath,$(abspath $(BUILD))
KEEP_ONLY_API = $(OBJCOPY) --wildcard --keep-global-symbol='optim_*' $(1)

ifeq ($(TARGET_SYSTEM),windows)

EXE := .exe
LINK_NAME := liboptim.dll.a
SONAME := liboptim-$(SOVERSION).dll
SHARED_FLAGS = -shared -Wl,--out-implib,$(BUILD)/$(LINK_NAME),--version-script=packaging/liboptim.map
THREAD_LIBS :=
# MinGW's isnan and isfinite set this off with every double.
WARNINGS += -Wno-float-conversion
# A program finds a DLL in its own folder. The installed ones need none of the compiler's.
FIND_IN_BUILD :=
STANDALONE := -static
ifeq ($(origin AR),default)
AR := $(shell $(CC) -print-prog-name=ar)
endif

else ifeq ($(TARGET_SYSTEM),macos)

LINK_NAME := liboptim.dylib
SONAME := liboptim.$(SOVERSION).dylib
SHARED_FLAGS = -shared -Wl,-install_name,@rpath/$(SONAME),-current_version,$(VERSION)
# A partial link makes hidden symbols local by itself.
KEEP_ONLY_API = true

else

LINK_NAME := liboptim.so
SONAME := liboptim.so.$(SOVERSION)
SHARED_FLAGS = -shared -Wl,-soname,$(SONAME),--version-script=packaging/liboptim.map,--as-needed

endif

# -- The CUDA backend, when there is an nvcc.

CUDA ?= auto
ifndef NVCC
NVCC := $(firstword $(if $(CUDA_HOME),$(wildcard $(CUDA_HOME)/bin/nvcc)) \
    $(shell command -v nvcc 2>/dev/null) $(wildcard /usr/local/cuda/bin/nvcc))
endif

KNOWN_ARCHS := $(if $(NVCC),$(patsubst sm_%,%,$(shell $(NVCC) --list-gpu-code 2>/dev/null)))
CUDA_ARCHS ?= $(or $(filter $(KNOWN_ARCHS),$(USUAL_ARCHS)),$(USUAL_ARCHS))

# A cross build gets CUDA only on request, since nvcc would compile for this machine.
ifeq ($(CUDA),auto)
override CUDA := $(if $(and $(NVCC),$(filter linux,$(TARGET_SYSTEM)),$(filter $(ARCH),$(shell uname -m))),1,0)
UNKNOWN_ARCHS := $(if $(NVCC),$(addprefix sm_,$(filter-out $(KNOWN_ARCHS),$(CUDA_ARCHS))))
ifneq ($(if $(NVCC),$(shell $(NVCC) --version 2>/dev/null | grep -E 'release ([0-9]|1[01])\.')),)
$(info $(NVCC) is older than CUDA 12.0, so CUDA is left out)
override CUDA := 0
else ifneq ($(UNKNOWN_ARCHS),)
$(info $(NVCC) does not know $(UNKNOWN_ARCHS), so CUDA is left out: set CUDA_ARCHS or CUDA=1)
override CUDA := 0
endif
endif
ifeq ($(filter 0 1,$(CUDA)),)
$(error CUDA is '$(CUDA)', but must be auto, 1 or 0)
endif

GPU_SOURCES := $(wildcard src/gpu/*/*.cu)
CUDA_SETTINGS := $(CUDA)

ifeq ($(CUDA),1)
ifneq ($(TARGET_SYSTEM),linux)
$(error CUDA=1 works only on Linux, and $(CC) builds for $(TARGET_SYSTEM))
endif
ifeq ($(NVCC),)
$(error CUDA=1 needs nvcc: put it on PATH, or set NVCC or CUDA_HOME)
endif
CUDA_ROOT := $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
# A toolkit from conda has its headers and libraries only under targets/.
CUDA_FILES := $(if $(wildcard $(CUDA_ROOT)/include/cuda_runtime.h),$(CUDA_ROOT),$(CUDA_ROOT)/targets/$(ARCH)-linux)
CUDA_LIBDIR := $(patsubst %/,%,$(dir $(firstword $(wildcard \
    $(addsuffix /libcudart_static.a,$(CUDA_FILES)/lib64 $(CUDA_FILES)/lib)))))
CUDA_INCLUDE := $(if $(filter /usr,$(CUDA_ROOT)),,-isystem $(CUDA_FILES)/include)
CUDA_LIBS := $(addprefix -L,$(CUDA_LIBDIR)) $(CUDA_RUNTIME)
CUDA_SETTINGS += $(NVCC) $(CUDA_ARCHS) $(NVCCFLAGS)

# Making PTX takes most of the time, so architectures share it where the code gains nothing newer.
ptx_for = compute_$(if $(filter 8%,$(1)),80,$(if $(filter 9% 1%,$(1)),90,$(1)))
LAST_PTX := $(call ptx_for,$(lastword $(CUDA_ARCHS)))

# Machine code for each architecture, and PTX of the last for later ones.
GENCODE := $(foreach arch,$(CUDA_ARCHS),-gencode arch=$(call ptx_for,$(arch)),code=sm_$(arch)) \
    -gencode arch=$(LAST_PTX),code=$(LAST_PTX)

NVCC_COMPILE = $(NVCC_LAUNCHER) $(NVCC) -Iinclude -Isrc $(GENCODE) $(NVCC_DEFAULTS) $(NVCCFLAGS) $(NVCC_REQUIRED) \
    -Xptxas --warn-on-spills,--warn-on-local-memory-usage -Xcompiler -Wall,-Wextra \
    $(if $(filter 1,$(WERROR)),--Werror all-warnings -Xcompiler -Werror)

$(BUILD)/obj/src/gpu/%.o: src/gpu/%.cu $(SETTINGS_FILE)
	$(SAY)
	$(Q)$(NVCC_COMPILE) -MMD -MP -c $< -o $@

GPU_OBJECTS := $(GPU_SOURCES:%.cu=$(BUILD)/obj/%.o)
else
GPU_OBJECTS := $(BUILD)/obj/src/gpu/absent.o
endif
