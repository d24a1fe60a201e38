#!/bin/sh
# Installs liboptim_nccl as built with the real NCCL, and builds against it:  install.sh BUILD NCCL_FOLDER
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
# shellcheck source=tests/mpi/launch.sh
. tests/mpi/launch.sh
build=$1

runs() { LD_LIBRARY_PATH="$prefix/lib:$2" prints '^no error, OPTIM_ERROR_TRANSPORT: .* is NULL' "$1"; }
works_by_pkg_config() {
    flags=$(PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --cflags --libs optim-nccl) || return
    # shellcheck disable=SC2086 # A list of words.
    "${CC:-cc}" -Wall -Wextra -Werror tests/nccl/consumer.c $flags -o "$scratch/consumer" &&
        runs "$scratch/consumer" "$1"
}
works_by_cmake() {
    unset MAKEFLAGS
    cmake -S tests/nccl -B "$scratch/cmake" -DCMAKE_PREFIX_PATH="$prefix" &&
        cmake --build "$scratch/cmake" && runs "$scratch/cmake/consumer" "$1"
}
needs() { readelf -d "$1" | grep -c "NEEDED.*$2"; }
exports() { nm -g --defined-only "$@" | awk 'NF == 3 { sub(/@.*/, "", $3); if ($2 != "A") print $3 }'; }

check "liboptim links no NCCL" equal "$(needs "$build/liboptim.so" nccl)" 0
check "the adapter does" equal "$(needs "$build/liboptim_nccl.so" libnccl.so.2)" 1
check "it exports one function" equal "$(exports -D "$build/liboptim_nccl.so")" optim_nccl_create
check "and so does its archive" equal "$(exports "$build/liboptim_nccl.a")" optim_nccl_create
check "the example says why it cannot run" refuses '^OPTIM_ERROR_NO_D' env CUDA_VISIBLE_DEVICES=-1 "$build/cuda_loop_nccl"
check "install-nccl" staged_make install-nccl
check "a program builds against it by pkg-config" works_by_pkg_config "$2"
check "and by CMake" works_by_cmake "$2"
check "uninstall" staged_make uninstall
check "which leaves no file" equal "$(find "$prefix" ! -type d)" ''

finish nccl-install
