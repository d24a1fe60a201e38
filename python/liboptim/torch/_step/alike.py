"""Planning a parameter by the example of an earlier one, in a tenth of the time.

A model's parameters are of few kinds, as `Table.kinds` tells them. The first of a kind gets an
Entry, which decides all there is to decide. The others differ from it only in their buffers.
"""

import torch
from torch import Tensor

from liboptim._C import STATE_FIELDS
from liboptim.torch._backend import Struct
from liboptim.torch._state.conform import State, has_stochastic_master, layout_for_count
from liboptim.torch._step.entry import Entry, formats_in, name_of


class Example:
    def __init__(self, entry: Entry, state: State) -> None:
        self.entry, self._step = entry, state["step"]
        self._dtypes = [(key, x.dtype) for key, x in state.items() if key != "step"]
        self._fields = [
            (key, field) for key, field in STATE_FIELDS.items() if field in entry.tensor
        ]
        self._tensor = {field: x for field, x in entry.tensor.items() if x}

    def fresh_state(self, param: Tensor) -> State:
        state = {"step": self._step.clone()}
        for key, dtype in self._dtypes:
            state[key] = torch.zeros_like(param, dtype=dtype)
        return state

    def tensor_for(self, param: Tensor, state: State, position: int, group: int) -> Struct:
        """As `Entry.tensor`. It lasts until the next call."""
        tensor = self._tensor
        tensor["name"], tensor["group"] = name_of(position), group
        tensor["data"], tensor["count"] = param.data_ptr(), param.numel()
        for key, field in self._fields:
            tensor[field] = state[key].data_ptr()
        return tensor


def example_from(entry: Entry, param: Tensor, state: State, before: State) -> Example | None:
    """None unless planning has either made plain state of zeros, or left the state as it was."""
    if entry.hidden or entry.measurements or entry.structure.ema or has_stochastic_master(state):
        return None
    if entry.sum or any(type(x) is not Tensor for x in state.values()):
        return None
    if before and [*map(id, before.values())] != [*map(id, state.values())]:
        return None
    # Formats follow the size, and those of a kind have the same highest bit.
    least = 1 << param.numel().bit_length() - 1
    ends = (layout_for_count(x, param.dtype, entry.structure) for x in (least, 2 * least - 1))
    is_uniform = all(formats_in(layout).items() <= entry.tensor.items() for layout in ends)
    return Example(entry, state) if is_uniform else None
