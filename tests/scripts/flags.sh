#!/bin/sh
# The library under flags that would change its arithmetic:  flags.sh BUILD
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
build=$1

preprocess_loops() {
    $CC "$@" -Iinclude -Isrc -DISA_HEADER='"cpu/isa/portable.h"' -DPRECISION=32 -DLOOPS=loops \
        -E src/cpu/loops/loops.c -o /dev/null
}

# fused_operations FLAG...: how many the compiler makes of one product and sum.
fused_operations() {
    if [ "$ARCH" = x86_64 ]; then set -- -mfma "$@"; fi
    echo 'double f(double a, double b, double c) { return a * b + c; }' |
        $CC -O2 -Iinclude -Isrc "$@" -S -x c - -o "$scratch/sum.s" && grep -c 'fmadd' "$scratch/sum.s"
}

# Half of the digests are of subnormal inputs, which a flushing process could not even make.
leaves_the_process_alone() {
    LD_PRELOAD=$build/fast-math.so "$build/print-digests" | cmp - "$build/digests.txt"
}

for flag in -Ofast -ffast-math -ffinite-math-only; do
    check "the loops refuse $flag" refuses 'fast math would change' preprocess_loops $flag
done
# shellcheck disable=SC2086 # A list of words.
check "but not with our flags after it" preprocess_loops -Ofast $EXACT_MATH
check "make compiles with -O3 in place of -Ofast" prints ' -O3 -g .* -c src/base/sort.c' \
    env MAKEFLAGS= "$MAKE" -n V=1 CUDA=0 CFLAGS='-Ofast -g' BUILD="$scratch" "$scratch/obj/src/base/sort.o"
check "the compiler can fuse" equal "$(fused_operations -ffp-contract=fast)" 1
check "but by default does not in our code" equal "$(fused_operations -include src/fused/shared.h)" 0
check "a library that was linked with fast math leaves the process alone" leaves_the_process_alone

finish flags
