"""Brings the sums of held gradients into a step."""

import math
from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

from liboptim.torch import _shards
from liboptim.torch._gradients.held import Factor, Held, held_in, is_one
from liboptim.torch._gradients.sums import Sum
from liboptim.torch._step.plan import Plan, StepOptions


class Lent(NamedTuple):
    """The sums that one plan is to step by."""

    sums: list[Sum]
    factor: Factor | None  # that is still to multiply them


def not_in_sums(sums: dict[int, Sum], params: list[Tensor], slots: list[int]) -> list[int]:
    """Leaves out the slots whose gradient stands for their own sum, and so needs no planning."""

    def is_in_sum(param: Tensor) -> bool:
        if (grad := param.grad) is None or not (held := held_in(grad)):
            return False
        return held.sum is sums.get(id(param)) and grad.shape == param.shape

    return [slot for slot in slots if not is_in_sum(params[slot])]


@torch.no_grad()
def lend_sums(
    sums: dict[int, Sum], params: list[Tensor], options: StepOptions | None
) -> dict[Plan, Lent]:
    """Makes the sums equal to the gradients of `params`, and leaves out all others."""
    with_gradient = {id(param): param for param in params}
    by_plan: defaultdict[Plan, dict[Sum, Held | None]] = defaultdict(dict)
    for key, total in sums.items():
        if not total.plan:
            continue
        of_plan = by_plan[total.plan]
        if (param := with_gradient.get(key)) is None:
            total.plan.handle.set_pass_count(total.id, 0)
        elif (held := held_in(param.grad)) and held.sum is total:
            of_plan[total] = held
        else:
            assert param.grad is not None
            total.restart()
            total.add(_shards.local_like(param.grad, param))
            of_plan[total] = None

    lent = {}
    for plan, of_plan in by_plan.items():
        factor = None if _is_skipped(options) else _factor_for_all([*of_plan.values()])
        for total in of_plan:
            total.lend_to_plan()
        lent[plan] = Lent([*of_plan], factor)
    return lent


def _factor_for_all(gradients: list[Held | None]) -> Factor | None:
    """Unless the library can apply one, each gradient is multiplied here."""
    first, *others = [held.factor if held else 1.0 for held in gradients] or [1.0]
    if isinstance(first, Tensor):
        if all(each is first for each in others):
            return first
    elif math.isfinite(first) and all(isinstance(x, float) and x == first for x in others):
        return None if is_one(first) else first
    for held in filter(None, gradients):
        held.fold()
    return None


def _is_skipped(options: StepOptions | None) -> bool:
    """As far as the host knows. A clip after an overflow leaves factors that are NaN."""
    flag = options and options.found_inf
    return isinstance(flag, Tensor) and flag.is_cpu and bool(_shards.local(flag))
