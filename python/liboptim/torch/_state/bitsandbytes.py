"""Reads a parameter's state as bitsandbytes' Adam saves it."""

import torch
from torch import Tensor

from liboptim.torch._settings import Structure
from liboptim.torch._state.conform import State, adopt
from liboptim.torch._state.formats import MAXIMUM, M, V
from liboptim.torch._state.saved_bytes import FACTORS

_NESTED = "__bnb_optimizer_quant_state__"  # its newer releases save the tensors under this key
_BLOCK_ELEMENTS = 256


def moments_of(state: State) -> dict[str, Tensor]:
    """As they are stored. There are none unless the state is bitsandbytes'."""
    tensors, keys = state.get(_NESTED, state), ("state1", "state2")
    return {key: tensors[key] for key in keys} if all(key in tensors for key in keys) else {}


def converted(state: State, param: Tensor, structure: Structure) -> State:
    """It packs the moments at once, since all parameters' values together might not fit."""
    tensors = state.get(_NESTED, state)
    ours = {key: _values(tensors, number, param) for number, key in enumerate((M, V), 1)}
    if structure.amsgrad:
        ours[MAXIMUM] = ours[V].clone()
    ours[FACTORS] = torch.ones(2, dtype=torch.float64, device=param.device)
    adopt(ours, param, structure)
    return ours | {"step": torch.tensor(float(state["step"]), device="cpu")}


def _values(tensors: dict[str, Tensor], number: int, param: Tensor) -> Tensor:
    """A code picks a value from a table, which the largest magnitude of its block scales."""
    name = f"state{number}"
    stored = tensors[name].cpu()
    if stored.shape != param.shape:
        shapes = tuple(stored.shape), tuple(param.shape)
        raise RuntimeError(f"bitsandbytes' {name} has shape {shapes[0]}, but must have {shapes[1]}")
    if not stored.is_contiguous():
        raise RuntimeError(
            f"bitsandbytes' {name} is not contiguous, and then its order depends on the device "
            "that trained it"
        )
    if stored.is_floating_point():
        return stored
    scales = tensors.get(f"absmax{number}", torch.empty(0)).cpu()
    if len(scales) != -(-stored.numel() // _BLOCK_ELEMENTS):
        raise RuntimeError(f"bitsandbytes' {name} is not in blocks of {_BLOCK_ELEMENTS} elements")
    values = tensors[f"qmap{number}"].cpu()[stored.view(-1).int()]
    return values.mul_(scales.repeat_interleave(_BLOCK_ELEMENTS)[: len(values)]).view_as(stored)
