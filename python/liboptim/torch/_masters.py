"""The weights at full precision, out of the state and into it."""

import torch
from torch import Tensor

from liboptim.torch import _formats, _memory, _shards
from liboptim.torch._settings import Structure
from liboptim.torch._state import EMA, State, conform, full_weights, has_master, layout_for


def master_weights(state: State, param: Tensor) -> Tensor:
    weights = _shards.local(param).detach()
    plain = _memory.empty_flat(weights, _memory.order_of(weights), _memory.full_dtype(param.dtype))
    return _shards.spread_like(plain.copy_(full_weights(state, param)), param)


def load_master_weights(
    states: dict[Tensor, State],
    params: list[Tensor],
    structures: list[Structure],
    given: list[Tensor],
) -> None:
    """A parameter that is frozen and has no state gets none."""
    trained = [
        (param, structure)
        for param, structure in zip(params, structures, strict=True)
        if param.requires_grad or states.get(param)
    ]
    # torch.distributed.checkpoint takes some state as a sign that all parameters have theirs.
    if any(layout_for(*pair)["master_bytes"] for pair in trained):
        for param, structure in trained:
            order = _memory.order_of(_shards.local(param))
            conform(states.setdefault(param, {}), param, order, structure)
    for param, values in zip(params, given, strict=True):
        weights, values = _shards.local(param).detach(), _shards.local_like(values, param).detach()
        if has_master(state := states.get(param, {}), param):
            master, order = _shards.local(state["master"]), _memory.order_of(weights)
            master.copy_(_formats.encode("master", values, weights, order, master.dtype, 1))
        else:
            weights.copy_(values)
        # An average that was only made above must start from the weights that the run starts from.
        if EMA in state and float(state["step"]) == 0:
            _shards.local(state[EMA]).copy_(values)
        torch.autograd.graph.increment_version(param)
