"""The library, and the context in which it works: PyTorch's threads, or its current stream."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch

from liboptim import OptimError
from liboptim._library import packaged_library
from liboptim.torch import _internals

# PyTorch is imported first, so the library binds to the OpenMP runtime that PyTorch has loaded.
library = packaged_library()

Struct = dict[str, Any]  # a struct of optim.h, by its fields

_REMEDIES = {
    "NOT_BUILT": "Install the liboptim wheel, which has CUDA inside, or build with nvcc on PATH.",
    "NO_DRIVER": "Update NVIDIA's driver, or build liboptim with the CUDA toolkit that it suits.",
    "UNSUPPORTED": "Build liboptim with this GPU's architecture in CUDA_ARCHS.",
}

_Result = TypeVar("_Result")


class OutOfMemoryError(torch.OutOfMemoryError, OptimError):
    """Trainers that look for a batch size catch PyTorch's class, and look for its words."""


def with_room(device: torch.device, call: Callable[..., _Result], *arguments: object) -> _Result:
    """For a call that may allocate. A GPU is fullest at a step, when PyTorch's cache holds what the
    backward pass has freed. A failed call changes nothing, so it can be made again."""
    try:
        return call(*arguments)
    except OptimError as error:
        if not lacks_room(device, error):
            raise
    torch.cuda.empty_cache()
    try:
        return call(*arguments)
    except OptimError as error:
        if not lacks_room(device, error):
            raise
        raise OutOfMemoryError(f"CUDA out of memory. On {device}: {error}") from None


def lacks_room(device: torch.device, error: OptimError) -> bool:
    return device.type == "cuda" and str(error).startswith("OPTIM_ERROR_OUT_OF_MEMORY")


def context_for(device: torch.device) -> Struct:
    """The optim_context_options for work on this device now."""
    if device.type == "cpu":
        return {"backend": "cpu", "threads": torch.get_num_threads()}
    if device.type == "cuda":
        return {
            "backend": "cuda",
            "device": device.index,
            "stream": _internals.current_stream(device.index),
        }
    raise RuntimeError(f"liboptim steps CPU and CUDA tensors, but a parameter is on {device}")


@cache
def check_gpu(ordinal: int) -> None:
    """Fails, and says what to do, unless the library can step tensors there."""
    try:
        context = {"backend": "cuda", "device": ordinal}
        with_room(torch.device("cuda", ordinal), library.create_plan, context, [], [])
    except OutOfMemoryError:
        raise
    except OptimError as error:
        remedies = [remedy for status, remedy in _REMEDIES.items() if status in str(error)]
        raise OptimError("\n".join([str(error), *remedies])) from None


def is_capturing() -> bool:
    return torch.cuda.is_current_stream_capturing()
