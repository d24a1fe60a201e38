"""Swaps the optimizers into torch.optim, for trainers that build their own."""

import functools
import inspect
import warnings
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch

from liboptim._keywords import KEYWORDS, checked_max_grad_norm
from liboptim.torch._base import Base
from liboptim.torch._optimizers import Adam, AdamW, SparseAdam
from liboptim.torch._settings import check_group

_CLASSES = Adam, AdamW, SparseAdam
_originals: dict[str, type] = {}


def patch(**defaults: Any) -> AbstractContextManager[object]:
    """Swaps Adam, AdamW and SparseAdam into torch.optim, with these values for the extra keywords.

    It lasts until `unpatch()`, or with `with patch():` until the end of the block. That must
    cover the making of the optimizer, which most trainers leave to `train()` or `fit()`.
    """
    for key in defaults.keys() - {*KEYWORDS, "max_grad_norm"}:
        raise TypeError(f"patch() takes only liboptim's extra keywords, and {key!r} is none")
    checked_max_grad_norm(defaults.get("max_grad_norm"))
    check_group({key: defaults[key] for key in defaults.keys() & KEYWORDS.keys()})

    undo = ExitStack()
    if _originals and not defaults:
        return undo
    before = {ours.__name__: getattr(torch.optim, ours.__name__) for ours in _CLASSES}
    if _originals:
        undo.callback(lambda: _install(before if _originals else {}))
    else:
        _originals.update(before)
        undo.push(functools.partial(_warn_if_unused, Base._made))
        undo.callback(unpatch)
    classes: dict[str, type] = {}
    for ours in _CLASSES:
        # An AdamW must stay an instance of torch.optim.Adam.
        others = [each for each in classes.values() if issubclass(ours, each.__bases__[0])]
        classes[ours.__name__] = _with_defaults(ours, others, defaults) if defaults else ours
    _install(classes)
    return undo


def unpatch() -> None:
    """Puts PyTorch's classes back. Optimizers that already exist stay as they are."""
    _install(_originals)
    _originals.clear()


def _warn_if_unused(made_before: int, error: object, *_: object) -> None:
    if error is None and Base._made == made_before:
        warnings.warn(
            "no optimizer was made within `with patch()`, so a later one will be PyTorch's own. A "
            "trainer makes its optimizer in train() or fit(): call that within the block too.",
            stacklevel=3,
        )


def _install(classes: dict[str, type]) -> None:
    for name, each in classes.items():
        setattr(torch.optim, name, each)


def _with_defaults(ours: type[Any], other_bases: list[type], defaults: dict[str, Any]) -> type:
    taken = defaults.keys() & inspect.signature(ours).parameters.keys()

    @functools.wraps(ours.__init__)
    def initialize(self: object, *arguments: Any, **keywords: Any) -> None:
        ours.__init__(self, *arguments, **{key: defaults[key] for key in taken} | keywords)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        """A pickle names the public class, and has the keywords among its settings."""
        kind = ours if type(self) is made else type(self)
        return kind.__new__, (kind,), self.__getstate__()

    members = {"__init__": initialize, "__reduce_ex__": reduce, "__module__": ours.__module__}
    made = type(ours.__name__, (ours, *other_bases), members)
    return made
