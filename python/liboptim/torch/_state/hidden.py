"""State that does not have the weights' shape.

Code that prunes or grows a parameter cuts every tensor that it finds in state[p]. So these are keys
only in what is saved, and live state holds them aside.
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

State = dict[str, Any]

NORM_AVERAGE = "norm_average"  # as in optim_tensor
ROW_WIDTH = "sparse_row_width"  # of the last sparse gradient, for when there is none to tell by
# A lazy table's average as it is stored. With these, a run resumes with the same bits.
LAG_KEYS = ("ema_lagging", "ema_stamps", "ema_clock")


class LiveState(State):
    """It answers for the hidden keys, but does not list them."""

    def __init__(self, state: State, hidden: State) -> None:
        super().__init__(state)
        self.hidden = hidden

    def __missing__(self, key: str) -> Any:
        return self.hidden[key]

    def __reduce__(self) -> tuple[Any, ...]:
        """As the one mapping that a load with `weights_only` can build."""
        return OrderedDict, (list((self | self.hidden).items()),)


def has_norm_average(state: State) -> bool:
    return NORM_AVERAGE in hidden_of(state)


def hidden_of(state: State, earlier: State | None = None) -> State:
    """With any that the state lists. `earlier` serves if someone has built the state anew."""
    aside = state.hidden if isinstance(state, LiveState) else earlier
    listed = {key: state[key] for key in listed_keys(state)}
    return (aside if aside and "exp_avg" in state else {}) | listed


def hiding(state: State, hidden: State) -> State:
    """The state with just these hidden keys. It is another dict only the first time."""
    for key in listed_keys(state):
        del state[key]
    if isinstance(state, LiveState):
        state.hidden = hidden
    elif hidden:
        return LiveState(state, hidden)
    return state


def listed_keys(state: State) -> list[str]:
    """The hidden keys that it lists. Anything else under the key of the norm is the user's."""
    value = state.get(NORM_AVERAGE)
    is_ours = isinstance(value, Tensor) and (value.dtype, value.shape) == (torch.float64, (2,))
    return [key for key in (ROW_WIDTH, *LAG_KEYS, *[NORM_AVERAGE] * is_ours) if key in state]
