"""A lazy step on an embedding table, by each contender, with other rows every time."""

from abc import ABC, abstractmethod

import torch

from contenders import Model, read_liboptim, read_torch
from optimizer import Optimizer
from settings import Settings


class UniformRows:
    def __init__(self, table_rows: int) -> None:
        self.table_rows = table_rows

    def draw(self, count: int, generator: torch.Generator) -> torch.Tensor:
        return torch.randint(self.table_rows, (count,), generator=generator)


class ZipfRows:
    """The kth most common row has a weight of 1 / k, and lies anywhere in the table."""

    def __init__(self, table_rows: int) -> None:
        self.bounds = torch.arange(1, table_rows + 1, dtype=torch.float64).reciprocal().cumsum(0)
        self.row_of_rank = torch.randperm(table_rows)

    def draw(self, count: int, generator: torch.Generator) -> torch.Tensor:
        points = self.bounds[-1] * torch.rand(count, dtype=torch.float64, generator=generator)
        return self.row_of_rank[torch.searchsorted(self.bounds, points)]


class PaddedRows(UniformRows):
    """Half of the list is one row, as a padding token's is."""

    def draw(self, count: int, generator: torch.Generator) -> torch.Tensor:
        return super().draw(count, generator) * torch.randint(2, (count,), generator=generator)


Rows = UniformRows | ZipfRows


class Embedding(ABC):
    """The model has one tensor, and its gradient is the values of the rows that a step lists."""

    def __init__(self, model: Model, rows: Rows, copies: int = 1) -> None:
        self.table = model.weights[0].repeat(copies, 1)
        self.source, self.values = model.grads[0], model.grads[0].clone()
        self.rows = rows
        self.generator = torch.Generator().manual_seed(0)  # so that all get the same rows

    def prepare(self) -> None:
        """As a backward pass leaves them: unsorted, with repeats, and just written."""
        self.indices = self.rows.draw(len(self.values), self.generator).to(self.table.device)
        self.values.copy_(self.source)

    @abstractmethod
    def run(self) -> None: ...

    def step(self) -> None:
        self.prepare()
        self.run()


class LiboptimEmbedding(Embedding):
    def __init__(self, settings: Settings, model: Model, rows: Rows, copies: int = 1) -> None:
        super().__init__(model, rows, copies)
        as_sparse_adam = {"weight_decay": 0.0, "eps_before_correction": True}
        self.optimizer = Optimizer(settings.library, as_sparse_adam, settings.device.context)
        self.optimizer.add(
            self.table.data_ptr(),
            None,
            self.table.numel(),
            sparsity=settings.library.header.constants["OPTIM_SPARSE_LAZY"],
            row_width=self.table.shape[1],
        )

    def run(self) -> None:
        indices, values = self.indices, self.values
        self.optimizer.set_rows(0, indices.data_ptr(), values.data_ptr(), len(indices))
        self.optimizer.step()

    def touch_every_row(self) -> None:
        """liboptim maps the pages of a row's moments when the row is first listed."""
        for indices in torch.arange(len(self.table)).split(len(self.values)):
            self.indices = indices
            self.run()

    def read(self, buffer: str, tensor: int) -> torch.Tensor:
        if buffer == "weights":
            return self.table
        return read_liboptim(self.optimizer, tensor, buffer, self.table.numel()).view_as(self.table)

    def close(self) -> None:
        self.optimizer.close()


class TorchEmbedding(Embedding):
    def __init__(
        self, model: Model, rows: Rows, kind: type[torch.optim.SparseAdam] = torch.optim.SparseAdam
    ) -> None:
        super().__init__(model, rows)
        self.optimizer = kind([self.table])

    def prepare(self) -> None:
        super().prepare()
        self.table.grad = torch.sparse_coo_tensor(
            self.indices[None], self.values, self.table.shape, check_invariants=False
        )

    def run(self) -> None:
        self.optimizer.step()

    def read(self, buffer: str, tensor: int) -> torch.Tensor:
        return read_torch(self.optimizer, self.table, buffer)
