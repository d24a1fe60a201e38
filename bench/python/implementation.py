"""What an implementation of the step offers, in any framework."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from timing import Sampler, Stopwatch, staged_sampler, wall_clock
from workloads import LISTED_ROWS

Array = Any  # NumPy's, or a framework's tensor
Shapes = Sequence[int | tuple[int, int]]
Rows = list[int]  # that a sparse gradient lists: unsorted, and with repeats


class Implementation:
    model: Any  # its framework's Model, which has `case`, `weights` and `load`

    def step(self) -> None:
        raise NotImplementedError

    def read_state(self, name: str, tensor: int) -> Array:
        """`name` is "master" or one of Case.state."""
        raise NotImplementedError

    def read(self, buffer: str, tensor: int) -> Array:
        """State, or "weights". Where no master is kept, the weights stand for it."""
        has_master = self.model.case.master not in ("none", "stochastic")
        if buffer == "weights" or (buffer == "master" and not has_master):
            return self.model.weights[tensor].detach()
        return self.read_state(buffer, tensor)

    def step_on(self, grads: Sequence[Array], rows: Rows | None) -> None:
        self.model.load(grads, rows)
        self.step()

    def touch_every_row(self, grads: Sequence[Array]) -> None:
        """The pages of a row's state may be mapped only when the row is first listed."""
        table_rows = len(self.model.weights[0])
        for first in range(0, table_rows, LISTED_ROWS):
            self.step_on(grads, [row % table_rows for row in range(first, first + LISTED_ROWS)])

    def sparse_sampler(
        self, grads: Sequence[Array], row_lists: Sequence[Rows], clock: Stopwatch = wall_clock
    ) -> Sampler:
        """Each step has other rows, which like their values have just been written."""
        lists = cycle(row_lists)
        return staged_sampler(lambda: self.model.load(grads, next(lists)), self.step, clock)


Timed = Mapping[str, Implementation]  # by name
