"""The inputs of a sparse trace. Besides what recording.py lists, it holds:

    row_offsets  I64 [steps + 1]       where each step's entries begin
    rows         I64 [entries]         unsorted, with duplicates; row 0 is never listed
    grad         F32 [entries, width]

Weights and state are [row count, width].
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from recording import (
    Array,
    Arrays,
    Case,
    Hyper,
    common_inputs,
    laid_out,
    random_weights,
    warm_cosine,
)

ROW_COUNT, WIDTH, STEPS = 13, 5, 100


def sparse_inputs(cases: Sequence[Case], eps: float, empty_steps: Sequence[int] = ()) -> Arrays:
    rng = np.random.default_rng(3)
    start = random_weights(rng, ROW_COUNT, WIDTH)
    lengths = rng.integers(1, 9, STEPS)
    lengths[list(empty_steps)] = 0
    popularity = 1 / rng.permutation(np.arange(1, ROW_COUNT))
    rows = 1 + rng.choice(ROW_COUNT - 1, lengths.sum(), p=popularity / popularity.sum())
    grad = rng.normal(0, 1e-2, (len(rows), WIDTH))
    grad[len(rows) // 2 :] /= 16  # v falls, so that vmax parts from it
    schedule = [Hyper(lr, beta2=0.99, eps=eps) for lr in warm_cosine(STEPS, 5e-3)]
    return common_inputs(schedule, cases, (1, 10, 50, STEPS), start) | {
        "row_offsets": np.cumsum([0, *lengths], dtype=np.int64),
        "rows": rows.astype(np.int64),
        "grad": grad.astype(np.float32),
    }


def sparse_gradients(inputs: Arrays, dtype: str) -> Iterator[tuple[Array, Array]]:
    for begin, end in pairwise(inputs["row_offsets"]):
        yield inputs["rows"][begin:end], inputs["grad"][begin:end].astype(dtype)


def sparse_trace(recorded: Arrays) -> Arrays:
    names = ("start", "grad", "rows", "row_offsets")
    return laid_out(recorded, [{name: recorded[name] for name in names}])
