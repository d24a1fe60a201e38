"""Points a plan at each step's gradients.

A gradient is examined once. A later one with the same look lies in memory alike, and so needs only
its address passed on.
"""

from array import array
from collections.abc import Sequence

import torch
from torch import Tensor

from liboptim.torch import _memory, _shards
from liboptim.torch._gradients import kind_of, rows_of
from liboptim.torch._handle import Handle, library
from liboptim.torch._member import Member
from liboptim.torch._scan import TensorSnapshot, look_of
from liboptim.torch._watch import grad_of

# NULL would mean no gradient, but an empty one must still advance the step count.
_STAND_IN_FOR_EMPTY = torch.empty(1, device="cpu")


class Binder:
    def __init__(self, handle: Handle, members: Sequence[Member]) -> None:
        self._handle, self._members = handle, members
        self._params = [member.param for member in members]
        self._ids = array("q", range(len(members)))
        self._shards = [each.weights for each in members if _shards.is_distributed(each.param)]
        # For each tensor, the look of a gradient that was usable where it lay.
        self._usable: list[object] = [None] * len(members)
        # The last step's gradients, if all of them were.
        self._snapshot: TensorSnapshot | None = None
        self.copies: list[Tensor] = []  # which must live until the step
        self.updated: list[Tensor] = []  # the weights that the step will change

    def bind(self) -> bool:
        """False if a gradient is of a kind that the plan was not made for."""
        grads, snapshot = list(map(grad_of, self._params)), self._snapshot
        # The library refuses a gradient that is misaligned.
        return (
            snapshot is not None
            and snapshot.matches(grads)
            and self._handle.set_grads(self._ids, snapshot.addresses) == 0
        ) or self._bind_each(grads)

    @torch.no_grad()
    def _bind_each(self, grads: list[Tensor | None]) -> bool:
        self._snapshot, self.copies, self.updated = None, [], self._shards.copy()
        ids, addresses = array("q"), array("Q")
        for index, (member, grad) in enumerate(zip(self._members, grads, strict=True)):
            if grad is not None:
                self.updated.append(member.param)
            if grad is None:
                address = 0
            elif self._is_familiar(index, grad):
                address = grad.data_ptr()
            elif kind_of(grad, member.param, member.structure) != member.kind:
                return False
            elif grad.is_sparse:
                self._bind_rows(index, _shards.local_like(grad, member.param))
                continue
            else:
                address = self._flatten(index, grad).data_ptr()
            ids.append(index)
            addresses.append(address)
        library.check(self._handle.set_grads(ids, addresses))
        if not self.copies:
            self._snapshot = TensorSnapshot(grads)
        return True

    def _is_familiar(self, index: int, grad: Tensor) -> bool:
        usable = self._usable[index]
        return (
            usable is not None
            and grad.layout == torch.strided
            and look_of(grad) == usable
            and _memory.is_aligned(grad)
        )

    def _flatten(self, index: int, grad: Tensor) -> Tensor:
        member = self._members[index]
        local = _shards.local_like(grad, member.param)
        flat = _memory.as_flat(local, member.order, member.kind.dtype)
        flat = flat if flat.numel() else _STAND_IN_FOR_EMPTY
        if not flat.data_ptr():
            raise RuntimeError(f"a gradient of shape {tuple(grad.shape)} has no memory")
        # After a complex gradient may come a conjugate view, which looks the same.
        if flat is grad and not grad.is_complex():
            self._usable[index] = look_of(grad)
        else:
            self.copies.append(flat)
        return flat

    def _bind_rows(self, index: int, grad: Tensor) -> None:
        indices, values = rows_of(grad, self._members[index].kind.dtype)
        self.copies += indices, values
        addresses = {"indices": indices.data_ptr(), "values": values.data_ptr()}
        rows = library.struct("optim_rows", count=len(indices), **addresses)
        self._handle.call("optim_set_rows", index, rows)
