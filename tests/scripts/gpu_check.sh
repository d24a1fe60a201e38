#!/bin/sh
# Tests the verdicts of scripts/gpu-check.sh. Every program that it runs is a mock.
# shellcheck disable=SC2016 # A mock's body is expanded when it runs.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
mocks=$scratch/mocks out=$scratch/out

mock() { printf '#!/bin/sh\n%s\n' "$2" >"$mocks/$1" && chmod +x "$mocks/$1"; }

# check_with [PROGRAM BODY]: all is well but for that program. With no body, it is missing.
check_with() {
    rm -rf "$mocks" "$out" && mkdir "$mocks"
    for program in make optim-parity optim-footprint cuda_loop cuda_loop_nccl bench-memory bench-nccl test-nccl test-mpi-cuda; do
        mock $program true
    done
    mock mpirun 'echo "$2 passed, 0 failed, 0 skipped"'
    mock optim-info 'echo "gpu 0    Mock"; seq -f "gpu %g self-check passed" 0 "${LAST_CARD:-0}"'
    mock test-cuda 'echo "1 passed, 0 failed, 0 skipped"'
    mock print-digests 'echo 0123456789abcdef'
    mock print-digests-cuda 'echo 0123456789abcdef'
    mock sanitizer 'echo "1 passed, 0 failed, 0 skipped"; echo "===== ERROR SUMMARY: 0 errors"'
    mock python 'echo "gpt2 met"'
    if [ $# = 1 ]; then rm "$mocks/$1"; elif [ $# = 2 ]; then mock "$1" "$2"; fi
    # The drop-in's tests pass, whatever the benchmarks do.
    if [ -z "${FAIL_DROP_IN:-}" ]; then
        sed -i '1a case $1 in tests/*) echo "1 passed, 0 failed, 0 skipped"; exit ;; esac' "$mocks/python"
    fi
    OUT=$out MPIRUN=$mocks/mpirun MAKE=$mocks/make PYTHON=$mocks/python COMPUTE_SANITIZER=$mocks/sanitizer \
        scripts/gpu-check.sh "$mocks"
}

hangs() { GPU_CHECK_SECONDS=3 check_with cuda_loop 'sleep 60'; }
# Each of cuda_loop's two runs waits for the other.
meet() {
    GPU_CHECK_SECONDS=20 check_with cuda_loop 'touch "$0.$#"; until [ -e "$0.0" ] && [ -e "$0.2" ]; do sleep 0.1; done'
}
drop_in_fails() { FAIL_DROP_IN=1 check_with python 'echo "7 passed, 1 failed, 0 skipped"; exit 1'; }
on_three_cards() { export LAST_CARD=2 && check_with "$@"; }
no_digests() { check_with make 'echo "#!/bin/sh" | tee "${0%/*}"/print-digests*'; }

check "all may pass" equal "$(check_with | tail -n 1)" 'Every check passed.'
check "the summary is kept under OUT" grep '^device  *passed .*Mock' "$out/summary.txt"
check "no GPU" refuses '^FAILED: there is no GPU' check_with optim-info 'echo "gpus  none: no driver"'
check "a failed build" refuses '^FAILED: the library' check_with make false
check "a failure stops no later stage" refuses '^other-tests  *passed' check_with cuda_loop false
check "a hang is stopped" refuses '^cuda-loop  *FAILED .*stopped after' hangs
check "and the deadline holds" grep '^memory  *NOT RUN .*no time' "$out/summary.txt"
check "independent stages run side by side" prints '^cuda-loop-8  *passed' meet
check "other bits" refuses '^gpu-bits  *FAILED' check_with print-digests-cuda 'echo 0123456789abcdee'
check "no bits on either side" refuses '^gpu-bits  *FAILED' no_digests
check "tests that report nothing" refuses '^traces  *FAILED' check_with test-cuda true
check "a skipped test is no pass" refuses '^large  *NOT RUN .*too small' \
    check_with test-cuda 'echo "too small"; echo "1 passed, 0 failed, 1 skipped"'
check "one card is enough" prints '^nccl-all  *SKIPPED' check_with
check "and takes two MPI ranks" grep '^mpi-2  *passed .* 2 passed' "$out/summary.txt"
check "several cards take a rank each" prints '^nccl-all  *passed .* 3 passed' on_three_cards
check "their missed target is reported" prints '^nccl-timing  *MISSED' on_three_cards bench-nccl 'echo "gpt2 missed"'
check "no NCCL" refuses '^nccl-loop-1  *NOT RUN .*NCCL_HOME' check_with cuda_loop_nccl
check "no MPI" refuses '^mpi-2  *NOT RUN' check_with test-mpi-cuda
check "ranks that fail" refuses '^nccl-1  *FAILED' check_with mpirun false
check "no sanitizer" refuses '^memcheck  *NOT RUN .*there is no' check_with sanitizer
check "a sanitizer that refuses the device" refuses '^memcheck  *NOT RUN .*this device' \
    check_with sanitizer 'echo "===== Error: Device not supported"; exit 1'
check "a silent sanitizer" refuses '^memcheck  *FAILED' check_with sanitizer true
check "a sanitizer that finds a fault" refuses '^racecheck  *FAILED' \
    check_with sanitizer 'echo "===== RACECHECK SUMMARY: 1 hazard displayed"; exit 1'
check "no PyTorch" refuses '^timing  *NOT RUN' \
    check_with python "echo \"No module named 'torch'\"; exit 1"
check "a failure of the drop-in" refuses '^drop-in  *FAILED .*1 failed' drop_in_fails
check "a 7B model over its cap" refuses '^finetune  *FAILED' \
    check_with python 'case $1 in examples/*) exit 1 ;; esac'
check "optimizers that disagree" refuses '^timing  *FAILED' check_with python 'exit 1'
check "a missed target is reported" prints '^timing  *MISSED .*0 met, 1 missed' \
    check_with python 'echo "gpt2 missed"; [ "$1" = examples/finetune.py ] || exit 3'
check "so is a peer that is absent" prints '^peers  *passed .*; torchao is not installed' \
    check_with python 'echo "torchao is not installed"; echo "| implementation | us/step |"'
check "and with none, the verdict says so" prints '^Every check passed, but no peer was timed' \
    check_with python 'echo "torchao is not installed"'
check "a benchmark that could not be run is no pass" refuses '^timing  *NOT RUN .*too little memory' \
    check_with python 'echo "not measured: llama-1b: too little memory"'

check "a bare machine has no Criterion" refuses 'hidden' tests/scripts/bare_machine.sh sh -c \
    'echo "#include <criterion/criterion.h>" | ${CC:-cc} -E -x c -'
check "and fails a command that only tried to install" refuses 'tried to run apt-get' \
    tests/scripts/bare_machine.sh sh -c 'apt-get update || true'

finish gpu-check
