"""PyTorch's own step, for what the library does not do."""

import torch
from torch import Tensor

from liboptim.torch import _internals, _shards
from liboptim.torch._settings import Group, Structure, stock_class_of


def needs_pytorch(param: Tensor, structure: Structure) -> str | None:
    """The reason, if there is one."""
    if structure.needs_pytorch:
        return structure.needs_pytorch
    if _internals.is_fake(_shards.local(param)):
        return "a fake tensor"
    if param.device.type not in ("cpu", "cuda"):
        return f"a parameter on {param.device}"
    return f"a parameter of {param.dtype}" if param.dtype == torch.complex32 else None


def step_groups(optimizer: torch.optim.Optimizer, groups: list[Group]) -> None:
    """Steps these in place of the optimizer's own. Its hooks have run already."""
    stand_in = object.__new__(type(optimizer))
    vars(stand_in).update(vars(optimizer), param_groups=groups)
    _internals.step_without_hooks(stock_class_of(optimizer))(stand_in)
