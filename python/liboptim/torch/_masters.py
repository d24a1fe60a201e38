"""The weights at full precision, out of the state and into it."""

import torch
from torch import Tensor

from liboptim.torch import _formats, _memory, _shards
from liboptim.torch._settings import Structure
from liboptim.torch._state import State, conform, has_master, layout_for, values_of


def master_weights(state: State, param: Tensor) -> Tensor:
    weights = _shards.local(param).detach()
    values = values_of(state, "master", param) if has_master(state, param) else weights
    plain = _memory.empty_flat(weights, _memory.order_of(weights), _memory.full_dtype(param.dtype))
    return _shards.spread_like(plain.copy_(values), param)


def load_master_weights(
    states: dict[Tensor, State], param: Tensor, structure: Structure, values: Tensor
) -> None:
    weights = _shards.local(param).detach()
    values, order = _shards.local_like(values, param).detach(), _memory.order_of(weights)
    if layout_for(param, structure)["master_bytes"]:
        state = states.setdefault(param, {})
        conform(state, param, order, structure)
        master = _shards.local(state["master"])
        master.copy_(_formats.encode("master", values, weights, order, master.dtype, 1))
    else:
        weights.copy_(values)
    torch.autograd.graph.increment_version(param)
