# optim-info. It has the static library inside, so it runs wherever it is installed.

INFO_SOURCES := tools/info.c tools/self_check.c
GPU_MEMORY := tools/gpu_memory_$(if $(CUDA_LIBS),cuda,absent).c

$(call objects,tools/gpu_memory_cuda.c): PROGRAM_FLAGS = $(CUDA_INCLUDE)

all: $(BUILD)/optim-info
$(BUILD)/optim-info: $(call objects,$(INFO_SOURCES) $(GPU_MEMORY)) $(BUILD)/liboptim.a
	$(SAY)
	$(Q)$(LINK) $^ $(LIBRARY_LIBS) -o $@
