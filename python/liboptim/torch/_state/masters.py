"""The weights at full precision, out of the state and into it."""

import torch
from torch import Tensor

from liboptim.torch import _memory, _shards
from liboptim.torch._settings import Structure
from liboptim.torch._state import averages, formats
from liboptim.torch._state.conform import (
    EMA,
    Earlier,
    State,
    conform,
    full_weights,
    has_master,
    last_row_width,
    layout_for,
    settle_average,
    show_average,
)
from liboptim.torch._state.hidden import hiding


def master_weights(state: State, param: Tensor) -> Tensor:
    weights = _shards.local(param).detach()
    plain = _memory.empty_flat(weights, _memory.order_of(weights), _memory.full_dtype(param.dtype))
    return _shards.spread_like(plain.copy_(full_weights(state, param)), param)


def load_master_weights(
    states: dict[Tensor, State],
    params: list[Tensor],
    structures: list[Structure],
    given: list[Tensor],
    earlier: dict[Tensor, Earlier],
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
            state, had = states.get(param, {}), earlier.get(param, Earlier())
            row_width = last_row_width(state, param, structure, had)
            order = _memory.step_order(_shards.local(param), row_width)
            states[param] = hiding(
                state, conform(state, param, order, structure, row_width, had).hidden
            )
    for param, values in zip(params, given, strict=True):
        weights, values = _shards.local(param).detach(), _shards.local_like(values, param).detach()
        # Rows that lag must first catch up with the weights that they have had.
        settle_average(state := states.get(param, {}), param)
        if has_master(state, param):
            master, order = _shards.local(state["master"]), _memory.order_of(weights)
            master.copy_(formats.encode_master(values, weights, order, master.dtype))
        else:
            weights.copy_(values)
        if EMA in state and not averages.has_started(_shards.local(state[EMA])):
            show_average(state, param)
        torch.autograd.graph.increment_version(param)
