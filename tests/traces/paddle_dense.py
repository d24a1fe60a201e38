"""paddle_dense.safetensors: paddle.optimizer.Adam and AdamW in f64, laid out as dense_inputs.py
says. The inputs stay where Paddle computes the same rule as PyTorch:

- the betas are constant, since it keeps their powers as running products;
- the decay is exact in f32, since AdamW passes it as a C float;
- no case maximizes, since it has no such option.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import paddle
from dense_inputs import dense_gradients, dense_inputs, dense_trace
from recording import Array, Arrays, Case, Hyper, hypers, stacked, warm_cosine, with_results, write

STATE_NAMES = {"m": "moment1", "v": "moment2", "vmax": "moment2_max"}


def make_weights(values: Array, dtype: str) -> paddle.Tensor:
    weights = paddle.create_parameter(values.shape, dtype)
    weights.set_value(values.astype(dtype))
    return weights


def make_optimizer(
    inputs: Arrays, case: Case, tensors: list[paddle.Tensor], **options: bool
) -> paddle.optimizer.Optimizer:
    lr, beta1, beta2, eps, decay = next(hypers(inputs, case))
    kind = paddle.optimizer.AdamW if case.decoupled else paddle.optimizer.Adam
    weight_decay = decay if case.decay or case.decoupled else None
    return kind(lr, beta1, beta2, eps, tensors, weight_decay, amsgrad=case.amsgrad, **options)


def step(optimizer: paddle.optimizer.Optimizer, hyper: Hyper) -> None:
    optimizer.set_lr(hyper.lr)
    optimizer._epsilon = hyper.eps  # it has no setter
    optimizer.step()
    optimizer.clear_grad(set_to_zero=False)


def state_of(optimizer: paddle.optimizer.Optimizer, weights: paddle.Tensor) -> Arrays:
    state = optimizer.state_dict()
    keys = {name: f"{weights.name}_{key}_0" for name, key in STATE_NAMES.items()}
    moments = {name: state[key] for name, key in keys.items() if key in state}
    return {name: x.numpy().copy() for name, x in ({"p": weights} | moments).items()}


def run(inputs: Arrays, case: Case, dtype: str, **options: bool) -> Iterator[Arrays]:
    tensors = [make_weights(start, dtype) for start in inputs["start"]]
    optimizer = make_optimizer(inputs, case, tensors, **options)
    for hyper, grads in zip(hypers(inputs, case), dense_gradients(inputs, dtype), strict=True):
        paddle.autograd.backward([x * 1 for x in tensors], [paddle.to_tensor(g) for g in grads])
        step(optimizer, hyper)
        yield stacked([state_of(optimizer, weights) for weights in tensors])


def main() -> None:
    eps, decay = (1e-8, 1e-6, 1e-10), float(np.float32(0.05))
    rates = warm_cosine(300, 2e-3)
    schedule = [Hyper(lr, eps=eps[t // 100], decay=decay) for t, lr in enumerate(rates)]
    cases = [Case(*flags) for flags in product((False, True), repeat=3)]
    inputs = dense_inputs(schedule, cases, checkpoints=(2, 70, 180, 300), n=35)
    write("paddle_dense", "paddlepaddle", dense_trace(with_results(inputs, run)))


if __name__ == "__main__":
    main()
