"""Brings state[p] to the form that a plan needs, whoever wrote it."""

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
from liboptim.torch._state.hidden import NORM_AVERAGE, ROW_WIDTH, hidden_of
from liboptim.torch._state.packed import Coded, Packed, encoded
from liboptim.torch._state.read_only import writable
from liboptim.torch._state.saved_bytes import (
    FACTORS,
    PACKED_ORDER,
    given_factors,
    is_saved_as_bytes,
    saved_moments,
)
from liboptim.torch._state.stored import (
    StoredTensor,
    as_plain,
    backing_of,
    moments_in,
    nearest,
    offloaded,
    spared,
)

State = dict[str, Any]

EMA = "ema_weights"
ROW_STEPS = "row_steps"  # as in optim_tensor, and shaped like the weights' first dimensions
NO_COUNT = -1  # in all of a saved one: the parameter has had only dense gradients

STEPPED_KEYS = ("step", ROW_STEPS, NORM_AVERAGE, *STATE_FIELDS)

# Of a step count that can stay the live one, as Python's array module names them.
STEP_TYPECODES = {torch.float32: "f", torch.float64: "d", torch.int64: "q"}

# The f32 masters whose weights were rounded stochastically. Any other format would take half of
# their values for stale. A key beside them would upset pruning code, as FACTORS would.
_stochastic_masters = WeakIdKeyDictionary()


class _Form(NamedTuple):
    """What one buffer of state must be like."""

    order: Order
    dtype: torch.dtype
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
    if count < structure.min_8bit_size:
        structure = structure._replace(moments=("f32", "f32"))
    tensor = {"count": count, "dtype": _memory.dtype_name(dtype)}
    if row_width and count > 1:
        tensor |= {"sparsity": structure.sparsity, "row_width": row_width}
    return library.layout(structure.formats(), tensor)


def last_row_width(state: State, param: Tensor, structure: Structure, earlier: Earlier) -> int:
    """For a parameter that has no gradient now. It is 0 for a dense one."""
    width = int(hidden_of(state, earlier.hidden).get(ROW_WIDTH, 0))
    count = param.numel() * _memory.reals_per_element(param)
    if not width and has_row_steps(state):  # torch.distributed.checkpoint brings only those
        width = count // max(1, state[ROW_STEPS].numel())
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
    buffers = {"step": _conformed_step(state, param, structure)}
    if structure.lazy == "per_row" and (row_width or has_row_steps(state)):
        buffers[ROW_STEPS] = row_steps_for(state, param, row_width)
    offloads = pinned.is_offloaded(structure.offload, param.device)
    is_stochastic = layout["master_format"] == formats.STOCHASTIC_MASTER
    note_master_format(state, layout["master_format"])
    packed = {}
    if names := formats.packed_names(layout):
        form = _Form(order, formats.PACKED, offloads, is_stochastic, is_lazy)
        packed = _conformed_packed(state, names, param, form, earlier.factors)
    # Converting a master changes the weights, so all that can fail comes before.
    for key, dtype in sorted(dtypes.items(), key=lambda pair: pair[0] == "master"):
        form = _Form(order, dtype, offloads, is_stochastic, is_lazy)
        buffers[key] = packed[key] if key in packed else _conformed(state, key, param, form)
    note_master_format(buffers, layout["master_format"])
    for key in {*STATE_FIELDS, ROW_STEPS, PACKED_ORDER, FACTORS} - buffers.keys():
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
    if row_width and (structure.ema or structure.has_blocks or ROW_STEPS in buffers):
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
    """Makes saved packed moments, as bytes or as values, live ones. A step refuses a misfit."""
    if has_row_steps(state) and (state[ROW_STEPS] == NO_COUNT).all():
        del state[ROW_STEPS]
    factors, weights = given_factors(state), _shards.local(param)
    fresh = saved_moments(state, param)
    if factors is None and not fresh:
        return
    names, coded = formats.packed_names(layout_for(param, structure)), coded_of(state)
    if coded and coded.factors is factors:
        # A checkpoint has filled them. In a format that the step will not keep, they would be
        # rounded twice.
        if coded.names == names and not structure.lazy:
            coded.flush()
    elif not fresh and names and all(isinstance(state.get(key), Tensor) for key in names):
        values = {key: nearest(shaped(state, key, param)) for key in names}
        first, *_ = values.values()
        like = weights if first.shape == weights.shape else first
        if all(x.shape == like.shape and x.is_floating_point() for x in values.values()):
            offloads = pinned.is_offloaded(structure.offload, param.device)
            order = _memory.order_of(like)
            fresh = moments_in(encoded(names, values, factors, order, weights.device, offloads))
    for key, moment in fresh.items():
        state[key] = _shards.spread_like(moment, param) if moment.shape == weights.shape else moment
    state.pop(FACTORS, None)
    state.pop(PACKED_ORDER, None)


def spare_pages(state: State) -> None:
    """Of a lazy table's state that has been copied."""
    name = formats.STOCHASTIC_MASTER if has_stochastic_master(state) else None
    for key in state.keys() & STATE_FIELDS.keys():
        if isinstance(state[key], Tensor):
            state[key] = spared(state[key])
    note_master_format(state, name)


def shaped(state: State, key: str, param: Tensor) -> Tensor:
    """This rank's part of a buffer, in the shape that it was saved with. That may not fit."""
    if key in formats.MOMENTS and is_saved_as_bytes(state[key]):
        return saved_moments(state, param)[key]
    return writable(_shards.local_like(state[key], param))


def packed_moments(state: State) -> dict[str, Packed]:
    shards = {key: _shards.local(state[key]) for key in formats.MOMENTS if key in state}
    return {k: x.packed for k, x in shards.items() if isinstance(x, StoredTensor) and x.packed}


def coded_of(state: State) -> Coded | None:
    """What its packed moments are all of, unless one has been replaced, removed or moved."""
    stores = packed_moments(state)
    coded = next((store.coded for store in stores.values()), None)
    found = {key: (store.coded, store.key) for key, store in stores.items()}
    return coded if coded and found == {key: (coded, key) for key in coded.names} else None


def factors_of(state: State) -> Tensor | None:
    stores = packed_moments(state).values()
    return next((store.factors for store in stores if store.factors is not None), None)


def values_of(state: State, key: str, param: Tensor) -> Tensor:
    """This rank's part of a moment, of the average or of the master weights, as real numbers."""
    stored, weights = fitting(state, key, param), _shards.local(param).detach()
    if key == "master":
        is_stochastic = has_stochastic_master(state) and weights.dtype == torch.bfloat16
        name = formats.STOCHASTIC_MASTER if is_stochastic else None
        return formats.decode_master(stored, weights, _memory.order_of(weights), name)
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


def with_present_master(structure: Structure, state: State, param: Tensor) -> Structure:
    """One under which `conform` converts no master, and so writes no weight."""
    if not has_master(state, param):
        return structure
    name: Any = next(name for name, x in formats.MASTERS.items() if x == state["master"].dtype)
    name = formats.STOCHASTIC_MASTER if has_stochastic_master(state) else name
    is_wanted = layout_for(param, structure)["master_format"] == name
    return structure if is_wanted else structure._replace(master=name)


def _conformed_norm_average(hidden: State, device: torch.device) -> Tensor:
    if NORM_AVERAGE in hidden:
        return as_flat(hidden[NORM_AVERAGE].to(device), (0,), torch.float64)
    return torch.zeros(2, dtype=torch.float64, device=device)


def has_row_steps(state: State) -> bool:
    """Anything else under that key is the user's."""
    return getattr(state.get(ROW_STEPS), "dtype", None) == torch.int64


def row_steps_for(state: State, param: Tensor, row_width: int) -> Tensor:
    """Without saved ones, a row that has had gradients keeps the bias correction that it had."""
    if not row_width:
        raise RuntimeError(
            'under lazy="per_row", a table that has had a sparse gradient cannot take a dense one; '
            "give it `grad.to_sparse(1)`"
        )
    width = row_width // _memory.reals_per_element(param)
    shapes = (param.shape[:n] for n in range(1, param.dim()) if param.shape[n:].numel() == width)
    shape = next(shapes, param.shape)
    if ROW_STEPS in state:
        if state[ROW_STEPS].shape != shape:
            raise RuntimeError(
                f"{ROW_STEPS} has shape {tuple(state[ROW_STEPS].shape)}, but must have "
                f"{tuple(shape)}; if the parameter has other rows now, call resize_state"
            )
        return as_flat(state[ROW_STEPS].to(param.device), tuple(range(len(shape))), torch.int64)
    if formats.V not in state:
        return _memory.zeroed(param.new_empty(shape, dtype=torch.int64), spares_pages=True)
    was_listed = values_of(state, formats.V, param).reshape(*shape, width).any(-1)
    return was_listed.to(param.device, torch.int64) * int(state["step"])


def _conformed_step(state: State, param: Tensor, structure: Structure) -> Tensor:
    """Of PyTorch's type and on its device, unless the host could not know of a skipped step."""
    on_device = structure.fused or structure.capturable or structure.clips or structure.sparse_only
    on_device |= bool(structure.gradients)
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


def _pytorch_would_keep(state: State, key: str, param: Tensor, structure: Structure) -> bool:
    """A maximum for when AMSGrad comes back, or a key of the user's that has one of our names."""
    if key == ROW_STEPS:
        return not has_row_steps(state)
    if key == "master":
        is_remainder = getattr(state[key], "dtype", None) in (torch.int16, torch.int8)
        return param.itemsize > 2 and not is_remainder
    return key == "max_exp_avg_sq" and structure.is_stock


def _conformed_packed(
    state: State, names: formats.Names, param: Tensor, form: _Form, earlier: Tensor | None
) -> dict[str, Tensor]:
    """All are made anew if one has been replaced, since whoever holds the old one needs the old."""
    weights, live = _shards.local(param), state | saved_moments(state, param)
    sources = {key: key if key in live else formats.DERIVED_FROM.get(key, key) for key in names}
    old = {key: fitting(live, source, param) for key, source in sources.items() if source in live}
    coded = coded_of(old)
    if coded and _is_steppable(coded, names, weights.device, form):
        coded.flush()
        coded.move(form.offloads)
        moments = old
    else:
        factors = None if form.is_lazy else _fresh_factors(live, weights.device, earlier)
        coded = _packed(old, names, factors, weights, form)
        moments = {key: _kept_live(old.get(key), x) for key, x in moments_in(coded).items()}
    for key, moment in moments.items():
        is_kept = key in state and moment is _shards.local(state[key])
        moments[key] = state[key] if is_kept else _shards.spread_like(moment, param)
    return moments


def _is_steppable(coded: Coded, names: formats.Names, device: torch.device, form: _Form) -> bool:
    factors_are_on = None if coded.factors is None else coded.factors.device
    wanted = names, form.order, device, None if form.is_lazy else device
    return (coded.names, coded.order, coded.device, factors_are_on) == wanted


def _fresh_factors(state: State, device: torch.device, earlier: Tensor | None) -> Tensor:
    """With the values that the moments were last packed with."""
    factors = factors_of(state)
    if factors is None:
        factors = given_factors(state)
    if factors is None and formats.M in state and not packed_moments(state):
        factors = earlier
    ones = torch.ones(2, dtype=torch.float64, device=device)
    return ones if factors is None else ones.copy_(factors)


def _packed(
    old: dict[str, Tensor],
    names: formats.Names,
    factors: Tensor | None,
    weights: Tensor,
    form: _Form,
) -> Coded:
    device, home = weights.device, weights.device if form.offloads else None
    if not old:
        sizes = formats.empty_moments(names, weights.numel(), "meta")
        zeros = {key: _stored_zeros(x, (0,), device, form) for key, x in sizes.items()}
        return Coded(names, zeros, factors, weights.shape, form.order, home)
    values = {key: nearest(x) for key, x in old.items()}
    m = packed_moments(old).get(formats.M)
    if m and all(map(formats.is_m_in_units_of_v, (names, m.coded.names))):
        values[formats.V] = m.coded.fitted_v(values[formats.M], values[formats.V])
    coded = encoded(names, values, factors, form.order, device, form.offloads)
    coded.move(form.offloads)
    if form.is_lazy:
        coded.spare_pages()
    return coded


def _kept_live(old: Tensor | None, fresh: StoredTensor) -> Tensor:
    """Whoever holds a moment that is still the state's goes on seeing the state."""
    if not (isinstance(old, StoredTensor) and old.packed and fresh.packed):
        return fresh
    if (old.packed.key, old.device) != (fresh.packed.key, fresh.device):
        return fresh
    old.data = fresh
    return old


def _conformed(state: State, key: str, param: Tensor, form: _Form) -> Tensor:
    weights = _shards.local(param).detach()
    source = key if key in state else formats.DERIVED_FROM.get(key, key)
    if not (has_master(state, param) if key == "master" else source in state):
        return _shards.spread_like(_zeros(weights, form), param)

    buffer = fitting(state, source, param)
    is_same_format = source == key and buffer.dtype == form.dtype
    if key == "master" and has_stochastic_master(state) and not form.stochastic_master:
        is_same_format = False
    if key == "master" and not is_same_format:
        # The memory comes first, since encoding a master changes the weights.
        buffer, values = _zeros(weights, form), values_of(state, key, param)
        _fill(buffer, formats.encode_master(values, weights, form.order, form.dtype))
    elif is_same_format and not form.offloads:
        buffer = as_flat(buffer.to(weights.device), form.order, form.dtype)
    elif not (is_same_format and _is_pinned(buffer, weights.device, form.order)):
        buffer = _fill(_zeros(weights, form), nearest(buffer))
    kept: Tensor = state[source]
    if buffer is _shards.local(kept):
        return kept
    return _shards.spread_like(spared(buffer) if form.is_lazy else buffer, param)


def _stored_zeros(like: Tensor, order: Order, device: torch.device, form: _Form) -> Tensor:
    home = "meta" if form.offloads else device
    fresh = torch.empty_permuted(like.shape, order, dtype=form.dtype, device=home)
    if form.offloads:
        return pinned.zeros_like(fresh, device)
    return _memory.zeroed(fresh, spares_pages=form.is_lazy)


def _zeros(weights: Tensor, form: _Form) -> Tensor:
    stored = _stored_zeros(weights, form.order, weights.device, form)
    return offloaded(stored, weights.device) if form.offloads else stored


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
