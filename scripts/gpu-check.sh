#!/bin/sh
# Builds in BUILD, and checks and times the CUDA backend on a GPU:  gpu-check.sh BUILD
# To rehearse with programs that were built for the emulator:      gpu-check.sh BUILD EMULATED
# It installs nothing. STAGES picks stages by name, or with `rest` the unfinished ones. The logs
# are in BUILD/logs, and in gpu-check.tar.gz in $OUT, or else in BUILD.
set -u
# shellcheck source=scripts/stages.sh
. scripts/stages.sh

build=${1:?usage: gpu-check.sh BUILD [EMULATED]} rehearsal=${2:-}
programs=${rehearsal:-$build}
: "${PYTHON:=python3}" "${COMPUTE_SANITIZER:=compute-sanitizer}"
export PATH="$PATH${CUDA_BIN:+:$CUDA_BIN}"
export PYTHONPATH="$build/python/linked:examples${PYTHONPATH:+:$PYTHONPATH}"
# Each test starts CUDA anew, which takes longer than the test, and some hundred MB of the card.
jobs=$(($(nproc) < 8 ? $(nproc) : 8))
title='gpu-check' traces='*' variants='*' patience=1 torch_device=cuda quick=''
[ -z "${STAGES:-}" ] || patience=3 # they have the time to themselves
if [ -n "$rehearsal" ]; then
    title='gpu-check REHEARSAL: every GPU below is emulated, and none was used'
    traces='f64_matches_paddle' variants='every_layout_*' torch_device=cpu quick='--quick --gpu 0'
    export TORCH_COMPILE_DISABLE=1 # torchao would compile for a minute, and no time is judged
    patience=5 # the limits are for a GPU machine's cores, and here should only end a hang
fi

# -- Judges.

# The first line is the command.
logged() { sed 1d "$log" | grep -Eq -e "$1"; }

by_device() {
    detail=$(sed -n -e 's/^gpu 0   *//p' -e 's/^gpus  *none/there is no GPU/p' "$log")
    logged '^gpu 0 self-check' || outcome=FAILED
}

by_counts() {
    counts=$(grep -E '^[0-9]+ passed, ' "$log") || outcome=FAILED
    detail=${counts:-$detail}
}

# For a stage whose claim rests on each of its tests.
by_counts_without_skips() {
    by_counts
    if logged '^[0-9]+ passed, 0 failed, [1-9]'; then
        outcome=skipped detail=$(sed -n 2p "$log")
    fi
}

by_digests() {
    [ "$outcome" = passed ] || return
    on_cpu=$("$build/print-digests" | grep -Ex '[0-9a-f]{16}')
    if [ -n "$on_cpu" ] && [ "$on_cpu" = "$(grep -Ex '[0-9a-f]{16}' "$log")" ]; then
        detail="$(echo "$on_cpu" | wc -l) digests equal the CPU's"
    else
        outcome=FAILED detail="the digests are not the CPU's"
    fi
}

by_sanitizer() {
    if [ "$status" = 127 ]; then
        outcome=skipped detail="there is no $COMPUTE_SANITIZER"
    elif logged '^=+ .*([Dd]evice not supported|Failed to initialize|Unable to find injection)'; then
        outcome=skipped detail='compute-sanitizer cannot work with this device'
    elif [ "$status" = 0 ]; then
        detail=$(grep -Eo '(ERROR|RACECHECK) SUMMARY: 0 .*' "$log") && logged '^[1-9][0-9]* passed' ||
            outcome=FAILED detail='there is no clean report of tests that ran'
    fi
}

lacks_pytorch() {
    if [ "$status" != 127 ] && ! logged "No module named 'torch'"; then return 1; fi
    outcome=skipped detail="there is no $PYTHON with PyTorch"
}

by_python_counts() { lacks_pytorch || by_counts; }

by_pytest() {
    if logged "No module named '?pytest"; then
        outcome=skipped detail="$PYTHON has no pytest"
    elif ! lacks_pytorch; then
        detail=$(tail -n 1 "$log")
        logged '[0-9]+ passed' || outcome=FAILED
    fi
}

by_peak() {
    if logged "No module named 'tqdm'"; then
        outcome=skipped detail="$PYTHON has no tqdm"
    elif ! lacks_pytorch && [ "$status" = 0 ]; then
        detail=$(grep '^peak ' "$log" | tail -n 1)
    fi
}

by_sharding_target() {
    [ "$status" = 0 ] || return
    detail="target: $(grep -c ' met$' "$log") met, $(grep -c ' missed$' "$log") missed"
    if [ -n "$rehearsal" ]; then
        detail='emulated, so it judges no target'
    elif logged ' missed$'; then
        outcome=MISSED
    fi
}

# The targets are set for one model of GPU, so a miss is reported and is no failure.
by_targets() {
    if lacks_pytorch; then
        return
    elif [ "$status" = 0 ] && logged ' is not installed$' && ! logged '^in short: '; then
        outcome=skipped detail='no peer is installed'
    elif [ "$status" = 0 ] && [ -n "$rehearsal" ]; then
        detail='on the CPU, so it judges no target'
    elif [ "$status" = 0 ] || [ "$status" = 3 ]; then
        detail="H100 targets: $(grep -c ' met$' "$log") met, $(grep -c ' missed$' "$log") missed"
        detail="$detail$(sed -n 's/.* is not installed$\|^not measured: .*/; &/p' "$log" | tr -d '\n')"
        [ "$status" = 0 ] || outcome=MISSED
    fi
}

# -- Stages.

ask_card() { nvidia-smi --id=0 --query-gpu="$1" --format=csv,noheader,nounits 2>/dev/null | grep -Ex '[0-9.]+'; }

# Only the card's own architecture, unless others are asked for.
archs=${CUDA_ARCHS:-$(ask_card compute_cap | tr -d .)}

build_stage() {
    start_always "$1" 400 by_status "${MAKE:-make}" -k -j"$(nproc)" BUILD="$build" CUDA=1 \
        RUNNER=builtin DEPS=no ${archs:+CUDA_ARCHS="$archs"} "$2"
    await_stages
}

# program_stage NAME MOST_SECONDS JUDGE PROGRAM ARGUMENT...: a failed build is reported once.
program_stage() {
    name=$1 limit=$2 judge=$3 program=$4
    shift 4
    if [ -x "$programs/$program" ]; then
        start_stage "$name" "$limit" "$judge" "$programs/$program" "$@"
    else
        case $program in
        *nccl*) skip_stage "$name" "there is no $program, which needs NCCL: set NCCL_HOME" ;;
        *) skip_stage "$name" "$program was not built" ;;
        esac
    fi
}

# test_stage NAME MOST_SECONDS JUDGE PATTERN...
test_stage() {
    name=$1 limit=$2 judge=$3
    shift 3
    program_stage "$name" "$limit" "$judge" test-cuda --jobs "$jobs" "$@"
}

# timing_stage NAME MOST_SECONDS SECTIONS WORKLOADS
timing_stage() {
    options="--rounds 7 --sample-ms 10 --workloads $4"
    [ -z "$rehearsal" ] || options='--device cpu --workloads mlp --table-rows 20000 --rounds 2 --sample-ms 0'
    # shellcheck disable=SC2086 # The options are a list of words.
    stage "$1" "$2" by_targets "$PYTHON" -u bench/python/driver.py gpu \
        --library "$build/liboptim.so" --sections "$3" $options
}

# drop_in_stage NAME SETTINGS_OF_PYTORCHS_ALLOCATOR
drop_in_stage() {
    start_stage "$1" 60 by_python_counts env PYTORCH_CUDA_ALLOC_CONF="$2" "$PYTHON" \
        tests/python/dropin/on_device.py "$torch_device"
}

# finetune_stage NAME OPTION...: alone, since the cap counts what other processes hold of the card.
finetune_stage() {
    name=$1
    shift
    options='--random-llama 7b --steps 4 --memory-cap 24' mib=$(ask_card memory.total)
    [ -z "$rehearsal" ] || options='--random-llama tiny --steps 4 --length 16 --device cpu'
    if [ "${mib:-24000}" -lt 23000 ]; then
        skip_stage "$name" 'the card has under 24 GB'
        return
    fi
    # shellcheck disable=SC2086 # The options are a list of words.
    stage "$name" 90 by_peak "$PYTHON" -u examples/finetune.py $options --moments 8bit \
        --master stochastic --offload --checkpointing "$@"
}

# ranks_stage NAME RANKS PROGRAM PATTERN...
ranks_stage() {
    name=$1 ranks=$2 program=$programs/$3
    shift 3
    if [ -n "$rehearsal" ]; then
        skip_stage "$name" 'make test-nccl-emulated runs it'
    elif [ -x "$program" ]; then
        stage "$name" 90 by_counts env SCRATCH="$logs" scripts/on-this-machine.sh "$ranks" "$program" \
            --no-fork 'steps/*' '!steps/share_out_*' 'gpus/*' 'checkpoints/are_*' "$@"
    else
        skip_stage "$name" "there is no Open MPI, or for NCCL's tests no NCCL"
    fi
}

# With the self-check before them, these stages' limits add up to two minutes.
check_what_matters_most() {
    program_stage digests 20 by_digests print-digests-cuda
    program_stage loop 20 by_status cuda_loop
    program_stage loop-8bit 20 by_status cuda_loop --moments 8bit
    program_stage in-backward 20 by_status cuda_loop --moments 8bit --in-backward --offload
    await_stages
    timing_stage timing 60 usual,norm gpt2,mlp,2000x512
}

check_results() {
    test_stage kernels 60 by_counts_without_skips 'arithmetic/*' "variants/$variants" 'long_rows/*'
    test_stage traces 60 by_counts_without_skips "traces/$traces"
    program_stage parity 60 by_status optim-parity --on cuda:0 tests/data/traces/torch_scaled_f32.safetensors
    test_stage graphs 60 by_counts_without_skips 'graphs/*' 'graph_refusals/*'
    drop_in_stage drop-in ''
    if [ -z "$rehearsal" ]; then
        drop_in_stage expandable expandable_segments:True
        drop_in_stage malloc-async backend:cudaMallocAsync
    fi
    start_stage clients 90 by_pytest env TEST_DEVICE=$torch_device "$PYTHON" -m pytest --quiet --tb=short \
        -p no:cacheprovider tests/python/dropin/test_gpu_trainers.py tests/python/arrays/test_gpu_arrays.py
    program_stage nccl-self 60 by_counts test-nccl-own-messages
    program_stage nccl-loop-1 60 by_status cuda_loop_nccl --gpus 1
    await_stages
}

# NCCL refuses two ranks on one card.
check_ranks() {
    ranks_stage nccl-1 1 test-nccl 'nccl/*'
    ranks_stage mpi-2 2 test-mpi-cuda 'gpus_over_mpi/*'
    cards=$(sed -n 's/^gpus  *\([0-9]*\),.*/\1/p' "$logs/self-check.log")
    if [ "${cards:-1}" -lt 2 ]; then
        for name in nccl-loop nccl-all nccl-timing; do skip_stage $name 'there is one card'; done
        return
    fi
    program_stage nccl-loop 60 by_status cuda_loop_nccl --in-backward && await_stages
    ranks_stage nccl-all $((cards < 8 ? cards : 8)) test-nccl 'nccl/*'
    program_stage nccl-timing 60 by_sharding_target bench-nccl ${rehearsal:+--workloads=3x700 --rounds=1}
    await_stages
}

# check_memory SHAPE OPTION...: each alone, since they ask the driver what is in use.
check_memory() {
    echo "weights $1" >"$logs/model.txt"
    shift
    program_stage memory 40 by_status bench-memory --gpu-only "$@" && await_stages
    program_stage footprint 20 by_status optim-footprint --measure --on cuda "$logs/model.txt"
    await_stages
}

# with_small_cases COMMAND...: in one process, so that all of it is in the sanitizer's sight.
with_small_cases() {
    "$@" "$programs/test-cuda" --no-fork 'lists/an_empty_tensor_*' 'lists/lengths_around_*' \
        'properties/every_call_and_alignment_*' 'long_rows/*'
}

check_the_rest() {
    # The tests of 100,000 tensors or steps are left out.
    test_stage other-tests 120 by_counts '!arithmetic/*' '!variants/*' '!long_rows/*' '!traces/*' \
        '!graphs/*' '!graph_refusals/*' '!large/*' '!*/a_hundred_thousand_tensors_*' \
        '!published/amsgrad_finds_*'
    start_stage fsdp2 120 by_python_counts "$PYTHON" tests/python/dropin/sharded_formats.py \
        "$build/sharded-$$" cuda
    for tool in memcheck racecheck synccheck initcheck; do
        # The library checks every call itself, and expects some to fail.
        with_small_cases start_stage $tool 120 by_sanitizer "$COMPUTE_SANITIZER" --tool $tool \
            --error-exitcode 1 --report-api-errors no
    done
    await_stages
    rm -rf "$build/sharded-$$"
    test_stage large 40 by_counts_without_skips 'large/*' && await_stages
    check_memory 16384x16384
    stage whole-steps 120 by_targets "$PYTHON" -u bench/python/driver.py training_memory \
        --library "$build/liboptim.so" --device cuda
}

rehearse_the_rest() {
    with_small_cases stage small-cases 120 by_counts
    check_memory 500x1000 --workloads 2x500000
    skip_stage sanitizers 'compute-sanitizer needs a GPU'
    skip_stage whole-steps 'make bench-memory runs it on the CPU'
    skip_stage fsdp2 'make test-python runs it over gloo'
    skip_stage other-tests 'make test-gpu-emulated runs them'
}

# The most telling come first, since the report has room for only so many.
print_timings() {
    sed -n '/^[a-z 0-9]* timings \|^  /p' "$logs/self-check.log" | head -n 14
    for name in timing llama-1b offload peers options formats; do
        [ ! -f "$logs/$name.log" ] || sed -n 's/^in short: //p' "$logs/$name.log"
    done
}

lines_within() { awk -v room="$1" '(room -= length + 1) >= 0'; }

# report VERDICT: it is under 8,000 characters.
report() {
    {
        printf '\n%s\n' "$title"
        grep -v '^[^ ]*  *passed ' "$logs/rows" | cut -c 1-100 | lines_within 1500
        printf '\nPassed:%s\n\n' "$(name_stages passed)"
        [ ! -f "$logs/self-check.log" ] || print_timings | lines_within 3800
        echo
        print_failures 1200 | lines_within 1600
        printf '\nAll logs are in %s.\n%s\n' "$archive" "$1"
    } | tee "$logs/report.txt"
    pack_logs
}

# give_up STATUS VERDICT
give_up() {
    report "$2"
    exit "$1"
}

begin_stages "$build/logs" "${OUT:-$build}/gpu-check.tar.gz" \
    "${GPU_CHECK_SECONDS:-$((${rehearsal:+patience * }470))}" "$patience" "${STAGES:-}"
build_stage library all
[ "$outcome" = passed ] || give_up 1 'FAILED: the library could not be built with CUDA'
build_stage programs gpu-check-programs
# shellcheck disable=SC2086 # The options are a list of words.
stage self-check 40 by_device "$programs/optim-info" --bench $quick
! grep -Eqs '^gpus +none' "$logs/self-check.log" || give_up 1 'FAILED: there is no GPU, so nothing was checked'

check_what_matters_most
check_results
timing_stage llama-1b 60 usual,norm llama-1b
timing_stage offload 60 offload gpt2,llama-1b
finetune_stage finetune --gradients 8bit --passes 4
check_ranks
if [ -n "$rehearsal" ]; then rehearse_the_rest; else check_the_rest; fi
finetune_stage 7b-backward --step-in-backward
timing_stage options 60 clip,sparse,ema gpt2
timing_stage formats 60 amsgrad,formats gpt2
# Last, since some peers compile kernels for minutes.
timing_stage peers 150 peers gpt2,llama-1b

[ -z "$(unknown_stages)" ] || give_up 2 "There is no stage named$(unknown_stages). These are:$known"
[ "$(count_stages FAILED)" = 0 ] || give_up 1 "FAILED:$(name_stages FAILED)"
[ "$(count_stages unfinished)" = 0 ] ||
    give_up 3 "Nothing has failed, but make gpu-check STAGES=rest must finish$(name_stages unfinished)."
if [ -n "$rehearsal" ]; then
    report 'The rehearsal passed. It says nothing about hardware.'
else
    report "Nothing failed. Skipped: $(count_stages skipped). Missed a speed target: $(count_stages MISSED)."
fi
