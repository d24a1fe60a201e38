"""Pinned host memory for offloaded state. PyTorch's own would be rounded up to a power of two."""

import ctypes
import threading
import weakref
from functools import cache

import torch
from torch import Tensor

from liboptim import OptimError
from liboptim._C import Optimizer
from liboptim.torch import _backend

_sizes: dict[int, int] = {}  # of the live allocations, by address
_unused: list[tuple[torch.device, int]] = []


def is_offloaded(offload: bool, device: torch.device) -> bool:
    return offload and device.type == "cuda"


def wait_for_steps(device: torch.device) -> None:
    """A step may be in flight on any stream, since a graph is replayed on whichever is current."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def holds(tensor: Tensor) -> bool:
    return tensor.untyped_storage().data_ptr() in _sizes


def zeros_like(like: Tensor, device: torch.device) -> Tensor:
    """With the shape, strides and dtype of `like`, which has no gaps, for steps on `device`."""
    _free_unused()
    size = max(like.numel(), 1) * like.itemsize
    try:
        address = _allocator(device).allocate_pinned(size)
    except OptimError as error:
        remedy = "Free some host memory, or take smaller formats, or offload fewer groups."
        raise OptimError(f"{error}\n{remedy}") from None
    _sizes[address] = size
    memory = (ctypes.c_byte * size).from_address(address)
    weakref.finalize(memory, _release, device, address, threading.get_ident()).atexit = False
    return torch.frombuffer(memory, dtype=like.dtype).as_strided(like.shape, like.stride())


@cache
def _allocator(device: torch.device) -> Optimizer:
    context = _backend.context_for(device) | {"stream": None}
    return _backend.with_room(device, _backend.library.create_plan, context, [], [])


def _release(device: torch.device, address: int, allocating_thread: int) -> None:
    """Garbage may be collected on any thread, and others cannot tell that a capture is going on."""
    _unused.append((device, address))
    if threading.get_ident() in (allocating_thread, threading.main_thread().ident):
        _free_unused()


def _free_unused() -> None:
    """Freeing waits for the GPU, which a capture forbids, so then it is left for the next time."""
    while _unused and not (_unused[-1][0].type == "cuda" and _backend.is_capturing()):
        device, address = _unused.pop()
        wait_for_steps(device)
        _allocator(device).release_pinned(address, _sizes.pop(address))
