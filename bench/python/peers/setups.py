"""The problem that each process builds for itself, and what it must offer once it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from peers.events import Event
from workloads import GRADIENT_SCALE, WEIGHT_SCALE

Values = NDArray[np.float32]
Indices = NDArray[np.int64]
Shape = tuple[int, ...]

# Values repeat after this many, since drawing all of a large model's takes longer than racing it.
PERIOD = 65_521


def draw(shapes: Sequence[Shape], scale: float, seed: int) -> Iterator[Values]:
    generator = np.random.default_rng(seed)
    for shape in shapes:
        count = min(int(np.prod(shape)), PERIOD)
        yield np.resize(np.float32(scale) * generator.standard_normal(count, np.float32), shape)


@dataclass(frozen=True)
class Setup:
    event: Event
    threads: int
    shapes: Sequence[Shape]
    row_lists: Sequence[Indices] = ()  # when sparse: the rows of each step, all equally many

    @property
    def parameters(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes)

    def weights(self) -> Iterator[Values]:
        return draw(self.shapes, WEIGHT_SCALE, seed=0)

    def gradients(self) -> Iterator[Values]:
        """When sparse, the values of the listed rows."""
        if self.event.sparse:
            return draw([(len(self.row_lists[0]), self.shapes[0][1])], GRADIENT_SCALE, seed=1)
        return draw(self.shapes, GRADIENT_SCALE, seed=1)


class Model(Protocol):
    """A setup's weights and gradients, in memory from a framework's own allocator."""

    def load(self, gradients: Sequence[Values]) -> None: ...

    def load_rows(self, rows: Indices, values: Values) -> None: ...


class Contender(Protocol):
    def step(self) -> None: ...

    def read(self, buffer: str, tensor: int) -> Values:
        """`buffer` is "weights", "moment1", "moment2" or "moment2_max"."""

    def state_bytes(self) -> int: ...
