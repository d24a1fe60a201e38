"""../checkpoints/paddle.safetensors: the state_dict() of Paddle's Adam, with its own keys.

It has a tensor for each dtype and number of steps, with a name such as float32_1000. Each started
as ones, and had the gradient 1, 2, 3 at every step, with lr 0.001 and AMSGrad. NAME_next is the
tensor after one more step.
"""

from itertools import product

import numpy as np
import paddle
from recording import FOLDER, Arrays
from safetensors.numpy import save


def run(dtype: str, steps: int) -> Arrays:
    name = f"{dtype}_{steps}"
    weights = paddle.create_parameter([3], dtype, name=name)
    weights.set_value(np.ones(3, dtype))
    weights.grad = paddle.to_tensor([1, 2, 3], dtype)
    optimizer = paddle.optimizer.Adam(0.001, parameters=[weights], amsgrad=True)
    for _ in range(steps):
        optimizer.step()
    state = {key: x.numpy().copy() for key, x in (optimizer.state_dict() | {name: weights}).items()}
    optimizer.step()
    return state | {f"{name}_next": weights.numpy()}


def main() -> None:
    entries: Arrays = {}
    for dtype, steps in product(("float32", "float64"), (1, 7, 1000, 50000, 120000)):
        entries |= run(dtype, steps)
    (FOLDER.parent / "checkpoints" / "paddle.safetensors").write_bytes(save(entries))


if __name__ == "__main__":
    main()
