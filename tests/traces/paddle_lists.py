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
    hypers,
    warm_cosine,
    with_results,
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


def run_merged(inputs: Arrays, case: Case, dtype: str) -> Iterator[Arrays]:
    return paddle_dense.run(inputs, case, dtype, use_multi_tensor=dtype == "float32")


def main() -> None:
    flags = list(product((False, True), repeat=2))
    merged = [Case(amsgrad=a, decay=d) for a, d in flags]
    fused = [Case(decoupled=w, amsgrad=a, decay=w) for w, a in flags]
    for name, cases, run in (("merged", merged, run_merged), ("fused", fused, run_fused)):
        recorded = with_results(inputs_for(cases), run, PRECISIONS)
        write(f"paddle_{name}", "paddlepaddle", dense_trace(recorded))


if __name__ == "__main__":
    main()
