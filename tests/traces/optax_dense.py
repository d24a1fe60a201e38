"""optax_dense.safetensors: optax.adamw in f64, laid out as dense_inputs.py says. All five
hyperparameters change along the way."""

from collections.abc import Iterator

import jax
import numpy as np
import optax
from dense_inputs import dense_gradients, dense_inputs, dense_trace
from recording import Arrays, Case, Hyper, hypers, warm_cosine, with_results, write


def run(inputs: Arrays, case: Case, dtype: str) -> Iterator[Arrays]:
    weights = inputs["start"].astype(dtype)
    state = optax.adamw(0).init(weights)
    for hyper, grad in zip(hypers(inputs, case), dense_gradients(inputs, dtype), strict=True):
        rule = optax.adamw(hyper.lr, hyper.beta1, hyper.beta2, hyper.eps, weight_decay=hyper.decay)
        updates, state = rule.update(grad, state, weights)
        weights = optax.apply_updates(weights, updates)
        yield {"p": np.array(weights), "m": np.array(state[0].mu), "v": np.array(state[0].nu)}


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    phases = [(0.9, 0.999, 1e-8, 1e-4), (0.8, 0.95, 1e-6, 0.1)]
    schedule = [Hyper(lr, *phases[t // 150]) for t, lr in enumerate(warm_cosine(300, 2e-3))]
    cases = [Case(decoupled=True, decay=decay) for decay in (False, True)]
    inputs = dense_inputs(schedule, cases, checkpoints=(2, 70, 300), n=19)
    write("optax_dense", "optax", dense_trace(with_results(inputs, run)))


if __name__ == "__main__":
    main()
