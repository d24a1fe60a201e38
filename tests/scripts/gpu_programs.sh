#!/bin/sh
# What the programs say with no GPU, and with emulated ones:  gpu_programs.sh CUDA_BUILD EMULATED
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
real=$1 emulated=$2

mkdir "$scratch/bare" && printf '#!/bin/sh\nexec "%s" --quick\n' "$(realpath "$real/optim-info")" >"$scratch/bare/optim-info"
chmod +x "$scratch/bare/optim-info"

without_gpu() { CUDA_VISIBLE_DEVICES=-1 "$@"; }

check "gpu-check says that there is no GPU" refuses '^FAILED: there is no GPU' \
    without_gpu env MAKE=true scripts/gpu-check.sh "$scratch/bare"
check "cuda_loop says why it cannot run" refuses '^OPTIM_ERROR_NO_D' without_gpu "$real/cuda_loop"
check "bench-memory says why it measured no GPU" \
    prints '^gpu  *not measured: .' without_gpu "$real/bench-memory" --workloads resnet50
check "bench-memory --gpu-only fails" exits 2 'not measured' without_gpu "$real/bench-memory" --gpu-only

check "cuda_loop trains with 8-bit moments" prints '^learned' "$emulated/cuda_loop" --moments 8bit
losses() { "$emulated/cuda_loop" --in-backward "$@" | grep '^step'; }
check "it trains in backward" prints '^learned' "$emulated/cuda_loop" --in-backward
check "with the same losses when offloaded" equal "$(losses --offload)" "$(losses)"
check "and names the formats that it takes" refuses 'f32, bf16, 8bit or 4bit' "$emulated/cuda_loop" --moments 2bit
check "optim-info checks the GPU that it is given" prints '^gpu 1 self-check  *passed' "$emulated/optim-info" --quick --gpu 1
check "bench-memory sees moment2_max on the GPU" prints 'cudaMemGetInfo  *added  *4[0-9]\{6\} ' \
    "$emulated/bench-memory" --gpu-only --workloads 1x1000000

check "and that an offloaded step leaves 2.125 bytes of state on the host" \
    prints 'in backward, offloaded .* 2\.125 ' "$emulated/bench-memory" --gpu-only --workloads 4x65536

finish "GPU programs"
