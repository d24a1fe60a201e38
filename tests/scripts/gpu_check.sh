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
    mock optim-info 'printf "%s\n" "gpus  ${CARDS:-1}, with" "gpu 0    Mock" "gpu 0 self-check passed" "  f32  0.93"'
    mock nvidia-smi 'echo "${CARD_MIB:-80000}"'
    mock test-nccl-own-messages 'echo "1 passed, 0 failed, 0 skipped"'
    mock test-cuda 'echo "1 passed, 0 failed, 0 skipped"'
    mock print-digests 'echo 0123456789abcdef'
    mock print-digests-cuda 'echo 0123456789abcdef'
    mock sanitizer 'echo "1 passed, 0 failed, 0 skipped"; echo "===== ERROR SUMMARY: 0 errors"'
    mock python 'echo "gpt2 met"; seq -f "in short: gpt2, and a long name of a case: %g us, 0.93 x copy" 40'
    if [ $# = 1 ]; then rm "$mocks/$1"; elif [ $# = 2 ]; then mock "$1" "$2"; fi
    # The drop-in's tests pass, whatever the benchmarks do.
    if [ -z "${FAIL_DROP_IN:-}" ]; then
        sed -i '1a case $1 in tests/* | -m) echo "1 passed, 0 failed, 0 skipped"; exit ;; esac' "$mocks/python"
    fi
    check_again
}

check_again() {
    PATH=$mocks:$PATH OUT=$out MPIRUN=$mocks/mpirun MAKE=$mocks/make PYTHON=$mocks/python \
        COMPUTE_SANITIZER=$mocks/sanitizer scripts/gpu-check.sh "$mocks"
}

with() { export "${1?}" && shift && "$@"; }
in_archive() { tar -xzOf "$out/gpu-check.tar.gz" "./$1" | grep -e "$2"; }
no_digests() { check_with make 'echo "#!/bin/sh" | tee "${0%/*}"/print-digests*'; }
report_is_short() { "$@" | sed -n '/^gpu-check$/,$p' | wc -c | awk '{ print; exit !($1 > 4000 && $1 < 8000) }'; }
noisy_failures() {
    check_with make 'for program in "${0%/*}"/test-* "${0%/*}"/cuda_loop* "${0%/*}"/sanitizer; do
        printf "#!/bin/sh\nseq -s x 9000; exit 1\n" >"$program"; done'
}

check "all may pass" prints '^Nothing failed' check_with
check "one archive is all that it leaves" equal "$(ls "$out")" gpu-check.tar.gz
check "and has the rows" in_archive rows '^self-check  *passed .*Mock'
check "one card is enough" in_archive rows '^nccl-all  *skipped .*one card'
check "and takes two MPI ranks" in_archive rows '^mpi-2  *passed .* 2 passed'
check "the report has the timings" in_archive report.txt '^gpt2, .* 1 us, 0.93 x copy'
check "and stays short when much fails" report_is_short noisy_failures
check "the archive is kept up to date" prints '^memory  *passed' check_with bench-memory \
    'tar -xzOf "$OUT/gpu-check.tar.gz" ./rows | grep "^large  *passed"'
check "no GPU" refuses '^FAILED: there is no GPU' check_with optim-info 'echo "gpus  none: no driver"'
check "a failed build" refuses '^FAILED: the library' check_with make false
check "a program that is not built fails no other stage" prints '^loop  *skipped .*not built' check_with cuda_loop
check "a failure stops no later stage" refuses '^other-tests  *passed' check_with cuda_loop 'echo spoiled; false'
check "and the report shows it" in_archive report.txt '^spoiled'

check "the deadline holds" exits 3 '^memory  *unfinished .*no time' with GPU_CHECK_SECONDS=3 check_with cuda_loop 'sleep 60'
mock cuda_loop true && mock optim-info false
check "and the rest can follow" prints '^Nothing failed' with STAGES=rest check_again
mock optim-parity false
check "stages can be picked" refuses '^FAILED: parity$' with STAGES=parity,loop check_again
check "but only by their names" exits 2 'no stage named fast' with STAGES=fast check_again

check "other bits" refuses '^digests  *FAILED' check_with print-digests-cuda 'echo 0123456789abcdee'
check "no bits on either side" refuses '^digests  *FAILED' no_digests
check "tests that report nothing" refuses '^traces  *FAILED' check_with test-cuda true
check "a skipped test is no pass, and no failure" prints '^large  *skipped .*too small' \
    check_with test-cuda 'echo "too small"; echo "1 passed, 0 failed, 1 skipped"'
check "nor is a small card" prints '^finetune  *skipped' with CARD_MIB=12000 check_with
check "several cards take a rank each" prints '^nccl-all  *passed .* 3 passed' with CARDS=3 check_with
check "their missed target is reported" prints '^nccl-timing  *MISSED' with CARDS=3 check_with bench-nccl 'echo "gpt2 missed"'
check "no NCCL" prints '^nccl-loop-1  *skipped .*NCCL_HOME' check_with cuda_loop_nccl
check "no MPI" prints '^mpi-2  *skipped' check_with test-mpi-cuda
check "ranks that fail" refuses '^nccl-1  *FAILED' check_with mpirun false
check "no sanitizer" prints '^memcheck  *skipped .*there is no' check_with sanitizer
check "a sanitizer that refuses the device" prints '^memcheck  *skipped .*this device' \
    check_with sanitizer 'echo "===== Error: Device not supported"; exit 1'
check "a silent sanitizer" refuses '^memcheck  *FAILED' check_with sanitizer true
check "a sanitizer that finds a fault" refuses '^racecheck  *FAILED' \
    check_with sanitizer 'echo "===== RACECHECK SUMMARY: 1 hazard displayed"; exit 1'
check "no PyTorch" prints '^timing  *skipped' check_with python "echo \"No module named 'torch'\"; exit 1"
check "a failure of the drop-in" refuses '^drop-in  *FAILED .*1 failed' \
    with FAIL_DROP_IN=1 check_with python 'echo "7 passed, 1 failed, 0 skipped"; exit 1'
check "trainers whose tests are all skipped" refuses '^clients  *FAILED .*9 skipped' \
    with FAIL_DROP_IN=1 check_with python 'echo "9 skipped"'
check "no pytest" prints '^clients  *skipped .*no pytest' with FAIL_DROP_IN=1 check_with python \
    'echo "1 passed, 0 failed"; [ "$1" != -m ] || { echo "No module named pytest"; exit 1; }'
check "a 7B model over its cap" refuses '^finetune  *FAILED' \
    check_with python 'case $2 in examples/*) exit 1 ;; esac'
check "optimizers that disagree" refuses '^timing  *FAILED' check_with python 'exit 1'
check "a missed target is reported" prints '^timing  *MISSED .*0 met, 1 missed' \
    check_with python 'echo "gpt2 missed"; [ "$2" = examples/finetune.py ] || exit 3'
check "so is a peer that is absent" prints '^peers  *passed .*; torchao is not installed' \
    check_with python 'echo "torchao is not installed"; echo "in short: gpt2"'
check "with none, the stage is skipped" prints '^peers  *skipped' check_with python 'echo "torchao is not installed"'
check "a benchmark that could not be run is named" prints '^timing .*too little memory' \
    check_with python 'echo "not measured: llama-1b: too little memory"'

finish gpu-check
