"""torch_dense.safetensors: torch.optim.Adam and AdamW in f32 and f64, laid out as dense_inputs.py
says. All five hyperparameters change along the way."""

from collections.abc import Iterator
from itertools import product

import torch
from dense_inputs import dense_gradients, dense_inputs, dense_trace
from recording import PRECISIONS, Arrays, Case, Hyper, hypers, warm_cosine, with_results, write

STATE_NAMES = {"m": "exp_avg", "v": "exp_avg_sq", "vmax": "max_exp_avg_sq"}


def set_hyper(optimizer: torch.optim.Optimizer, hyper: Hyper) -> None:
    optimizer.param_groups[0].update(
        lr=hyper.lr, betas=(hyper.beta1, hyper.beta2), eps=hyper.eps, weight_decay=hyper.decay
    )


def state_of(optimizer: torch.optim.Optimizer, weights: torch.Tensor) -> Arrays:
    state = optimizer.state[weights]
    moments = {name: state[key] for name, key in STATE_NAMES.items() if key in state}
    return {name: x.detach().numpy().copy() for name, x in ({"p": weights} | moments).items()}


def run(inputs: Arrays, case: Case, dtype: str) -> Iterator[Arrays]:
    weights = torch.tensor(inputs["start"].astype(dtype))
    kind = torch.optim.AdamW if case.decoupled else torch.optim.Adam
    optimizer = kind([weights], amsgrad=case.amsgrad, maximize=case.maximize)
    for hyper, grad in zip(hypers(inputs, case), dense_gradients(inputs, dtype), strict=True):
        set_hyper(optimizer, hyper)
        weights.grad = torch.tensor(grad)
        optimizer.step()
        yield state_of(optimizer, weights)


def main() -> None:
    phases = [(0.9, 0.999, 1e-8, 0.01), (0.8, 0.95, 1e-6, 0.1), (0.95, 0.99, 1e-10, 0.03)]
    schedule = [Hyper(lr, *phases[t // 100]) for t, lr in enumerate(warm_cosine(300, 2e-3))]
    cases = [Case(*flags) for flags in product((False, True), repeat=4)]
    inputs = dense_inputs(schedule, cases, checkpoints=(2, 70, 180, 300), n=51)
    write("torch_dense", "torch", dense_trace(with_results(inputs, run, PRECISIONS)))


if __name__ == "__main__":
    main()
