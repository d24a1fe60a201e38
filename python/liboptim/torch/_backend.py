"""The library, and the context in which it works: PyTorch's threads, or its current stream."""

from typing import Any

import torch

from liboptim._C import Optimizer
from liboptim._library import packaged_library

# PyTorch is imported first, so the library binds to the OpenMP runtime that PyTorch has loaded.
library = packaged_library()

Struct = dict[str, Any]  # a struct of optim.h, by its fields


def context_for(device: torch.device) -> Struct:
    """The optim_context_options for work on this device now."""
    if device.type == "cpu":
        return {"backend": "cpu", "threads": torch.get_num_threads()}
    if device.type == "cuda":
        return {"backend": "cuda", "device": device.index, "stream": _current_stream(device.index)}
    raise RuntimeError(f"liboptim steps CPU and CUDA tensors, but a parameter is on {device}")


def follow_torch(handle: Optimizer, context: Struct) -> None:
    """Brings a plan up to date with PyTorch, and with it the `context` that it was made from."""
    if context["backend"] == "cuda":
        handle.set_stream(_current_stream(context["device"]))
    elif (threads := torch.get_num_threads()) != context["threads"]:
        handle.set_threads(threads)
        context["threads"] = threads


def _current_stream(device: int) -> int:
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError("liboptim.torch does not support capturing a step in a CUDA graph")
    return int(torch.cuda.current_stream(device).cuda_stream)
