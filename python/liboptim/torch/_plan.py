"""Parameters on one device that the library steps in one call."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from liboptim.torch import _shards
from liboptim.torch._binder import Binder
from liboptim.torch._handle import ALL_TENSORS, Handle, library
from liboptim.torch._member import Member

_MEASUREMENT_DOUBLES = len(library.header.structs["optim_measurement"]._fields_)


class StepOptions(NamedTuple):
    max_grad_norm: float | None
    # These two are what GradScaler provides.
    grad_scale: Tensor | None
    found_inf: Tensor | None


class Plan:
    def __init__(self, members: Sequence[Member], configs: Sequence[ctypes.Structure]) -> None:
        self._peers = _shards.peers_of(members[0].param)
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
        self._staged = [member for member in members if member.is_staged]
        self._binder = Binder(self.handle, members)

    def bind_gradients(self) -> bool:
        self.handle.follow_torch()
        return self._binder.bind()

    def set_options(self, options: StepOptions) -> None:
        max_norm, scale, found_inf = options
        if scale is not None:
            self._scale.copy_(scale.reshape(()))
        if found_inf is not None:
            self._skip.copy_(_shards.local(found_inf).reshape(()) != 0)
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
        self.handle.call("optim_measure", None, ALL_TENSORS, False, self._measurement.data_ptr())
        for group in self._peers:
            torch.distributed.all_reduce(self._measurement, group=group)
        return self._measurement

    def apply(self, measurement: Tensor | None) -> None:
        for member in self._staged:
            member.flat.copy_(member.weights)
        address = None if measurement is None else self._measurement.copy_(measurement).data_ptr()
        self.handle.apply(address)
        for member in self._staged:
            if member.param.grad is not None:
                member.weights.copy_(member.flat)
        torch.autograd.graph.increment_version(self._binder.updated)
        self._binder.copies.clear()

    def report(self) -> ctypes.Structure:
        report = library.struct("optim_report")
        self.handle.call("optim_get_report", report)
        return report
