#!/bin/sh
# Tests optim-info, with or without a GPU:  info.sh BUILD VERSION CUDA
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
info=$1/optim-info faulty=$1/optim-info-faulty version=$2 cuda=$3

check "it gives the version" prints "^liboptim  *$version\$" "$info"
check "it lists the ISAs" prints '^isas available  *portable' "$info"
check "it follows OPTIM_ISA" prints '^isa in use  *portable$' env OPTIM_ISA=portable "$info"
check "it follows OpenMP's setting" prints '^threads  *1$' env OMP_NUM_THREADS=1 "$info"
check "the CPU passes" prints '^cpu self-check  *passed$' "$info"
check "a CPU context that cannot be made is a failure" \
    refuses 'FAILED: .*OPTIM_ISA' env OPTIM_ISA=abacus "$info"

if [ "$cuda" = 1 ]; then why='NO_D[A-Z]*'; else why=NOT_BUILT; fi
check "having no GPU is explained, and no failure" \
    prints "^gpus  *none: .* (OPTIM_ERROR_$why)" env CUDA_VISIBLE_DEVICES=-1 "$info"

check "asking for a GPU that is not there fails" refuses '^gpus  *none' env CUDA_VISIBLE_DEVICES=-1 "$info" --gpu 0
check "it times steps beside a copy" prints '^  bf16, 8-bit moments  *[0-9.]* ' "$info" --bench --quick

# The known answer takes the first three steps.
check "a NaN fails" refuses 'FAILED: .* weight 1002 is -*nan, but the known' env FAULT=nan "$faulty"
check "other bits fail" refuses 'FAILED: f32_moments32: weights.1100. .* portable' \
    env FAULT=rounding FAULTY_STEP=6 "$faulty"
check "a write past a buffer fails" refuses 'FAILED: .*gap after' env FAULT=overrun FAULTY_STEP=6 "$faulty"
check "an error fails" refuses 'FAILED: .*optimizer is NULL' env FAULT=error "$faulty"

check "--help" prints '^usage' "$info" --help
check "an unknown option" exits 2 '^usage' "$info" --fast
check "a GPU that is no number" exits 2 '^usage' "$info" --gpu first

finish optim-info
