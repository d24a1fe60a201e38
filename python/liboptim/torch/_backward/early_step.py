"""The updates that backward passes have made ahead of `step()`, and whether they still hold.

A stand-in for a gradient raises when it is used. This finds what it cannot see: that it has been
dropped or replaced, or that a setting, a weight or its state has changed since the update.
"""

import math
import sys
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from operator import attrgetter, is_
from typing import Any, NamedTuple

import torch
from torch import Tensor

from liboptim._C import Table
from liboptim.torch import _internals, _shards
from liboptim.torch._gradients.spent import SpentGradient, source_of
from liboptim.torch._gradients.stand_ins import norms_of
from liboptim.torch._internals import version_of
from liboptim.torch._settings import GROUP_KEYS, Group
from liboptim.torch._state.conform import STEPPED_KEYS, State
from liboptim.torch._step.stepper import Measured

_States = dict[Tensor, State]
_DTYPE, _GRAD = attrgetter("dtype"), attrgetter("grad")


class _Launch:
    """The measurements of gradients that were updated together, on the current stream."""

    def __init__(self, measured: Measured) -> None:
        self._of_shards = [of_shard for _, of_shard in measured.measurements]

    def keep(self) -> None:
        vars(self).pop("norms", None)
        self._kept = kept = torch.stack(self._of_shards)
        self._done = torch.cuda.current_stream(kept.device).record_event() if kept.is_cuda else None

    @cached_property
    def norms(self) -> Tensor:
        if self._done:  # a hook may ask before the pass has ended
            torch.cuda.current_stream(self._kept.device).wait_event(self._done)
        return norms_of(self._kept)


class _Source:
    """It must not keep the parameter alive: no collector sees a cycle through `grad`."""

    def __init__(self, step: "EarlyStep", key: int, launch: _Launch, index: int) -> None:
        self._step, self._key, self._launch, self._index = weakref.ref(step), key, launch, index

    def norm(self) -> Tensor:
        return self._launch.norms[self._index]

    def awaits_step(self) -> bool:
        step = self._step()
        return step is not None and step.is_open and not step.is_partial

    def replace(self, grad: Tensor | None) -> bool:
        step = self._step()
        update = step.updates.get(self._key) if step else None
        if update is None or source_of(update.param.grad) is not self:
            return False
        update.param.grad = None if grad is None else _shards.spread_like(grad, update.param)
        return True


class _Update(NamedTuple):
    param: Tensor
    stand_in: Tensor
    source: _Source
    measurement: Tensor  # of the whole gradient, until the parameter's next update

    def is_in_place(self) -> bool:
        grad = self.param.grad
        return grad is self.stand_in or source_of(grad) is self.source


class _StandIns:
    """Those of one launch. Making them takes longer than a small update, so they serve again."""

    def __init__(self, step: "EarlyStep", measured: Measured) -> None:
        self.launch, self._measurements = _Launch(measured), measured.measurements
        self.params, self._catch_ups = measured.params, measured.catch_ups
        self.updates: dict[int, _Update] = {}
        pairs = zip(measured.params, measured.measurements, strict=True)
        for index, (param, (of_whole, _)) in enumerate(pairs):
            source, shape = _Source(step, id(param), self.launch, index), _shards.local(param).shape
            assert param.grad is not None
            shard = SpentGradient(source, shape, param.grad.dtype, param.device)
            self.updates[id(param)] = _Update(
                param, _shards.spread_like(shard, param), source, of_whole
            )
        self.tensors = [update.stand_in for update in self.updates.values()]
        self._sources = [update.source for update in self.updates.values()]
        self._dtypes = [*map(_DTYPE, self.tensors)]

    def _fits(self, measured: Measured) -> bool:
        if self._catch_ups and measured.catch_ups == self._catch_ups:
            return _are_same(measured.params, self.params)
        self._catch_ups = measured.catch_ups
        # A parameter has other measurements once its shape or its device has changed.
        is_planned_alike = _are_same(measured.measurements, self._measurements)
        return is_planned_alike and [*map(_DTYPE, map(_GRAD, self.params))] == self._dtypes

    def can_serve(self, measured: Measured) -> bool:
        """Only while nothing else has one of them, or a view of it, and so can ask for its norm."""
        return (
            self._fits(measured)
            and [*map(_DTYPE, self.tensors)] == self._dtypes
            and max(map(sys.getrefcount, self.tensors)) == 3  # the update, the list, the argument
            and set(map(sys.getrefcount, self._sources)) == {4}  # and the stand-in
            and not _internals.is_any_held(self.tensors)
        )


def _are_same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(is_, these, those))


class EarlyStep:
    """One optimizer's. A step is open from its first update until `step()`, and its stand-ins stay
    until `zero_grad()` or the next backward pass."""

    def __init__(self, table: Table) -> None:
        self.updates: dict[int, _Update] = {}  # by a parameter's id
        self.is_open = False
        self.is_partial = False  # a pass has updated weights, and has not reached its end
        self._groups: list[tuple[list[Tensor], Group]] = []  # their parameters, and settings
        self._table = table
        # The updates again, as lists that C and map() can run through.
        self._params, self._tensors, self._slots = list[Tensor](), list[Tensor](), list[int]()
        self._versions: list[int] = []  # of the updated weights and their state
        self._states: _States = {}
        self._written: set[int] | None = None  # the ids of those tensors, once they are wanted
        # This step's, and during a pass the last step's too, by the id of their first parameter.
        self._stand_ins: dict[int, _StandIns] = {}

    def __del__(self) -> None:
        self.forget()

    def forget(self) -> None:
        for update in self.updates.values():
            if update.param.grad is not None and update.is_in_place():
                update.param.grad = None
        self.updates, self._stand_ins = {}, {}
        self._params, self._tensors, self._slots, self._versions = [], [], [], []
        self.is_open = self.is_partial = False

    # -- For a backward pass.

    def begin_pass(self, groups: list[Group], states: _States) -> None:
        if self.is_open:
            self._check(groups, states)
        if not self.is_open:
            last = self._stand_ins
            self.forget()
            self._stand_ins = last
        self._states = states
        self._groups = [(list(x["params"]), _settings_of(x)) for x in groups]

    def spend(self, measured: Measured) -> None:
        """Frees the gradients of parameters on one device, which have just been updated."""
        self.is_open = self.is_partial = True
        first, self._written = id(measured.params[0]), None
        if first not in self._stand_ins or not self._stand_ins[first].can_serve(measured):
            self._stand_ins[first] = _StandIns(self, measured)
        stand_ins = self._stand_ins[first]
        stand_ins.launch.keep()
        self._params += stand_ins.params
        self._tensors += stand_ins.tensors
        self._slots += measured.slots
        self.updates |= stand_ins.updates
        for param, stand_in in zip(stand_ins.params, stand_ins.tensors, strict=True):
            param.grad = stand_in

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def end_pass(self, states: _States, put_back: list[Tensor]) -> None:
        """`put_back` lists parameters whose stand-ins the pass has had to take out of the way."""
        for param in put_back:
            param.grad = self.updates[id(param)].stand_in
        self._stand_ins = {key: x for key, x in self._stand_ins.items() if key in self.updates}
        self._versions = self._versions_now(states)
        self.is_partial = False

    def _versions_now(self, states: _States) -> list[int]:
        return self._table.versions(self._params, states, self._slots)

    def has_updated(self, tensor: Tensor) -> bool:
        if not self.is_open:
            return False
        if self._written is None:
            states = [self._states.get(update.param, {}) for update in self.updates.values()]
            buffers = [state[key] for state in states for key in STEPPED_KEYS if key in state]
            self._written = {*self.updates, *map(id, buffers)}
        return id(tensor) in self._written

    # -- For step().

    def has_stand_ins(self) -> bool:
        return any(update.is_in_place() for update in self.updates.values())

    def _are_untouched(self) -> bool:
        return all(map(is_, map(_GRAD, self._params), self._tensors))

    def with_other_gradients(self, params: list[Tensor], ids: set[int]) -> list[Tensor]:
        """Than none, or a stand-in of this step. `ids` are those of `params`."""
        if self.updates.keys() >= ids and self._are_untouched():
            return []
        usual = {id(None), *map(id, self._tensors)}
        return [param for param in params if id(param.grad) not in usual]

    def close(self, groups: list[Group], states: _States) -> None:
        if self.is_open:
            self._check(groups, states)
        elif self.has_stand_ins():
            self._fail(
                "step() has been called again without a backward pass, but step_in_backward has "
                "freed the last one's gradients; call zero_grad() after each step()"
            )
        self.is_open = False

    @contextmanager
    def without_stand_ins(self) -> Iterator[None]:
        """Within the block, just those parameters have a gradient that have yet to be stepped."""
        hidden = [
            (x.param, grad)
            for x in self.updates.values()
            if (grad := x.param.grad) is x.stand_in or x.is_in_place()
        ]
        for param, _ in hidden:
            param.grad = None
        try:
            yield
        finally:
            for param, stand_in in hidden:
                param.grad = stand_in

    # -- What has happened since the updates.

    def _fail(self, message: str) -> None:
        """The step is over then, so that whoever catches the error can go on."""
        self.forget()
        raise RuntimeError(message)

    def _give_up(self, message: str) -> None:
        self.forget()
        warnings.warn(message, stacklevel=2)

    def _check(self, groups: list[Group], states: _States) -> None:
        if self.is_partial:
            self._give_up(
                "one step was partial: a backward pass raised an error after step_in_backward had "
                f"updated {len(self.updates)} parameters"
            )
            return
        doubtful = () if self._are_untouched() else self.updates.values()
        if gone := [update for update in doubtful if not update.is_in_place()]:
            self._check_dropped(gone)
        if self.is_open:
            self._check_groups(groups)
            self._check_versions(states)

    def _check_dropped(self, gone: list[_Update]) -> None:
        """Dropping a gradient that was skipped anyway has the effect that it should have."""
        norms = [float(norms_of(update.measurement)) for update in gone]
        updated = [x.param for x, norm in zip(gone, norms, strict=True) if math.isfinite(norm)]
        is_whole_batch = len(gone) == len(self.updates)
        if not updated:
            versions = dict(zip(self.updates, self._versions, strict=True))
            for update in gone:
                del self.updates[id(update.param)], versions[id(update.param)]
            self._versions = [*versions.values()]
            self._params = [update.param for update in self.updates.values()]
            self._tensors = [update.stand_in for update in self.updates.values()]
            self.is_open = not is_whole_batch
        # A loss that is NaN may leave some gradients finite. A mean over no labels leaves zeros.
        elif is_whole_batch and not 0 < sum(norms) < math.inf:
            self._give_up(
                "one step was partial: a bad batch was dropped after backward(), but "
                f"step_in_backward had updated the {len(updated)} parameters whose gradients were "
                "finite; check the loss before backward()"
            )
        else:
            self._fail(
                f"the gradient of a parameter of shape {tuple(updated[0].shape)} was dropped or "
                "replaced between backward() and step(), but step_in_backward had already updated "
                "the parameter with it. Freeze a layer before backward(), with "
                "requires_grad_(False). Run a backward pass that is not to train these parameters "
                "within the handle's accumulate(), or use torch.autograd.grad."
            )

    def _check_groups(self, groups: list[Group]) -> None:
        """A group may be added, and one may change until its first update."""
        for index, (params, used) in enumerate(self._groups):
            if index < len(groups) and _is_unchanged(params, used, groups[index]):
                continue
            if not (updated := self.updates.keys() & map(id, params)):
                continue
            if index >= len(groups) or not updated <= set(map(id, groups[index]["params"])):
                self._fail(
                    f"a parameter has left group {index} between backward() and step(), but "
                    "step_in_backward had already updated it; change the groups after step()"
                )
            for key, value in used.items():
                if not _is_same(value, groups[index].get(key)):
                    self._fail(
                        f"'{key}' of group {index} has changed between backward() and step(), but "
                        "step_in_backward had already used the old value; set it before the "
                        "backward pass, and step a scheduler after the optimizer"
                    )

    def _check_versions(self, states: _States) -> None:
        if (now := self._versions_now(states)) == self._versions:
            return
        for update, version, earlier in zip(
            self.updates.values(), now, self._versions, strict=True
        ):
            if version != earlier:
                self._fail(
                    f"a parameter of shape {tuple(update.param.shape)} or its state was written "
                    "between backward() and step(), but step_in_backward had already updated it; "
                    "write it after step(), or list it in `defer`"
                )


class _TensorSetting(NamedTuple):
    tensor: Tensor
    version: int
    value: Tensor


def _settings_of(group: Group) -> Group:
    def copied(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [copied(each) for each in value]
        is_tensor = isinstance(value, Tensor)
        return (
            _TensorSetting(value, version_of(value), value.detach().clone()) if is_tensor else value
        )

    return {key: copied(group.get(key)) for key in ("lr", *GROUP_KEYS)}


def _is_unchanged(params: list[Tensor], used: Group, group: Group) -> bool:
    has_settings = all(_is_same(value, group.get(key)) for key, value in used.items())
    return has_settings and _are_same(params, group["params"])


def _is_same(used: Any, now: Any) -> bool:
    if isinstance(used, _TensorSetting):
        # Reading a GPU would wait for it.
        is_untouched = now is used.tensor and now.is_cuda and version_of(now) == used.version
        return is_untouched or float(now) == float(used.value)
    if isinstance(used, list):
        return all(map(_is_same, used, now))
    return bool(used == now)
