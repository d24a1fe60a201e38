"""torch_sparse.safetensors: torch.optim.SparseAdam in f32 and f64, laid out as sparse_inputs.py
says. It is lazy, and adds eps before the bias correction. Two steps list no rows."""

from collections.abc import Iterator

import numpy as np
import torch
from recording import PRECISIONS, Arrays, Case, at_checkpoints, hypers, prefixed, write
from sparse_inputs import sparse_gradients, sparse_inputs, sparse_trace
from torch_dense import set_hyper, state_of


def run(inputs: Arrays, dtype: str) -> Iterator[Arrays]:
    weights = torch.tensor(inputs["start"].astype(dtype))
    optimizer = torch.optim.SparseAdam([weights])
    gradients = sparse_gradients(inputs, dtype)
    for hyper, (rows, grad) in zip(hypers(inputs, Case()), gradients, strict=True):
        set_hyper(optimizer, hyper)
        weights.grad = torch.sparse_coo_tensor(
            torch.tensor(rows[None]), torch.tensor(grad), weights.shape, check_invariants=True
        )
        optimizer.step()
        yield state_of(optimizer, weights)


def main() -> None:
    trace = sparse_inputs([Case()], eps=1e-6, empty_steps=(4, 60))
    for name, dtype in PRECISIONS.items():
        trace |= prefixed(f"0.{name}", at_checkpoints(trace, run(trace, dtype)))
    write("torch_sparse", "torch", sparse_trace(trace) | {"eps_before_correction": np.array([1])})


if __name__ == "__main__":
    main()
