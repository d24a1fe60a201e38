# The CUDA backend, when there is an nvcc.

CUDA ?= auto
CUDA_ARCHS ?= 80 90
ifndef NVCC
NVCC := $(firstword $(if $(CUDA_HOME),$(wildcard $(CUDA_HOME)/bin/nvcc)) \
    $(shell command -v nvcc 2>/dev/null) $(wildcard /usr/local/cuda/bin/nvcc))
endif

# A cross build gets CUDA only on request, since nvcc would compile for this machine.
ifeq ($(CUDA),auto)
override CUDA := $(if $(and $(NVCC),$(filter $(ARCH),$(shell uname -m))),1,0)
UNKNOWN_ARCHS := $(if $(NVCC),$(filter-out $(shell $(NVCC) --list-gpu-code 2>/dev/null),$(CUDA_ARCHS:%=sm_%)))
ifneq ($(UNKNOWN_ARCHS),)
$(info $(NVCC) does not know $(UNKNOWN_ARCHS), so CUDA is left out: set CUDA_ARCHS or CUDA=1)
override CUDA := 0
endif
endif
ifeq ($(filter 0 1,$(CUDA)),)
$(error CUDA is '$(CUDA)', but must be auto, 1 or 0)
endif

GPU_SOURCES := $(wildcard src/gpu/*.cu)
CUDA_SETTINGS := $(CUDA)

ifeq ($(CUDA),1)
ifeq ($(NVCC),)
$(error CUDA=1 needs nvcc: put it on PATH, or set NVCC or CUDA_HOME)
endif
CUDA_ROOT := $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
CUDA_LIBDIR := $(patsubst %/,%,$(dir $(firstword $(wildcard \
    $(addsuffix /libcudart_static.a,$(CUDA_ROOT)/lib64 $(CUDA_ROOT)/lib)))))
CUDA_INCLUDE := $(if $(filter /usr,$(CUDA_ROOT)),,-isystem $(CUDA_ROOT)/include)
CUDA_LIBS := $(addprefix -L,$(CUDA_LIBDIR)) -lcudart_static -ldl -lrt
CUDA_SETTINGS += $(NVCC) $(CUDA_ARCHS) $(NVCCFLAGS)

# Machine code for each architecture, and PTX of the last for later ones.
GENCODE := $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
    -gencode arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS))

# Without exceptions and guarded statics, the library needs no C++ runtime.
NVCC_COMPILE = $(NVCC) -std=c++17 -O3 -Iinclude -Isrc $(GENCODE) $(NVCCFLAGS) \
    --fmad=false --ftz=false --prec-div=true --prec-sqrt=true \
    -Xptxas --warn-on-spills,--warn-on-local-memory-usage \
    -Xcompiler -fPIC,-fvisibility=hidden,-fno-exceptions,-fno-rtti,-fno-threadsafe-statics,-Wall,-Wextra \
    $(if $(filter 1,$(WERROR)),--Werror all-warnings -Xcompiler -Werror)

$(BUILD)/obj/src/gpu/%.o: src/gpu/%.cu $(SETTINGS_FILE)
	$(SAY)
	$(Q)$(NVCC_COMPILE) -MMD -MP -c $< -o $@

GPU_OBJECTS := $(GPU_SOURCES:%.cu=$(BUILD)/obj/%.o)
else
GPU_OBJECTS := $(BUILD)/obj/src/gpu/absent.o
endif
