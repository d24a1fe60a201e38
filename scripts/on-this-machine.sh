#!/bin/sh
# Runs an Open MPI program on this machine alone:  on-this-machine.sh RANKS PROGRAM [ARGUMENT...]
# Ranks talk through shared memory, or with TRANSPORT=tcp through loopback.
set -eu
ranks=$1
shift

# Containers often run as root, and have fewer cores than ranks.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
threads=$(($(nproc) / ranks))
export OMP_NUM_THREADS="${OMP_NUM_THREADS:-$((threads > 0 ? threads : 1))}"

exec ${MPIRUN:-mpirun} -n "$ranks" --oversubscribe --bind-to none --mca pml ob1 \
    --mca btl "self,${TRANSPORT:-vader}" --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo "$@"
