# shellcheck shell=sh
# Sourced after the harness by the scripts that run tests on several ranks.

# shellcheck disable=SC2154 # The harness sets it.
export SCRATCH="$scratch" OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive
# A rank that waits must not spin on a core that another needs.
export OMPI_MCA_mpi_yield_when_idle=1

# A hang is a failure.
launch() { timeout 400 scripts/on-this-machine.sh "$@" </dev/null; }

# passes_on RANKS PROGRAM PATTERN...
passes_on() {
    ranks=$1 program=$2
    shift 2
    prints '^[1-9][0-9]* passed, 0 failed, 0 skipped' launch "$ranks" "$program" --no-fork "$@"
}

prefix=$scratch/prefix
staged_make() { "${MAKE:-make}" -j1 DESTDIR= PREFIX="$prefix" LIBDIR=lib INCLUDEDIR=include BINDIR=bin "$@"; }
