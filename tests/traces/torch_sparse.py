"""torch_sparse.safetensors: torch.optim.SparseAdam in f32 and f64, laid out as sparse_inputs.py
says. It is lazy, and adds eps before the bias correction. Two steps list no rows."""

from collections.abc import Iterator

import numpy as np
import torch
from recording import PRECISIONS, Arrays, Case, hypers, with_results, write
from sparse_inputs import sparse_gradients, sparse_inputs, sparse_trace
from torch_dense import set_hyper, state_of


def run(inputs: Arrays, case: Case, dtype: str) -> Iterator[Arrays]:
    weights = torch.tensor(inputs["start"].astype(dtype))
    optimizer = torch.optim.SparseAdam([weights])
    gradients = sparse_gradients(inputs, dtype)
    for hyper, (rows, grad) in zip(hypers(inputs, case), gradients, strict=True):
        set_hyper(optimizer, hyper)
        weights.grad = torch.sparse_coo_tensor(
            torch.tensor(rows[None]), torch.tensor(grad), weights.shape, check_invariants=True
        )
        optimizer.step()
        yield state_of(optimizer, weights)


def main() -> None:
    trace = sparse_inputs([Case()], eps=1e-6, empty_steps=(4, 60))
    trace = with_results(trace, run, PRECISIONS)
    write("torch_sparse", "torch", sparse_trace(trace) | {"eps_before_correction": np.array([1])})


if __name__ == "__main__":
    main()
