"""paddle_sparse_{lazy,not_lazy}.safetensors: paddle.optimizer.Adam on SelectedRows gradients, in
f64, laid out as sparse_inputs.py says, with AMSGrad off and on.

- Its bias correction runs a step ahead, so these traces start from a step count of 1.
- When not lazy, it adds eps before the bias correction on the rows that a step does not list, and
  after it on the others. That trace has an eps too small to tell the two apart.
- When not lazy, it now and then gives a stray gradient, different in each run, to a row beyond the
  highest listed. In that trace every step lists the last row.
- Every step lists a row, since it does not count a step that lists none.
- No case decays: Adam refuses to with a sparse gradient, and AdamW crashes on one.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import paddle
from paddle_dense import make_optimizer, make_weights, state_of, step
from recording import Arrays, Case, hypers, with_results, write
from sparse_inputs import ROW_COUNT, sparse_gradients, sparse_inputs, sparse_trace

NOT_LAZY, LAZY = 1, 2  # as optim_sparsity has them


def run(inputs: Arrays, case: Case, dtype: str, lazy: bool) -> Iterator[Arrays]:
    weights = make_weights(inputs["start"], dtype)
    optimizer = make_optimizer(inputs, case, [weights], lazy_mode=lazy)
    gradients = sparse_gradients(inputs, dtype)
    for hyper, (rows, grad) in zip(hypers(inputs, case), gradients, strict=True):
        found = paddle.nn.functional.embedding(paddle.to_tensor(rows), weights, sparse=True)
        found.backward(paddle.to_tensor(grad))
        assert weights.grad.is_selected_rows()
        step(optimizer, hyper)
        yield state_of(optimizer, weights)


def main() -> None:
    cases = [Case(), Case(amsgrad=True)]
    for name, lazy, eps in (("lazy", True, 1e-6), ("not_lazy", False, 1e-30)):
        trace = sparse_inputs(cases, eps)
        if not lazy:
            trace["rows"][trace["row_offsets"][:-1]] = ROW_COUNT - 1
        trace = with_results(trace, partial(run, lazy=lazy))
        rule = {"start.step": np.array([1]), "sparsity": np.array([LAZY if lazy else NOT_LAZY])}
        write(f"paddle_sparse_{name}", "paddlepaddle", sparse_trace(trace) | rule)


if __name__ == "__main__":
    main()
