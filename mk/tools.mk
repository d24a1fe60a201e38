# The installed programs. Each has the library inside, so it runs wherever it is installed.

TOOLS := $(addsuffix $(EXE),optim-info optim-parity optim-footprint)
GPU_MEMORY := tools/common/gpu_memory_$(if $(CUDA_LIBS),cuda,absent).c
TOOL_COMMON := tools/common/program.c tools/common/buffers.c
INFO_SOURCES := $(wildcard tools/info/*.c)

$(BUILD)/obj/tools/%.o: PROGRAM_FLAGS = -Isrc -Itools/common $(CUDA_INCLUDE)

$(BUILD)/optim-info$(EXE): $(call objects,$(INFO_SOURCES))
$(BUILD)/optim-parity$(EXE): $(call objects,$(wildcard tools/parity/*.c) $(TOOL_COMMON))
$(BUILD)/optim-footprint$(EXE): $(call objects,$(wildcard tools/footprint/*.c) $(TOOL_COMMON))

# From the library's objects, since two of them read files with its inner functions.
all: $(TOOLS:%=$(BUILD)/%)
$(TOOLS:%=$(BUILD)/%): $(call objects,$(GPU_MEMORY)) $(LIBRARY_OBJECTS)
	$(SAY)
	$(Q)$(LINK) $(STANDALONE) $^ $(LIBRARY_LIBS) -o $@
