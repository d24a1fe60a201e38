"""One step, from top to bottom.

A scan in C compares every parameter with what the plans were given, and hands over the gradients.
Usually it finds nothing, and the library is called at once. _planner.py deals with all else.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch._C import _increment_version

from liboptim.torch import _shards
from liboptim.torch._plan import Plan, StepOptions
from liboptim.torch._planner import Planner, all_params
from liboptim.torch._settings import Group, Hyperparameters, Structure
from liboptim.torch._state import State

_NO_OPTIONS = (None, False, False)


class Stepper:
    """Steps one optimizer, and keeps its plans from one step to the next."""

    def __init__(self) -> None:
        self._planner = Planner()
        self._seen: object = None  # the last settings, if comparing them tells of any change
        self._repeatable: tuple[Plan, int] | None = None  # the one plan, and its settings' hash

    @property
    def plans(self) -> list[Plan]:
        return self._planner.plans

    def repeat(self, groups: list[Group], states: dict[Tensor, State]) -> bool:
        """Takes a step without options in one call, if it is just like the last one."""
        if self._repeatable is None:
            return False
        plan, settings = self._repeatable
        if plan.follow_torch():
            return False
        updated = self._planner.table.step_if_unchanged(groups, states, plan.handle, settings)
        if updated is None:
            return False
        _increment_version(updated)
        return True

    def step(
        self,
        groups: list[Group],
        states: dict[Tensor, State],
        read_group: Callable[[Group], tuple[Hyperparameters, Structure]],
        options: StepOptions | None,
    ) -> list[Group]:
        """Gives the groups, or parts of them, that are left for PyTorch to step."""
        planner = self._planner
        if self._repeatable:
            self._repeatable[0].forget_configs()
            self._seen = self._repeatable = None
        for plan in planner.plans:
            if plan.follow_torch():
                _begin_capture(plan, groups)
        fixed, rates = planner.table.settings(groups), [group["lr"] for group in groups]
        # A capture must see its schedule written, whether or not that has changed.
        is_plain = fixed and all(
            isinstance(lr, float) and not group.get("capturable")
            for lr, group in zip(rates, groups, strict=True)
        )
        settings = fixed, rates, options and options.max_grad_norm is not None
        if not is_plain or settings != self._seen:
            self._seen = None
            planner.configure(list(map(read_group, groups)))
            self._seen = settings if is_plain else None

        while (found := planner.table.scan(groups, states)) is None:
            planner.lay_out(groups)
        updated, stale, unbound = found
        if stale or unbound or planner.staged:
            return self._catch_up_and_update(groups, states, found, options)
        self._update(updated, options)
        if self._seen and not (options or planner.has_dtensors) and len(planner.plans) == 1:
            self._repeatable = planner.plans[0], fixed
        return []

    def _catch_up_and_update(
        self,
        groups: list[Group],
        states: dict[Tensor, State],
        found: tuple[list[Tensor], list[int], list[int]],
        options: StepOptions | None,
    ) -> list[Group]:
        planner, (updated, stale, unbound) = self._planner, found
        params = all_params(groups)
        copies, for_pytorch = planner.catch_up(params, states, stale, unbound)
        staged = [
            (_shards.local(params[row]), flat)
            for row, flat in planner.staged.items()
            if params[row].grad is not None
        ]
        with torch.no_grad():
            for weights, flat in staged:
                flat.copy_(weights)
            left = {id(params[row]) for row in for_pytorch}
            self._update([param for param in updated if id(param) not in left], options)
            for weights, flat in staged:
                weights.copy_(flat)
        del copies
        parts = [
            group | {"params": [p for p in group["params"] if id(p) in left]}
            for group in groups
            if left
        ]
        return [part for part in parts if part["params"]]

    def _update(self, params: list[Tensor], options: StepOptions | None) -> None:
        planner, measurement = self._planner, None
        for plan in planner.plans:
            if options or plan.options != _NO_OPTIONS:
                plan.set_options(options or StepOptions(None, None, None))
        if options and options.max_grad_norm is not None:
            measurement = self._measure()
        for plan in planner.plans:
            address = None
            if measurement is not None:
                is_own = measurement is plan.measurement
                address = (
                    measurement if is_own else plan.measurement.copy_(measurement)
                ).data_ptr()
            plan.handle.apply(address)
            # Asking a GPU would wait, and there only bad input skips a followed count's step.
            if plan.followed and (plan.is_cuda or not plan.handle.report()["skipped"]):
                planner.table.count_followed_steps(plan.handle)
        if options and options.grad_scale is not None:
            _unscale(params, options)
        if planner.has_dtensors:
            params = params + [_shards.local(p) for p in params if _shards.is_distributed(p)]
        _increment_version(params)

    def _measure(self) -> Tensor | None:
        """An optim_measurement of all gradients, on every device and rank."""
        if self._planner.has_fsdp1_shards:
            raise RuntimeError(
                "max_grad_norm cannot sum the norm over the shards of FullyShardedDataParallel; "
                "use its clip_grad_norm_, or fully_shard"
            )
        total = None
        for plan in self.plans:
            part = plan.measurement
            plan.handle.measure(part.data_ptr())
            for process_group in plan.process_groups:
                torch.distributed.all_reduce(part, group=process_group)
            total = part if total is None else total + part.to(total.device)
        return total


def _begin_capture(plan: Plan, groups: list[Group]) -> None:
    if not all(group.get("capturable") for group in groups):
        raise RuntimeError(
            "Attempting CUDA graph capture of step(), but param_groups' capturable is False."
        )
    plan.is_captured = True


@torch.no_grad()
def _unscale(params: list[Tensor], options: StepOptions) -> None:
    """PyTorch's fused step leaves the gradients unscaled, unless it was skipped."""
    assert options.grad_scale is not None
    divisor = options.grad_scale.reshape(())
    if isinstance(options.found_inf, Tensor):
        divisor = divisor.where(_shards.local(options.found_inf).reshape(()) == 0, 1)
    grads = [_shards.local(param.grad) for param in params if param.grad is not None]
    for device in {grad.device for grad in grads}:
        torch._foreach_div_([grad for grad in grads if grad.device == device], divisor.to(device))
