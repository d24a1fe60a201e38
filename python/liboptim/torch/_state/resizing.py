"""Brings a parameter's state to its new rows."""

import torch
from torch import Tensor

from liboptim._C import STATE_FIELDS
from liboptim.torch import _internals, _shards
from liboptim.torch._backend import context_for, library, with_room
from liboptim.torch._internals import shares_storage
from liboptim.torch._memory import empty_flat, order_of
from liboptim.torch._state import averages, formats
from liboptim.torch._state.conform import (
    EMA,
    FACTORS,
    PACKED_ORDER,
    State,
    has_stochastic_master,
    note_master_format,
    shaped,
    show_average,
)
from liboptim.torch._state.hidden import LAG_KEYS, hidden_of, hiding
from liboptim.torch._state.stored import StoredTensor, offloaded, pack
from liboptim.torch._state.stores import Packed


def resized(state: State, param: Tensor, sources: Tensor | None, earlier: State | None) -> State:
    """A copy of the state for `param`, whose row i was row sources[i]. Nothing else changes."""
    if _shards.is_distributed(param) or _internals.is_fsdp1_shard(param):
        raise RuntimeError("a sharded parameter cannot be resized")
    if param.dim() == 0:
        raise ValueError("a parameter with no dimensions has no rows")
    keys = state.keys() & STATE_FIELDS.keys()
    old = {key: _with_rows_of(state, key, param) for key in keys}
    if not keys:
        return state
    old_rows = len(old["exp_avg"])
    if uneven := sorted(key for key in keys if len(old[key]) != old_rows):
        raise ValueError(f"exp_avg has {old_rows} rows, but {uneven[0]} has {len(old[uneven[0]])}")
    sources = _checked(sources, old_rows, len(param))
    fresh = {key: _gathered(old[key], param, sources) for key in keys}
    if has_stochastic_master(state):
        note_master_format(fresh, formats.STOCHASTIC_MASTER)
    hidden = {key: x for key, x in hidden_of(state, earlier).items() if key not in LAG_KEYS}
    state = {key: x for key, x in (state | fresh).items() if key not in (FACTORS, PACKED_ORDER)}
    if EMA in state:
        show_average(state, param)
    return hiding(state, hidden)


def _with_rows_of(state: State, key: str, param: Tensor) -> Tensor:
    stored = shaped(state, key, param)
    if stored.dim() != param.dim() or stored.shape[1:] != param.shape[1:]:
        shapes = tuple(stored.shape), tuple(param.shape)
        raise ValueError(f"{key} has shape {shapes[0]}, whose rows are not those of {shapes[1]}")
    return stored


def _checked(sources: Tensor | None, old_rows: int, rows: int) -> Tensor:
    if sources is None:
        return torch.arange(rows).masked_fill(torch.arange(rows) >= old_rows, -1)
    if sources.dtype == torch.bool:
        if sources.shape != (old_rows,) or (kept := int(sources.sum())) > rows:
            raise ValueError(f"a mask must have {old_rows} entries, and keep at most {rows} rows")
        return torch.nn.functional.pad(sources.nonzero()[:, 0], (0, rows - kept), value=-1)
    if sources.shape != (rows,) or (rows and sources.is_floating_point()):
        raise ValueError(f"sources must have an integer for each of the {rows} new rows")
    if rows and not -1 <= int(sources.min()) <= int(sources.max()) < old_rows:
        raise ValueError(f"sources must be from -1 to {old_rows - 1}")
    return sources.long().contiguous()


def _gathered(old: Tensor, param: Tensor, sources: Tensor) -> Tensor:
    store = old.store if isinstance(old, StoredTensor) else None
    if isinstance(store, Packed) and store.order[0] == 0 and old.numel() and param.numel():
        return StoredTensor(_gathered_codes(store, param.shape, sources))
    values = _up_to_date(old, param, sources)
    fresh = empty_flat(param.detach().to("meta"), order_of(param), values.dtype)
    fresh = torch.zeros_like(fresh, device=values.device)
    sources = sources.to(values.device)
    fresh[sources >= 0] = values[sources[sources >= 0]]
    if isinstance(store, Packed):
        return pack(store.key, fresh, store.factors, order_of(param), store.offloaded_from)
    return offloaded(fresh, store.offloaded_from) if store and store.offloaded_from else fresh


def _up_to_date(old: Tensor, param: Tensor, sources: Tensor) -> Tensor:
    """An average's rows lag behind their old weights, which may have been moved in place."""
    average = averages.store_of(old)
    if not (average and average.lag and shares_storage(average.lag.weights, param)):
        return averages.caught_up(old)
    weights, sources = average.lag.weights.clone(), sources.to(param.device)
    weights[sources[sources >= 0]] = param.detach()[sources >= 0]
    return average.caught_up(weights)


def _gathered_codes(store: Packed, shape: torch.Size, sources: Tensor) -> Packed:
    """By a plan made for this one buffer, on the device that holds it."""
    store.flush()
    stored, field = store.settled(), STATE_FIELDS[store.key]
    sources = sources.to(stored.device)

    def buffers(count: int) -> dict[str, Tensor]:
        weights = torch.empty(count, dtype=torch.bfloat16, device=stored.device)
        moments = {x: formats.zeros(weights, (0,), formats.PACKED) for x in ("moment1", "moment2")}
        return moments | {"data": weights}

    count = store.shown.numel()
    old, new = buffers(count) | {field: stored}, buffers(shape.numel())
    old["step"] = torch.zeros((), dtype=torch.int64, device=stored.device)
    old["factors"] = torch.zeros(2, dtype=torch.float64, device=stored.device)
    tensor = {"count": count, "dtype": "bf16", "master_format": "none"}
    tensor |= {"moment1_format": "8bit", "moment2_format": "8bit"}
    tensor |= {name: buffer.data_ptr() for name, buffer in old.items()}
    plan = with_room(stored.device, library.create_plan, context_for(stored.device), [{}], [tensor])
    rows = {"data": new["data"].data_ptr(), "sources": sources.data_ptr()}
    rows |= {"row_count": shape[0], "row_width": shape[1:].numel()}
    with_room(stored.device, plan.resize, 0, rows, {name: x.data_ptr() for name, x in new.items()})
    return Packed(store.key, new[field], store.factors, shape, store.order, store.offloaded_from)
