"""The sections of race.py. Each checks that its contenders agree, and then times them in turns."""

import ctypes
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import torch

from agreement import require_agreement
from contenders import Model
from dense_races import INEXACT_TOLERANCES
from embeddings import LiboptimEmbedding, PaddedRows, TorchEmbedding
from gpu_cases import (
    PEERS,
    SEVEN_BYTES,
    SIX_BYTES,
    USUAL_CASES,
    Case,
    every_format,
    from_c,
    through_drop_in,
    torch_fused,
)
from jobs import DenseContender
from liboptim import OptimError
from optimizer_job import drop_in
from settings import Settings
from sparse_races import PATTERNS, table_model
from targets import COPY, DROP_IN, IN_GRAPH, LIBOPTIM, TORCH
from turns import Timing, Work, take_staged_turns, take_turns
from workloads import tensor_sizes

# Far beyond any cache, so a longer copy would take memory and tell nothing more.
MOST_COPIED_BYTES = 2**31

# Past this many parameters, AMSGrad and a copy of the state to the host would take too long.
HUGE_MODEL = 500_000_000
LARGE_MODEL = 100_000_000


@dataclass(frozen=True)
class Result:
    traffic: int  # the bytes that liboptim must move; 0 if that says little
    timings: dict[str, Timing]


# A race is run only when it is called, so that the memory of one is freed before the next.
Races = Iterator[tuple[str, Callable[[], Result]]]


class PeerFailure(Exception):
    pass


def parameters_in(workload: str) -> int:
    return sum(tensor_sizes(workload))


def beside_a_copy(contenders: Mapping[str, Work], traffic: int, settings: Settings) -> Result:
    """The copy's times are those for as many bytes read and written as the traffic."""
    copied = min(traffic // 2, MOST_COPIED_BYTES)
    source = torch.randint(256, (copied,), dtype=torch.uint8, device=settings.device.kind)
    works: dict[str, Work] = {**contenders, COPY: partial(torch.empty_like(source).copy_, source)}
    timings = take_turns(works, settings.device.stopwatch, settings.rounds, settings.sample_seconds)
    timings[COPY] = Timing([seconds * traffic / 2 / copied for seconds in timings[COPY].seconds])
    return Result(traffic, timings)


def in_graph(step: Work) -> Work:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        step()
    replay: Work = graph.replay
    return replay


@dataclass(frozen=True)
class WeightsOf:
    """A contender as the model sees it, without its master."""

    contender: DenseContender

    def step(self) -> None:
        self.contender.step()

    def read(self, buffer: str, tensor: int) -> torch.Tensor:
        return self.contender.buffers.weights[tensor].detach()


def check(case: Case, field: Mapping[str, DenseContender], model: Model, is_huge: bool) -> None:
    is_exact = case.dtype == case.moments == "f32"
    if is_exact and not is_huge:
        require_agreement(field, TORCH, model)
    else:
        weights = {name: WeightsOf(contender) for name, contender in field.items()}
        tolerances = None if is_exact else INEXACT_TOLERANCES
        require_agreement(weights, TORCH, model, tolerances, buffers=["weights"])


def race_step(case: Case, settings: Settings, peers: tuple[str, ...] = ()) -> Result:
    model = Model.create(tensor_sizes(settings.workload), case.amsgrad, settings.device)
    with closing(from_c(case, model, settings)) as ours:
        field = {
            LIBOPTIM: ours,
            DROP_IN: through_drop_in(case, model, settings),
            TORCH: torch_fused(case, model),
            **{name: PEERS[name].create(model) for name in peers},
        }
        check(case, field, model, parameters_in(settings.workload) > HUGE_MODEL)
        for contender in field.values():
            contender.buffers.load_gradients()
        works: dict[str, Work] = {name: contender.run for name, contender in field.items()}
        if settings.device.kind == "cuda":
            works = {LIBOPTIM: ours.run, IN_GRAPH: in_graph(ours.run), **works}
        return beside_a_copy(works, ours.traffic(), settings)


def race_peer(case: Case, settings: Settings, peer: str) -> Result:
    """liboptim has passed the same race without the peer by now, so a failure is the peer's."""
    try:
        return race_step(case, settings, (peer,))
    except OptimError:
        raise
    except (Exception, SystemExit) as error:
        raise PeerFailure(f"{type(error).__name__}: {error}".splitlines()[0]) from error


def race_norm(case: Case, settings: Settings) -> Result:
    model = Model.create(tensor_sizes(settings.workload), False, settings.device)
    size = ctypes.sizeof(settings.library.header.structs["optim_measurement"])
    measurement = torch.zeros(size // 8, dtype=torch.float64, device=settings.device.kind)
    with closing(from_c(case, model, settings)) as ours:
        grads = ours.buffers.grads
        works: dict[str, Work] = {
            LIBOPTIM: partial(ours.optimizer.measure, measurement.data_ptr()),
            "torch get_total_norm": partial(torch.nn.utils.get_total_norm, grads),
        }
        works[LIBOPTIM]()
        found = float(measurement[0])
        wanted = sum(float(grad.double().square().sum()) for grad in grads)
        if not math.isclose(found, wanted, rel_tol=1e-10):
            raise SystemExit(f"{LIBOPTIM} sums the squares to {found}, and not to {wanted}")
        return beside_a_copy(works, sum(int(grad.nbytes) for grad in grads), settings)


def race_rows(pattern: str, settings: Settings) -> Result:
    model = table_model(settings.table_rows, settings.device.kind)
    rows = {**PATTERNS, "padded": PaddedRows}[pattern](settings.table_rows)
    with closing(LiboptimEmbedding(settings, model, rows)) as ours:
        field: dict[str, LiboptimEmbedding | TorchEmbedding] = {
            LIBOPTIM: ours,
            DROP_IN: TorchEmbedding(model, rows, drop_in(settings).SparseAdam),
            "torch SparseAdam": TorchEmbedding(model, rows),
        }
        require_agreement(field, "torch SparseAdam", model)
        return Result(0, take_staged_turns(field, settings.device.stopwatch, settings.rounds))


def steps(cases: list[Case], settings: Settings) -> Races:
    for case in cases:
        yield f"{settings.workload}, {case.name}", partial(race_step, case, settings)


def large_ones(workloads: list[Settings]) -> list[Settings]:
    """Or else the first, so that a section is never empty."""
    return [s for s in workloads if parameters_in(s.workload) >= LARGE_MODEL] or workloads[:1]


def usual(workloads: list[Settings]) -> Races:
    for settings in workloads:
        yield from steps(USUAL_CASES if settings in large_ones(workloads) else [Case()], settings)


def norm(workloads: list[Settings]) -> Races:
    for settings in large_ones(workloads):
        for case in (Case(), SIX_BYTES):
            yield f"{settings.workload}, norm of {case.dtype}", partial(race_norm, case, settings)


def clip(workloads: list[Settings]) -> Races:
    for settings in large_ones(workloads):
        yield from steps([replace(case, clips=True) for case in (Case(), SIX_BYTES)], settings)


def sparse(workloads: list[Settings]) -> Races:
    for pattern in (*PATTERNS, "padded"):
        name = f"{pattern} rows of {workloads[0].table_rows:,}"
        yield name, partial(race_rows, pattern, workloads[0])


def amsgrad(workloads: list[Settings]) -> Races:
    for settings in workloads:
        if parameters_in(settings.workload) <= HUGE_MODEL:
            cases = USUAL_CASES if settings in large_ones(workloads) else [Case()]
            yield from steps([replace(case, amsgrad=True) for case in cases], settings)


def formats(workloads: list[Settings]) -> Races:
    return steps([case for case in every_format() if case not in USUAL_CASES], workloads[0])


def peers(workloads: list[Settings]) -> Races:
    for name, peer in PEERS.items():
        if not peer.is_installed:
            print(f"{name} is not installed")
            continue
        for settings in large_ones(workloads):
            for case in (SEVEN_BYTES, SIX_BYTES):
                race = f"{settings.workload}, {case.name}, with {name}"
                yield race, partial(race_peer, case, settings, name)


# The most telling first.
SECTIONS = {race.__name__: race for race in (usual, norm, clip, sparse, amsgrad, formats, peers)}
