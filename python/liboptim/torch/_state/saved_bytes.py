"""Reads packed moments as a file has them."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from liboptim import OptimError
from liboptim.torch import _shards
from liboptim.torch._memory import as_flat
from liboptim.torch._state import formats
from liboptim.torch._state.blocks import BLOCK_ELEMENTS
from liboptim.torch._state.hidden import State
from liboptim.torch._state.packed import Coded
from liboptim.torch._state.stored import (
    SAVED_FACTOR,
    SAVED_ORDER,
    SAVED_SHAPE,
    StoredTensor,
    moments_in,
)

# Saved moments have these keys beside them: optim_tensor.factors, and the order in which they were
# packed if that is not row-major. Live state lacks both, since pruning code cuts every tensor.
FACTORS, PACKED_ORDER = "factors", "packed_order"


def is_saved_as_bytes(moment: Any) -> bool:
    return isinstance(moment, Mapping) or getattr(moment, "dtype", None) == formats.PACKED


def given_factors(state: State) -> Tensor | None:
    """PyTorch's loader casts them too, but then the moments are plain values and need none."""
    factors = state.get(FACTORS)
    if not isinstance(factors, Tensor) or factors.dtype != torch.float64:
        return None
    if factors.shape != (2,):
        raise RuntimeError(f"{FACTORS} has shape {tuple(factors.shape)}, but must have (2,)")
    return factors


def saved_moments(state: State, param: Tensor) -> dict[str, StoredTensor]:
    """Those that are there as bytes, in the shape that they were saved with. That may not fit."""
    names, stored, shapes = {}, {}, {}
    for key in formats.MOMENTS:
        if is_saved_as_bytes(state.get(key)):
            names[key], stored[key], shapes[key] = _checked(key, state[key], param)
    if not names:
        return {}
    first, shape = next(iter(shapes.items()))
    for key in names:
        if shapes[key] != shape:
            raise RuntimeError(f"{first} has shape {tuple(shape)}, but {key} {tuple(shapes[key])}")
        _check_needs(names, key)
    beside = state.get(PACKED_ORDER, range(len(shape)))
    order, *others = {tuple(_own(state[key], SAVED_ORDER, beside)) for key in names}
    if others:
        raise RuntimeError(f"the saved moments were packed in the orders {order} and {others[0]}")
    if sorted(order) != list(range(len(shape))):
        shape, order = torch.Size([shape.numel()]), (0,)
    device = _shards.local(param).device
    home = device if stored[first].is_cpu and device.type != "cpu" else None
    return moments_in(Coded(names, stored, _factors(state, device), shape, order, home))


def _own(saved: Any, name: str, otherwise: Any) -> Any:
    return saved.get(name, otherwise) if isinstance(saved, Mapping) else otherwise


def _factors(state: State, device: torch.device) -> Tensor | None:
    """A moment's own factor counts before those beside it."""
    given = given_factors(state)
    beside = [None, None] if given is None else given.tolist()
    own = [
        _own(state.get(key), SAVED_FACTOR, x)
        for key, x in zip((formats.M, formats.V), beside, strict=True)
    ]
    if own == beside:
        return given
    return torch.tensor([x or 1 for x in own], dtype=torch.float64, device=device)


def _check_needs(names: formats.Names, key: str) -> None:
    for other in formats.needed_for(names, key):
        if other not in names or (key != formats.M and names[other] != names[key]):
            raise RuntimeError(
                f"the saved {key} is coded together with {other}, which has been removed or "
                "replaced; load the state as it was saved, and then change optimizer.state"
            )


def _checked(key: str, saved: Any, param: Tensor) -> tuple[str, Tensor, torch.Size]:
    if not isinstance(saved, Mapping):
        # Releases 0.1 and 0.2 saved only the bytes, and had one such format.
        name, stored = "8bit", _shards.local_like(saved, param)
        shape = _likely_shape(stored.numel(), _shards.local(param).shape)
    elif (
        len(found := saved.keys() - {SAVED_SHAPE, SAVED_ORDER, SAVED_FACTOR}) == 1
        and SAVED_SHAPE in saved
    ):
        (name,) = found
        stored, shape = saved[name], torch.Size(saved[SAVED_SHAPE])
    else:
        raise RuntimeError(f"{key} has the keys {list(saved)}, but needs a format and a shape")
    try:
        size = formats.packed_bytes(key, name, shape.numel())
    except (ValueError, OptimError):
        size = -1
    if size < 0 or (key == formats.MAXIMUM and name in ("8bit", "4bit")):
        raise RuntimeError(f"{key} is saved as {name!r}, which is no format of it in this release")
    if (stored.dtype, stored.shape) != (formats.PACKED, (size,)):
        raise RuntimeError(
            f"{key} has {stored.dtype} of shape {tuple(stored.shape)}, which are not the bytes "
            f"of a moment of shape {tuple(shape)} in the format {name}"
        )
    return name, as_flat(stored, (0,), formats.PACKED), shape


def _likely_shape(byte_count: int, weights: torch.Size) -> torch.Size:
    """The bytes may be of more rows than the weights have, or of fewer."""
    count = byte_count * BLOCK_ELEMENTS // (BLOCK_ELEMENTS + 1)
    rows = torch.Size([count // max(1, math.prod(weights[1:])), *weights[1:]])
    return next((x for x in (weights, rows) if x.numel() == count), torch.Size([count]))
