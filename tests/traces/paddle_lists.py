"""Paddle's multi-tensor kernels, laid out as dense_inputs.py says.

paddle_merged.safetensors: Adam with use_multi_tensor. That refuses f64, so run f64 is plain Adam.
paddle_fused.safetensors: the fused_adam operator in f32 and f64. It ignores the decay unless that
is decoupled, so no case has a coupled one.

The betas and the decay are exact in f32, since Paddle rounds a beta before it takes it from 1.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import paddle
import paddle_dense
from dense_inputs import dense_gradients, dense_inputs, dense_trace
from recording import (
    PRECISIONS,
    Array,
    Arrays,
    Case,
    Hyper,
    at_checkpoints,
    hypers,
    prefixed,
    warm_cosine,
    write,
)

BETA1, BETA2, DECAY = 1 - 2**-3, 1 - 2**-7, 2**-4
CHUNK_SIZE = 4096


def inputs_for(cases: list[Case]) -> Arrays:
    schedule = [Hyper(lr, BETA1, BETA2, decay=DECAY) for lr in warm_cosine(100, 5e-3)]
    return dense_inputs(schedule, cases, checkpoints=(2, 60, 100), n=35)


def run_fused(inputs: Arrays, case: Case, dtype: str) -> Iterator[Arrays]:
    def listed(rows: Array) -> list[paddle.Tensor]:
        return [paddle.to_tensor(row.astype(dtype)) for row in rows]

    start = inputs["start"]
    moments = ("m", "v", "vmax") if case.amsgrad else ("m", "v")
    state = {"p": listed(start)} | {name: listed(np.zeros_like(start)) for name in moments}
    powers = [listed(np.full((len(start), 1), beta)) for beta in (BETA1, BETA2)]
    for hyper, grads in zip(hypers(inputs, case), dense_gradients(inputs, dtype), strict=True):
        lr = paddle.to_tensor(np.array([hyper.lr], dtype))
        buffers = (state["p"], listed(grads), lr, state["m"], state["v"], state.get("vmax"))
        master_weights = skip = None
        multi_precision = global_powers = False
        paddle._C_ops.fused_adam_(
            *(*buffers, *powers, master_weights, skip),
            *(BETA1, BETA2, hyper.eps, CHUNK_SIZE, hyper.decay),
            *(case.decoupled, multi_precision, global_powers, case.amsgrad),
        )
        yield {name: np.stack([x.numpy() for x in tensors]) for name, tensors in state.items()}


def record_merged() -> None:
    cases = [Case(amsgrad=a, decay=d) for a, d in product((False, True), repeat=2)]
    trace = inputs_for(cases)
    for (index, case), (name, dtype) in product(enumerate(cases), PRECISIONS.items()):
        states = paddle_dense.run(trace, case, dtype, use_multi_tensor=name == "f32")
        trace |= prefixed(f"{index}.{name}", at_checkpoints(trace, states))
    write("paddle_merged", "paddlepaddle", dense_trace(trace))


def record_fused() -> None:
    cases = [Case(decoupled=w, amsgrad=a, decay=w) for w, a in product((False, True), repeat=2)]
    trace = inputs_for(cases)
    for (index, case), (name, dtype) in product(enumerate(cases), PRECISIONS.items()):
        trace |= prefixed(f"{index}.{name}", at_checkpoints(trace, run_fused(trace, case, dtype)))
    write("paddle_fused", "paddlepaddle", dense_trace(trace))


if __name__ == "__main__":
    record_merged()
    record_fused()
