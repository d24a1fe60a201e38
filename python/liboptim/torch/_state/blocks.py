"""Which of a store's values an operation touches, in the blocks that are coded together."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from liboptim.torch import _internals

aten = torch.ops.aten

BLOCK_ELEMENTS = 16  # the codes that share a base

# Their numbers, rising, on the host.
Blocks = range | Tensor

# An index for each of a tensor's first dimensions. With None, all of that dimension is taken.
Indices = list[Tensor | None]

# These touch only what their next arguments pick from their first.
_BY_INDICES = {aten.index.Tensor, aten.index_put_.default, _internals.INDEX_PUT}
_BY_DIM = {aten.index_select, aten.index_fill_, aten.index_copy_, aten.index_add_}
_BY_ELEMENTS = {aten.gather, aten.scatter_, aten.scatter_add_, aten.scatter_reduce_}

# Listing more than this part of a view would take longer than decoding all of it.
_MOST_LISTED = 1 / 4


def count_of(elements: int) -> int:
    return -(-elements // BLOCK_ELEMENTS)


def places(blocks: Blocks, width: int, total: int) -> slice | Tensor:
    """Where they are among `total` things, of which each block has `width`, or the last fewer."""
    if isinstance(blocks, range):
        return slice(min(total, blocks.start * width), min(total, blocks.stop * width))
    found = (blocks[:, None] * width + torch.arange(width, device="cpu")).flatten()
    return found[: len(found) - max(0, int(found[-1]) + 1 - total)]


def less(blocks: Blocks, skipped: int) -> Blocks:
    """Their numbers without the first so many."""
    if not isinstance(blocks, range):
        return blocks - skipped
    return range(blocks.start - skipped, blocks.stop - skipped) if blocks else blocks


def elements_in(blocks: Blocks, total: int) -> int:
    if not len(blocks):
        return 0
    return len(blocks) * BLOCK_ELEMENTS - max(0, (int(blocks[-1]) + 1) * BLOCK_ELEMENTS - total)


def span_of(view: Tensor, itemsize: int) -> range:
    """From its first block to its last, in a store whose values have this size."""
    if not view.numel():
        return range(0)
    first, block_bytes = int(view.storage_offset()), BLOCK_ELEMENTS * itemsize
    last = first + sum((n - 1) * step for n, step in zip(view.shape, view.stride(), strict=True))
    return range(first * view.itemsize // block_bytes, last * view.itemsize // block_bytes + 1)


def touched(view: Tensor, itemsize: int, indices: Indices | None = None) -> Blocks:
    """Those of a view, or of what the indices pick from it. There may be some to spare."""
    span, indices = span_of(view, itemsize), indices or []
    if not span or view.itemsize != itemsize:
        return span
    starts: Any = view.storage_offset()
    runs = []
    for dim, (size, stride) in enumerate(zip(view.shape, view.stride(), strict=True)):
        if dim < len(indices) and (index := indices[dim]) is not None:
            starts = starts + index.cpu().long() % size * stride  # the operation checks its range
        elif size > 1 and stride:
            runs.append((stride, size))
    picked = starts.numel() if isinstance(starts, Tensor) else 1
    length = 1  # of the stretch that lies together
    for stride, size in sorted(runs):
        if stride <= length:
            length += stride * (size - 1)
            runs.remove((stride, size))
        else:
            picked *= size
    most = count_of(length) + 1
    if picked * most > len(span) * _MOST_LISTED:
        return span
    starts = torch.as_tensor(starts, device="cpu").reshape(-1, 1)
    for stride, size in runs:
        starts = (starts + torch.arange(size, device="cpu") * stride).reshape(-1, 1)
    ahead = (torch.arange(most, device="cpu") * BLOCK_ELEMENTS).clamp_(max=length - 1)
    return ((starts + ahead) // BLOCK_ELEMENTS).unique() if picked else range(0)


def joined(parts: Sequence[Blocks]) -> Blocks:
    parts = [part for part in parts if len(part)]
    if len(parts) < 2:
        return parts[0] if parts else range(0)
    span = range(min(int(x[0]) for x in parts), max(int(x[-1]) for x in parts) + 1)
    if sum(map(len, parts)) > len(span) * _MOST_LISTED:
        return span
    listed = [
        torch.arange(x.start, x.stop, device="cpu") if isinstance(x, range) else x for x in parts
    ]
    return torch.cat(listed).unique()  # type: ignore[no-any-return, no-untyped-call]


def picking(func: Any, args: tuple[Any, ...]) -> tuple[Indices | None, Any, tuple[Any, ...]]:
    """What an operation picks from its first argument, if not all, and the call to make for it.

    That has numbers in place of masks, under which PyTorch would go over every element.
    """
    view, indices = args[0], None
    if func in _BY_INDICES and (indices := _numbered(args[1], view.shape)):
        return indices, func, (view, indices, *args[2:])
    if func.overloadpacket is aten.masked_fill_ and (indices := _spread(args[1], view.shape)):
        value = torch.as_tensor(args[2], dtype=view.dtype, device=view.device)
        return indices, aten.index_put_.default, (view, indices, value)
    if func.overloadpacket in _BY_DIM | _BY_ELEMENTS:
        dim, index = args[1:3]
        if not (type(index) is Tensor and isinstance(dim, int) and -view.dim() <= dim < view.dim()):
            return None, func, args
        if func.overloadpacket in _BY_DIM:
            indices = [None] * view.dim()
        elif index.dim() == view.dim():
            steps = (torch.arange(size, device="cpu") for size in index.shape)
            indices = list(torch.meshgrid(*steps, indexing="ij"))
        if indices:
            indices[dim] = index
    return indices, func, args


def _spread(mask: Tensor, shape: torch.Size) -> Indices | None:
    """The same as `_numbered`, for a mask that is broadcast."""
    dims = [dim for dim in range(-mask.dim(), 0) if mask.shape[dim] != 1]
    if mask.dtype != torch.bool or mask.dim() > len(shape):
        return None
    if not (found := _numbered([mask.squeeze()], torch.Size(shape[dim] for dim in dims))):
        return None
    by_dim = dict(zip(dims, found, strict=True))
    return [by_dim.get(dim) for dim in range(-len(shape), 0)]


def _numbered(given: Indices, shape: torch.Size) -> Indices | None:
    """None for indices that are unusual or wrong, which are left to the operation."""
    indices: Indices = []
    for index in given:
        if index is None or (type(index) is Tensor and index.dtype in (torch.int64, torch.int32)):
            indices.append(index)
        elif type(index) is Tensor and index.dtype == torch.bool and index.dim():
            if index.shape != shape[len(indices) : len(indices) + index.dim()]:
                return None
            if index.count_nonzero() > index.numel() * _MOST_LISTED:
                return None
            indices += index.nonzero().unbind(1)
        else:
            return None
    sizes = [index.shape[::-1] for index in indices if index is not None]
    do_fit = all(len({*each} - {1}) < 2 for each in zip_longest(*sizes, fillvalue=1))
    return indices if do_fit and len(indices) <= len(shape) else None
