"""Holds a contender in another process to the results of PyTorch in this one."""

from collections.abc import Iterator
from itertools import repeat

import torch

from agreement import STEPS, require_agreement
from contenders import Model, TorchFused, Trainer
from dense_races import CHECKED_SIZES, INEXACT_TOLERANCES
from embeddings import Rows, TorchEmbedding, ZipfRows
from peers.events import Entrant, Event
from peers.remote import Remote
from peers.setups import Indices, Setup
from sparse_races import CHECKED_TABLE_ROWS, LISTED_ROWS, ROW_WIDTH

JUDGE = "PyTorch"


def row_lists(rows: Rows, steps: int) -> list[Indices]:
    """The same as an Embedding draws."""
    generator = torch.Generator().manual_seed(0)
    return [rows.draw(LISTED_ROWS, generator).numpy() for _ in range(steps)]


class RemoteTrainer:
    def __init__(self, lane: Remote, name: str, model: Model, setup: Setup) -> None:
        self.lane, self.name, self.model = lane, name, model
        self.rows: Iterator[Indices | None] = iter(setup.row_lists or repeat(None))

    def step(self) -> None:
        gradients = [grad.numpy() for grad in self.model.grads]
        self.lane.call("step_on", self.name, gradients, next(self.rows))

    def read(self, buffer: str, tensor: int) -> torch.Tensor:
        return torch.from_numpy(self.lane.call("read", self.name, buffer, tensor))


def model_of(setup: Setup) -> Model:
    weights, grads = ([*map(torch.from_numpy, xs)] for xs in (setup.weights(), setup.gradients()))
    return Model(weights, grads, setup.event.amsgrad)


def check(lane: Remote, entrant: Entrant, event: Event, threads: int) -> None:
    """Exits if they disagree."""
    torch.manual_seed(0)
    judge: Trainer
    if event.sparse:
        rows = ZipfRows(CHECKED_TABLE_ROWS)  # which repeats some rows and lists others rarely
        setup = Setup(event, threads, [(CHECKED_TABLE_ROWS, ROW_WIDTH)], row_lists(rows, STEPS))
        model = model_of(setup)
        judge = TorchEmbedding(model, rows)
    else:
        setup = Setup(event, threads, [(size,) for size in CHECKED_SIZES])
        model = model_of(setup)
        judge = TorchFused(model)
    lane.call("enter", [entrant], setup)
    trainers = {entrant.name: RemoteTrainer(lane, entrant.name, model, setup), JUDGE: judge}
    require_agreement(trainers, JUDGE, model, INEXACT_TOLERANCES if event.eight_bit else None)
    lane.call("leave")
