#!/bin/sh
# Runs nvcc's output on the interpreter:  ptx.sh PTX_FOLDER CPU_DIGESTS [whole]
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
folder=$1 digests=$2
export EMULATOR_PTX="$folder/library.ptx"

# Each run takes some seconds, so they start together, and `result` waits for one.
start() {
    name=$1
    shift
    { env "$@" "$folder/optim-info" --quick --gpu 0; echo "status $?"; } >"$scratch/$name" 2>&1 &
}
result() { cat "$scratch/$1"; }

start usual EMULATOR_LIST_UNUSED=1
start high EMULATOR_ESTIMATES=1 EMULATOR_FLUSH=1 EMULATOR_SEED=1
start low EMULATOR_ESTIMATES=-1 EMULATOR_FLUSH=2 EMULATOR_SEED=2
start planted EMULATOR_PTX="$folder/planted.ptx"
wait

check "every variant has the CPU's bytes" prints '^status 0' result usual
check "and optim-info launches every kernel" equal "$(grep 'never launched' "$scratch/usual")" ''

# Within NVIDIA's bounds, only the few hard roots and quotients depend on a card's estimates.
for side in high low; do
    check "with the $side estimates, a hard value is caught" \
        prints 'FAILED: roots and quotients of 1: weights\[[0-3]\]' result $side
    check "and nothing else differs" prints 'FAILED in 1 of' result $side
done

check "a fault in instructions.cuh is caught" prints '^gpu 0 self-check  *FAILED: f32_moments32: ' result planted

only_digests() { grep -Ex '[0-9a-f]{16}'; }
check "the digests are the CPU's" equal "$("$folder/print-digests" | only_digests)" "$(only_digests <"$digests")"
check "cuda_loop trains in f32" prints '^learned' "$folder/cuda_loop"
check "and with 8-bit moments" prints '^learned' "$folder/cuda_loop" --moments 8bit

# spoiled SED_SCRIPT: the PTX with a mistake, which must end the program.
spoiled() {
    sed "$1" "$folder/library.ptx" >"$scratch/spoiled.ptx"
    ! EMULATOR_PTX=$scratch/spoiled.ptx "$folder/optim-info" --quick --gpu 0
}
check "an unknown instruction is an error" prints 'does not know: .*sin.approx' spoiled 's/rsqrt.approx/sin.approx/'
check "so is a misaligned access" prints 'is misaligned' spoiled '/ld.global.cg.v4/s/\]/+4]/'
check "an access out of bounds" prints 'outside every allocation' spoiled '/ld.global.cg.v4/s/\]/+1073741824]/'
check "a race in shared memory" prints 'race for shared' spoiled '/bar.warp.sync/d'
check "and an access before the previous kernel has ended" prints 'before the wait' spoiled '/griddepcontrol.wait/d'

[ $# = 2 ] || check "the CUDA tests pass" "$folder/test-cuda"

finish ptx
