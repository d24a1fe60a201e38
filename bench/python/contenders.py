"""AdamW by each contender. All start from equal weights and read the same gradients."""

from dataclasses import dataclass
from typing import Protocol

import torch

from devices import Device
from optimizer import Optimizer
from workloads import GRADIENT_SCALE, WEIGHT_DECAY, WEIGHT_SCALE

TORCH_STATE = {"moment1": "exp_avg", "moment2": "exp_avg_sq", "moment2_max": "max_exp_avg_sq"}


@dataclass(frozen=True)
class Model:
    weights: list[torch.Tensor]
    grads: list[torch.Tensor]
    amsgrad: bool

    @staticmethod
    def create(sizes: list[int], amsgrad: bool, device: Device) -> "Model":
        def draw(scale: float) -> list[torch.Tensor]:
            return [torch.empty(size, device=device.kind).normal_(0, scale) for size in sizes]

        return Model(draw(WEIGHT_SCALE), draw(GRADIENT_SCALE), amsgrad)

    @property
    def written(self) -> list[str]:
        return ["weights", "moment1", "moment2", *(["moment2_max"] if self.amsgrad else [])]


class Trainer(Protocol):
    def step(self) -> None: ...

    def read(self, buffer: str, tensor: int) -> torch.Tensor:
        """`buffer` is one of Model.written."""


def read_liboptim(optimizer: Optimizer, tensor: int, state: str, count: int) -> torch.Tensor:
    values = torch.empty(count)
    optimizer.read_state(tensor, state, count, values.data_ptr())
    return values


def read_torch(
    optimizer: torch.optim.Optimizer, weights: torch.Tensor, buffer: str
) -> torch.Tensor:
    return weights if buffer == "weights" else optimizer.state[weights][TORCH_STATE[buffer]]


class TorchFused:
    def __init__(self, model: Model, adamw: type[torch.optim.AdamW] = torch.optim.AdamW) -> None:
        self.weights = [weights.clone() for weights in model.weights]
        for weights, grad in zip(self.weights, model.grads, strict=True):
            weights.grad = grad
        self.optimizer = adamw(
            self.weights, weight_decay=WEIGHT_DECAY, amsgrad=model.amsgrad, fused=True
        )

    def step(self) -> None:
        self.optimizer.step()

    def read(self, buffer: str, tensor: int) -> torch.Tensor:
        return read_torch(self.optimizer, self.weights[tensor], buffer)
