"""Random weights, gradients and rows for the implementations to share."""

import torch

from implementation import Rows, Shapes
from with_torch import DTYPES, Model
from workloads import GRADIENT_SCALE, LISTED_ROWS, ROW_WIDTH, WEIGHT_SCALE, Case


def draw_model(case: Case, shapes: Shapes, device: str = "cpu") -> Model:
    def draw(shapes: Shapes, scale: float) -> list[torch.Tensor]:
        drawn = (torch.empty(shape, device=device).normal_(0, scale) for shape in shapes)
        return [values.to(DTYPES[case.dtype]) for values in drawn]

    grad_shapes = [(LISTED_ROWS, ROW_WIDTH)] if case.sparse else shapes
    return Model(case, draw(shapes, WEIGHT_SCALE), draw(grad_shapes, GRADIENT_SCALE))


def draw_rows(pattern: str, table_rows: int, steps: int) -> list[Rows]:
    """The pattern is uniform, Zipf or padded. Equal arguments give equal rows."""
    generator, shape = torch.Generator().manual_seed(0), (steps, LISTED_ROWS)
    rows = torch.randint(table_rows, shape, generator=generator)
    if pattern == "Zipf":  # the kth most common row has a weight of 1 / k, and lies anywhere
        bounds = torch.arange(1, table_rows + 1, dtype=torch.float64).reciprocal().cumsum(0)
        points = bounds[-1] * torch.rand(shape, dtype=torch.float64, generator=generator)
        rows = torch.randperm(table_rows, generator=generator)[torch.searchsorted(bounds, points)]
    if pattern == "padded":  # half of the list is one row, as a padding token's is
        rows *= torch.randint(2, shape, generator=generator)
    return list(rows.tolist())
