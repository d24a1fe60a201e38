"""Makes accelerate's, Lightning's and Fabric's wrappers pass on what is meant for the optimizer.

accelerate's forwards only PyTorch's names. The other two derive from the optimizer's class, so its
methods would run on the wrapper, and write to the wrapper. All three keep what is assigned to them.
"""

import sys
from functools import partial
from typing import Any

from torch.optim import Optimizer

from liboptim.torch import _internals
from liboptim.torch._interception import intercept

# What PyTorch keeps in an instance.
_ATTRIBUTES = {"state", "param_groups", "defaults", *_internals.SCALER_ATTRIBUTES}


def unwrapped(optimizer: Any) -> Any:
    """The optimizer within any number of wrappers."""
    while isinstance(inner := getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = inner
    return optimizer


class _Forwarded:
    """Round any optimizer but one of `ours`, the wrapper stays as it was."""

    def __init__(self, name: str, ours: type) -> None:
        self._name, self._ours = name, ours

    def _inner(self, wrapper: Any) -> Any:
        inner = unwrapped(wrapper)
        return inner if inner is not wrapper and isinstance(inner, self._ours) else None

    def __get__(self, wrapper: Any, owner: type) -> Any:
        if (inner := self._inner(wrapper)) is not None:
            return getattr(inner, self._name)
        if wrapper is not None and self._name in vars(wrapper):
            return vars(wrapper)[self._name]
        holder = next(each for each in owner.__mro__ if vars(each).get(self._name) is self)
        return getattr(super(holder, owner if wrapper is None else wrapper), self._name)

    def __set__(self, wrapper: Any, value: object) -> None:
        if (inner := self._inner(wrapper)) is not None:
            setattr(inner, self._name, value)
        else:
            vars(wrapper)[self._name] = value

    def __delete__(self, wrapper: Any) -> None:
        if (inner := self._inner(wrapper)) is not None:
            delattr(inner, self._name)
        elif vars(wrapper).pop(self._name, self) is self:
            raise AttributeError(self._name)


def _forward(kind: type, wrapper_class: type, ours: type) -> None:
    """All of the optimizer's public names, but for those that the wrapper has its own use for."""
    public = {name for name in dir(ours) if not name.startswith("_")}
    for name in (public | _ATTRIBUTES) - vars(wrapper_class).keys():
        setattr(kind, name, _Forwarded(name, ours))


def adapt_derived(subclass: type, ours: type) -> None:
    """If it is one that Lightning or Fabric has made of a wrapper and the optimizer's class."""
    first = subclass.__bases__[0]
    if not issubclass(first, Optimizer) and {"optimizer", "__getattr__"} <= vars(first).keys():
        _forward(subclass, first, ours)


def adapt_accelerate(ours: type) -> None:
    """If it has been imported, which takes seconds."""
    wrapper = getattr(sys.modules.get("accelerate.optimizer"), "AcceleratedOptimizer", None)
    if wrapper is not None and "step_in_backward" not in vars(wrapper):
        _forward(wrapper, wrapper, ours)
        accelerator = sys.modules["accelerate"].Accelerator
        intercept(accelerator, "prepare", partial(_prepare, ours))


def _prepare(ours: Any, prepare: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """For FSDP2 it puts other parameters into the groups. Their gradients must be held from the
    first pass on, and the whole parameters must not be kept until the first step."""
    prepared = prepare(*arguments, **keywords)
    for optimizer in (unwrapped(x) for x in arguments if isinstance(x, Optimizer)):
        if isinstance(optimizer, ours):
            optimizer._holder.follow_groups(optimizer)
    return prepared
