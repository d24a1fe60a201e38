"""One parameter's state on its way into a state_dict, and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from liboptim._C import STATE_FIELDS
from liboptim.torch import _internals, _shards
from liboptim.torch._memory import as_flat, full_dtype, order_of
from liboptim.torch._settings import Structure
from liboptim.torch._state import averages, formats, pinned
from liboptim.torch._state.conform import (
    EMA,
    NO_COUNT,
    ROW_STEPS,
    Earlier,
    State,
    coded_of,
    factors_of,
    has_master,
    has_row_steps,
    has_stochastic_master,
    note_master_format,
    packed_moments,
    values_of,
)
from liboptim.torch._state.hidden import LAG_KEYS, LiveState, hidden_of, listed_keys
from liboptim.torch._state.saved_bytes import (
    FACTORS,
    PACKED_ORDER,
    is_saved_as_bytes,
    saved_moments,
)
from liboptim.torch._state.stored import StoredTensor, backing_of, kept_on_host, nearest, widened

_STOCK_KEYS = {"step", *formats.MOMENTS}


@dataclass(slots=True)
class Shielded:
    """Hides a value from PyTorch's loader, which would cast it to the weights' dtype."""

    value: Any


def is_ordinary(state: State, param: Tensor) -> bool:
    """Whether it is what PyTorch's own class would keep, and so needs no converting."""
    if type(state) is not dict or not state.keys() <= _STOCK_KEYS or not param.is_contiguous():
        return False
    if (dtype := param.dtype) not in (torch.float32, torch.float64):
        return False
    for key, value in state.items():
        if type(value) is not Tensor or not value.is_contiguous():
            return False
        if value.dtype is not dtype and key != "step":
            return False
    return True


def with_hidden(state: State, earlier: Earlier, structure: Structure) -> State:
    """All that the next step would go on from. It is the state itself if that lists it all."""
    more = _room_for_counts(state) if structure.lazy == "per_row" else {}
    if not earlier.hidden and earlier.factors is None and type(state) is dict and EMA not in state:
        return state | more if more else state
    more |= hidden_of(state, earlier.hidden)
    if EMA in state and (average := averages.store_of(state[EMA])):
        more |= average.lag_state()
    has_plain_moments = formats.M in state and not packed_moments(state)
    if structure.has_blocks and has_plain_moments and earlier.factors is not None:
        more[FACTORS] = state.get(FACTORS, earlier.factors)
    return state | more if more or isinstance(state, LiveState) else state


def _room_for_counts(state: State) -> State:
    """torch.distributed.checkpoint reads only the keys that it finds after a dense step."""
    v = state.get(formats.V)
    if ROW_STEPS in state or not isinstance(v, Tensor) or not v.dim() or _shards.is_distributed(v):
        return {}
    return {ROW_STEPS: torch.full((len(v),), NO_COUNT, dtype=torch.int64, device="cpu")}


def as_stored(state: State, param: Tensor) -> State:
    """It shares the state's memory, and is the state itself unless something needs a wrapper."""
    if _internals.is_fsdp1_shard(param):
        return _for_fsdp1(state, param)
    if is_ordinary(state, param):
        return state
    state = _laid_out_as_weights(for_pickle(state), param)
    master = state.get("master")
    if isinstance(master, Tensor) and _shards.is_distributed(master) and master.itemsize == 2:
        # Collectives have no int16.
        wide = widened(_shards.local(master), torch.int32)
        return state | {"master": _shards.spread_like(wide, master)}
    return state


def for_pickle(state: State) -> State:
    """Packed moments go into a file as their bytes, which the keys beside them explain. If one has
    been replaced, the bytes no longer belong together, and all go as their values."""
    coded, factors = coded_of(state), factors_of(state)
    saved = _rewrapped(state, pickles_as_stored=coded is not None)
    more: State = {} if factors is None else {FACTORS: factors}
    if coded and saved and coded.order != tuple(range(len(coded.shape))):
        more[PACKED_ORDER] = coded.order
    return state | saved | more if saved or more else state


def _rewrapped(state: State, pickles_as_stored: bool) -> State:
    return {
        key: StoredTensor(store, None, pickles_as_stored)
        for key, store in packed_moments(state).items()
        if not _shards.is_distributed(state[key])
    }


def decoded(state: State, param: Tensor) -> State:
    """A copy with moments at full precision, and nothing that PyTorch does not know."""
    ours: tuple[str, ...] = ("master", EMA, PACKED_ORDER, FACTORS, *listed_keys(state))
    ours += (ROW_STEPS,) * has_row_steps(state)
    plain = {key: value for key, value in state.items() if key not in ours}
    for key in plain.keys() & STATE_FIELDS.keys():
        values = plain[key]
        if isinstance(values, StoredTensor) and values.store.offloaded_from:
            values = nearest(values).clone()
        elif is_saved_as_bytes(values) or isinstance(_shards.local(values), StoredTensor):
            values = _shards.spread_like(values_of(state, key, param).to(param.device), param)
        plain[key] = values.to(full_dtype(values.dtype))
    return _laid_out_as_weights(plain, param)


def _laid_out_as_weights(state: State, param: Tensor) -> State:
    """PyTorch's fused step takes that for granted, but a table's moments lie row by row."""
    order = order_of(param)
    keys = state.keys() & {*formats.MOMENTS} - packed_moments(state).keys()
    moved = {
        key: as_flat(nearest(moment), order, moment.dtype)
        for key in keys
        if isinstance(moment := state[key], Tensor) and not _shards.is_distributed(moment)
        if moment.shape == param.shape and order_of(moment) != order
    }
    return state | moved if moved else state


def _for_fsdp1(state: State, param: Tensor) -> State:
    """It gathers all state as one dtype, and cuts its shards where no block ends."""
    plain = decoded(state, param)
    if has_master(state, param):
        plain["master"] = values_of(state, "master", param).to(param.device)
    if EMA in state:
        plain[EMA] = values_of(state, EMA, param)
    return plain


def shielded(state: State, param: Tensor, structure: Structure, master: str | None) -> State:
    """PyTorch's loader still handles the step count, and any keys of the user's.

    `master` is the saved group's keyword.
    """
    if not structure.offload and is_ordinary(state, param):
        device = param.device
        return {key: x if key == "step" else Shielded(x.to(device)) for key, x in state.items()}
    if any(isinstance(state.get(key), Mapping) for key in formats.MOMENTS):
        saved_moments(state, param)  # it raises now, while the optimizer is as it was
    keys = state.keys() & {*_OUR_KEYS, *listed_keys(state)}
    offloads = pinned.is_offloaded(structure.offload, param.device)
    ours = {key: _loaded(key, state[key], param, structure.moments, offloads) for key in keys}
    note_master_format(ours, formats.STOCHASTIC_MASTER if has_stochastic_master(state) else master)
    return state | {key: Shielded(value) for key, value in ours.items()}


def unshield(state: State) -> None:
    state.update({key: x.value for key, x in state.items() if isinstance(x, Shielded)})
    if StoredTensor in map(type, state.values()):
        state.update(_rewrapped(state, pickles_as_stored=False))


_OUR_KEYS = {*STATE_FIELDS, ROW_STEPS, FACTORS, PACKED_ORDER}


def _loaded(key: str, value: Any, param: Tensor, moments: tuple[str, str], offloads: bool) -> Any:
    if isinstance(value, Mapping) and key in formats.MOMENTS:
        return {name: _loaded(key, x, param, moments, offloads) for name, x in value.items()}
    if not isinstance(value, Tensor) or key in LAG_KEYS:
        return value
    is_moment = key in STATE_FIELDS and key != "master" and value.is_floating_point()
    widens = is_moment and moments[key != formats.M] == "f32" and param.is_floating_point()
    dtype = full_dtype(param.dtype) if widens else value.dtype
    if key == "master" and dtype == torch.int32:
        dtype = torch.int16
    # State that was offloaded may not fit on the GPU, even for a moment.
    if offloads and key in STATE_FIELDS:
        if dtype == formats.PACKED and value.is_cpu:
            return value
        if (shard := kept_on_host(_shards.local(value), dtype, param.device)) is not None:
            return _shards.spread_like(shard, value)
    return value.to(param.device, dtype)


def master_format_of(exported: State, param: Tensor, live: State) -> str | None:
    """The keyword's value for the master that is exported, if there is a choice of them."""
    if param.dtype != torch.bfloat16 or "master" not in exported or not has_master(live, param):
        return None
    if has_stochastic_master(live):
        return formats.STOCHASTIC_MASTER
    dtype = torch.int16 if exported["master"].dtype == torch.int32 else exported["master"].dtype
    return next(name for name, each in formats.MASTERS.items() if each == dtype)


def check_master(saved: State, param: Tensor, live: State, saved_keyword: str | None) -> None:
    """torch.distributed.checkpoint casts what it reads to the dtype of the state that it fills."""
    wanted = "split16" if saved_keyword == "auto" else saved_keyword
    found = master_format_of(saved, param, live) if _is_filled_from(saved, live) else None
    if found and wanted in formats.MASTERS and found != wanted:
        raise RuntimeError(
            f"the checkpoint has master={wanted!r}, but was read into state of master={found!r}; "
            f"load it with master={wanted!r}, and then set the groups' 'master' to {found!r}"
        )


def _is_filled_from(saved: State, live: State) -> bool:
    if not (isinstance(saved.get("master"), Tensor) and isinstance(live.get("master"), Tensor)):
        return False
    theirs, ours = (backing_of(_shards.local(state["master"])) for state in (saved, live))
    return theirs.dtype == ours.dtype and theirs.data_ptr() == ours.data_ptr()
