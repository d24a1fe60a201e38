"""Finds the parts of a state_dict that fit an optimizer's parameters."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import StateDict

from liboptim._C import STATE_FIELDS
from liboptim.torch import _shards
from liboptim.torch._state import bitsandbytes
from liboptim.torch._state.conform import State, note_master_format, shaped
from liboptim.torch._state.saved_bytes import is_saved_as_bytes


def matched(own: StateDict, params: list[Tensor], saved: StateDict) -> tuple[StateDict, list[str]]:
    """`own` with all state from `saved` that fits, and a line for each thing that is left out."""
    by_name = all("param_names" in g for g in own["param_groups"] + saved["param_groups"])
    theirs = _keys_by_label(saved, by_name)
    masters = {key: g.get("master") for g in saved["param_groups"] for key in g["params"]}
    state, left_out = dict(own["state"]), []
    keys = [key for group in own["param_groups"] for key in group["params"]]
    param_of = dict(zip(keys, params, strict=True))
    for label, key in _keys_by_label(own, by_name).items():
        found = saved["state"].get(their_key := theirs.pop(label, None))
        if misfit := _misfit(found, param_of[key]) if found else "there is no saved state for it":
            left_out.append(f"{label}: {misfit}")
        else:
            note_master_format(found, masters[their_key])
            state[key] = found
    unused = [label for label, key in theirs.items() if key in saved["state"]]
    left_out += [f"{label}: it was saved, but is not the optimizer's" for label in unused]
    return own | {"state": state}, left_out


def _keys_by_label(state_dict: StateDict, by_name: bool) -> dict[str, Any]:
    groups = state_dict["param_groups"]
    keys = [key for group in groups for key in group["params"]]
    if by_name:
        return dict(zip((name for g in groups for name in g["param_names"]), keys, strict=True))
    return {f"parameter {position}": key for position, key in enumerate(keys)}


def _misfit(state: State, param: Tensor) -> str | None:
    ours = {key: state[key] for key in sorted(state.keys() & STATE_FIELDS.keys())}
    for key, saved in (ours or bitsandbytes.moments_of(state)).items():
        weights = param
        if ours and is_saved_as_bytes(saved):
            saved, weights = shaped(state, key, param), _shards.local(param)
        if saved.shape != weights.shape:
            shapes = tuple(weights.shape), tuple(saved.shape)
            return f"its shape is {shapes[0]}, but the saved {key} has {shapes[1]}"
    return None
