"""What runs in a contender's process: contenders on one model, stepped and timed on request."""

import ctypes
import gc
from collections.abc import Sequence
from importlib import import_module
from itertools import cycle

import numpy as np

from peers.events import Entrant
from peers.setups import Contender, Indices, Model, Setup, Values
from turns import Sampler, repeated_sampler, staged_sampler, wall_clock

SAMPLE_SECONDS = 0.01

# A model of this size may stay in the caches, unless other contenders have run in between.
CACHED_PARAMETERS = 2**22


class Lane:
    def __init__(self) -> None:
        self.contenders: dict[str, Contender] = {}
        self.samplers: dict[str, Sampler] = {}

    def enter(self, entrants: Sequence[Entrant], setup: Setup) -> None:
        """They have one module, and share its weights and gradients to save memory."""
        self.leave()
        module = import_module(f"peers.{entrants[0].module}")
        self.setup = setup
        self.model: Model = module.Model(setup)
        for entrant in entrants:
            self.contenders[entrant.name] = getattr(module, entrant.maker)(self.model, setup)

    def leave(self) -> None:
        self.contenders, self.samplers = {}, {}
        vars(self).pop("model", None)
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # the race has told malloc to keep what is freed

    def step_on(self, name: str, gradients: Sequence[Values], rows: Indices | None) -> None:
        if rows is None:
            self.model.load(gradients)
        else:
            self.model.load_rows(rows, gradients[0])
        self.contenders[name].step()

    def read(self, name: str, buffer: str, tensor: int) -> Values:
        return self.contenders[name].read(buffer, tensor)

    def state_bytes(self, name: str) -> int:
        return self.contenders[name].state_bytes()

    def warm_up(self, name: str) -> None:
        """Whatever a contender allocates or compiles, it does so here."""
        step = self.contenders[name].step
        if not self.setup.event.sparse:
            self.samplers[name] = repeated_sampler(step, wall_clock, SAMPLE_SECONDS)
            return
        (values,) = self.setup.gradients()
        table_rows = self.setup.shapes[0][0]
        # Pages of state may be mapped only when one of their rows is first listed.
        for first in range(0, table_rows, len(values)):
            self.step_on(name, [values], np.arange(first, first + len(values)) % table_rows)
        row_lists = cycle(self.setup.row_lists)
        self.samplers[name] = staged_sampler(
            lambda: self.model.load_rows(next(row_lists), values), step, wall_clock
        )

    def sample(self, name: str) -> float:
        if not self.setup.event.sparse and self.setup.parameters <= CACHED_PARAMETERS:
            self.contenders[name].step()
        return self.samplers[name]()
