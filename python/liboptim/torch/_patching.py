"""Swaps the optimizers into torch.optim, for trainers that build their own."""

from contextlib import AbstractContextManager, ExitStack

import torch

from liboptim.torch._optimizers import Adam, AdamW, SparseAdam

_replaced: dict[str, type] = {}


def patch() -> AbstractContextManager[object]:
    """Swaps Adam, AdamW and SparseAdam into torch.optim.

    It lasts until `unpatch()`, or with `with patch():` until the end of the block.
    """
    undo = ExitStack()
    if not _replaced:
        for ours in (Adam, AdamW, SparseAdam):
            _replaced[ours.__name__] = getattr(torch.optim, ours.__name__)
            setattr(torch.optim, ours.__name__, ours)
        undo.callback(unpatch)
    return undo


def unpatch() -> None:
    """Puts PyTorch's classes back. Optimizers that already exist stay as they are."""
    while _replaced:
        setattr(torch.optim, *_replaced.popitem())
