#!/bin/sh
# Builds in BUILD, and checks and times the CUDA backend on a GPU:  gpu-check.sh BUILD
# To rehearse with programs that were built for the emulator:      gpu-check.sh BUILD EMULATED
# It installs nothing. Logs go to $OUT, or else to BUILD/logs.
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
title='gpu-check' traces='*' variants='*' patience=1 torch_device=cuda
if [ -n "$rehearsal" ]; then
    title='gpu-check REHEARSAL: every GPU below is emulated, and none was used'
    traces='f64_matches_paddle' variants='every_layout_*' torch_device=cpu
    export TORCH_COMPILE_DISABLE=1 # torchao would compile for a minute, and no time is judged
    patience=5 # the limits are for a GPU machine's cores, and here should only end a hang
fi

# -- Judges.

logged() { grep -Eq -e "$1" "$log"; }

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
        outcome='NOT RUN' detail="skipped: $(head -n 1 "$log")"
    fi
}

by_digests() {
    [ "$outcome" = passed ] || return
    on_cpu=$(grep -Ex '[0-9a-f]{16}' "$logs/cpu-bits.log")
    if [ -n "$on_cpu" ] && [ "$on_cpu" = "$(grep -Ex '[0-9a-f]{16}' "$log")" ]; then
        detail="$(echo "$on_cpu" | wc -l) digests equal the CPU's"
    else
        outcome=FAILED detail="the digests are not the CPU's"
    fi
}

by_sanitizer() {
    if [ "$status" = 127 ]; then
        outcome='NOT RUN' detail="there is no $COMPUTE_SANITIZER"
    elif logged '^=+ .*([Dd]evice not supported|Failed to initialize|Unable to find injection)'; then
        outcome='NOT RUN' detail='compute-sanitizer cannot work with this device'
    elif [ "$status" = 0 ]; then
        detail=$(grep -Eo '(ERROR|RACECHECK) SUMMARY: 0 .*' "$log") && logged '^[1-9][0-9]* passed' ||
            outcome=FAILED detail='there is no clean report of tests that ran'
    fi
}

lacks_pytorch() {
    if [ "$status" != 127 ] && ! logged "No module named 'torch'"; then return 1; fi
    outcome='NOT RUN' detail="there is no $PYTHON with PyTorch"
}

by_python_counts() { lacks_pytorch || by_counts; }

by_peak() {
    if logged "No module named 'tqdm'"; then
        outcome='NOT RUN' detail="$PYTHON has no tqdm"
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
        outcome=MISSED caveats="$caveats, but $name missed a speed target"
    fi
}

# The targets are set for one model of GPU, so a miss is reported and is no failure.
by_targets() {
    if lacks_pytorch; then
        return
    elif [ "$status" = 0 ] && logged ' is not installed$' && ! logged '^\| implementation'; then
        outcome=SKIPPED detail='no peer is installed' caveats="$caveats, but no peer was timed"
    elif { [ "$status" = 0 ] || [ "$status" = 3 ]; } && logged '^not measured: '; then
        outcome='NOT RUN' detail=$(grep -m 1 '^not measured: ' "$log")
    elif [ "$status" = 0 ] && [ -n "$rehearsal" ]; then
        detail='on the CPU, so it judges no target'
    elif [ "$status" = 0 ] || [ "$status" = 3 ]; then
        detail="H100 targets: $(grep -c ' met$' "$log") met, $(grep -c ' missed$' "$log") missed"
        detail="$detail$(sed -n 's/.* is not installed$/; &/p' "$log" | tr -d '\n')"
        [ "$status" = 0 ] || outcome=MISSED caveats="$caveats, but $name missed a speed target"
    fi
}

# -- Stages.

# Only the card's own architecture, unless others are asked for.
archs=${CUDA_ARCHS:-$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    grep -Ex '[0-9]+\.[0-9]' | tr -d .)}

build_stage() {
    stage "$1" "$2" by_status "${MAKE:-make}" -k -j"$(nproc)" BUILD="$build" CUDA=1 RUNNER=builtin \
        DEPS=no ${archs:+CUDA_ARCHS="$archs"} "$3"
}

# with_small_cases COMMAND...: in one process, so that all of it is in the sanitizer's sight.
with_small_cases() {
    "$@" "$programs/test-cuda" --no-fork 'lists/an_empty_tensor_*' 'lists/lengths_around_*' \
        'properties/every_call_and_alignment_*' 'long_rows/*'
}

# test_stage NAME MOST_SECONDS JUDGE PATTERN...
test_stage() {
    name=$1 limit=$2 judge=$3
    shift 3
    start_stage "$name" "$limit" "$judge" "$programs/test-cuda" --jobs "$jobs" "$@"
}

# timing_stage NAME MOST_SECONDS SECTIONS
timing_stage() {
    options='--rounds 9 --sample-ms 10'
    [ -z "$rehearsal" ] || options='--device cpu --workloads mlp --table-rows 20000 --rounds 2 --sample-ms 0'
    # shellcheck disable=SC2086 # The options are a list of words.
    stage "$1" "$2" by_targets "$PYTHON" bench/python/driver.py gpu \
        --library "$build/liboptim.so" --sections "$3" $options
}

# Alone, since the cap counts what other processes hold of the card.
finetune_stage() {
    options='--random-llama 7b --steps 4 --memory-cap 24'
    [ -z "$rehearsal" ] || options='--random-llama tiny --steps 4 --length 16 --device cpu'
    # shellcheck disable=SC2086 # The options are a list of words.
    stage finetune 120 by_peak "$PYTHON" examples/finetune.py $options --moments 8bit \
        --master stochastic --step-in-backward --offload --checkpointing
}

# footprint_stage SHAPE
footprint_stage() {
    echo "weights $1" >"$logs/model.txt"
    stage footprint 30 by_status "$programs/optim-footprint" --measure --on cuda "$logs/model.txt"
}

# nccl_stage NAME JUDGE PROGRAM ARGUMENT...
nccl_stage() {
    name=$1 judge=$2 program=$programs/$3
    shift 3
    if [ -x "$program" ]; then
        stage "$name" 90 "$judge" "$program" "$@"
    else
        record "$name" 'NOT RUN' 'the build found no NCCL: set NCCL_HOME'
    fi
}

# ranks_stage NAME RANKS PROGRAM PATTERN...
ranks_stage() {
    name=$1 ranks=$2 program=$programs/$3
    shift 3
    if [ -n "$rehearsal" ]; then
        record "$name" 'NOT RUN' 'make test-nccl-emulated runs it'
    elif [ -x "$program" ]; then
        stage "$name" 120 by_counts env SCRATCH="$logs" scripts/on-this-machine.sh "$ranks" "$program" \
            --no-fork 'steps/*' '!steps/share_out_*' 'gpus/*' 'checkpoints/are_*' "$@"
    else
        record "$name" 'NOT RUN' "the build found no Open MPI, or for NCCL's tests no NCCL"
    fi
}

# NCCL refuses two ranks on one card.
check_sharding() {
    nccl_stage nccl-loop-1 by_status cuda_loop_nccl --gpus 1
    ranks_stage nccl-1 1 test-nccl 'nccl/*'
    ranks_stage mpi-2 2 test-mpi-cuda 'gpus_over_mpi/*'
    cards=$(grep -c '^gpu [0-9]* self-check' "$logs/device.log")
    if [ "$cards" -lt 2 ]; then
        record nccl-all SKIPPED 'there is one card'
        return
    fi
    nccl_stage nccl-loop by_status cuda_loop_nccl --in-backward
    ranks_stage nccl-all $((cards < 8 ? cards : 8)) test-nccl 'nccl/*'
    nccl_stage nccl-timing by_sharding_target bench-nccl ${rehearsal:+--workloads=3x700 --repeats=1}
}

check_results() {
    start_stage cpu-bits 30 by_status "$build/print-digests"
    start_stage gpu-bits 60 by_digests "$programs/print-digests-cuda"
    start_stage cuda-loop 60 by_status "$programs/cuda_loop"
    start_stage cuda-loop-8 60 by_status "$programs/cuda_loop" --moments 8bit
    start_stage in-backward 60 by_status "$programs/cuda_loop" --moments 8bit --in-backward --offload
    test_stage kernels 90 by_counts_without_skips 'arithmetic/*' "variants/$variants" 'long_rows/*'
    test_stage traces 90 by_counts_without_skips "traces/$traces"
    start_stage parity 60 by_status "$programs/optim-parity" --on cuda:0 \
        tests/data/traces/torch_scaled_f32.safetensors
    test_stage graphs 90 by_counts_without_skips 'graphs/*' 'graph_refusals/*'
    start_stage drop-in 90 by_python_counts "$PYTHON" tests/python/dropin/on_device.py "$torch_device"
    await_stages
    timing_stage timing 120 usual,norm,clip,sparse,ema
    timing_stage offload 60 offload
    finetune_stage
    test_stage large 60 by_counts_without_skips 'large/*'
    await_stages
}

check_the_rest() {
    # The tests of 100,000 tensors or steps are left out.
    test_stage other-tests 150 by_counts '!arithmetic/*' '!variants/*' '!long_rows/*' '!traces/*' \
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
    stage memory 60 by_status "$programs/bench-memory" --gpu-only
    footprint_stage 16384x16384
    stage whole-steps 150 by_targets "$PYTHON" bench/python/driver.py training_memory \
        --library "$build/liboptim.so" --device cuda
}

rehearse_the_rest() {
    with_small_cases stage small-cases 120 by_counts
    record sanitizers 'NOT RUN' 'compute-sanitizer needs a GPU'
    stage memory 60 by_status "$programs/bench-memory" --gpu-only --workloads 2x500000
    footprint_stage 500x1000
    record whole-steps 'NOT RUN' 'make bench-memory runs it on the CPU'
    record fsdp2 'NOT RUN' 'make test-python runs it over gloo'
    record other-tests 'NOT RUN' 'make test-gpu-emulated runs them'
}

give_up() {
    summarize "$title" "FAILED: $1"
    exit 1
}

caveats=''
begin_stages "${OUT:-$build/logs}" "${GPU_CHECK_SECONDS:-$((585 * patience))}" "$patience"
build_stage library 200 all
[ "$outcome" = passed ] || give_up 'the library could not be built with CUDA'
stage device 40 by_device "$programs/optim-info"
! logged '^gpus +none' || give_up 'there is no GPU, so nothing was checked'
build_stage programs 200 gpu-check-programs

check_results
check_sharding
if [ -n "$rehearsal" ]; then rehearse_the_rest; else check_the_rest; fi
timing_stage formats 90 amsgrad,formats
# Last, since some peers compile kernels for minutes.
timing_stage peers 200 peers

[ -n "$rehearsal" ] || { echo && cat "$logs/timing.log" "$logs/offload.log" "$logs/formats.log" "$logs/peers.log"; }
echo "The logs are in $logs."
[ "$failures" = 0 ] || give_up "$failures of the stages"
if [ -n "$rehearsal" ]; then
    summarize "$title" 'The rehearsal passed. It says nothing about hardware.'
elif [ "$not_run" != 0 ]; then
    summarize "$title" "INCOMPLETE: $not_run of the stages did not run"
    exit 1
else
    summarize "$title" "Every check passed$caveats."
fi
