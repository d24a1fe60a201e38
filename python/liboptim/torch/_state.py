"""Brings state[p] to the form that a plan needs, whoever wrote it, and back to PyTorch's."""

from typing import Any

import torch
from torch import Tensor

from liboptim._C import STATE_FIELDS
from liboptim.torch import _formats, _shards
from liboptim.torch._memory import Order, as_flat, full_dtype, row_major

State = dict[str, Any]

# The key for the order in which 8-bit moments were packed, where it is not row-major.
PACKED_ORDER = "packed_order"

# The key for optim_tensor.factors. An 8-bit moment is stored times its own, or as it is without.
FACTORS = "factors"
_FACTORED = ("exp_avg", "exp_avg_sq")


def conform(
    state: State, param: Tensor, order: Order, dtypes: dict[str, torch.dtype], has_factors: bool
) -> None:
    """Afterwards it has the buffers in `dtypes`, flat in `order`. Those that fit are kept."""
    if state.keys() & STATE_FIELDS.keys():
        for key in ("step", "exp_avg", "exp_avg_sq"):
            if key not in state:
                raise KeyError(f"the state of a parameter lacks '{key}'")
    stay_packed = {
        key
        for key, dtype in dtypes.items()
        if key in state
        and state[key].dtype == dtype == _formats.PACKED
        and _packed_order(state, param) == order
        and (has_factors or _factor(state, key) == 1)
    }
    buffers = {
        key: _stored(state, key, param).to(param.device).contiguous()
        if key in stay_packed
        else _conformed(state, key, param, order, dtype, _factor(state, key) if has_factors else 1)
        for key, dtype in dtypes.items()
    }
    if has_factors:
        factors = [_factor(state, key) if dtypes[key] == _formats.PACKED else 1 for key in _FACTORED]
        buffers[FACTORS] = torch.tensor(factors, dtype=torch.float64, device=param.device)
    for key in {*STATE_FIELDS, PACKED_ORDER, FACTORS} - buffers.keys():
        state.pop(key, None)
    state.setdefault("step", 0)
    state.update(buffers)
    if _formats.PACKED in dtypes.values() and order != row_major(param):
        state[PACKED_ORDER] = order


def decoded(state: State, param: Tensor) -> State:
    """A copy with moments at full precision, and nothing that PyTorch does not know."""
    ours = ("master", PACKED_ORDER, FACTORS)
    plain = {key: value for key, value in state.items() if key not in ours}
    for key in plain.keys() & STATE_FIELDS.keys():
        values = plain[key]
        if values.dtype == _formats.PACKED:
            values = _values(state, key, param).to(param.device)
        plain[key] = values.to(full_dtype(values.dtype))
    return plain


def _conformed(
    state: State, key: str, param: Tensor, order: Order, dtype: torch.dtype, factor: float
) -> Tensor:
    weights = _shards.local(param).detach()
    source = key if key in state else _formats.DERIVED_FROM.get(key, key)
    if not _is_usable(state, source):
        return _shards.spread_like(_formats.zeros(weights, order, dtype), param)

    stored = _stored(state, source, param)
    if source == key and stored.dtype == dtype != _formats.PACKED:
        buffer = as_flat(stored.to(weights.device), order, dtype)
    elif _formats.is_encoded(key, dtype):
        buffer = _formats.encode(key, _values(state, source, param), weights, order, dtype, factor)
    else:
        buffer = _formats.zeros(weights, order, dtype).copy_(_values(state, source, param))
    kept: Tensor = state[source]
    return kept if buffer is _shards.local(kept) else _shards.spread_like(buffer, param)


def _is_usable(state: State, key: str) -> bool:
    """PyTorch's loader casts a master to the weights' dtype, which leaves nothing of use."""
    return key in state and (key != "master" or state[key].dtype in _formats.MASTERS.values())


def _packed_order(state: State, param: Tensor) -> Order:
    return tuple(state.get(PACKED_ORDER, row_major(param)))


def _factor(state: State, key: str) -> float:
    if FACTORS not in state or key not in _FACTORED:
        return 1
    return float(state[FACTORS][_FACTORED.index(key)]) or 1


def _stored(state: State, key: str, param: Tensor) -> Tensor:
    stored, weights = _shards.local_like(state[key], param), _shards.local(param)
    packed = stored.dtype == _formats.PACKED
    shape = (_formats.packed_bytes(weights),) if packed else tuple(weights.shape)
    if stored.shape != shape:
        raise RuntimeError(f"{key} has shape {tuple(stored.shape)}, but must have {shape}")
    return stored


def _values(state: State, key: str, param: Tensor) -> Tensor:
    stored = _stored(state, key, param)
    if not _formats.is_encoded(key, stored.dtype):
        return stored
    weights, order = _shards.local(param).detach(), _packed_order(state, param)
    return _formats.decode(key, stored, weights, order, _factor(state, key))
