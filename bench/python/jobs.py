"""What a dense step has to do besides AdamW, and the gradients that it starts from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch

from contenders import Model


@dataclass(frozen=True)
class Job:
    dtype: torch.dtype  # of the weights and gradients
    max_norm: float = 0  # 0: no clipping
    loss_scale: float = 1  # any other is removed, and the step is skipped on an overflow
    zero_grad: bool = False
    shares_grads: bool = False  # nothing writes them, so the model's serve if their dtype fits


class Buffers:
    """A contender's own weights and gradients, which it may overwrite."""

    def __init__(self, model: Model, job: Job) -> None:
        self.model, self.job = model, job
        self.weights = [weights.to(job.dtype, copy=True) for weights in model.weights]
        is_shared = job.shares_grads and job.dtype == model.grads[0].dtype
        self.grads = model.grads if is_shared else [torch.empty_like(w) for w in self.weights]
        self.load_gradients()

    def load_gradients(self) -> None:
        """As a backward pass would leave them."""
        if self.grads is not self.model.grads:
            torch._foreach_copy_(self.grads, self.model.grads)
        if self.job.loss_scale != 1:
            torch._foreach_mul_(self.grads, self.job.loss_scale)


class DenseContender(ABC):
    buffers: Buffers

    def prepare(self) -> None:
        """No contender changes the gradients in a job that does not zero them."""
        if self.buffers.job.zero_grad:
            self.buffers.load_gradients()

    @abstractmethod
    def run(self) -> None: ...

    @abstractmethod
    def read(self, buffer: str, tensor: int) -> torch.Tensor:
        """As Trainer.read. The weights are at the fullest precision that is kept."""

    def step(self) -> None:
        """A step on the model's latest gradients."""
        self.buffers.load_gradients()
        self.run()
