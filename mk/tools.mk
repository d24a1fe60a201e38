# The installed programs. Each has the library inside, so it runs wherever it is installed.

TOOLS := $(addsuffix $(EXE),optim-info optim-parity optim-footprint)
GPU_MEMORY := tools/common/gpu_memory_$(if $(CUDA_LIBS),cuda,absent).c
TOOL_COMMON := tools/common/program.c tools/common/buffers.c
INFO_SOURCES := $(wildcard tools/info/*.c) $(GPU_MEMORY) src/base/os/clock.c

$(BUILD)/obj/tools/%.o: PROGRAM_FLAGS = -Isrc -Itools/common -fPIC $(CUDA_INCLUDE)

$(BUILD)/optim-info$(EXE): $(call objects,$(INFO_SOURCES))
$(BUILD)/optim-parity$(EXE): $(call objects,$(wildcard tools/parity/*.c) $(TOOL_COMMON))
$(BUILD)/optim-footprint$(EXE): $(call objects,$(wildcard tools/footprint/*.c) $(TOOL_COMMON))

# From the library's objects, since two of them read files with its inner functions.
all: $(TOOLS:%=$(BUILD)/%)
$(TOOLS:%=$(BUILD)/%): $(call objects,$(GPU_MEMORY)) $(LIBRARY_OBJECTS)
	$(SAY)
	$(Q)$(LINK) $(STANDALONE) $^ $(LIBRARY_LIBS) -o $@

# optim-info for `python -m liboptim`, which loads the library and OpenMP before it.
$(BUILD)/_info.so: $(call objects,$(INFO_SOURCES))
	$(SAY)
	$(Q)$(filter-out -fopenmp,$(LINK)) -shared -Wl,-Bsymbolic,--exclude-libs,ALL $^ $(CUDA_LIBS) -lm -pthread -o $@
