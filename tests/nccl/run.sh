#!/bin/sh
# Tests sharding on emulated GPUs, over the stand-in for NCCL and over MPI:  run.sh EMULATED_BUILD
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
# shellcheck source=tests/mpi/launch.sh
. tests/mpi/launch.sh
build=$1

# Open MPI itself leaks. The tests count the library's allocations instead.
export ASAN_OPTIONS=detect_leaks=0

for ranks in 1 2 3 4; do
    check "$ranks ranks over NCCL" passes_on $ranks "$build/test-nccl" '!alone/*'
done
check "2 ranks over MPI" passes_on 2 "$build/test-mpi-cuda"
check "3 ranks over MPI" passes_on 3 "$build/test-mpi-cuda"
check "the watchdog, when idle and in a graph" passes_on 2 "$build/test-nccl" 'alone/an_idle_*' 'alone/a_replay_*'
check "a message to the rank itself" "$build/test-nccl-own-messages"
check "failures of CUDA" passes_on 1 "$build/test-nccl" 'alone/every_failure_*'

check "cuda_loop trains on all GPUs" prints '^learned' "$build/cuda_loop_nccl" --moments 8bit --in-backward --offload
check "and refuses more than there are" refuses '3 GPUs are asked for, but there are 2' "$build/cuda_loop_nccl" --gpus 3
check "the benchmark's implementations agree" prints 'graph  *all-reduce 25 MiB' \
    "$build/bench-nccl" --workloads 3x700 --warm-up 0 --rounds 1 --clip

finish nccl
