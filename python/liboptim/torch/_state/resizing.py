"""Brings a parameter's state to its new rows."""

import torch
from torch import Tensor

from liboptim._C import STATE_FIELDS
from liboptim.torch import _internals, _shards
from liboptim.torch._internals import shares_storage
from liboptim.torch._memory import empty_flat, order_of
from liboptim.torch._state import averages, formats
from liboptim.torch._state.conform import (
    EMA,
    ROW_STEPS,
    State,
    coded_of,
    has_row_steps,
    has_stochastic_master,
    note_master_format,
    shaped,
    show_average,
)
from liboptim.torch._state.hidden import LAG_KEYS, hidden_of, hiding
from liboptim.torch._state.packed import Coded, encoded
from liboptim.torch._state.saved_bytes import FACTORS, PACKED_ORDER, saved_moments
from liboptim.torch._state.stored import StoredTensor, moments_in, offloaded


def resized(state: State, param: Tensor, sources: Tensor | None, earlier: State | None) -> State:
    """A copy of the state for `param`, whose row i was row sources[i]. Nothing else changes."""
    if _shards.is_distributed(param) or _internals.is_fsdp1_shard(param):
        raise RuntimeError("a sharded parameter cannot be resized")
    if param.dim() == 0:
        raise ValueError("a parameter with no dimensions has no rows")
    keys = state.keys() & STATE_FIELDS.keys()
    live = state | saved_moments(state, param)
    old = {key: _with_rows_of(live, key, param) for key in keys}
    if not keys:
        return state
    rows = {key: len(x) for key, x in old.items()}
    if has_row_steps(state):
        rows[ROW_STEPS] = len(state[ROW_STEPS])
    old_rows = rows["exp_avg"]
    if uneven := sorted(key for key in rows if rows[key] != old_rows):
        raise ValueError(f"exp_avg has {old_rows} rows, but {uneven[0]} has {rows[uneven[0]]}")
    sources = _checked(sources, old_rows, len(param))
    fresh: State = {}
    if coded := coded_of(old):
        fresh |= moments_in(_gathered_codes(coded, param, sources))
    fresh |= {key: _gathered(old[key], param, sources) for key in keys - fresh.keys()}
    if has_row_steps(state):
        counts = state[ROW_STEPS]  # and after them the zeros that a source of -1 picks
        fresh[ROW_STEPS] = torch.cat([counts, counts.new_zeros(1, *counts.shape[1:])])[
            sources.to(counts.device)
        ]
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
    values = _up_to_date(old, param, sources)
    fresh = empty_flat(param.detach().to("meta"), order_of(param), values.dtype)
    fresh = torch.zeros_like(fresh, device=values.device)
    sources = sources.to(values.device)
    fresh[sources >= 0] = values[sources[sources >= 0]]
    return offloaded(fresh, store.offloaded_from) if store and store.offloaded_from else fresh


def _up_to_date(old: Tensor, param: Tensor, sources: Tensor) -> Tensor:
    """An average's rows lag behind their old weights, which may have been moved in place."""
    average = averages.store_of(old)
    if not (average and average.lag and shares_storage(average.lag.weights, param)):
        return averages.caught_up(old)
    weights, sources = average.lag.weights.clone(), sources.to(param.device)
    weights[sources[sources >= 0]] = param.detach()[sources >= 0]
    return average.caught_up(weights)


def _gathered_codes(coded: Coded, param: Tensor, sources: Tensor) -> Coded:
    names, home = coded.names, coded.offloaded_from
    if coded.order[0] != 0 or not coded.count or not param.numel():
        values = {key: _gathered(x, param, sources) for key, x in moments_in(coded).items()}
        return encoded(names, values, coded.factors, order_of(param), coded.device, bool(home))
    coded.flush()
    old = {key: coded.settled(key) for key in names}
    stored = formats.gather_rows(names, old, coded.count, param.shape, sources)
    return Coded(names, stored, coded.factors, param.shape, coded.order, home)
