"""keras_dense.safetensors: keras.optimizers.Adam on JAX in f64, laid out as dense_inputs.py says.
Its decay is always decoupled, and only the learning rate changes along the way."""

import os
from collections.abc import Iterator
from itertools import product

import numpy as np
from dense_inputs import dense_gradients, dense_inputs, dense_trace
from recording import Arrays, Case, Hyper, hypers, warm_cosine, with_results, write

os.environ |= {"KERAS_BACKEND": "jax", "KERAS_X64_MODE": "explicit_x64", "JAX_PLATFORMS": "cpu"}

import keras

# Keras holds the learning rate in f32, so all of these are exact there.
HYPER = Hyper(0, beta1=1 - 2**-3, beta2=1 - 2**-10, eps=2**-23, decay=2**-5)


def run(inputs: Arrays, case: Case, dtype: str) -> Iterator[Arrays]:
    weights = keras.Variable(inputs["start"].astype(dtype), dtype=dtype)
    optimizer = keras.optimizers.Adam(
        beta_1=HYPER.beta1,
        beta_2=HYPER.beta2,
        epsilon=HYPER.eps,
        amsgrad=case.amsgrad,
        weight_decay=HYPER.decay if case.decay else None,
    )
    for hyper, grad in zip(hypers(inputs, case), dense_gradients(inputs, dtype), strict=True):
        optimizer.learning_rate = hyper.lr
        optimizer.apply([keras.ops.convert_to_tensor(grad, dtype)], [weights])
        _step, _lr, *moments = optimizer.variables
        buffers = zip(("p", "m", "v", "vmax"), (weights, *moments), strict=False)
        yield {name: np.array(x) for name, x in buffers}


def main() -> None:
    schedule = [HYPER._replace(lr=float(np.float32(lr))) for lr in warm_cosine(300, 2e-3)]
    cases = [Case(True, *flags) for flags in product((False, True), repeat=2)]
    inputs = dense_inputs(schedule, cases, checkpoints=(2, 70, 300), n=19)
    rule = {"eps_before_correction": np.array([1])}
    write("keras_dense", "keras", dense_trace(with_results(inputs, run)) | rule)


if __name__ == "__main__":
    main()
