"""An implementation's time means something only if it does the same work as the others."""

from collections.abc import Mapping, Sequence
from itertools import product

from implementation import Implementation
from inputs import draw_rows
from with_torch import Model
from workloads import GRADIENT_SCALE, ROW_WIDTH, tensor_sizes

STEPS = 8

# Small, since a check takes many steps. The first tensor is more than a piece of pipelines.py.
CHECKED_SIZES, CHECKED_TABLE = [600_011, *tensor_sizes("mlp")], [(50_000, ROW_WIDTH)]

# PyTorch takes 1 - beta2 in f32, and so has moment2 1.3e-5 away. A missing decay is 8e-4 away.
TOLERANCE = 5e-5

# Above the rounding of an inexact format. Leaving the weights alone is 0.15 away.
INEXACT_WEIGHTS, INEXACT_MOMENTS = 0.02, 0.1


def require_agreement(
    implementations: Mapping[str, Implementation],
    source: Model,
    is_exact: bool = True,
    buffers: Sequence[str] = (),
    pattern: str = "Zipf",
) -> None:
    """The last implementation is the reference, and all start from the weights of `source`.
    `buffers` are the ones to compare, if not the master and the moments."""
    case = source.case
    row_lists = draw_rows(pattern, len(source.weights[0]), STEPS) if case.sparse else STEPS * [None]
    for step, rows in enumerate(row_lists):
        # The gradients shrink, so that moment2 falls below moment2_max.
        grads = [grad.normal_(0, GRADIENT_SCALE / 4**step) for grad in source.grads]
        for implementation in implementations.values():
            implementation.step_on(grads, rows)
    for grad in source.grads:
        grad.normal_(0, GRADIENT_SCALE)

    *checked, reference = implementations
    for name, buffer in product(checked, buffers or ["master", *case.state]):
        inexact = INEXACT_MOMENTS if buffer in case.state else INEXACT_WEIGHTS
        for tensor, grad in enumerate(source.grads):
            pair = (implementations[each].read(buffer, tensor) for each in (name, reference))
            ours, theirs = (values.to(grad.device).double() for values in pair)
            gap = float((ours - theirs).norm() / theirs.norm())
            if not gap <= (TOLERANCE if is_exact else inexact):
                where = f"in {buffer} of tensor {tensor}"
                raise SystemExit(f"{name} differs from {reference} by {gap:.2g} {where}")
