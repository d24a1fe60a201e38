#!/bin/sh
# Tests that the report tells a kernel that spills from one that does not:  gpu_report.sh NVCC REPORT...
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
nvcc=$1
shift

cat >"$scratch/kernel.cu" <<'CODE'
namespace gpu {
__global__ void reverse_kernel(volatile float *x) {
    float held[60];
#pragma unroll
    for (int i = 0; i < 60; i++)
        held[i] = x[i];
#pragma unroll
    for (int i = 0; i < 60; i++)
        x[i] = held[59 - i];
}
}
CODE
for registers in 32 128; do
    "$nvcc" -arch=sm_80 -maxrregcount=$registers -c "$scratch/kernel.cu" -o "$scratch/$registers.o" || exit
done

cat >"$scratch/early.cu" <<'CODE'
namespace gpu {
__global__ void early_kernel(float *x, const float *y) {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    *x = __ldg(y);
}
}
CODE
"$nvcc" -arch=sm_90 -c "$scratch/early.cu" -o "$scratch/early.o" || exit

check "a load that may pass the wait fails" refuses '^early may start early' "$@" "$scratch/early.o"
check "a kernel that fits passes" prints '^No kernel spills on sm_80' "$@" "$scratch/128.o"
check "a spill fails" refuses '^reverse uses .* local memory on sm_80' "$@" "$scratch/32.o"
check "an absent architecture is named" refuses 'has no sm_90, only sm_80' "$@" "$scratch/128.o" --arch 90

finish gpu-report
