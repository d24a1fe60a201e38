"""What runs in a peer's process: implementations on one model, stepped and timed on request."""

import ctypes
import gc
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from implementation import Array, Rows, Shapes
from scenarios import MAKERS
from timing import Sampler, repeated_sampler
from workloads import GRADIENT_SCALE, LISTED_ROWS, ROW_WIDTH, WEIGHT_SCALE, Case

SAMPLE_SECONDS = 0.01
CACHED_PARAMETERS = 2**22  # such a model may stay in the caches, unless others have run in between
PERIOD = 65_521  # values repeat, since drawing all of a large model's takes longer than timing it


def draw(shapes: Shapes, scale: float, seed: int) -> Iterator[Array]:
    generator = np.random.default_rng(seed)
    for shape in shapes:
        count = min(int(np.prod(shape)), PERIOD)
        yield np.resize(np.float32(scale) * generator.standard_normal(count, np.float32), shape)


def build_model(framework: Any, case: Case, shapes: Shapes) -> Any:
    """The same in every process, in memory from the framework's own allocator."""
    weights = draw(shapes, WEIGHT_SCALE, seed=0)
    grads = draw([(LISTED_ROWS, ROW_WIDTH)] if case.sparse else shapes, GRADIENT_SCALE, seed=1)
    return framework.Model(case, *(map(framework.new_tensor, each) for each in (weights, grads)))


class Worker:
    def __init__(self) -> None:
        self.implementations: dict[str, Any] = {}
        self.samplers: dict[str, Sampler] = {}

    def start(self, names: Sequence[str], case: Case, shapes: Shapes, threads: int) -> None:
        """They have one framework, and share the weights and gradients to save memory."""
        self.finish()
        framework = import_module(MAKERS[names[0]][1].partition(":")[0])
        framework.set_threads(threads)
        model = build_model(framework, case, shapes)
        self.is_cached = not case.sparse and np.sum(shapes) <= CACHED_PARAMETERS
        for name in names:
            _, maker, *arguments = MAKERS[name]
            self.implementations[name] = getattr(framework, maker.split(":")[1])(model, *arguments)

    def finish(self) -> None:
        self.implementations, self.samplers = {}, {}
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # the environment has told malloc to keep what is freed

    def step_on(self, name: str, grads: Sequence[Array], rows: Rows | None) -> None:
        self.implementations[name].step_on(grads, rows)

    def read(self, name: str, buffer: str, tensor: int) -> Array:
        return self.implementations[name].read(buffer, tensor).numpy()

    def state_bytes(self, name: str) -> int:
        return int(self.implementations[name].state_bytes())

    def warm_up(self, row_lists: Sequence[Rows]) -> None:
        """Whatever an implementation allocates or compiles, it does so here."""
        for name, implementation in self.implementations.items():
            if row_lists:
                grads = list(draw([(LISTED_ROWS, ROW_WIDTH)], GRADIENT_SCALE, seed=1))
                implementation.touch_every_row(grads)
                self.samplers[name] = implementation.sparse_sampler(grads, row_lists)
            else:
                self.samplers[name] = repeated_sampler(implementation.step, SAMPLE_SECONDS)

    def sample(self, name: str) -> float:
        if self.is_cached:
            self.implementations[name].step()
        return self.samplers[name]()
