"""The races of liboptim.torch.AdamW, with all of Python's overhead, against fused=True."""

import os
from collections.abc import Iterator

from agreement import require_agreement
from contenders import Model, TorchFused
from outcomes import Outcome
from settings import Settings
from targets import TORCH
from turns import take_turns
from workloads import tensor_sizes

DROP_IN = "liboptim.torch"
TARGETS = {"gpt2": 1, "resnet50": 1, "mlp": 1.5, "2000x512": 4}
SAMPLE_SECONDS = 0.05


def race(workload: str, settings: Settings) -> Outcome:
    # The package loads its library when it is imported.
    os.environ["OPTIM_LIBRARY"] = str(settings.library.path)
    from liboptim.torch import AdamW

    model = Model.create(tensor_sizes(workload), False, settings.device)
    trainers = {DROP_IN: TorchFused(model, AdamW), TORCH: TorchFused(model)}
    require_agreement(trainers, TORCH, model)
    steps = {name: trainer.step for name, trainer in trainers.items()}
    timings = take_turns(steps, settings.device.stopwatch, settings.rounds, SAMPLE_SECONDS)
    ours, rivals = ({name: timings[name]} for name in (DROP_IN, TORCH))
    return Outcome(f"drop-in, {workload}", ours, rivals, at_least={DROP_IN: TARGETS[workload]})


def race_dropin(settings: Settings) -> Iterator[Outcome]:
    return (race(workload, settings) for workload in TARGETS)
