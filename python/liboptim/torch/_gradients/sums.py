"""The buffer in which the library sums a parameter's gradients. It outlasts the plans."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from liboptim._C import MEASUREMENT_DOUBLES
from liboptim.torch import _memory, _shards
from liboptim.torch._backend import library
from liboptim.torch._gradients.stand_ins import norms_of
from liboptim.torch._memory import Order
from liboptim.torch._settings import Structure
from liboptim.torch._state import formats, pinned
from liboptim.torch._state.blocks import BLOCK_ELEMENTS
from liboptim.torch._state.stores import settled

if TYPE_CHECKING:
    from liboptim.torch._gradients.held import Held
    from liboptim.torch._step.plan import Plan

_CODES = 256  # and as many bases
_DECODED_AT_ONCE = 1 << 22  # their places in the table take 4 bytes each


class Form(NamedTuple):
    """All that decides what a sum's bytes mean, and where they are."""

    format: str
    shape: torch.Size
    order: Order
    arithmetic: torch.dtype
    device: torch.device
    offloads: bool


def form_for(param: Tensor, order: Order, structure: Structure) -> Form:
    """The format follows the whole parameter, so that all its shards agree."""
    asked = {"grad_sum_format": "full" if structure.gradients == "f32" else structure.gradients}
    count = 1 if param.is_complex() else param.numel()
    layout = library.layout(asked, {"count": count, "dtype": _memory.dtype_name(param.dtype)})
    shard, arithmetic = _shards.local(param), _memory.full_dtype(param.dtype)
    offloads = pinned.is_offloaded(structure.offload, shard.device)
    return Form(layout["grad_sum_format"], shard.shape, order, arithmetic, shard.device, offloads)


class Sum:
    """The library counts passes too, but it is told this count before each call."""

    def __init__(self, form: Form) -> None:
        self.form, self.passes = form, 0
        self.plan: Plan | None = None
        self.id = 0  # in that plan
        self.is_exact = False  # it has been asked for in the gradients' own type
        self.norm: float | Tensor | None = None  # until the next pass
        self.gradient: Callable[[], Held | None] = lambda: None  # what shows it, while that lives
        self.measurement = torch.zeros(MEASUREMENT_DOUBLES, dtype=torch.float64, device=form.device)
        self.shown = torch.empty_permuted(form.shape, form.order, device="meta")

        count, dtype = form.shape.numel() * (1 + form.arithmetic.is_complex), torch.bfloat16
        if form.format == "8bit":
            count, dtype = formats.packed_bytes(formats.M, "8bit", count), formats.PACKED
        elif form.format == "full":
            dtype = form.arithmetic.to_real()
        self.buffer = torch.empty(
            count, dtype=dtype, device="meta" if form.offloads else form.device
        )
        if form.offloads:
            self.buffer = pinned.zeros_like(self.buffer, form.device)

    def expect(self, dtype: torch.dtype, structure: Structure) -> None:
        """Gradients of this dtype, from now on."""
        self.shown = self.shown.to(dtype)
        self.is_exact = self.buffer.dtype == dtype.to_real() and structure.gradients != "8bit"

    def leave_plan(self) -> None:
        """An addition to host memory may still be on that plan's own streams."""
        self.settled()
        self.plan = None

    def settled(self) -> Tensor:
        return settled(self.buffer, self.form.device if self.form.offloads else None)

    def restart(self) -> None:
        """Whoever still has the last gradient keeps its values."""
        if last := self.gradient():
            last.let_go()
        self.passes = 0

    def add(self, grad: Tensor) -> None:
        assert self.plan
        flat = _memory.as_flat(grad, self.form.order, self.shown.dtype)
        self.plan.accumulate(self.id, flat, self.passes)
        self.passes, self.norm = self.passes + 1, None

    def replace(self, values: Tensor) -> None:
        """The noise of 8 bits follows the count of passes, so there the count goes on. With the
        same noise, the same elements would be rounded up each time."""
        if self.form.format == "8bit" and self.passes:
            self.settled().zero_()
        else:
            self.passes = 0
        self.add(values)

    def lend_to_plan(self) -> None:
        """Without a pass it is a gradient of zeros, which the library would take for none."""
        assert self.plan
        if not self.passes:
            self.settled().zero_()
            self.passes, self.norm = 1, None
        self.plan.handle.set_pass_count(self.id, self.passes)

    def values(self, dtype: torch.dtype) -> Tensor:
        """A copy on the parameter's device."""
        form = self.form
        values = torch.empty_permuted(form.shape, form.order, dtype=dtype, device=form.device)
        if not self.passes:
            return values.zero_()
        flat, stored = values.as_strided((values.numel(),), (1,)), self.settled()
        if form.format == "8bit":
            _decode(stored.to(form.device), flat)
        else:
            (torch.view_as_real(flat).view(-1) if dtype.is_complex else flat).copy_(stored)
        return values


@cache
@torch.inference_mode(False)
def _table(device: torch.device, dtype: torch.dtype) -> Tensor:
    """The value of each code under each base. With it, a sum is decoded where it is needed."""
    each = torch.arange(_CODES, dtype=formats.PACKED, device="cpu")
    stored = torch.cat([each.repeat(_CODES), each.repeat_interleave(_CODES // BLOCK_ELEMENTS)])
    names = {formats.M: "8bit"}
    return formats.decode(formats.M, names, {formats.M: stored}, _CODES**2, None).to(device, dtype)


def _decode(stored: Tensor, flat: Tensor) -> None:
    codes, bases = stored[: len(flat)], stored[len(flat) :]
    parts = zip(
        torch.split(flat, _DECODED_AT_ONCE),
        torch.split(codes, _DECODED_AT_ONCE),
        torch.split(bases, _DECODED_AT_ONCE // BLOCK_ELEMENTS),
        strict=True,
    )
    for values, of_part, of_blocks in parts:
        rows = (of_blocks.int() * _CODES)[:, None].expand(-1, BLOCK_ELEMENTS)
        places = rows.flatten()[: len(values)] + of_part
        torch.index_select(_table(flat.device, flat.dtype), 0, places, out=values)


def measure(sums: list[Sum]) -> None:
    """Gives the sums of one plan their norms, in one pass and with no wait."""
    assert sums[0].plan
    for each in sums:
        each.lend_to_plan()
    sums[0].plan.measure_as_stored([each.id for each in sums])
    norms = norms_of(torch.stack([each.measurement for each in sums]))
    for each, norm in zip(sums, norms.tolist() if norms.is_cpu else norms.unbind(), strict=True):
        each.norm = norm
