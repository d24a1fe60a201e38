"""A job done by a PyTorch optimizer: PyTorch's own, the drop-in, or a peer."""

import os
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

import torch

from contenders import Model, read_torch
from jobs import Buffers, DenseContender, Job
from settings import Settings

MakeOptimizer = Callable[[list[torch.Tensor]], torch.optim.Optimizer]


def drop_in(settings: Settings) -> ModuleType:
    """The package loads its library when it is imported."""
    os.environ["OPTIM_LIBRARY"] = str(settings.library.path)
    return import_module("liboptim.torch")


class OptimizerJob(DenseContender):
    """If the job has a max_norm, clip_grad_norm_ comes before each step."""

    def __init__(self, model: Model, job: Job, make: MakeOptimizer) -> None:
        self.buffers = Buffers(model, job)
        for weights, grad in zip(self.buffers.weights, self.buffers.grads, strict=True):
            weights.requires_grad_().grad = grad
        self.optimizer = make(self.buffers.weights)

    def run(self) -> None:
        if self.buffers.job.max_norm:
            torch.nn.utils.clip_grad_norm_(self.buffers.weights, self.buffers.job.max_norm)
        self.optimizer.step()

    def read(self, buffer: str, tensor: int) -> torch.Tensor:
        return read_torch(self.optimizer, self.buffers.weights[tensor], buffer).detach()
