# The CUDA backend, when there is an nvcc.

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
