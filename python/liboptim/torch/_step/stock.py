"""PyTorch's own step, for what the library does not do."""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from liboptim.torch import _shards
from liboptim.torch._settings import Group, Structure


def needs_pytorch(param: Tensor, structure: Structure) -> str | None:
    """The reason, if there is one."""
    if structure.needs_pytorch:
        return structure.needs_pytorch
    if isinstance(_shards.local(param), FakeTensor):
        return "a fake tensor"
    if param.device.type not in ("cpu", "cuda"):
        return f"a parameter on {param.device}"
    return f"a parameter of {param.dtype}" if param.dtype == torch.complex32 else None


def step_groups(optimizer: torch.optim.Optimizer, stock: type[Any], groups: list[Group]) -> None:
    """Steps these in place of the optimizer's own. Its hooks have run already."""
    stand_in = object.__new__(type(optimizer))
    vars(stand_in).update(vars(optimizer), param_groups=groups)
    step = stock.step
    while getattr(step, "hooked", False):
        step = step.__wrapped__
    step(stand_in)
