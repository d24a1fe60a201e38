# All that is installed: the library, its two adapters and the programs.

# -- The shared library and liboptim.a.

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
PACKAGED_LIBRARY := $(BUILD)/python/liboptim.so
$(BUILD)/$(SONAME) $(PACKAGED_LIBRARY): $(LIBRARY_OBJECTS) packaging/liboptim.map
	$(SAY)
	$(Q)$(if $(filter 0,$(LINK_OPENMP)),$(filter-out -fopenmp,$(LINK)),$(LINK)) $(SHARED_FLAGS) \
	    $(filter %.o,$^) $(LIBRARY_LIBS) -o $@

$(BUILD)/$(LINK_NAME): $(BUILD)/$(SONAME)
ifeq ($(TARGET_SYSTEM),windows)
	$(Q)test -f $@ && touch $@
else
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

# -- The libraries that fill the table of collectives. mpi.mk and nccl.mk name each one's objects, and
# the ADAPTER_LIBS that it links.

ADAPTERS := mpi nccl
ADAPTER_STEMS := $(ADAPTERS:%=$(BUILD)/liboptim_%)

$(ADAPTER_STEMS:%=%.so.$(SOVERSION)): $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) -shared -Wl,-soname,$(@F),--version-script=packaging/liboptim.map,--as-needed \
	    $(filter %.o,$^) -L$(BUILD) -loptim -Wl,-rpath,'$$ORIGIN' $(ADAPTER_LIBS) -o $@

$(ADAPTER_STEMS:%=%.so): %: %.$(SOVERSION)
	$(Q)ln -sf $(<F) $@

$(ADAPTER_STEMS:%=%.a): %.a:
	$(SAY)
	$(Q)$(call archive,$(filter %.o,$^),$(BUILD)/obj/$(*F).o)

# -- liboptim_mpi, and the flags for programs that use it.

MPICC ?= mpicc
MPIRUN ?= mpirun
RANKS ?= 2

# The wrapper only lends its flags, so that one compiler builds everything.
MPI_COMMAND = $(shell $(MPICC) -show 2>/dev/null)
comma := ,
MPI_FLAGS = $(patsubst -I%,-isystem %,$(filter -I%,$(MPI_COMMAND)))
MPI_LIBS = $(or $(filter -L% -l% -Wl$(comma)% -pthread,$(MPI_COMMAND)),\
    $(error '$(MPICC) -show' names no MPI library; on Debian, install libopenmpi-dev))
USE_MPI = -L$(BUILD) -loptim_mpi $(USE_LIBRARY) $(MPI_LIBS)

MPI_ADAPTER := $(call objects,src/dist/transport/mpi/adapter.c)

# As with the main library, building and installing never install a package.
MPI_NEEDS := $(if $(filter-out all mpi install% uninstall%,$(MAKECMDGOALS)),need-mpi)

.PHONY: mpi
mpi: $(BUILD)/liboptim_mpi.so $(BUILD)/liboptim_mpi.a ## build liboptim_mpi; honours MPICC

$(MPI_ADAPTER): LIBRARY_FLAGS += $(MPI_FLAGS) $(if $(MPI_LIBS),)
$(MPI_ADAPTER): | $(MPI_NEEDS)

$(BUILD)/liboptim_mpi.so.$(SOVERSION) $(BUILD)/liboptim_mpi.a: $(MPI_ADAPTER)
$(BUILD)/liboptim_mpi.so.$(SOVERSION): private ADAPTER_LIBS = $(MPI_LIBS)

LAUNCH = MPIRUN='$(MPIRUN)' scripts/on-this-machine.sh

# -- liboptim_nccl, and the flags for programs that use it.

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

$(BUILD)/liboptim_nccl.so.$(SOVERSION) $(BUILD)/liboptim_nccl.a: $(NCCL_ADAPTER)
$(BUILD)/liboptim_nccl.so.$(SOVERSION): private ADAPTER_LIBS = $(NCCL_LIBS)

# -- The installed programs. Each has the library inside, so it runs wherever it is installed.

PROGRAMS := info parity footprint
TOOLS := $(PROGRAMS:%=optim-%$(EXE))
GPU_MEMORY := tools/common/gpu_memory_$(if $(CUDA_LIBS),cuda,absent).c
INFO_SOURCES := $(wildcard tools/info/*.c) $(GPU_MEMORY) src/base/os/clock.c
reader_objects = $(call objects,$(wildcard tools/$(1)/*.c) tools/common/program.c $(GPU_MEMORY))

$(BUILD)/obj/tools/%.o: PROGRAM_FLAGS = -Isrc -Itools/common -fPIC -fno-lto $(CUDA_INCLUDE)

$(BUILD)/optim-info$(EXE) $(BUILD)/obj/optim-info.o: $(call objects,$(INFO_SOURCES))
$(BUILD)/optim-parity$(EXE) $(BUILD)/obj/optim-parity.o: $(call reader_objects,parity)
$(BUILD)/optim-footprint$(EXE) $(BUILD)/obj/optim-footprint.o: $(call reader_objects,footprint)

# From the library's objects, since two of them read files with its inner functions.
all: $(TOOLS:%=$(BUILD)/%)
$(TOOLS:%=$(BUILD)/%): $(LIBRARY_OBJECTS)
	$(SAY)
	$(Q)$(LINK) $(STANDALONE) $^ $(LIBRARY_LIBS) -o $@

# The Python package's library has the programs inside instead, so that a wheel holds the kernels once.
# Each is one object, of which only `main` shows, as optim_NAME_main.
PACKAGED_PROGRAMS := $(PROGRAMS:%=$(BUILD)/obj/optim-%.o)
$(PACKAGED_LIBRARY): $(PACKAGED_PROGRAMS)
$(PACKAGED_PROGRAMS): $(BUILD)/obj/optim-%.o:
	$(SAY)
	$(Q)$(CC) -r -nostdlib $^ -o $@ && $(call KEEP_ONLY_API,--redefine-sym main=optim_$*_main $@)
