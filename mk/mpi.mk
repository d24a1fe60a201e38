# liboptim_mpi, and the flags for programs that use it.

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

MPI_SONAME := liboptim_mpi.so.$(VERSION_MAJOR)
MPI_SHARED_FILE := liboptim_mpi.so.$(VERSION)
MPI_ADAPTER := $(call objects,src/dist/mpi/adapter.c)

# As with the main library, building and installing never install a package.
MPI_NEEDS := $(if $(filter-out all mpi install% uninstall%,$(MAKECMDGOALS)),need-mpi)

.PHONY: mpi
mpi: $(BUILD)/liboptim_mpi.so $(BUILD)/liboptim_mpi.a ## build liboptim_mpi; honours MPICC

$(MPI_ADAPTER): LIBRARY_FLAGS += $(MPI_FLAGS) $(if $(MPI_LIBS),)
$(MPI_ADAPTER): | $(MPI_NEEDS)

$(BUILD)/$(MPI_SHARED_FILE): $(MPI_ADAPTER) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) -shared -Wl,-soname,$(MPI_SONAME),--version-script=packaging/liboptim.map,--as-needed \
	    $< -L$(BUILD) -loptim -Wl,-rpath,'$$ORIGIN' $(MPI_LIBS) -o $@

$(BUILD)/liboptim_mpi.so: $(BUILD)/$(MPI_SHARED_FILE)
	$(Q)ln -sf $(MPI_SHARED_FILE) $(BUILD)/$(MPI_SONAME)
	$(Q)ln -sf $(MPI_SONAME) $@

$(BUILD)/liboptim_mpi.a: $(MPI_ADAPTER)
	$(SAY)
	$(Q)rm -f $@ && $(AR) rcs $@ $<

LAUNCH = MPIRUN='$(MPIRUN)' scripts/on-this-machine.sh
