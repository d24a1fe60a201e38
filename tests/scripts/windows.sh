#!/bin/sh
# Tests a MinGW-w64 build under Wine:  windows.sh BUILD DIGESTS [ARGUMENTS OF THE RUNNER...]
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
# shellcheck source=tests/scripts/port_checks.sh
. tests/scripts/port_checks.sh
build=$1 digests=$2 dll=$(echo "$1"/liboptim-*.dll)
shift 2
objdump=$($CC -print-prog-name=objdump) nm=$($CC -print-prog-name=nm)

# Wine's services start once. They would otherwise start for each program, and hold its pipe open.
trap 'wineserver --kill; rm -rf "$scratch"' EXIT
wineserver --persistent
wine wineboot >/dev/null 2>&1

# Windows ends lines with a carriage return, and Wine reads arguments in the locale's encoding.
run() {
    LC_ALL=C.UTF-8 wine "$@" >"$scratch/output" 2>&1
    ended=$?
    tr -d '\r' <"$scratch/output"
    return $ended
}

alone() (unset WINEPATH && run "$@")

exports() { "$objdump" -p "$dll" | sed -n '/Name Pointer. Table/,/^$/s/^\t\[ *[0-9]*\].* //p' | is_the_api; }
defines() { "$nm" -g --defined-only "$build/liboptim.a" | awk 'NF == 3 { print $3 }' | is_the_api; }
needs() { "$objdump" -p "$1" | sed -n 's/.*DLL Name: //p' | LC_ALL=C sort | xargs; }

# Whether a stack happens to be aligned varies, so a run would not always show it.
has_no_aligned_moves() {
    "$objdump" -d "$dll" >"$scratch/code" && grep -q 'vmovups.*zmm' "$scratch/code" &&
        ! grep -Em 3 'vmov(aps|apd|dqa).*[yz]mm' "$scratch/code"
}

has_same_bits() { run "$build/print-digests.exe" | grep -Ex '[0-9a-f]{16}' | cmp - "$scratch/digests"; }

trains() { links "$@" && prints '^x = 3.000, y = -1.000$' run "$1"; }

check "the DLL exports the API and nothing else" exports
check "so does the static library" defines
check "the DLL needs only the system and the compiler's runtime" equal "$(needs "$dll")" \
    'ADVAPI32.dll KERNEL32.dll libgcc_s_seh-1.dll libgomp-1.dll msvcrt.dll'
check "no vector needs an aligned stack" has_no_aligned_moves

grep -Ex '[0-9a-f]{16}' "$digests" >"$scratch/digests" || exit
check "the results have Linux's bits" has_same_bits

check "it installs" in_stage install
check "a program runs with the installed DLL" trains "$staged/bin/shared.exe"
check "and with the static library" trains "$scratch/static.exe" --static
rm -f "$staged/bin/shared.exe"
check "it uninstalls" uninstalls

model=$scratch/modèle-状 trace=$scratch/trace-状
mkdir "$model" && cp tests/data/checkpoints/v1_f32.safetensors "$model/model.safetensors"
cp tests/data/traces/torch_sparse.safetensors "$trace"
echo 'fc.weight 70000x70000' >"$scratch/list"
check "optim-info passes, without the compiler's DLLs" \
    prints '^cpu self-check  *passed$' alone "$build/optim-info.exe"
check "optim-parity replays a trace" prints portable run "$build/optim-parity.exe" "$trace"
check "optim-footprint measures a model in a folder" \
    prints resident run "$build/optim-footprint.exe" --json --measure "$model"
check "and counts beyond 32 bits" prints 4900000000 run "$build/optim-footprint.exe" --json "$scratch/list"

run "$build/test-windows.exe" --jobs "$(nproc)" "$@"
check "the suite passes" equal $? 0

finish windows
