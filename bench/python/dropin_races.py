"""The races of liboptim.torch.AdamW, with all of Python's overhead, against fused=True."""

from collections.abc import Iterator

from agreement import require_agreement
from contenders import Model, TorchFused
from optimizer_job import drop_in
from outcomes import Outcome
from settings import Settings
from targets import DROP_IN, TORCH
from turns import take_turns
from workloads import tensor_sizes

TARGETS = {"gpt2": 1, "resnet50": 1, "mlp": 1.5, "2000x512": 4}


def race(workload: str, settings: Settings) -> Outcome:
    model = Model.create(tensor_sizes(workload), False, settings.device)
    trainers = {DROP_IN: TorchFused(model, drop_in(settings).AdamW), TORCH: TorchFused(model)}
    require_agreement(trainers, TORCH, model)
    steps = {name: trainer.step for name, trainer in trainers.items()}
    timings = take_turns(steps, settings.device.stopwatch, settings.rounds, settings.sample_seconds)
    ours, rivals = ({name: timings[name]} for name in (DROP_IN, TORCH))
    return Outcome(f"drop-in, {workload}", ours, rivals, at_least={DROP_IN: TARGETS[workload]})


def race_dropin(settings: Settings) -> Iterator[Outcome]:
    return (race(workload, settings) for workload in TARGETS)
