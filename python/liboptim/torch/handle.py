"""A plan of the C library, which lives as long as its Python object."""

import ctypes
import weakref
from collections.abc import Sequence
from itertools import repeat

import torch

from liboptim.native import packaged_library

# PyTorch is imported first, so the library binds to the OpenMP runtime that PyTorch has loaded.
library = packaged_library()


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

    def try_set_grads(self, ids: Sequence[int], addresses: Sequence[int]) -> bool:
        """False if one is refused. It may run for every tensor in every step."""
        chosen = map(addresses.__getitem__, ids)
        statuses = map(library.function("optim_set_grad"), repeat(self._plan), ids, chosen)
        return not any(statuses)

    def follow_torch(self) -> None:
        """Later work uses PyTorch's thread count, or its current stream."""
        if not self._on_gpu:
            threads = torch.get_num_threads()
            library.check(library.function("optim_context_set_threads")(self._context, threads))
        elif torch.cuda.is_current_stream_capturing():
            raise RuntimeError("liboptim.torch does not support capturing a step in a CUDA graph")
        else:
            stream = torch.cuda.current_stream(self._device).cuda_stream
            library.call("optim_context_set_stream", self._context, stream)
