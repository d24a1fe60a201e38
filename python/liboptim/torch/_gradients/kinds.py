"""Gradients in the forms that the library reads."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from liboptim.torch import _internals
from liboptim.torch._memory import full_dtype, reals_per_element
from liboptim.torch._settings import Structure


class GradientKind(NamedTuple):
    """What a plan must know of a tensor's gradients beforehand."""

    dtype: torch.dtype
    row_width: int = 0  # 0 for a dense gradient


def kind_of(grad: Tensor, param: Tensor, structure: Structure) -> GradientKind:
    if grad.shape != param.shape or grad.device != param.device:
        raise RuntimeError(
            f"a parameter of shape {tuple(param.shape)} on {param.device} has a gradient of shape "
            f"{tuple(grad.shape)} on {grad.device}"
        )
    if grad.is_sparse and structure.lazy is None:
        raise RuntimeError(
            "Adam does not support sparse gradients, please consider SparseAdam instead, "
            "or pass lazy=True or lazy=False"
        )
    if structure.sparse_only and not grad.is_sparse:
        raise RuntimeError(
            "SparseAdam does not support dense gradients, please consider Adam instead"
        )
    # The library mixes 16-bit types with f32, but nothing with f64.
    arithmetic = full_dtype(param.dtype)
    dtype = grad.dtype if full_dtype(grad.dtype) == arithmetic else arithmetic
    if not grad.is_sparse:
        return GradientKind(dtype)
    row_width = math.prod(grad.shape[grad.sparse_dim() :]) * reals_per_element(grad)
    return GradientKind(dtype, max(1, row_width))


def rows_of(grad: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Row numbers and values. They are not coalesced, since the library sums repeats faster."""
    coordinates, values = _internals.sparse_parts(grad)
    rows = coordinates.new_zeros(coordinates.shape[1])
    for extent, coordinate in zip(grad.shape, coordinates, strict=False):
        rows = rows * extent + coordinate
    return rows, values.to(dtype).resolve_conj().contiguous()
