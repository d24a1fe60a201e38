"""Brings state[p] to the form that a plan needs, whoever wrote it."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from liboptim._C import STATE_FIELDS
from liboptim.torch import _memory, _shards
from liboptim.torch._backend import Struct, library
from liboptim.torch._memory import Order, as_flat, row_major
from liboptim.torch._settings import Structure
from liboptim.torch._state import averages, formats, pinned
from liboptim.torch._state.averages import Average
from liboptim.torch._state.blocks import BLOCK_ELEMENTS
from liboptim.torch._state.hidden import NORM_AVERAGE, ROW_WIDTH, hidden_of
from liboptim.torch._state.read_only import writable
from liboptim.torch._state.stored import (
    SAVED_BYTES,
    SAVED_SHAPE,
    StoredTensor,
    as_plain,
    backing_of,
    nearest,
    offloaded,
    pack,
    spared,
)
from liboptim.torch._state.stores import FACTORED, Packed

State = dict[str, Any]

# Saved 8-bit moments have these keys beside them: optim_tensor.factors, and the order in which they
# were packed if that is not row-major. Live state lacks both, since pruning code cuts every tensor.
FACTORS, PACKED_ORDER = "factors", "packed_order"

EMA = "ema_weights"

STEPPED_KEYS = ("step", NORM_AVERAGE, *STATE_FIELDS)

# Of a step count that can stay the live one, as Python's array module names them.
STEP_TYPECODES = {torch.float32: "f", torch.float64: "d", torch.int64: "q"}

# The f32 masters whose weights were rounded stochastically. Any other format would take half of
# their values for stale. A key beside them would upset pruning code, as the two above would.
_stochastic_masters = WeakIdKeyDictionary()


class _Form(NamedTuple):
    """What one buffer of state must be like."""

    order: Order
    dtype: torch.dtype
    factors: Tensor | None
    offloads: bool
    stochastic_master: bool
    is_lazy: bool  # so the pages of rows that have never been listed need take no memory


class Earlier(NamedTuple):
    """What a parameter's place had at its last step or load, for state that is built anew."""

    factors: Tensor | None = None  # with them, values that were copied out are packed unrounded
    hidden: State | None = None


class Conformed(NamedTuple):
    layout: Struct
    hidden: State
    has_unstarted_average: bool


def layout_for(param: Tensor, structure: Structure, row_width: int = 0) -> Struct:
    """The optim_layout, whose formats follow the whole parameter so that all its shards agree."""
    # Complex state has no compact dtype, so it counts as too small. Empty weights still get state.
    count = 1 if param.is_complex() else max(1, param.numel())
    return layout_for_count(count, param.dtype, structure, row_width)


def layout_for_count(
    count: int, dtype: torch.dtype, structure: Structure, row_width: int = 0
) -> Struct:
    tensor = {"count": count, "dtype": _memory.dtype_name(dtype)}
    if row_width and count > 1:
        tensor |= {"sparsity": "sparse", "row_width": row_width}
    return library.layout(structure.formats(), tensor)


def last_row_width(state: State, param: Tensor, structure: Structure, earlier: Earlier) -> int:
    """For a parameter that has no gradient now. It is 0 for a dense one."""
    width = int(hidden_of(state, earlier.hidden).get(ROW_WIDTH, 0))
    count = param.numel() * _memory.reals_per_element(param)
    return width if structure.lazy is not None and width and count % width == 0 else 0


def check_complete(state: State) -> None:
    """Moments and a count make sense only together. Another optimizer's keys are no substitute."""
    has_counted = "step" in state and float(state["step"]) != 0
    if has_counted or state.keys() & STATE_FIELDS.keys():
        for key in ("step", "exp_avg", "exp_avg_sq"):
            if key not in state:
                raise KeyError(f"the state of a parameter lacks '{key}'; it has {list(state)}")


def conform(
    state: State,
    param: Tensor,
    order: Order,
    structure: Structure,
    row_width: int,
    earlier: Earlier,
) -> Conformed:
    """Gives it the buffers of its layout, flat in `order`. Those that fit stay."""
    check_complete(state)
    average = averages.store_of(state[EMA]) if EMA in state else None
    found = hidden_of(state, earlier.hidden) | settle_average(state, param)
    layout = layout_for(param, structure, row_width)
    is_lazy = bool(row_width and structure.lazy)
    dtypes = formats.state_dtypes(layout, param.dtype)
    factors = None
    if layout["factors_bytes"] and not is_lazy:
        packed = [key for key in dtypes if dtypes[key] == formats.PACKED]
        factors = _conformed_factors(state, packed, param.device, earlier.factors)
    buffers = {"step": _conformed_step(state, param, structure)}
    offloads = pinned.is_offloaded(structure.offload, param.device)
    is_stochastic = layout["master_format"] == formats.STOCHASTIC_MASTER
    note_master_format(state, layout["master_format"])
    # Converting a master changes the weights, so all that can fail comes before.
    for key, dtype in sorted(dtypes.items(), key=lambda pair: pair[0] == "master"):
        form = _Form(order, dtype, factors, offloads, is_stochastic, is_lazy)
        buffers[key] = _conformed(state, key, param, form)
    note_master_format(buffers, layout["master_format"])
    for key in {*STATE_FIELDS, PACKED_ORDER, FACTORS} - buffers.keys():
        if key in state and not _pytorch_would_keep(state, key, param, structure):
            del state[key]
    state.update(buffers)

    is_unstarted = EMA in state and not averages.has_started(_shards.local(state[EMA]))
    if EMA in state and is_lazy and param.numel() and not _shards.is_distributed(param):
        rows = param.numel() * _memory.reals_per_element(param) // row_width
        show_average(state, param, average).start_lagging(rows, found)
    elif is_unstarted:
        show_average(state, param)
    hidden: State = {}
    if structure.averages_norm:
        hidden[NORM_AVERAGE] = _conformed_norm_average(found, param.device)
    if row_width and (structure.ema or structure.moments == "8bit"):
        hidden[ROW_WIDTH] = row_width
    return Conformed(layout, hidden, is_unstarted)


def show_average(state: State, param: Tensor, earlier: Average | None = None) -> Average:
    """Has the state show the true average where its buffer has zeros.

    The `earlier` store serves again if it has that buffer, since a state_dict may still hold it.
    """
    if average := averages.store_of(state[EMA]):
        return average
    buffer, widen = (
        _shards.local(state[EMA]),
        partial(full_weights, {"master": state.get("master")}),
    )
    average = (
        earlier if earlier and earlier.buffer is buffer else Average(buffer, param, widen, None)
    )
    average.param, average.widen = param, widen
    state[EMA] = _shards.spread_like(StoredTensor(average), param)
    return average


def settle_average(state: State, param: Tensor) -> State:
    """The reverse, which brings lagging rows up to date. It gives what they were."""
    if EMA not in state or not (average := averages.store_of(state[EMA])):
        return {}
    lag_state = average.settle()
    state[EMA] = _shards.spread_like(average.buffer, param)
    return lag_state


def restart_average(state: State, param: Tensor) -> None:
    """In place, since a captured graph may hold the address."""
    if EMA in state:
        fitting(state, EMA, param).zero_()
        show_average(state, param)


def adopt(state: State, param: Tensor, structure: Structure) -> None:
    """Makes saved 8-bit moments, as bytes or as values, live ones. A step refuses a misfit."""
    factors, weights = _given_factors(state), _shards.local(param)
    keys = [key for key in FACTORED if isinstance(state.get(key), Tensor | Mapping)]
    if factors is None and not any(is_saved_as_bytes(state[key]) for key in keys):
        return
    dtypes = formats.state_dtypes(layout_for(param, structure), param.dtype)
    for key in keys:
        values = shaped(state, key, param)
        fits = values.shape == weights.shape
        if isinstance(values, StoredTensor) and values.packed and values.packed.factors is factors:
            values.packed.flush()
        elif dtypes[key] == formats.PACKED and values.dtype == torch.float32:
            home = param.device if pinned.is_offloaded(structure.offload, param.device) else None
            order = _memory.order_of(weights if fits else values)
            values = pack(key, nearest(values), factors, order, home)
        state[key] = _shards.spread_like(values, param) if fits else values
    state.pop(FACTORS, None)
    state.pop(PACKED_ORDER, None)


def spare_pages(state: State) -> None:
    """Of a lazy table's state that has been copied."""
    name = formats.STOCHASTIC_MASTER if has_stochastic_master(state) else None
    for key in state.keys() & STATE_FIELDS.keys():
        if isinstance(state[key], Tensor):
            state[key] = spared(state[key])
    note_master_format(state, name)


def is_saved_as_bytes(moment: Any) -> bool:
    return isinstance(moment, Mapping) or moment.dtype == formats.PACKED


def shaped(state: State, key: str, param: Tensor) -> Tensor:
    """This rank's part of a buffer, in the shape that it was saved with. That may not fit."""
    saved, weights = state[key], _shards.local(param)
    if key not in FACTORED or not is_saved_as_bytes(saved):
        return writable(_shards.local_like(saved, param))
    if isinstance(saved, Mapping):
        stored, shape = saved[SAVED_BYTES], torch.Size(saved[SAVED_SHAPE])
    else:
        stored = _shards.local_like(saved, param)
        shape = _likely_shape(stored.numel(), weights.shape)
    order = tuple(state.get(PACKED_ORDER, range(len(shape))))
    if sorted(order) != list(range(len(shape))):
        shape, order = torch.Size([shape.numel()]), (0,)
    if (stored.dtype, stored.shape) != (formats.PACKED, (formats.packed_bytes(shape),)):
        raise RuntimeError(
            f"{key} has {stored.dtype} of shape {tuple(stored.shape)}, which are not the bytes "
            f"of an 8-bit moment of shape {tuple(shape)}"
        )
    stored = as_flat(stored, (0,), formats.PACKED)
    home = weights.device if stored.is_cpu and not weights.is_cpu else None
    return StoredTensor(Packed(key, stored, _given_factors(state), shape, order, home))


def _likely_shape(byte_count: int, weights: torch.Size) -> torch.Size:
    """Releases 0.1 and 0.2 saved only the bytes. They may be of more rows, or of fewer."""
    count = byte_count * BLOCK_ELEMENTS // (BLOCK_ELEMENTS + 1)
    rows = torch.Size([count // max(1, math.prod(weights[1:])), *weights[1:]])
    return next((x for x in (weights, rows) if x.numel() == count), torch.Size([count]))


def packed_moments(state: State) -> dict[str, Packed]:
    shards = {key: _shards.local(state[key]) for key in FACTORED if key in state}
    return {k: x.packed for k, x in shards.items() if isinstance(x, StoredTensor) and x.packed}


def factors_of(state: State) -> Tensor | None:
    stores = packed_moments(state).values()
    return next((store.factors for store in stores if store.factors is not None), None)


def values_of(state: State, key: str, param: Tensor) -> Tensor:
    """This rank's part of a moment, of the average or of the master weights, as real numbers."""
    stored, weights = fitting(state, key, param), _shards.local(param).detach()
    if key == "master":
        is_stochastic = has_stochastic_master(state) and weights.dtype == torch.bfloat16
        name = formats.STOCHASTIC_MASTER if is_stochastic else None
        return formats.decode(key, stored, weights, _memory.order_of(weights), 1, name)
    if key == EMA:
        return averages.true_values(stored, lambda: full_weights(state, param)).to(stored.device)
    return as_plain(stored)


def full_weights(state: State, param: Tensor) -> Tensor:
    """This rank's part, with the bits that any master keeps. It may be the weights themselves."""
    if has_master(state, param):
        return values_of(state, "master", param)
    return _shards.local(param).detach()


def note_master_format(state: State, name: str | None) -> None:
    master = state.get("master")
    is_f32 = isinstance(master, Tensor) and master.dtype == torch.float32
    if name == formats.STOCHASTIC_MASTER and is_f32:
        _stochastic_masters[master] = True


def has_stochastic_master(state: State) -> bool:
    return isinstance(state.get("master"), Tensor) and state["master"] in _stochastic_masters


def has_master(state: State, param: Tensor) -> bool:
    """PyTorch's loader casts one to the weights' dtype, and pruning leaves one behind."""
    master = state.get("master")
    return (
        isinstance(master, Tensor)
        and master.dtype in formats.MASTERS.values()
        and master.shape == param.shape
        and (param.dtype == torch.bfloat16 or (param.itemsize, master.itemsize) == (2, 4))
    )


def _conformed_norm_average(hidden: State, device: torch.device) -> Tensor:
    if NORM_AVERAGE in hidden:
        return as_flat(hidden[NORM_AVERAGE].to(device), (0,), torch.float64)
    return torch.zeros(2, dtype=torch.float64, device=device)


def _conformed_step(state: State, param: Tensor, structure: Structure) -> Tensor:
    """Of PyTorch's type and on its device, unless the host could not know of a skipped step."""
    on_device = structure.fused or structure.capturable or structure.clips or structure.sparse_only
    device = param.device if on_device or structure.skips_each else torch.device("cpu")
    is_double = torch.get_default_dtype() == torch.float64 and not structure.fused
    dtype = torch.int64 if structure.sparse_only else torch.float64 if is_double else torch.float32
    can_follow = not structure.skips_each  # only the library knows which tensors it has skipped
    step = state.get("step", 0)
    count = float(step)
    if not (count >= 0 and count.is_integer()):
        raise RuntimeError(f"step is {count}, but must be a whole number from 0 up")
    if isinstance(step, Tensor) and _memory.is_flat(step, row_major(step)):
        usable = STEP_TYPECODES if can_follow and step.is_cpu else (torch.float32, torch.int64)
        if step.device in (device, param.device) and step.dtype in usable:
            return step
    if dtype == torch.float64 and not (can_follow and device.type == "cpu"):
        dtype = torch.float32
    return torch.full((), int(step), dtype=dtype, device=device)


def _given_factors(state: State) -> Tensor | None:
    """PyTorch's loader casts them too, but then the moments are plain values and need none."""
    factors = state.get(FACTORS)
    if not isinstance(factors, Tensor) or factors.dtype != torch.float64:
        return None
    if factors.shape != (len(FACTORED),):
        raise RuntimeError(f"{FACTORS} has shape {tuple(factors.shape)}, but must have (2,)")
    return factors


def _pytorch_would_keep(state: State, key: str, param: Tensor, structure: Structure) -> bool:
    """A maximum for when AMSGrad comes back, or a key of the user's that has one of our names."""
    if key == "master":
        is_remainder = getattr(state[key], "dtype", None) in (torch.int16, torch.int8)
        return param.itemsize > 2 and not is_remainder
    return key == "max_exp_avg_sq" and structure.is_stock


def _conformed_factors(
    state: State, keys: list[str], device: torch.device, earlier: Tensor | None
) -> Tensor:
    """New ones if a moment has been replaced, since whoever holds the old one needs the old."""
    stores, factors = packed_moments(state), factors_of(state)
    if factors is None:
        factors = _given_factors(state)
    elif factors.device == device and all(
        k in stores and stores[k].factors is factors for k in keys
    ):
        return factors
    if factors is None and "exp_avg" in state:
        factors = earlier
    ones = torch.ones(len(FACTORED), dtype=torch.float64, device=device)
    return ones if factors is None else ones.copy_(factors)


def _conformed(state: State, key: str, param: Tensor, form: _Form) -> Tensor:
    weights = _shards.local(param).detach()
    source = key if key in state else formats.DERIVED_FROM.get(key, key)
    if not (has_master(state, param) if key == "master" else source in state):
        return _shards.spread_like(_zeros(key, weights, form), param)

    buffer = fitting(state, source, param)
    is_same_format = source == key and buffer.dtype == form.dtype
    if key == "master" and has_stochastic_master(state) and not form.stochastic_master:
        is_same_format = False
    if form.dtype == formats.PACKED:
        buffer = _packed(key, buffer, weights.device, form)
    elif key == "master" and not is_same_format:
        # The memory comes first, since encoding a master changes the weights.
        buffer, values = _zeros(key, weights, form), values_of(state, key, param)
        _fill(buffer, formats.encode(key, values, weights, form.order, form.dtype, 1))
    elif is_same_format and not form.offloads:
        buffer = as_flat(buffer.to(weights.device), form.order, form.dtype)
    elif not (is_same_format and _is_pinned(buffer, weights.device, form.order)):
        buffer = _fill(_zeros(key, weights, form), nearest(buffer))
    kept: Tensor = state[source]
    if buffer is _shards.local(kept):
        return kept
    return _shards.spread_like(spared(buffer) if form.is_lazy else buffer, param)


def _zeros(key: str, weights: Tensor, form: _Form) -> Tensor:
    home = weights.device if form.offloads else None
    like = weights.to("meta") if home else weights
    stored = formats.zeros(like, form.order, form.dtype, spares_pages=form.is_lazy)
    stored = pinned.zeros_like(stored, home) if home else stored
    if form.dtype == formats.PACKED:
        return StoredTensor(Packed(key, stored, form.factors, weights.shape, form.order, home))
    return offloaded(stored, home) if home else stored


def _fill(fresh: Tensor, values: Tensor) -> Tensor:
    backing_of(fresh).copy_(values)
    return fresh


def _is_pinned(buffer: Tensor, device: torch.device, order: Order) -> bool:
    stored = buffer.steppable if isinstance(buffer, StoredTensor) and not buffer.packed else None
    return (
        stored is not None
        and buffer.device == device
        and pinned.holds(stored)
        and _memory.is_flat(stored, order)
    )


def _packed(key: str, values: Tensor, device: torch.device, form: _Form) -> Tensor:
    """With the factor that they were packed with, packing values again changes none of them."""
    store = values.packed if isinstance(values, StoredTensor) else None
    fits = store and (store.key, store.order, values.device) == (key, form.order, device)
    if store and fits and store.factors is form.factors:
        _memory.check_storage(store.stored)
        store.flush()
        store.move(form.offloads)
        return values
    home = device if form.offloads else None
    plain = nearest(values) if home else as_plain(values).to(device)
    packed = pack(key, plain, form.factors, form.order, home)
    packed.store.move(form.offloads)
    if not fits:
        return packed
    values.data = packed
    return values


def fitting(state: State, key: str, param: Tensor) -> Tensor:
    """A tensor of the local weights' shape."""
    stored, shape = shaped(state, key, param), tuple(_shards.local(param).shape)
    if key != "master" and not (stored.is_floating_point() or stored.is_complex()):
        raise RuntimeError(f"{key} has dtype {stored.dtype}, which is no format of a moment")
    if stored.shape != shape:
        raise RuntimeError(
            f"{key} has shape {tuple(stored.shape)}, but must have {shape}; "
            "if the parameter has other rows now, call resize_state"
        )
    return stored
