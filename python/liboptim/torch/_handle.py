"""A plan of the C library, which lives as long as its Python object."""

import ctypes
import weakref
from collections.abc import Sequence

import torch

from liboptim._native import packaged_library
from liboptim.torch import _scan

# PyTorch is imported first, so the library binds to the OpenMP runtime that PyTorch has loaded.
library = packaged_library()
_apply = library.function("optim_apply")

ALL_TENSORS = -1


def _array(struct_name: str, structs: Sequence[ctypes.Structure]) -> object:
    return (library.header.structs[struct_name] * len(structs))(*structs)


def _context_options(device: torch.device) -> ctypes.Structure:
    if device.type == "cpu":
        return library.struct("optim_context_options")
    if device.type == "cuda":
        backend = library.constant("backend_cuda")
        return library.struct("optim_context_options", backend=backend, device=device.index)
    raise RuntimeError(f"liboptim steps CPU and CUDA tensors, but a parameter is on {device}")


class Handle:
    def __init__(
        self,
        device: torch.device,
        configs: Sequence[ctypes.Structure],
        tensors: Sequence[ctypes.Structure],
    ) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        self._threads = 0
        self._context, self._plan = ctypes.c_void_p(), ctypes.c_void_p()
        library.call("optim_context_create", _context_options(device), ctypes.byref(self._context))
        try:
            self.follow_torch()
            library.call(
                "optim_plan_create",
                self._context,
                _array("optim_config", configs),
                len(configs),
                _array("optim_tensor", tensors),
                len(tensors),
                ctypes.byref(self._plan),
            )
        finally:
            # The plan keeps its context alive.
            library.call("optim_context_destroy", self._context)
        # At exit a daemon thread may still be inside a step.
        weakref.finalize(self, library.function("optim_destroy"), self._plan).atexit = False

    def call(self, function: str, *arguments: object) -> None:
        library.call(function, self._plan, *arguments)

    def apply(self, measurement: int | None) -> None:
        """Spared the cost of `call`, since every step runs it."""
        library.check(_apply(self._plan, None, ALL_TENSORS, measurement))

    def set_grads(self, ids: _scan.Words, addresses: _scan.Words) -> int:
        return _scan.set_grads(self._plan, ids, addresses)

    def follow_torch(self) -> None:
        """Later work uses PyTorch's thread count, or its current stream."""
        if not self._on_gpu:
            if (threads := torch.get_num_threads()) != self._threads:
                library.call("optim_context_set_threads", self._context, threads)
                self._threads = threads
        elif torch.cuda.is_current_stream_capturing():
            raise RuntimeError("liboptim.torch does not support capturing a step in a CUDA graph")
        else:
            stream = torch.cuda.current_stream(self._device).cuda_stream
            library.call("optim_context_set_stream", self._context, stream)
