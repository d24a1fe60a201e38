"""One parameter as a plan has it. An entry keeps neither the weights nor their state alive."""

import torch
from torch import Tensor

from liboptim._C import MEASUREMENT_DOUBLES, STATE_FIELDS
from liboptim.torch import _internals, _memory, _shards
from liboptim.torch._backend import Struct
from liboptim.torch._gradients.kinds import GradientKind, kind_of
from liboptim.torch._gradients.spent import unspent_gradient
from liboptim.torch._gradients.sums import Sum, form_for
from liboptim.torch._settings import Structure
from liboptim.torch._state import averages
from liboptim.torch._state.blocks import BLOCK_ELEMENTS
from liboptim.torch._state.conform import (
    EMA,
    ROW_STEPS,
    Earlier,
    State,
    conform,
    factors_of,
    has_row_steps,
    last_row_width,
)
from liboptim.torch._state.formats import packed_names
from liboptim.torch._state.hidden import NORM_AVERAGE
from liboptim.torch._state.stored import backing_of


class Entry:
    """Making it brings the parameter's state to the form that it needs."""

    def __init__(
        self,
        param: Tensor,
        state: State,
        position: int,
        group: int,
        structure: Structure,
        earlier: Earlier,
        last_sum: Sum | None,
    ) -> None:
        """`position` counts the optimizer's parameters, and keys the rounding noise."""
        if param.layout != torch.strided:
            raise RuntimeError(f"liboptim does not support parameters of layout {param.layout}")
        if structure.clips_each and _internals.is_fsdp1_shard(param):
            raise RuntimeError(
                "max_tensor_norm and max_norm_ratio cannot sum a norm over the shards of "
                "FullyShardedDataParallel; use fully_shard"
            )
        dtype = _memory.dtype_name(param.dtype)
        self.structure = structure
        grad = unspent_gradient(param)
        if grad is None:
            self.kind = GradientKind(param.dtype, last_row_width(state, param, structure, earlier))
        else:
            self.kind = kind_of(grad, param, structure)
        weights = _shards.local(param).detach()
        self.order = _memory.step_order(weights, self.kind.row_width)
        holds = bool(structure.gradients) and not self.kind.row_width
        self.place = weights.device, _shards.process_groups_of(param), holds

        # Weights that are strided, misaligned or of a wrapper subclass are stepped in a flat copy.
        flat = _memory.as_flat(weights, self.order, weights.dtype)
        self.staging = None if flat is weights else flat
        self.address_range = (0, 0) if flat is not weights else _memory.address_range(flat)

        self.sum = None
        if holds:
            form = form_for(param, self.order, structure)
            self.sum = last_sum if last_sum and last_sum.form == form else Sum(form)

        conformed = conform(state, param, self.order, structure, self.kind.row_width, earlier)
        layout, self.hidden, self.has_unstarted_average = conformed
        buffers = {
            field: state[key] for key, field in STATE_FIELDS.items() if layout[f"{field}_bytes"]
        }
        self.factors = factors_of(state)
        if self.factors is not None:
            buffers["factors"] = self.factors
        if has_row_steps(state):
            buffers[ROW_STEPS] = state[ROW_STEPS]
        if structure.averages_norm:
            buffers[NORM_AVERAGE] = self.hidden[NORM_AVERAGE]
        if structure.ema and (average := averages.store_of(state[EMA])):
            buffers |= average.lend_to_plan()
        # Of the whole gradient and of this rank's shard. The ranks sum the first, which clips both.
        self.measurements: tuple[Tensor, ...] = ()
        if structure.in_backward or (structure.clips_each and self.place[1]):
            whole = torch.zeros(MEASUREMENT_DOUBLES, dtype=torch.float64, device=weights.device)
            self.measurements = whole, whole.clone() if self.place[1] else whole
            buffers["measurement"] = whole
        has_blocks = bool(packed_names(layout))
        if self.sum:
            self.sum.expect(self.kind.dtype, structure)
            self.sum.measurement = buffers.setdefault("measurement", self.sum.measurement)
            buffers["grad_sum"], layout["grad_sum_format"] = self.sum.buffer, self.sum.form.format
            has_blocks |= self.sum.form.format == "8bit"
        # An optim_tensor, but for the step count.
        self.tensor: Struct = {
            "name": name_of(position),
            "data": flat.data_ptr(),
            "count": flat.numel() * _memory.reals_per_element(flat),
            "group": group,
            "dtype": dtype,
            "grad_dtype": _memory.dtype_name(self.kind.dtype),
            **formats_in(layout),
            "first_element": _first_element(param, has_blocks),
            "sparsity": structure.sparsity if self.kind.row_width else "dense",
            "row_width": self.kind.row_width,
            **{field: _address_of(buffer) for field, buffer in buffers.items()},
        }


def name_of(position: int) -> str:
    """It keys the rounding noise, so a saved run depends on it."""
    return f"parameter {position}"


def formats_in(layout: Struct) -> Struct:
    return {key: value for key, value in layout.items() if key.endswith("_format")}


def _first_element(param: Tensor, has_blocks: bool) -> int:
    """Shards get noise of their own, and replicas the same. Blocks start at a multiple of 16."""
    return _shards.shard_number(param) * param.numel() * (BLOCK_ELEMENTS if has_blocks else 1)


def _address_of(buffer: Tensor) -> int:
    return backing_of(_shards.local(buffer)).data_ptr()


def disjoint_sets(entries: list[Entry]) -> list[int]:
    """Numbers the entries so that weights which share memory differ: no plan may write it twice."""
    numbers = [0] * len(entries)
    ends: list[int] = []  # the highest address in each set so far
    for index in sorted(range(len(entries)), key=lambda index: entries[index].address_range):
        start, end = entries[index].address_range
        number = next((number for number, taken in enumerate(ends) if taken <= start), len(ends))
        ends[number : number + 1] = [end]
        numbers[index] = number
    return numbers
