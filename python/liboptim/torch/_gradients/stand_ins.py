"""What the stand-ins for spent and for held gradients have in common."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from liboptim.torch import _internals

aten = torch.ops.aten

_OVERFLOWS = 3  # the field of an optim_measurement

NORMS = aten.linalg_vector_norm.default, aten.norm.Scalar, aten.norm.ScalarOpt_dim


def norms_of(measurements: Tensor) -> Tensor:
    """A norm is not finite if its gradient is not."""
    middle, large, small = measurements[..., :_OVERFLOWS].sqrt().unbind(-1)
    norms = middle + large * 2.0**600 + small * 2.0**-600
    return norms.masked_fill((measurements[..., _OVERFLOWS] != 0) & norms.isfinite(), math.inf)


def is_whole_norm(grad: Tensor, order: float | None, dim: list[int] | None) -> bool:
    """Whether it is the one that the library measures."""
    return order in (2, None) and not (dim and len(dim) < grad.dim())


def _of_each(norm: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda grad, order=2, dtype=None: norm(grad, order, dtype=dtype)


_WITH_RESULTS: dict[object, Callable[..., Tensor]] = {
    _internals.FOREACH_NORM: _of_each(torch.linalg.vector_norm),
    **{of_list: _of_each(of_one) for of_one, of_list in _internals.POWER_SUMS.items()},
}

OVER_LISTS: dict[object, Callable[..., Tensor]] = {
    **_WITH_RESULTS,
    _internals.FOREACH_ZERO: Tensor.zero_,
}
OVER_LISTS |= dict.fromkeys(_internals.FOREACH_MULS, Tensor.mul_)
OVER_LISTS |= dict.fromkeys(_internals.FOREACH_DIVS, Tensor.div_)


def one_by_one(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor] | None:
    """One of those. Its list may hold ordinary gradients too."""
    results = [OVER_LISTS[func](each, *args[1:], **kwargs) for each in args[0]]
    return results if func in _WITH_RESULTS else None
