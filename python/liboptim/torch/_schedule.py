"""The C library's schedules, for torch.optim.lr_scheduler.LambdaLR."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Literal

from liboptim import OptimError
from liboptim.torch._backend import library


def warmup_schedule(
    warmup_steps: int,
    total_steps: int = 0,
    decay: Literal["cosine", "linear", "constant"] = "cosine",
    final_multiplier: float = 0,
) -> Callable[[int], float]:
    """Gives each step's multiplier: a linear warm-up to 1, and a decay that ends at total_steps."""
    for name, steps in (("warmup_steps", warmup_steps), ("total_steps", total_steps)):
        if not isinstance(steps, Integral):
            raise TypeError(f"{name} is {steps!r}, but must be an int")
    schedule = partial(multiplier_at, warmup_steps, total_steps, decay, final_multiplier)
    try:
        schedule(0)
    except OptimError as error:
        raise ValueError(str(error)) from None
    return schedule


def multiplier_at(warmup: int, total: int, decay: str, final: float, step: int) -> float:
    """Pickles of a schedule name this function."""
    fields = {"warmup_steps": warmup, "total_steps": total, "final_multiplier": final}
    return library.schedule_at(fields | {"decay": decay}, step)
