"""The moving average of the weights as the library stores it, and as it is shown.

An element whose bits are all zero has not started, and stands for its weight. A row of a lazy table
lags behind until it is next listed. src/fused/ema.h defines both.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from liboptim.torch import _internals, _shards
from liboptim.torch._interception import intercept
from liboptim.torch._memory import as_flat, row_major
from liboptim.torch._state.hidden import LAG_KEYS, State
from liboptim.torch._state.stored import StoredTensor, backing_of, nearest
from liboptim.torch._state.stores import Plain

# Gives weights with the bits that their master keeps.
Widen = Callable[[Tensor], Tensor]


@dataclass
class Lag:
    stamps: Tensor
    clock: Tensor
    weights: Tensor  # the memory that the steps saw, even once the parameter has other

    def shares_missed(self) -> Tensor:
        """For each row, of the way to its weights."""
        stamps, clock = self.stamps, self.clock
        halvings = (clock.floor() - stamps.floor()).clamp(max=128).long()
        kept = (1 + stamps.frac()) / (1 + clock.frac()) * torch.exp2(-halvings.double())
        return (1 - kept).where(stamps < clock, 0)


class Average(Plain):
    """Shows the true average while the stored one differs from it."""

    def __init__(self, buffer: Tensor, param: Tensor, widen: Widen, lag: Lag | None) -> None:
        offloaded_from = buffer.store.offloaded_from if isinstance(buffer, StoredTensor) else None
        super().__init__(backing_of(buffer), buffer.dtype, offloaded_from)
        self.steppable = None
        self.buffer, self.param, self.widen, self.lag = buffer, param, widen, lag

    @property
    def is_divisible(self) -> bool:
        return False

    def lend_to_plan(self) -> dict[str, Tensor]:
        """Gives further fields of its optim_tensor. Until then, no step takes it for another."""
        self.steppable = self.stored
        return {"ema_stamps": self.lag.stamps, "ema_clock": self.lag.clock} if self.lag else {}

    def start(self) -> None:
        """A lazy step starts only the rows that it lists."""
        started = _real(_started(self.settled(), lambda: self.widen(self.param.detach())))
        _real(self.stored).copy_(started.where(started != 0, -0.0))

    def lag_state(self) -> State:
        lag = self.lag
        return dict(zip(LAG_KEYS, (self.buffer, lag.stamps, lag.clock), strict=True)) if lag else {}

    def settle(self) -> State:
        """Brings the buffer up to date, and gives the `lag_state` from before."""
        before = self.lag_state()
        if before:
            before[LAG_KEYS[0]] = self.settled().clone()
            self.stored.copy_(self.caught_up())
            self.lag = self.steppable = None
        return before

    def start_lagging(self, rows: int, saved: State) -> None:
        """Goes on from a saved `lag_state`, unless the average or the weights are others by now."""
        _watch_loads().add(self)
        weights = self.param.detach()
        stamps = torch.zeros(rows, dtype=torch.float64, device=weights.device)
        self.lag = Lag(stamps, stamps.new_zeros(()), weights)
        shapes = [saved[key].shape for key in LAG_KEYS if key in saved]
        if shapes != [self.stored.shape, stamps.shape, ()]:
            return
        lagging, *times = (saved[key] for key in LAG_KEYS)
        lagging = as_flat(nearest(lagging).to(self.stored), row_major(weights), self.stored.dtype)
        stamps, clock = (as_flat(x.to(stamps), row_major(x), torch.float64) for x in times)
        lag = Lag(stamps, clock, weights)
        if torch.equal(Average(lagging, self.param, self.widen, lag).caught_up(), self.settled()):
            self.stored.copy_(lagging)
            self.lag = lag

    def caught_up(self, weights: Tensor | None = None) -> Tensor:
        """A copy in which zeros still stand for weights, unless they are of rows that lag."""
        stored = super().values()
        if not self.lag or _is_unstarted(_real(stored)).all():
            return stored
        shares = self.lag.shares_missed().to(stored.device, stored.dtype.to_real())[:, None]
        weights = self.widen(self.lag.weights if weights is None else weights)
        rows = _real(stored).view(len(shares), -1)
        target = _real(weights.to(stored)).reshape(rows.shape)
        moved = rows.where(shares == 0, rows + shares * (target - rows))
        moved = target.where(_is_unstarted(rows), moved)
        rows.copy_(moved.where(moved != 0, -0.0))
        return stored

    def values(self) -> Tensor:
        weights = self.lag.weights if self.lag else self.param
        if _shards.local(weights).shape != self.stored.shape:
            return self.caught_up()
        return _started(self.caught_up(), lambda: self.widen(weights))

    def saved_values(self) -> Tensor:
        """So an average that has not started takes the weights that are loaded with it."""
        return self.caught_up()

    def write(self, values: Tensor) -> None:
        super().write(values)
        if self.lag:
            self.lag.stamps.copy_(self.lag.clock)
        self.steppable = None  # the library must look for new zeros

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy must not follow the weights."""
        return Plain, (self.caught_up(), self.stored.dtype, self.offloaded_from)


@cache
def _watch_loads() -> "weakref.WeakSet[Average]":
    """Before a model's load overwrites the weights of these, their rows catch up with them."""
    lagging: weakref.WeakSet[Average] = weakref.WeakSet()

    def load(stock: Any, module: Module, /, *arguments: Any, **keywords: Any) -> Any:
        own = set(map(id, module.parameters(recurse=False)))
        for average in lagging:
            if average.lag and id(average.param) in own:
                average.write(average.caught_up())
        return stock(module, *arguments, **keywords)

    intercept(*_internals.LOAD_OWN_TENSORS, load)
    return lagging


def store_of(average: Tensor) -> Average | None:
    store = shard.whole if isinstance(shard := _shards.local(average), StoredTensor) else None
    return store if isinstance(store, Average) else None


def lag_of(average: Tensor) -> Lag | None:
    store = store_of(average)
    return store.lag if store else None


def caught_up(average: Tensor) -> Tensor:
    """Zeros in it still stand for weights. It may share the average's memory."""
    store = store_of(average)
    return store.caught_up() if store else nearest(average)


def true_values(average: Tensor, weights: Callable[[], Tensor]) -> Tensor:
    return _started(caught_up(average), weights)


def has_started(average: Tensor) -> bool:
    store = store_of(average)
    return not _is_unstarted(_real(store.settled() if store else nearest(average))).all()


def _started(average: Tensor, weights: Callable[[], Tensor]) -> Tensor:
    unstarted = _is_unstarted(_real(average))
    if not unstarted.any():
        return average
    started = average.clone()
    _real(started).copy_(_real(weights().to(average)).where(unstarted, _real(average)))
    return started


def _is_unstarted(reals: Tensor) -> Tensor:
    return (reals == 0) & ~reals.signbit()


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
