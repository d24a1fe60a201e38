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

MPI_ADAPTER := $(call objects,src/dist/transport/mpi/adapter.c)

# As with the main library, building and installing never install a package.
MPI_NEEDS := $(if $(filter-out all mpi install% uninstall%,$(MAKECMDGOALS)),need-mpi)

.PHONY: mpi
mpi: $(BUILD)/liboptim_mpi.so $(BUILD)/liboptim_mpi.a ## build liboptim_mpi; honours MPICC

$(MPI_ADAPTER): LIBRARY_FLAGS += $(MPI_FLAGS) $(if $(MPI_LIBS),)
$(MPI_ADAPTER): | $(MPI_NEEDS)

$(BUILD)/liboptim_mpi.so.$(VERSION) $(BUILD)/liboptim_mpi.a: $(MPI_ADAPTER)
$(BUILD)/liboptim_mpi.so.$(VERSION): private ADAPTER_LIBS = $(MPI_LIBS)

LAUNCH = MPIRUN='$(MPIRUN)' scripts/on-this-machine.sh
