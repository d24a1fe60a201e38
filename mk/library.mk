# The shared library and liboptim.a.

# The loops take longest to compile, and some test builds need only one set of them.
ISAS := portable $(if $(PORTABLE_ONLY),,$(ISAS_$(ARCH)))

if_supported = $(shell $(CC) -Werror $(1) -E -x c /dev/null >/dev/null 2>&1 && echo $(1))
LOOP_TUNING := $(foreach flag,$(LOOP_FLAGS_IF_SUPPORTED),$(call if_supported,$(flag)))

# Zig's compiler keeps to 256 bits unless it is told.
ifneq ($(TARGET_SYSTEM),linux)
ISA_FLAGS_avx512 += $(call if_supported,-mevex512)
endif

LIBRARY_FLAGS := $(if $(PORTABLE_ONLY),-DPORTABLE_ONLY) -Isrc $(OBJECT_FLAGS)
loop_flags = $(ISA_FLAGS_$(1)) -DISA_HEADER='"cpu/isa/$(1).h"' -DPRECISION=$(2) -DLOOPS=loops_$(1)_$(2)

LIBRARY_SOURCES := $(wildcard $(SOURCE_FOLDERS:%=%/*.c))
LOOP_OBJECTS := $(foreach isa,$(ISAS),$(foreach bits,32 64,$(BUILD)/obj/loops/$(isa)/$(bits).o))
LIBRARY_OBJECTS = $(LIBRARY_SOURCES:%.c=$(BUILD)/obj/%.o) $(LOOP_OBJECTS) $(GPU_OBJECTS)
LIBRARY_LIBS = $(CUDA_LIBS) -lm $(THREAD_LIBS)

.PHONY: all
all: $(BUILD)/$(LINK_NAME) $(BUILD)/liboptim.a ## build the libraries and the three programs

$(BUILD)/obj/src/%.o: src/%.c $(SETTINGS_FILE)
	$(SAY)
	$(Q)$(COMPILE) $(LIBRARY_FLAGS) -c $< -o $@

# A loop runs on one thread, so a compiler cache can serve builds with OpenMP and without.
$(LOOP_OBJECTS): OPENMP_FLAG :=
$(LOOP_OBJECTS): $(BUILD)/obj/loops/%.o: src/cpu/loops/loops.c $(SETTINGS_FILE)
	$(SAY)
	$(Q)$(COMPILE) $(LIBRARY_FLAGS) $(LOOP_TUNING) $(call loop_flags,$(*D),$(*F)) -c $< -o $@

# With LINK_OPENMP=0 it names no OpenMP runtime, and takes the one that its process has loaded.
LINK_OPENMP ?= 1
$(BUILD)/$(SHARED_FILE): $(LIBRARY_OBJECTS) packaging/liboptim.map
	$(SAY)
	$(Q)$(if $(filter 0,$(LINK_OPENMP)),$(filter-out -fopenmp,$(LINK)),$(LINK)) $(SHARED_FLAGS) \
	    $(LIBRARY_OBJECTS) $(LIBRARY_LIBS) -o $@

$(BUILD)/$(LINK_NAME): $(BUILD)/$(SHARED_FILE)
ifeq ($(TARGET_SYSTEM),windows)
	$(Q)test -f $@ && touch $@
else
	$(Q)ln -sf $(SHARED_FILE) $(BUILD)/$(SONAME)
	$(Q)ln -sf $(SONAME) $@
endif

# One object whose inner symbols are local, so that they cannot clash with a program's own.
archive = $(CC) -r -nostdlib $(1) -o $(2) && $(call KEEP_ONLY_API,$(2)) && \
    rm -f $@ && $(AR) rcs $@ $(2)

$(BUILD)/liboptim.a: $(LIBRARY_OBJECTS)
	$(SAY)
	$(Q)$(call archive,$^,$(BUILD)/obj/optim.o)

# For the programs in this repository, which run from the build folder.
USE_LIBRARY = -L$(BUILD) -loptim $(FIND_IN_BUILD) -lm

$(BUILD)/obj/%.o: %.c $(SETTINGS_FILE)
	$(SAY)
	$(Q)$(COMPILE) $(PROGRAM_FLAGS) -c $< -o $@

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
