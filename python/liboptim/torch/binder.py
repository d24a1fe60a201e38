"""Points a plan at each step's gradients.

A gradient is examined once. A later one with the same appearance lies in memory alike, and so
needs only its address passed on.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import attrgetter, ne

import torch
from torch import Tensor

from liboptim.torch import memory, shards
from liboptim.torch.gradients import kind_of, rows_of
from liboptim.torch.handle import Handle, library
from liboptim.torch.member import Member
from liboptim.torch.watch import grad_of

# A gradient's dtype, strides and number of elements.
Appearance = tuple[torch.dtype, tuple[int, ...], int]

_dtype_of = attrgetter("dtype")
_UNKNOWN_ADDRESS = -1

# NULL would mean no gradient, but an empty one must still advance the step count.
_STAND_IN_FOR_EMPTY = torch.empty(1, device="cpu")


def _appearances(grads: Sequence[Tensor]) -> Iterator[Appearance]:
    """Lazily, since thousands of live tuples would wake the garbage collector."""
    traits = map(_dtype_of, grads), map(Tensor.stride, grads), map(Tensor.numel, grads)
    return zip(*traits, strict=True)


class Binder:
    def __init__(self, handle: Handle, members: Sequence[Member]) -> None:
        self._handle, self._members = handle, members
        self._params = [member.param for member in members]
        self._shards = [member.weights for member in members if shards.is_distributed(member.param)]
        # For each tensor: the look of a gradient that was usable where it lay, and what is bound.
        self._usable: list[Appearance | None] = [None] * len(members)
        self._addresses = [_UNKNOWN_ADDRESS] * len(members)
        self.copies: list[Tensor] = []  # which must live until the step
        self.updated: list[Tensor] = []  # the weights that the step will change

    def bind(self) -> bool:
        """False if a gradient is of a kind that the plan was not made for."""
        grads = list(map(grad_of, self._params))
        self.copies.clear()
        try:
            addresses = list(map(Tensor.data_ptr, grads))
        except (TypeError, RuntimeError):  # one is None, or sparse
            return self._bind_each(grads)
        if any(map(ne, _appearances(grads), self._usable)) or not all(addresses):
            return self._bind_each(grads)
        self.updated = self._params
        if addresses == self._addresses:
            return True
        moved = list(compress(count(), map(ne, addresses, self._addresses)))
        # Should this be cut short, nothing may be taken as bound.
        self._addresses = [_UNKNOWN_ADDRESS] * len(grads)
        if not self._handle.try_set_grads(moved, addresses):
            return self._bind_each(grads)
        self._addresses = addresses
        return True

    @torch.no_grad()
    def _bind_each(self, grads: list[Tensor | None]) -> bool:
        self.updated = self._shards.copy()
        for index, (member, grad) in enumerate(zip(self._members, grads, strict=True)):
            if grad is None:
                self._point(index, 0)
                continue
            self.updated.append(member.param)
            if self._is_familiar(index, grad):
                self._point(index, grad.data_ptr())
            elif kind_of(grad, member.param, member.structure) != member.kind:
                return False
            elif grad.is_sparse:
                self._bind_rows(index, shards.local_like(grad, member.param))
            else:
                self._bind_dense(index, grad)
        return True

    def _is_familiar(self, index: int, grad: Tensor) -> bool:
        return (
            not grad.is_sparse
            and (grad.dtype, grad.stride(), grad.numel()) == self._usable[index]
            and grad.data_ptr() != 0
            and memory.is_aligned(grad)
        )

    def _bind_dense(self, index: int, grad: Tensor) -> None:
        member = self._members[index]
        flat = memory.as_flat(
            shards.local_like(grad, member.param), member.order, member.kind.dtype
        )
        if flat is not grad:
            self.copies.append(flat)
        elif not grad.is_complex():  # the next may be a conjugate view, which looks the same
            (self._usable[index],) = _appearances([grad])
        address = (flat if flat.numel() else _STAND_IN_FOR_EMPTY).data_ptr()
        if not address:
            raise RuntimeError(f"a gradient of shape {tuple(grad.shape)} has no memory")
        self._point(index, address)

    def _bind_rows(self, index: int, grad: Tensor) -> None:
        indices, values = rows_of(grad, self._members[index].kind.dtype)
        self.copies += indices, values
        addresses = {"indices": indices.data_ptr(), "values": values.data_ptr()}
        rows = library.struct("optim_rows", count=len(indices), **addresses)
        self._addresses[index] = _UNKNOWN_ADDRESS
        self._handle.call("optim_set_rows", index, rows)

    def _point(self, index: int, address: int) -> None:
        if address != self._addresses[index]:
            self._addresses[index] = _UNKNOWN_ADDRESS
            self._handle.call("optim_set_grad", index, address)
            self._addresses[index] = address
