#!/bin/sh
# Builds the library inside a CMake project, and compares it with the Makefile's:
#     run.sh BUILD VERSION OBJECT...
# NVCC is empty where the Makefile leaves CUDA out, and ARCHS where it takes the usual GPUs.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
unset MAKEFLAGS CFLAGS CXXFLAGS LDFLAGS
export LC_ALL=C ROOT="$PWD" MAKE_BUILD="$1" NOTES="$scratch/notes"
# No other build has these flags, so a cache would only add its own work.
export CCACHE_DISABLE=1
version=$2 parent=$scratch/parent launcher=$PWD/tests/cmake/launcher.sh
shift 2
objects=$(printf '%s\n' "$@" | sort)
fast='-Ofast -ffast-math -funsafe-math-optimizations'

configure() { cmake -S tests/cmake -B "$parent" "$@"; }
builds() { configure "$@" && cmake --build "$parent" --parallel "$(nproc)"; }

builds_first() {
    if [ -n "$NVCC" ]; then set -- -DCMAKE_CUDA_COMPILER="$NVCC"; else set -- -DOPTIM_CUDA=OFF; fi
    if [ "$OPENMP" = 0 ]; then set -- "$@" -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON; fi
    builds "$@" -DOPTIM_CUDA_ARCHS="$ARCHS" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_RULE_MESSAGES=OFF \
        -DCMAKE_C_FLAGS="$fast -march=native -ffp-contract=fast -flto" -DCMAKE_SHARED_LINKER_FLAGS="$fast" \
        -DCMAKE_C_COMPILER_LAUNCHER="$launcher" -DCMAKE_CUDA_COMPILER_LAUNCHER="$launcher"
}

compiled() { (cd "$NOTES" && find . -type f | cut -c3- | sort); }

kernels_get_our_flags() {
    equal "$(sed 's/^[^ ]* //; s/-I[^ ]* //g; s/ -c .*//' "$NOTES"/src/gpu/*/* | sort -u)" "$NVCC_FLAGS"
}

# same VIEW FILE
same() { [ -n "$($1 "$parent/optim/$2")" ] && equal "$($1 "$parent/optim/$2")" "$($1 "$MAKE_BUILD/$2")"; }
global_symbols() { nm -g --defined-only "$1" | awk 'NF == 3 { print $3 }' | sort; }
dynamic_symbols() { nm -D --defined-only "$1" | awk '{ print $3 }' | sort; }
soname_and_needs() { readelf -d "$1" | sed -En 's/.*\((SONAME|NEEDED)\).*\[(.*)\]/\1 \2/p' | sort; }

# The default is the fastest instruction set.
same_bits() {
    for isa in auto portable; do
        OPTIM_ISA=$isa "$parent/print-digests" | cmp - "$MAKE_BUILD/digests.txt" || return
    done
}

# works COUNT: of the shared libraries that the program needs, so many are liboptim.
works() {
    equal "$(soname_and_needs "$parent/consumer" | grep -c liboptim)" "$1" &&
        prints "^liboptim $version, weight 0.7500\$" "$parent/consumer"
}

# What is new must be ours, or CMake's own record of the C compiler and of OpenMP.
leaves_the_settings_alone() {
    equal "$(grep -vxFf "$parent/after" "$parent/before" | grep -v '^CMAKE_NUMBER_OF_MAKEFILES=')" '' &&
        equal "$(grep -vxFf "$parent/before" "$parent/after" |
            grep -Ev '^(OPTIM_CUDA(_ARCHS)?=|optim_|OpenMP_|CMAKE_(C_|NUMBER_OF_MAKEFILES=))')" ''
}

the_program_gets_only_the_header() {
    equal "$(sed -n 's/^ *"command": "[^ ]* \(.*\) -o .*consumer\.cpp",$/\1/p' "$parent/compile_commands.json" |
        tr -s ' ' '\n' | grep -v '^-std=')" "$(printf '%s\n' -DLANES=3 -I"$parent/headers" -I"$ROOT/include" \
        -Ofast -ffp-contract=fast -fno-rtti -Werror)"
}

has_no_cuda() { builds "$@" && works 1 && ! nm "$parent/optim/liboptim.so" | grep -q cudaLaunch; }

check "add_subdirectory builds" builds_first
check "it compiles the Makefile's sources" equal "$(compiled)" "$objects"
check "none of them under -Ofast" equal "$(grep -rle -Ofast "$NOTES")" ''
if [ -n "$NVCC" ]; then check "the kernels get the Makefile's flags and GPUs" kernels_get_our_flags; fi
check "the parent's settings stay as they were" leaves_the_settings_alone
check "its program gets the header's folder and no flags" the_program_gets_only_the_header
check "static: a program works" works 0
check "static: the same symbols" same global_symbols liboptim.a
check "static: the same bits" same_bits

check "FetchContent builds" builds -DROUTE=FetchContent -DBUILD_SHARED_LIBS=ON
check "shared: a program works" works 1
check "shared: the same symbols" same dynamic_symbols liboptim.so
check "shared: the same soname and needs" same soname_and_needs liboptim.so
check "shared: the same bits" same_bits

if [ -n "$NVCC" ]; then check "OPTIM_CUDA=OFF leaves CUDA out" has_no_cuda -DOPTIM_CUDA=OFF; fi
check "an unknown GPU or no nvcc leaves CUDA out" \
    prints 'CUDA is left out' configure -DOPTIM_CUDA=AUTO -DOPTIM_CUDA_ARCHS=11
check "and with OPTIM_CUDA=ON is an error" refuses 'OPTIM_CUDA is ON, but' configure -DOPTIM_CUDA=ON
check "so is another value" refuses 'must be AUTO, ON or OFF' configure -DOPTIM_CUDA=maybe

mkdir "$scratch/source" && cp CMakeLists.txt "$scratch/source"
check "a build among the sources is refused" \
    refuses 'would overwrite' cmake -G 'Unix Makefiles' -S "$scratch/source" -B "$scratch/source"

finish cmake
