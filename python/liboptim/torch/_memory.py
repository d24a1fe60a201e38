"""How a tensor lies in memory. The library sees only flat runs of real numbers."""

import torch
from torch import Tensor

from liboptim._C import fill_sparingly
from liboptim.torch._internals import is_wrapper, is_zeros_without_memory

# Dimensions from the outermost in memory to the innermost.
Order = tuple[int, ...]

_DTYPES = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.complex64: "f32",
    torch.complex128: "f64",
}


def is_supported(dtype: torch.dtype) -> bool:
    return dtype in _DTYPES


def dtype_name(dtype: torch.dtype) -> str:
    """The library's name for the real numbers that it consists of."""
    if dtype not in _DTYPES:
        raise RuntimeError(f"liboptim does not support parameters or gradients of {dtype}")
    return _DTYPES[dtype]


def full_dtype(dtype: torch.dtype) -> torch.dtype:
    """That of the arithmetic on such weights."""
    return torch.promote_types(dtype, torch.float32)


def reals_per_element(tensor: Tensor) -> int:
    return 2 if tensor.is_complex() else 1


def row_major(tensor: Tensor) -> Order:
    return tuple(range(tensor.dim()))


def order_of(tensor: Tensor) -> Order:
    if tensor.is_contiguous():
        return row_major(tensor)
    return tuple(sorted(row_major(tensor), key=tensor.stride, reverse=True))


def step_order(weights: Tensor, row_width: int) -> Order:
    """That of the state. A sparse gradient's rows must each lie together."""
    return row_major(weights) if row_width else order_of(weights)


def is_aligned(tensor: Tensor) -> bool:
    """Weights that are mapped from a safetensors file may start at any byte."""
    return tensor.data_ptr() % tensor.element_size() == 0


def is_flat(tensor: Tensor, order: Order) -> bool:
    """Whether its memory holds just its values, in that order and aligned."""
    return (
        not is_wrapper(tensor)
        and (tensor if order == row_major(tensor) else tensor.permute(order)).is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg() or is_zeros_without_memory(tensor))
        and is_aligned(tensor)
    )


def empty_flat(like: Tensor, order: Order, dtype: torch.dtype) -> Tensor:
    return torch.empty_permuted(like.shape, order, dtype=dtype, device=like.device)


def zeroed(fresh: Tensor, spares_pages: bool) -> Tensor:
    """With `spares_pages`, host memory is taken only once it is written."""
    if not (spares_pages and fresh.is_cpu):
        return fresh.zero_()
    fill_sparingly(fresh.data_ptr(), fresh.nbytes, None)
    return fresh


def without_pages_of_zeros(tensor: Tensor) -> Tensor:
    """A copy that spares them, if they are most of a tensor in host memory."""
    if not (tensor.is_cpu and is_flat(tensor, order := order_of(tensor))):
        return tensor
    check_storage(tensor)
    if 2 * fill_sparingly(None, tensor.nbytes, tensor.data_ptr()) >= tensor.nbytes:
        return tensor
    fresh = empty_flat(tensor, order, tensor.dtype)
    fill_sparingly(fresh.data_ptr(), fresh.nbytes, tensor.data_ptr())
    return fresh


def check_storage(tensor: Tensor) -> None:
    """Code that offloads a tensor may shrink its storage and leave its shape."""
    start, end = address_range(tensor)
    needed = tensor.storage_offset() * tensor.element_size() + end - start
    if tensor.numel() and (held := tensor.untyped_storage().nbytes()) < needed:
        shape = tuple(tensor.shape)
        raise RuntimeError(f"a tensor of shape {shape} has {held} of its {needed} bytes of storage")


def as_flat(tensor: Tensor, order: Order, dtype: torch.dtype) -> Tensor:
    """The tensor itself if it will do, or else a copy."""
    if not is_wrapper(tensor):
        check_storage(tensor)
    if tensor.dtype == dtype and is_flat(tensor, order):
        return tensor
    return empty_flat(tensor, order, dtype).copy_(tensor)


def address_range(tensor: Tensor) -> tuple[int, int]:
    if tensor.is_contiguous():
        return tensor.data_ptr(), tensor.data_ptr() + tensor.numel() * tensor.element_size()
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    extent = (last + 1) * tensor.element_size()
    return tensor.data_ptr(), tensor.data_ptr() + extent


def sharing_memory(ranges: dict[int, tuple[int, int]]) -> set[int]:
    """The keys of the address ranges that overlap another."""
    found: set[int] = set()
    reach, reacher = 0, 0
    for key, (start, end) in sorted(ranges.items(), key=lambda item: item[1]):
        if start < min(reach, end):
            found |= {key, reacher}
        if end > reach:
            reach, reacher = end, key
    return found
