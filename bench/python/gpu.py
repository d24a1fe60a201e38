"""The timing stages of `make gpu-check`. Each benchmark checks agreement, and then takes times."""

import gc
import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product

import torch

import targets
from agreement import require_agreement
from inputs import draw_model, draw_rows
from liboptim import OptimError
from liboptim._C import MEASUREMENT_DOUBLES
from targets import COPY, DROP_IN, IN_GRAPH, LIBOPTIM, LINK, SPARSE_ADAM, TORCH
from timing import Timing, Work, repeated_sampler, time_rounds, wall_clock
from with_torch import FromC, TorchOptimizer, drop_in, pytorch_best
from workloads import COMPACT, F32, MAX_NORM, ROW_WIDTH, SIX_BYTES, SPARSE, Case, tensor_sizes

USUAL_CASES = [F32, *reversed(COMPACT)]
WEIGHTS = [("f32", "none"), ("f16", "f32"), ("f16", "none")]
WEIGHTS += [("bf16", master) for master in ("f32", "f32_stochastic", "split16", "split8")]
WEIGHTS += [("bf16", "stochastic"), ("bf16", "none")]

# Each has 8-bit moments, and is given bf16 weights. torchao compiles for each size, so it is last.
PEERS = {
    "FlashOptim": "flashoptim:FlashAdamW",
    "bitsandbytes": "bitsandbytes.optim:AdamW8bit",
    "torchao": "torchao.optim:AdamW8bit",
}

MOST_COPIED_BYTES = 2**31  # far beyond any cache, so a longer copy would tell nothing more
LINK_PIECE_BYTES = 2**28  # long enough that starting a copy costs nothing
LARGE_MODEL = 100_000_000  # parameters
HUGE_MODEL = 500_000_000  # past this, AMSGrad and a copy of the state to the host take too long

Result = tuple[dict[str, Timing], int]  # with the bytes that liboptim must move
Benchmark = Callable[[Namespace], Result]


def cuda_events(work: Work, repeats: int) -> float:
    """Time on the stream. It includes any gaps in which the GPU waits for the host."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    start.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


CLOCKS = {"cuda": cuda_events, "cpu": wall_clock}


def beside_a_copy(works: Mapping[str, Work], traffic: int, options: Namespace) -> Result:
    """The copy's times are those for as many bytes read and written as the traffic."""
    copied, seconds = min(traffic // 2, MOST_COPIED_BYTES), options.sample_ms / 1000
    source = torch.randint(256, (copied,), dtype=torch.uint8, device=options.device)
    works = {**works, COPY: partial(torch.empty_like(source).copy_, source)}
    samplers = {x: repeated_sampler(works[x], seconds, CLOCKS[options.device]) for x in works}
    timings = time_rounds(samplers, options.rounds)
    timings[COPY] = Timing([time * traffic / 2 / copied for time in timings[COPY].seconds])
    return timings, traffic


def both_directions(size: int, device: str) -> Work:
    """Copies so many bytes to the device, and as many from it at the same time."""
    piece, is_gpu = min(size, LINK_PIECE_BYTES), device == "cuda"
    hosts = [torch.ones(piece, dtype=torch.uint8, pin_memory=is_gpu) for _ in range(2)]
    inward, outward = (host.to(device, copy=True) for host in hosts)
    streams = torch.get_device_module(device)
    side = streams.Stream()

    def copy() -> None:
        side.wait_stream(streams.current_stream())
        for first in range(0, size, piece):
            length = min(piece, size - first)
            inward[:length].copy_(hosts[0][:length], non_blocking=True)
            with streams.stream(side):
                hosts[1][:length].copy_(outward[:length], non_blocking=True)
        streams.current_stream().wait_stream(side)

    return copy


def time_step(case: Case, workload: str, peer: str | None, options: Namespace) -> Result:
    in_f32 = Case(amsgrad=case.amsgrad, max_norm=case.max_norm)  # bf16 would lose small updates
    source = draw_model(in_f32, sizes := tensor_sizes(workload), options.device)
    ours = FromC(source.copy(case, share_grads=True))
    timed = {LIBOPTIM: ours, DROP_IN: drop_in(source.copy(case, share_grads=True))}
    if peer:
        timed[peer] = TorchOptimizer(source.copy(Case("bf16")), PEERS[peer])
    timed[TORCH] = pytorch_best(source.copy(in_f32, share_grads=not case.max_norm))
    is_exact = case.dtype == case.moments == "f32"
    buffers = [] if is_exact and sum(sizes) <= HUGE_MODEL else ["weights"]
    require_agreement(timed, source, is_exact, buffers)
    for implementation in timed.values():
        implementation.model.load(source.grads)

    # It reads the gradients twice if it clips.
    weight_bytes = sum(weights.nbytes for weights in ours.model.weights)
    traffic = (4 if case.max_norm else 3) * weight_bytes + 2 * ours.state_bytes()
    works: dict[str, Work] = {name: implementation.step for name, implementation in timed.items()}
    if case.offload:
        works[LINK] = both_directions(ours.state_bytes(), options.device)
    with closing(ours.optimizer):  # or the graph would keep its state
        if options.device == "cuda":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                ours.step()
            works = {LIBOPTIM: ours.step, IN_GRAPH: graph.replay, **works}
        return beside_a_copy(works, traffic, options)


def time_norm(case: Case, workload: str, options: Namespace) -> Result:
    ours = FromC(draw_model(case, tensor_sizes(workload), options.device))
    grads = ours.model.grads
    measurement = torch.zeros(MEASUREMENT_DOUBLES, dtype=torch.float64, device=options.device)
    measure = partial(ours.optimizer.measure, measurement.data_ptr())
    measure()
    found, wanted = float(measurement[0]), sum(float(x.double().square().sum()) for x in grads)
    if not math.isclose(found, wanted, rel_tol=1e-10):
        raise SystemExit(f"{LIBOPTIM} sums the squares to {found}, and not to {wanted}")
    theirs = partial(torch.nn.utils.get_total_norm, grads)
    traffic = sum(grad.nbytes for grad in grads)
    return beside_a_copy({LIBOPTIM: measure, "torch get_total_norm": theirs}, traffic, options)


def time_rows(pattern: str, options: Namespace) -> Result:
    source = draw_model(SPARSE, [(options.table_rows, ROW_WIDTH)], options.device)
    timed = {LIBOPTIM: FromC(source.copy(SPARSE)), DROP_IN: drop_in(source.copy(SPARSE))}
    timed[SPARSE_ADAM] = pytorch_best(source.copy(SPARSE))
    require_agreement(timed, source, pattern=pattern)
    rows, clock = draw_rows(pattern, options.table_rows, options.rounds + 1), CLOCKS[options.device]
    samplers = {name: timed[name].sparse_sampler(source.grads, rows, clock) for name in timed}
    return time_rounds(samplers, options.rounds), 0


def benchmarks_of(section: str, options: Namespace) -> Iterator[tuple[str, str | None, Benchmark]]:
    """Each one's name and peer. It is run only when called, so that its memory is freed after."""
    workloads = {name: sum(tensor_sizes(name)) for name in options.workloads}
    large = [name for name in workloads if workloads[name] >= LARGE_MODEL] or options.workloads[:1]
    usual = [(x, case) for x in workloads for case in (USUAL_CASES if x in large else [F32])]
    every_format = [Case(*each, x) for each in WEIGHTS for x in ("f32", "bf16", "8bit")]
    steps = {
        "usual": usual,
        "clip": [(x, replace(case, max_norm=MAX_NORM)) for x in large for case in (F32, SIX_BYTES)],
        "ema": [(x, replace(case, ema=0.999)) for x in large for case in (F32, SIX_BYTES)],
        "offload": [(x, replace(y, offload=True)) for x in large for y in (SIX_BYTES, COMPACT[0])],
        "amsgrad": [(x, replace(y, amsgrad=True)) for x, y in usual if workloads[x] <= HUGE_MODEL],
        "formats": [(options.workloads[0], x) for x in every_format if x not in USUAL_CASES],
    }
    for workload, case in steps.get(section, []):
        yield f"{workload}, {case.name}", None, partial(time_step, case, workload, None)
    if section == "norm":
        for workload, case in product(large, (F32, SIX_BYTES)):
            yield f"{workload}, norm of {case.dtype}", None, partial(time_norm, case, workload)
    if section == "sparse":
        for pattern in ("uniform", "Zipf", "padded"):
            yield f"{pattern} rows of {options.table_rows:,}", None, partial(time_rows, pattern)
    for peer in PEERS if section == "peers" else ():
        if not find_spec(peer.lower()):
            print(f"{peer} is not installed")
            continue
        for workload, case in product(large, (x for x in COMPACT if x.moments == "8bit")):
            name = f"{workload}, {case.name}, with {peer}"
            yield name, peer, partial(time_step, case, workload, peer)


def attempt(name: str, peer: str | None, benchmark: Benchmark, options: Namespace) -> Result | None:
    """A card that is too small for one benchmark, or a peer that fails, does not stop the others.
    liboptim has passed the same one without the peer by now, so a failure is the peer's."""
    gc.collect()
    torch.cuda.empty_cache()
    try:
        return benchmark(options)
    except (Exception, SystemExit) as error:
        is_ours = isinstance(error, OptimError)
        if isinstance(error, torch.OutOfMemoryError) or (is_ours and "OUT_OF_MEMORY" in str(error)):
            reason = "too little memory"
        elif peer and not is_ours:
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
        else:
            raise
    print(f"\nnot measured: {name}: {reason}", flush=True)
    return None


def print_result(name: str, timings: Mapping[str, Timing], traffic: int) -> None:
    theirs, copy = next(timings[x] for x in timings if x.startswith("torch ")), timings.get(COPY)
    if copy:
        rate = traffic / copy.median / 1e9
        name += f": liboptim moves {traffic / 1e6:,.1f} MB, and the copy {rate:,.0f} GB/s"
    print(f"\n{name}")
    baselines = {"torch": theirs, "link": timings.get(LINK), "copy": copy}
    for each, timing in timings.items():
        speeds = (f"{timing.speed_against(y):6.2f} x {x}" for x, y in baselines.items() if y)
        print(f"  {each:<22}{1e6 * timing.median:12,.1f} us {timing.spread:6.1%} spread", *speeds)


def in_short(name: str, timings: Mapping[str, Timing]) -> str:
    """For the end of `make gpu-check`. A copy is set against C, and a peer against the drop-in."""
    ours, from_python = timings[LIBOPTIM], timings.get(DROP_IN, timings[LIBOPTIM])
    parts = [f"{1e6 * ours.median:,.1f} us"]
    for each, timing in timings.items():
        if each in (COPY, LINK):
            parts.append(f"{ours.speed_against(timing):.2f} x {each.partition(',')[0]}")
        elif not each.startswith(LIBOPTIM):
            parts.append(f"{from_python.speed_against(timing):.2f} x {each.split()[0]}")
    return f"in short: {name.replace(' moments', '')}: {', '.join(parts)}"


def main(options: Namespace) -> int:
    device = f"CPU, {torch.get_num_threads()} threads, wall clock"
    if options.device == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit(f"PyTorch {torch.__version__} finds no GPU")
        torch.cuda.set_stream(torch.cuda.Stream())  # for all work; the default cannot be captured
        device = f"{torch.cuda.get_device_name()}, CUDA events"
    torch.manual_seed(0)
    print(f"{device}; PyTorch {torch.__version__}")
    print(f"medians of {options.rounds} rounds; the spread is the interquartile range")
    print("the targets are set for an H100 or an H200")
    status = 0
    for section in options.sections:
        for name, peer, benchmark in benchmarks_of(section, options):
            if not (result := attempt(name, peer, benchmark, options)):
                continue
            print_result(name, *result)
            print(in_short(name, result[0]))
            for claim, measured, met in targets.gpu_verdicts(name, result[0]):
                if options.device == "cuda":
                    verdict = f"{measured:.3f} {'met' if met else 'missed'}"
                    print(f"target: {name}: {claim}: {verdict}", flush=True)
                    status = status if met else targets.TARGET_MISSED
    return status
