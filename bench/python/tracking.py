"""The tracking error of the drop-in's small formats and the peers', on the same gradients.

docs/formats.md defines the error, and tests/cpu/tracking.c draws the same kind of gradients.
"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import bitsandbytes
import torch
import torchao.optim

import liboptim.torch
from tables import print_table

SHAPE, STEPS, WINDOW, FALL_AT = (64, 64), 12_000, 500, 1000
MAKERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "liboptim 8-bit": partial(liboptim.torch.AdamW, moments="8bit"),
    "torchao 8-bit": torchao.optim.AdamW8bit,
    "bitsandbytes 8-bit": bitsandbytes.optim.AdamW8bit,
    "liboptim 4-bit": partial(liboptim.torch.AdamW, moments="4bit"),
    "torchao 4-bit": torchao.optim.AdamW4bit,
}


def worst_errors(fall: int) -> list[float]:
    torch.manual_seed(0)
    scales, means = 1e-3 * torch.randn(SHAPE).exp(), 0.3 * torch.randn(SHAPE)
    makers = [torch.optim.AdamW, *MAKERS.values()]
    weights = [torch.zeros(SHAPE, requires_grad=True) for _ in makers]
    optimizers = [make([p], weight_decay=0) for make, p in zip(makers, weights, strict=True)]
    windows = []
    for step in range(1, STEPS + 1):
        grad = scales / (fall if step >= FALL_AT else 1) * (means + torch.randn(SHAPE))
        for param, optimizer in zip(weights, optimizers, strict=True):
            param.grad = grad.clone()
            optimizer.step()
        if step % WINDOW == 0:
            exact, *others = (param.detach() for param in weights)
            windows.append([float((moved - exact).norm() / exact.norm()) for moved in others])
            for moved in (exact, *others):
                moved.zero_()
    return [max(errors) for errors in zip(*windows, strict=True)]


def error_of_sum(gradients: str, passes: int) -> float:
    torch.manual_seed(0)
    scales, grads = 1e-3 * torch.randn(SHAPE).exp(), torch.randn(passes, *SHAPE)
    param = torch.zeros(SHAPE, requires_grad=True)
    optimizer = liboptim.torch.AdamW([param], gradients=gradients)
    for grad in scales * grads:
        param.backward(grad)
    exact = (scales * grads).sum(0)
    error = float((param.grad.clone() - exact).norm() / exact.norm())
    optimizer.zero_grad()
    return error


def main(_: Namespace) -> int:
    torch.set_num_threads(1)
    columns = {f"{fall}-fold": worst_errors(fall) for fall in (1, 10, 100, 1000)}
    rows = [
        {"optimizer": name} | {fall: f"{errors[i]:.3f}" for fall, errors in columns.items()}
        for i, name in enumerate(MAKERS)
    ]
    print_table("Tracking error in the worst window, by how far the gradients fall", rows)
    sums = [
        {"gradients": name} | {f"{n} passes": f"{error_of_sum(name, n):.3f}" for n in (1, 16, 64)}
        for name in ("bf16", "8bit")
    ]
    print_table("Relative error of a held sum of random gradients", sums)
    return 0
