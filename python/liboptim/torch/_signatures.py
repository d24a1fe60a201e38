"""A tensor's signature is all that decides how it lies in memory, but for its address."""

from array import array
from collections.abc import Callable
from typing import Any

from torch import Tensor

from liboptim import _C

# What reading a signature raises for a tensor that has no strided memory.
NOT_STRIDED = RuntimeError, BufferError


def signature_of(tensor: Tensor) -> object:
    return tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.data_ptr() != 0


def scan_in_python(tensors: list[Tensor | None]) -> tuple[object, bytes]:
    """For a PyTorch that lacks DLPack's exchange API."""
    addresses = array("Q", [0 if each is None else each.data_ptr() for each in tensors])
    return [None if each is None else signature_of(each) for each in tensors], addresses.tobytes()


# Gives the signatures of a list of tensors, in a form that is only for comparing, and their 64-bit
# addresses. A None in the list has the address 0.
scan_tensors: Callable[[list[Any]], tuple[object, bytes]] = (
    _C.tensor_scanner(getattr(Tensor, "__dlpack_c_exchange_api__", None)) or scan_in_python
)
