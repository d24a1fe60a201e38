"""What a step is asked to do, and what an implementation of it offers, in any framework."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from timing import Sampler, Stopwatch, staged_sampler, wall_clock

# Standard deviations that are typical of training.
WEIGHT_SCALE, GRADIENT_SCALE = 0.02, 1e-3

WEIGHT_DECAY = 0.1  # ten times the default, so that a missing decay stands well clear of rounding
MAX_NORM = 0.1  # under the norm of the gradients that are timed, and amid those of the check
LISTED_ROWS, ROW_WIDTH = 16_384, 64  # of a sparse gradient

Array = Any  # NumPy's, or a framework's tensor
Shapes = Sequence[int | tuple[int, int]]
Rows = list[int]  # that a sparse gradient lists: unsorted, and with repeats


@dataclass(frozen=True)
class Case:
    """A step of AdamW, in the drop-in's words. A sparse one follows SparseAdam, on one table."""

    dtype: str = "f32"  # of the weights and gradients
    master: str = "none"
    moments: str = "f32"
    amsgrad: bool = False
    max_norm: float = 0  # 0: no clipping
    loss_scale: float = 1  # any other is removed, and the step is skipped on an overflow
    zero_grad: bool = False
    sparse: bool = False

    @property
    def name(self) -> str:
        weights = self.dtype if self.master == "none" else f"{self.dtype} {self.master}"
        options = ", AMSGrad" * self.amsgrad + ", clipped" * bool(self.max_norm)
        return f"{weights}, {self.moments} moments{options}"

    @property
    def state(self) -> list[str]:
        return ["moment1", "moment2", *["moment2_max"] * self.amsgrad]


F32, SPARSE = Case(), Case(sparse=True)
SPLIT16, BF16_MOMENTS = Case("bf16", "split16"), Case("bf16", "stochastic", "bf16")
SEVEN_BYTES, SIX_BYTES = Case("bf16", "split8", "8bit"), Case("bf16", "stochastic", "8bit")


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
