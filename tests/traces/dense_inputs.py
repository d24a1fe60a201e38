"""The inputs of a dense trace. Besides what recording.py lists, it holds:

    grad        F32 [steps, n]
    grad_scale  F64 [tensors]   powers of two: tensor i's gradient is grad * grad_scale[i]

Weights and state are [tensors, n]. Each magnitude has a tensor to itself, so that large elements
cannot hide the errors of small ones in a 2-norm.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from recording import Array, Arrays, Case, Hyper, common_inputs, laid_out, random_weights

# From below eps to far above the weights.
GRAD_SCALES = (2.0**-30, 2.0**-12, 1.0, 2.0**30)


def dense_inputs(
    schedule: Sequence[Hyper], cases: Sequence[Case], checkpoints: Sequence[int], n: int
) -> Arrays:
    rng = np.random.default_rng(1)
    steps = len(schedule)
    grad = rng.normal(rng.normal(0, 0.3, n), 1, (steps, n))
    grad[rng.random(grad.shape) < 0.02] = 0
    grad[steps // 5 : steps // 4] *= 8
    grad[steps // 3 : 2 * steps // 3] /= 256  # v falls, so that vmax parts from it
    start = random_weights(rng, len(GRAD_SCALES), n)
    return common_inputs(schedule, cases, checkpoints, start) | {
        "grad": grad.astype(np.float32),
        "grad_scale": np.array(GRAD_SCALES),
    }


def dense_gradients(inputs: Arrays, dtype: str) -> Iterator[Array]:
    for grad in inputs["grad"]:
        yield np.outer(inputs["grad_scale"], grad).astype(dtype)


def dense_trace(recorded: Arrays) -> Arrays:
    grads = np.stack(list(dense_gradients(recorded, "float32")), axis=1)
    pairs = zip(recorded["start"], grads, strict=True)
    return laid_out(recorded, [{"start": start, "grad": grad} for start, grad in pairs])
