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

check "a NaN fails" refuses 'FAILED: weight 1002 is -*nan, but the known' env FAULT=nan "$faulty"
check "other bits fail" refuses 'FAILED: weight 1002 .* portable' env FAULT=rounding "$faulty"
check "an error fails" refuses 'FAILED: optimizer is NULL' env FAULT=error "$faulty"

check "--help" prints '^usage' "$info" --help
check "an unknown option" exits 2 '^usage' "$info" --fast

finish optim-info
