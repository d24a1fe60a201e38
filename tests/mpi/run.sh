#!/bin/sh
# Tests sharding:  run.sh BUILD [RANKS]. With RANKS, only the C tests, on that many.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
build=$1
# shellcheck source=tests/mpi/launch.sh
. tests/mpi/launch.sh

passes() { passes_on "$1" "$build/test-mpi" "$2"; }
over_loopback() { export TRANSPORT=tcp && "$@"; }

for ranks in ${2:-1 2 3 4}; do
    check "$ranks ranks" passes "$ranks" '!alone/*'
done
if [ $# -gt 1 ]; then
    finish mpi
    exit
fi
check "3 ranks over loopback" over_loopback passes 3 '!alone/*'
check "calls before MPI_Init and after MPI_Finalize" passes 2 alone/calls_outside_mpi_are_errors
check "a failure with sends under way" passes 2 alone/memory_is_kept_only_if_mpi_may_still_use_it

survives_death_of() {
    rm -f "$scratch"/copy "$scratch"/kept
    export VICTIM="$1"
    ! launch 3 "$build/test-mpi" --no-fork alone/a_rank_dies_while_saving 2>"$scratch/errors" &&
        grep 'will die in this save' "$scratch/errors" && cmp "$scratch/copy" "$scratch/kept"
}
check "a checkpoint outlives rank 0" survives_death_of 0
check "a checkpoint outlives another rank" survives_death_of 2

# shellcheck source=tests/scripts/images.sh
. tests/scripts/images.sh
mkdir "$scratch/data" && make_images "$scratch/data"
train_on() {
    count=$1
    shift
    launch "$count" "$build/fashion_mnist_mpi" --data "$scratch/data" --epochs 4 --batch 20 "$@"
}
train() { train_on 2 "$@"; }
losses() { "$@" | grep -o 'loss [0-9.]*'; }

# The last batch has three images, so with four ranks one has none.
follows_one_process() {
    losses "$build/fashion_mnist" --data "$scratch/data" --epochs 4 --batch 20 >"$scratch/usual"
    losses train_on "$1" | paste - "$scratch/usual" |
        awk '{ print; agreed += ($2 > 0.99 * $4 && $2 < 1.01 * $4) } END { exit agreed != 4 }'
}
check "the demo on 2 ranks follows one process" follows_one_process 2
check "and on 4" follows_one_process 4
check "it resumes exactly" resumes 2 --master split8 --moments 8bit
check "its checkpoint resumes without MPI" prints 'resumed after epoch 4' \
    "$build/fashion_mnist" --data "$scratch/data" --epochs 5 --resume "$scratch/whole"

check "the benchmark's implementations agree" prints 'all-reduce' \
    launch 3 "$build/bench-mpi" --workloads mlp,3x7 --warm-up 0 --rounds 1 --clip

works_by_pkg_config() {
    flags=$(PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --cflags --libs optim-mpi) || return
    # shellcheck disable=SC2086 # A list of words.
    "${MPICC:-mpicc}" -Wall -Wextra -Werror examples/minimal_mpi.c $flags -Wl,-rpath,"$prefix/lib" \
        -o "$scratch/consumer" && prints '^x = 0.500$' launch 2 "$scratch/consumer"
}
works_by_cmake() {
    unset MAKEFLAGS
    cmake -S tests/mpi -B "$scratch/$1" -DLANGUAGE="$1" -DCMAKE_PREFIX_PATH="$prefix" &&
        cmake --build "$scratch/$1" && prints '^x = 1.000$' launch 3 "$scratch/$1/consumer"
}
check "install-mpi" staged_make install-mpi
check "a program builds against it by pkg-config" works_by_pkg_config
check "and by CMake" works_by_cmake C
check "in a project of C++ alone too" works_by_cmake CXX
check "uninstall" staged_make uninstall
check "which leaves no file" equal "$(find "$prefix" ! -type d)" ''

finish mpi
