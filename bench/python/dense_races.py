"""The races on a whole model: clipping, the bf16 pipeline, and the compact formats."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import torch

from agreement import require_agreement
from contenders import Model
from formats import COMPACT_FORMATS, Format
from jobs import DenseContender, Job
from liboptim_job import LiboptimJob
from outcomes import Outcome
from settings import Settings
from torch_job import TorchJob, TorchState, Way, clipping_ways, only_adamw
from turns import take_staged_turns
from workloads import tensor_sizes

# The check of agreement takes many steps and a state for each way, so it has a small model. The
# first tensor of this one is more than a piece.
CHECKED_SIZES = [600_011, *tensor_sizes("mlp")]

# Under the norm of the gradients that are timed, and amid those of the check.
MAX_NORM = 0.1

# Above the rounding of an inexact format. Leaving the weights alone is 0.15 away.
INEXACT_TOLERANCES = {"weights": 0.02, "moment1": 0.1, "moment2": 0.1, "moment2_max": 0.1}


@dataclass(frozen=True)
class Race:
    name: str
    our_job: Job
    formats: Mapping[str, Format]
    their_job: Job
    ways: Mapping[str, Way]
    targets: Mapping[str, float] = field(default_factory=dict)
    amsgrad: bool = False


def bf16_model(sizes: list[int], amsgrad: bool, settings: Settings) -> Model:
    """Its values are exact in the dtype of every job."""
    model = Model.create(sizes, amsgrad, settings.device)
    weights, grads = ([x.bfloat16() for x in xs] for xs in (model.weights, model.grads))
    return Model(weights, grads, amsgrad)


def require_side_effects(name: str, contender: DenseContender) -> None:
    buffers = contender.buffers
    for tensor, (weights, grad) in enumerate(zip(buffers.weights, buffers.grads, strict=True)):
        master = contender.read("weights", tensor).float()
        if not torch.allclose(weights.float(), master, rtol=2**-8, atol=0):
            raise SystemExit(f"{name} did not round its master to the weights of tensor {tensor}")
        if buffers.job.zero_grad and grad.any():
            raise SystemExit(f"{name} did not zero the gradient of tensor {tensor}")


def check(race: Race, settings: Settings) -> None:
    model = bf16_model(CHECKED_SIZES, race.amsgrad, settings)
    judge = next(iter(race.ways))

    def require_like_judge(name: str, contender: DenseContender, is_exact: bool) -> None:
        pair = {
            name: contender,
            judge: TorchJob(TorchState(model, race.their_job), race.ways[judge]),
        }
        require_agreement(pair, judge, model, None if is_exact else INEXACT_TOLERANCES)
        for named in pair.items():
            require_side_effects(*named)

    for name, form in race.formats.items():
        with closing(LiboptimJob(settings, model, race.our_job, form)) as ours:
            require_like_judge(name, ours, form.is_exact)
    for name, way in list(race.ways.items())[1:]:
        require_like_judge(name, TorchJob(TorchState(model, race.their_job), way), is_exact=True)


def run(race: Race, settings: Settings) -> Outcome:
    check(race, settings)
    model = bf16_model(tensor_sizes(settings.workload), race.amsgrad, settings)
    state = TorchState(model, race.their_job)
    with ExitStack() as stack:
        contenders: dict[str, DenseContender] = {
            name: stack.enter_context(closing(LiboptimJob(settings, model, race.our_job, form)))
            for name, form in race.formats.items()
        }
        contenders |= {name: TorchJob(state, way) for name, way in race.ways.items()}
        timings = take_staged_turns(contenders, settings.device.stopwatch, settings.rounds)
    ours, rivals = ({name: timings[name] for name in side} for side in (race.formats, race.ways))
    return Outcome(f"{race.name}, {settings.workload}", ours, rivals, at_least=race.targets)


def race_clipping(settings: Settings) -> Iterator[Outcome]:
    job = Job(torch.float32, MAX_NORM, zero_grad=True)
    formats, ways = {"liboptim": Format("NONE")}, clipping_ways(settings.compile)
    yield run(Race("clip + step + zero", job, formats, job, ways, {"liboptim": 1.5}), settings)


def race_bf16_pipeline(settings: Settings) -> Iterator[Outcome]:
    job = Job(torch.bfloat16, MAX_NORM, loss_scale=1024)
    formats = {"liboptim, f32 master": Format("F32"), "liboptim, split16": Format("SPLIT16")}
    ways, targets = clipping_ways(settings.compile), dict.fromkeys(formats, 2.2)
    yield run(Race("bf16 pipeline", job, formats, job, ways, targets), settings)


def race_formats(settings: Settings) -> Iterator[Outcome]:
    formats = {name: form for name, (form, _) in COMPACT_FORMATS.items()}
    targets = {name: target for name, (_, target) in COMPACT_FORMATS.items()}
    sides = Job(torch.bfloat16), formats, Job(torch.float32), {"torch fused f32": only_adamw}
    yield run(Race("formats", *sides, targets), settings)
    yield run(Race("formats with AMSGrad", *sides, amsgrad=True), settings)
