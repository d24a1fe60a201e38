"""Parameters on one device that the library steps in one call."""

import ctypes
from collections.abc import Sequence
from itertools import compress, count
from operator import attrgetter, ne
from typing import NamedTuple

import torch
from torch import Tensor

from liboptim.torch import memory, shards
from liboptim.torch.gradients import kind_of, rows_of
from liboptim.torch.handle import Handle, library
from liboptim.torch.member import Member
from liboptim.torch.watch import grad_of

_ALL_TENSORS = -1
_MEASUREMENT_DOUBLES = len(library.header.structs["optim_measurement"]._fields_)
_dtype_of = attrgetter("dtype")


class StepOptions(NamedTuple):
    max_grad_norm: float | None
    # These two are what GradScaler provides.
    grad_scale: Tensor | None
    found_inf: Tensor | None


def _appearance(grads: list[Tensor]) -> tuple[object, ...]:
    """Dense gradients that are equal in this lie in memory alike."""
    return (
        list(map(_dtype_of, grads)),
        list(map(Tensor.stride, grads)),
        list(map(Tensor.numel, grads)),
    )


class Plan:
    def __init__(self, members: Sequence[Member], configs: Sequence[ctypes.Structure]) -> None:
        self._members = members
        self._params = [member.param for member in members]
        self.peers = shards.peers_of(self._params[0])
        device = members[0].weights.device

        steps = [int(member.state["step"]) for member in members]
        counts = torch.tensor(steps, dtype=torch.int64, device=device)
        for member, step in zip(members, counts.unbind(), strict=True):
            member.state["step"] = step
        self.handle = Handle(device, configs, [member.describe() for member in members])

        self._measurement = torch.zeros(_MEASUREMENT_DOUBLES, dtype=torch.float64, device=device)
        self._skip = torch.zeros((), dtype=torch.int32, device=device)
        self._scale = torch.ones((), dtype=torch.float32, device=device)
        self._options: tuple[float | None, bool, bool] = (None, False, False)
        self._staged = [member for member in members if member.flat is not member.weights]

        # A complex gradient may be a conjugate view, and a DTensor's address is not its shard's.
        self._may_bind_in_bulk = not any(
            param.is_complex() or shards.is_distributed(param) for param in self._params
        )
        self._usable_appearance: tuple[object, ...] | None = None
        self._addresses: list[int] = []
        self._temporaries: list[Tensor] = []
        self._updated: list[Tensor] = []

    def bind_gradients(self) -> bool:
        """Points the library at today's gradients. False if one is of a kind that it cannot take."""
        self.handle.follow_torch()
        grads = list(map(grad_of, self._params))
        return self._bind_in_bulk(grads) or self._bind_each(grads)

    def _bind_in_bulk(self, grads: list[Tensor]) -> bool:
        """For gradients that look like the last ones, if those could be used where they lay."""
        if self._usable_appearance is None:
            return False
        try:
            addresses = list(map(Tensor.data_ptr, grads))
        except (TypeError, RuntimeError):  # one is None, or sparse
            return False
        if _appearance(grads) != self._usable_appearance:
            return False
        if addresses != self._addresses:
            moved = list(compress(count(), map(ne, addresses, self._addresses)))
            if not all(map(addresses.__getitem__, moved)):
                return False
            # Should the library refuse one, the next step starts afresh.
            appearance, self._usable_appearance = self._usable_appearance, None
            self.handle.set_grads(moved, addresses)
            self._usable_appearance, self._addresses = appearance, addresses
        return True

    @torch.no_grad()
    def _bind_each(self, grads: list[Tensor]) -> bool:
        self._usable_appearance, self._updated, self._temporaries = None, [], []
        for index, (member, grad) in enumerate(zip(self._members, grads, strict=True)):
            if grad is None:
                self.handle.call("optim_set_grad", index, None)
                continue
            if kind_of(grad, member.param, member.structure) != member.kind:
                return False
            self._bind(index, member, shards.local_like(grad, member.param))
            self._updated.append(member.param)
            if shards.is_distributed(member.param):
                self._updated.append(member.weights)
        if self._may_bind_in_bulk and len(self._updated) == len(grads) and not self._temporaries:
            self._addresses = list(map(Tensor.data_ptr, grads))
            self._usable_appearance = _appearance(grads)
        return True

    def _bind(self, index: int, member: Member, grad: Tensor) -> None:
        if grad.is_sparse:
            indices, values = rows_of(grad, member.kind.dtype)
            self._temporaries += indices, values
            addresses = {"indices": indices.data_ptr(), "values": values.data_ptr()}
            rows = library.struct("optim_rows", count=len(indices), **addresses)
            self.handle.call("optim_set_rows", index, rows)
            return
        flat = memory.as_flat(grad, member.order, member.kind.dtype)
        if flat is not member.param.grad:
            self._temporaries.append(flat)
        # NULL would mean no gradient, but an empty one must still advance the step count.
        address = flat.data_ptr() if flat.numel() else self._measurement.data_ptr()
        if not address:
            raise RuntimeError(f"a gradient of shape {tuple(grad.shape)} has no memory")
        self.handle.call("optim_set_grad", index, address)

    def set_options(self, options: StepOptions) -> None:
        max_norm, scale, found_inf = options
        if scale is not None:
            self._scale.copy_(scale.reshape(()))
        if found_inf is not None:
            self._skip.copy_(shards.local(found_inf).reshape(()) != 0)
        wanted = (max_norm, scale is not None, found_inf is not None)
        if wanted != self._options:
            struct = library.struct(
                "optim_step_options",
                max_grad_norm=max_norm or 0,
                check_finite=max_norm is not None,
                loss_scale=None if scale is None else self._scale.data_ptr(),
                skip=None if found_inf is None else self._skip.data_ptr(),
            )
            self.handle.call("optim_set_step_options", struct)
            self._options = wanted

    def measure(self) -> Tensor:
        """An optim_measurement of this plan's gradients, over all of their shards."""
        self.handle.call("optim_measure", None, _ALL_TENSORS, False, self._measurement.data_ptr())
        for group in self.peers:
            torch.distributed.all_reduce(self._measurement, group=group)
        return self._measurement

    def apply(self, measurement: Tensor | None) -> None:
        for member in self._staged:
            member.flat.copy_(member.weights)
        address = None if measurement is None else self._measurement.copy_(measurement).data_ptr()
        self.handle.call("optim_apply", None, _ALL_TENSORS, address)
        for member in self._staged:
            if member.param.grad is not None:
                member.weights.copy_(member.flat)
        torch.autograd.graph.increment_version(self._updated)
        self._temporaries.clear()

    def report(self) -> ctypes.Structure:
        report = library.struct("optim_report")
        self.handle.call("optim_get_report", report)
        return report
