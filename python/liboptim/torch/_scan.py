"""Reads where thousands of tensors are and how they look, with the loops in python/scan.c.

A tensor's look is all that decides how it lies in memory, but for its address.
"""

import ctypes
from array import array
from copy import copy
from ctypes import c_bool, c_char_p, c_int, c_int64, c_void_p, py_object
from pathlib import Path
from typing import Any, TypeAlias

from torch import Tensor

from liboptim._native import packaged_library

Words: TypeAlias = "array[int]"

_FILE = "liboptim_scan.so"
_ARRAY = c_void_p, c_int64  # what array.buffer_info gives


def _load_loops() -> ctypes.PyDLL:
    """A source tree has them in its build folder, beside the library."""
    for folder in (Path(__file__).parents[1], packaged_library().path.parent):
        if (folder / _FILE).exists():
            return ctypes.PyDLL(str(folder.resolve() / _FILE))
    raise ImportError(f"{_FILE} is missing: run `pip install .`, or `make {folder / _FILE}`")


def _function(dll: ctypes.PyDLL, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, dll))


_loops = _load_loops()
_scan_tensors = _function(_loops, "scan_tensors", c_int64, c_void_p, py_object, c_void_p, *_ARRAY)
_scan_dicts = _function(_loops, "scan_dicts", c_int64, py_object, *_ARRAY)
_set_grads = _function(_loops, "set_grads", c_int, c_void_p, c_void_p, c_void_p, *_ARRAY)
_set_grad = ctypes.cast(packaged_library().function("optim_set_grad"), c_void_p)


def _find_exchange() -> int | None:
    """The address of PyTorch's DLPack functions, which older releases lack."""
    capsule = getattr(Tensor, "__dlpack_c_exchange_api__", None)
    unwrap = _function(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
    try:
        exchange: int = unwrap(py_object(capsule), b"dlpack_exchange_api")
    except ValueError:
        return None
    return exchange if _function(_loops, "can_scan", c_bool, c_void_p)(exchange) else None


_exchange = _find_exchange()


def look_of(tensor: Tensor) -> object:
    return tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.data_ptr() != 0


def set_grads(plan: c_void_p, ids: Words, addresses: Words) -> int:
    """Calls optim_set_grad until one fails, and gives the last status."""
    return int(_set_grads(_set_grad, plan, ids.buffer_info()[0], *addresses.buffer_info()))


def _fill(words: Words, scan: Any, *arguments: object) -> Words:
    """Runs a scan into `words`, and resizes them to what it finds."""
    while (count := scan(*arguments, *words.buffer_info())) != len(words):
        words[:] = array("q", [0]) * count
    return words


class DictSnapshot:
    """Which objects some dicts hold. It keeps them, so that no other can take one's identity."""

    def __init__(self, dicts: list[dict[Any, Any]]) -> None:
        self._dicts, self._kept = dicts, [[*each, *each.values()] for each in dicts]
        self._words = array("q")
        self._identities = copy(_fill(self._words, _scan_dicts, dicts))

    def is_current(self) -> bool:
        return _fill(self._words, _scan_dicts, self._dicts) == self._identities


class TensorSnapshot:
    """The looks of a list of strided tensors, any of which may be None."""

    def __init__(self, tensors: list[Any]) -> None:
        self.addresses = array("Q", [0]) * len(tensors)  # of the tensors that were seen last
        self._words = array("q")
        self._looks = copy(self._read(tensors))

    def matches(self, tensors: list[Any]) -> bool:
        try:
            return len(tensors) == len(self.addresses) and self._read(tensors) == self._looks
        except (RuntimeError, BufferError):  # one has no strided memory
            return False

    def _read(self, tensors: list[Any]) -> object:
        if _exchange is None:
            self.addresses = array("Q", [0 if t is None else t.data_ptr() for t in tensors])
            return [None if t is None else look_of(t) for t in tensors]
        addresses, _ = self.addresses.buffer_info()
        return _fill(self._words, _scan_tensors, _exchange, tensors, addresses)
