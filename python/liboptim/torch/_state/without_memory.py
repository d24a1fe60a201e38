"""Tensors whose storage has no memory. PyTorch would crash in any code that takes that storage."""

from functools import cache
from typing import Any, TypeVar

from torch import Tensor

from liboptim.torch import _internals


class WithoutMemory(Tensor):
    __torch_function__ = _internals.NO_TORCH_FUNCTION

    def lend_storage(self) -> None:
        """Another tensor is about to take it, as in `other.data = self`. Fills it or raises."""
        raise NotImplementedError


_Class = TypeVar("_Class", bound=WithoutMemory)


def new(cls: type[_Class], *geometry: Any, **options: Any) -> _Class:
    _watch_storages()
    tensor: _Class = _internals.make_wrapper_subclass(cls, *geometry, **options)
    _internals.forbid_address(tensor)
    return tensor


@cache
def _watch_storages() -> object:
    return _internals.before_taking_storage(_lend)


def _lend(taker: Tensor, source: Tensor) -> None:
    if isinstance(source, WithoutMemory) and not isinstance(taker, WithoutMemory):
        source.lend_storage()
