"""Planning a parameter by the example of an earlier one, in a tenth of the time.

A model's parameters are of few kinds, as `Table.kinds` tells them. The first of a kind gets an
Entry, which decides all there is to decide. The others differ from it only in their buffers.
"""

from functools import partial

from torch import Tensor, zeros_like

from liboptim.torch._state.conform import State, has_stochastic_master, layout_for_count
from liboptim.torch._step.entry import Entry, formats_in
from liboptim.torch._step.plan import Plan


class Example:
    def __init__(self, slot: int, entry: Entry, plan: Plan, param: Tensor, state: State) -> None:
        self.slot, self.entry, self.plan = slot, entry, plan
        # Of fresh state: a key, a function, and its argument unless that is the weights.
        self.makers: list[tuple[object, ...]] = [("step", Tensor.clone, state["step"])]
        # A keyword takes a quarter of such a call's time.
        self.makers += [
            (key, zeros_like if x.dtype == param.dtype else partial(zeros_like, dtype=x.dtype))
            for key, x in state.items()
            if key != "step"
        ]


# For Table.add_alike: the example's slot and makers, and then a parameter's slot, itself, its
# state, its name, its position and its group.
Alike = tuple[int, list[tuple[object, ...]], int, Tensor, State | None, str, int, int]


def example_from(
    slot: int, entry: Entry, plan: Plan, param: Tensor, state: State, before: State
) -> Example | None:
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
    return Example(slot, entry, plan, param, state) if is_uniform else None
