"""Moves values between the weights and their moving averages."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from liboptim.torch import _shards
from liboptim.torch._state import EMA, State, full_weights
from liboptim.torch._stored import backing_of, nearest


@contextmanager
def in_place_of_weights(params: list[Tensor], states: Mapping[Tensor, State]) -> Iterator[None]:
    """A parameter that has had no step is its own average."""
    params = [param for param in params if EMA in states.get(param, ())]
    averages = [_shards.local_like(states[param][EMA], param) for param in params]
    # They wait where the averages are, which is on the host if the GPU is short of room.
    trained = [
        _shards.local(param).detach().to(backing_of(average).device, copy=True)
        for param, average in zip(params, averages, strict=True)
    ]
    try:
        _overwrite(params, averages)
        yield
    finally:
        _overwrite(params, trained)


def restart(params: list[Tensor], states: Mapping[Tensor, State]) -> None:
    """In place, since a captured graph may hold the address."""
    for param in params:
        if EMA in (state := states.get(param, {})):
            _shards.local(state[EMA]).copy_(full_weights(state, param))


@torch.no_grad()
def _overwrite(params: list[Tensor], values: list[Tensor]) -> None:
    _reshard(params)
    for param, each in zip(params, values, strict=True):
        _shards.local(param).copy_(nearest(each))
        torch.autograd.graph.increment_version(param)
    torch.clear_autocast_cache()


def _reshard(params: list[Tensor]) -> None:
    """After a forward pass, FSDP2 may keep gathered weights, and would go on using those."""
    registry = sys.modules.get("torch.distributed._composable_state")
    if registry and any(map(_shards.is_distributed, params)):
        for module in list(registry._module_state_mapping):
            if hasattr(module, "reshard"):
                module.reshard()
