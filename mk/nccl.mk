# liboptim_nccl, and the flags for programs that use it.

# NCCL_HOME names a folder with include/nccl.h and lib/libnccl.so.2, if the toolkit and the system
# have none. The emulator has a stand-in.
NCCL_FLAGS = $(NCCL_HOME:%=-isystem %/include) $(CUDA_INCLUDE)
NCCL_FOLDER = $(abspath $(if $(CUDA_STAND_IN),$(BUILD),$(if $(NCCL_HOME),$(NCCL_HOME)/lib,$(CUDA_LIBDIR))))
NCCL_LIBS = $(NCCL_FOLDER:%=-L%) -l:libnccl.so.2 $(CUDA_LIBS) -pthread
USE_NCCL = -L$(BUILD) -loptim_nccl $(USE_LIBRARY) $(NCCL_LIBS) $(NCCL_FOLDER:%=-Xlinker -rpath=%)
FINDS_NCCL = $(CC) $(NCCL_FLAGS) -include nccl.h -E -x c /dev/null >/dev/null 2>&1

.PHONY: nccl have-nccl
nccl: $(BUILD)/liboptim_nccl.so $(BUILD)/liboptim_nccl.a ## build liboptim_nccl; honours NCCL_HOME

have-nccl:
	$(if $(CUDA_LIBS),,$(error liboptim_nccl needs a build with CUDA, and so nvcc))
	@$(FINDS_NCCL) || { echo 'There is no nccl.h: install NCCL, or set NCCL_HOME.' >&2; exit 1; }

NCCL_ADAPTER := $(call objects,$(wildcard src/dist/transport/nccl/*.c))
$(NCCL_ADAPTER): LIBRARY_FLAGS += $(NCCL_FLAGS)
$(NCCL_ADAPTER): | have-nccl

$(BUILD)/liboptim_nccl.so.$(VERSION) $(BUILD)/liboptim_nccl.a: $(NCCL_ADAPTER)
$(BUILD)/liboptim_nccl.so.$(VERSION): private ADAPTER_LIBS = $(NCCL_LIBS)
