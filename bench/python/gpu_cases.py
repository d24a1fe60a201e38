"""The dense steps that are timed on a GPU, and who takes part in each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch

from contenders import Model
from formats import Format
from jobs import DenseContender, Job
from liboptim_job import LiboptimJob
from optimizer_job import OptimizerJob, drop_in
from settings import Settings
from workloads import WEIGHT_DECAY

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
MASTERS = {
    "f32": ["none"],
    "f16": ["f32", "none"],
    "bf16": ["f32", "split16", "split8", "stochastic", "none"],
}

# Under the norm of the gradients that are timed.
MAX_NORM = 0.1


@dataclass(frozen=True)
class Case:
    """In the drop-in's words."""

    dtype: str = "f32"
    master: str = "none"
    moments: str = "f32"
    amsgrad: bool = False
    clips: bool = False

    @property
    def name(self) -> str:
        weights = self.dtype if self.master == "none" else f"{self.dtype} {self.master}"
        options = [", AMSGrad"] * self.amsgrad + [", clipped"] * self.clips
        return "".join([f"{weights}, {self.moments} moments", *options])

    @property
    def job(self) -> Job:
        return Job(DTYPES[self.dtype], MAX_NORM if self.clips else 0, shares_grads=True)


SEVEN_BYTES, SIX_BYTES = Case("bf16", "split8", "8bit"), Case("bf16", "stochastic", "8bit")
USUAL_CASES = [
    Case(),
    SIX_BYTES,
    SEVEN_BYTES,
    Case("bf16", "stochastic", "bf16"),
    Case("bf16", "split16"),
]


def every_format() -> Iterator[Case]:
    for dtype, masters in MASTERS.items():
        for master in masters:
            for moments in ("f32", "bf16", "8bit"):
                yield Case(dtype, master, moments)


def from_c(case: Case, model: Model, settings: Settings) -> LiboptimJob:
    moments = "FULL" if case.moments == "f32" else case.moments.upper()
    return LiboptimJob(settings, model, case.job, Format(case.master.upper(), moments))


def through_drop_in(case: Case, model: Model, settings: Settings) -> DenseContender:
    make = partial(
        drop_in(settings).AdamW,
        weight_decay=WEIGHT_DECAY,
        amsgrad=case.amsgrad,
        master=case.master,
        moments=case.moments,
        max_grad_norm=case.job.max_norm or None,
    )
    return OptimizerJob(model, replace(case.job, max_norm=0), make)


def torch_fused(case: Case, model: Model) -> DenseContender:
    """Always in f32, since in bf16 it would lose small updates."""
    make = partial(torch.optim.AdamW, weight_decay=WEIGHT_DECAY, amsgrad=case.amsgrad, fused=True)
    return OptimizerJob(
        model, Job(torch.float32, case.job.max_norm, shares_grads=not case.clips), make
    )


@dataclass(frozen=True)
class Peer:
    """Each has 8-bit moments, and is given bf16 weights."""

    module: str
    optimizer: str

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module.partition(".")[0]) is not None

    def create(self, model: Model) -> DenseContender:
        kind = getattr(import_module(self.module), self.optimizer)
        return OptimizerJob(model, Job(torch.bfloat16), partial(kind, weight_decay=WEIGHT_DECAY))


# torchao is last, since it compiles a kernel for each size of tensor.
PEERS = {
    "FlashOptim": Peer("flashoptim", "FlashAdamW"),
    "bitsandbytes": Peer("bitsandbytes.optim", "AdamW8bit"),
    "torchao": Peer("torchao.optim", "AdamW8bit"),
}
