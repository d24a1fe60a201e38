"""One step, from top to bottom.

The table in C finds what has changed: it hashes the settings, follows lr and the betas, compares
every parameter with what the plans were given, and hands over the gradients. Usually it finds
nothing, and the library is called at once. planner.py deals with all that it does find.
"""

from collections import defaultdict
from functools import cached_property

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.optim import Optimizer

from liboptim import OptimError
from liboptim.torch import _backend, _internals, _shards
from liboptim.torch._settings import Group, all_params, checked_structure
from liboptim.torch._state.conform import EMA, State
from liboptim.torch._step import stock
from liboptim.torch._step.entry import Entry
from liboptim.torch._step.held import lend_sums, not_in_sums
from liboptim.torch._step.plan import NO_OPTIONS, Plan, StepOptions
from liboptim.torch._step.planner import Planner

_Found = tuple[list[Tensor], list[int], list[int]]  # as Table.scan gives it


class Measured:
    """Parameters that have just been stepped."""

    def __init__(
        self, planner: Planner, params: list[Tensor], slots: list[int], is_usual: bool
    ) -> None:
        self._planner, self.params = planner, params
        self.catch_ups = planner.catch_ups if is_usual else None  # None if they have needed one
        self.slots = slots  # that were scanned, which are usually theirs

    @cached_property
    def measurements(self) -> list[tuple[Tensor, ...]]:
        """Each one's `Entry.measurements`, which its next update overwrites."""
        return self._planner.measurements_of(self.params)


class Stepper:
    """Steps one optimizer, and keeps its plans from one step to the next."""

    def __init__(self) -> None:
        self.planner = Planner()
        self.is_averaged = False  # the weights are, for now
        self.in_backward = False  # a handle of step_in_backward is active
        self._settings = 0  # the table's hash of those that the plans have, or 0
        self._only_plan: Plan | None = None  # if the last step needed nothing else

    def grad_norms(self, groups: list[Group]) -> dict[Tensor, float]:
        planner = self.planner
        if not planner.keeps_norms:
            raise RuntimeError("no norms are kept: call keep_grad_norms() before the step")
        if planner.has_fsdp1_shards:
            raise RuntimeError("norms cannot be summed over FullyShardedDataParallel's shards")
        norms, slot_of = planner.grad_norms(), planner.slot_of
        return {p: norms[slot_of[id(p)]] for p in all_params(groups) if slot_of.get(id(p)) in norms}

    def check_not_averaged(self, method: str) -> None:
        if self.is_averaged:
            raise RuntimeError(f"{method}() cannot be called within averaged_weights()")

    def reread_groups(self) -> None:
        """After a change that the groups do not show."""
        self._settings, self._only_plan = 0, None

    def repeat(
        self, groups: list[Group], states: dict[Tensor, State], max_norm: float | None
    ) -> bool:
        """Takes a step without a GradScaler in one call, if it is just like the last one."""
        plan, table = self._only_plan, self.planner.table
        if plan is None or plan.options[0] != max_norm or self.is_averaged or plan.follow_torch():
            return False
        try:
            uncounted = table.step_if_unchanged(groups, states, plan.handle, self._settings)
        except OptimError as error:
            if _backend.lacks_room(plan.device, error):
                return False  # `step` makes room
            raise
        if uncounted:
            increment_version(uncounted)
        return uncounted is not None

    def step(self, optimizer: Optimizer, options: StepOptions | None) -> None:
        planner, groups = self.planner, list(optimizer.param_groups)
        self._configure(optimizer, groups)
        if planner.unconverted:
            planner.drop(planner.unconverted)
        updated, stale, unbound = self._scan(groups, optimizer.state)
        if planner.sums:
            unbound = not_in_sums(planner.sums, all_params(groups), unbound)
        found = updated, stale, unbound
        if not (stale or unbound or planner.staged or planner.unstarted):
            self._update(updated, options)
            planner.stepped_early.clear()
            is_simple = not (planner.has_dtensors or planner.sums)
            if self._settings and len(planner.plans) == 1 and is_simple:
                (plan,) = planner.plans
                # A followed count must not advance in a step that is skipped.
                if not any(plan.options[1:]) and not (options and plan.followed):
                    self._only_plan = plan
            return
        left = self._catch_up_and_update(optimizer, all_params(groups), found, options)
        planner.stepped_early.clear()
        if planner.unstarted:
            planner.note_starts(groups, optimizer.state)
        if left:
            parts = [x | {"params": [p for p in x["params"] if id(p) in left]} for x in groups]
            stock.step_groups(optimizer, [part for part in parts if part["params"]])

    def begin_parts(self, optimizer: Optimizer) -> list[Tensor]:
        """Comes before the `step_part` or `plan_part` calls of a pass, and gives their `params`."""
        self._configure(optimizer, groups := list(optimizer.param_groups))
        # Memory that a slot has lost may come back as another's gradient.
        self.planner.drop(self._scan(groups, optimizer.state)[1])
        return all_params(groups)

    def step_part(self, optimizer: Optimizer, params: list[Tensor], part: list[Tensor]) -> Measured:
        """Steps some of the parameters, in a time that follows their number, and gives those that
        it has stepped. The others are for PyTorch, or are no longer the optimizer's."""
        planner = self.planner
        for plan in planner.plans:
            plan.follow_torch()
        slots = [slot for slot in map(planner.slot_of.get, map(id, part)) if slot is not None]
        found = stepped, stale, unbound = self._scan_part(optimizer, params, slots)
        if is_usual := not (stale or unbound or planner.staged):
            self._update(stepped, None, slots)
        else:
            left = self._catch_up_and_update(optimizer, params, found, None, slots)
            stepped = [param for param in stepped if id(param) not in left]
        planner.stepped_early.update(map(id, stepped))
        return Measured(planner, stepped, slots, is_usual)

    def plan_part(self, optimizer: Optimizer, params: list[Tensor], param: Tensor) -> None:
        """Gives one parameter the state and the plan that its step will need."""
        _, stale, unbound = self._scan_part(optimizer, params, [self.planner.slot_of[id(param)]])
        self.planner.plan_ahead(optimizer, params, stale, unbound)

    def _scan_part(self, optimizer: Optimizer, params: list[Tensor], slots: list[int]) -> _Found:
        if (found := self.planner.table.scan_slots(params, optimizer.state, slots)) is None:
            raise RuntimeError("the optimizer's parameters have changed during the backward pass")
        return found

    def end_parts(self) -> bool:
        """In place of `step`, if they have left no gradient. False if that has other work to do."""
        self.check_not_averaged("step")
        if self.planner.keeps_norms or self.planner.has_averages:
            return False
        self.planner.stepped_early.clear()
        return True

    def _configure(self, optimizer: Optimizer, groups: list[Group]) -> None:
        planner, table = self.planner, self.planner.table
        self.check_not_averaged("step")
        self._only_plan = None
        settings = table.settings(groups)
        is_current = settings != 0 and settings == self._settings and bool(planner.plans)
        for plan in planner.plans:
            if plan.follow_torch():
                _begin_capture(plan, groups)
            is_current = is_current and table.follow_schedules(groups, plan.handle)
        if not is_current:
            self._settings = 0
            structures = [checked_structure(optimizer, x, self.in_backward) for x in groups]
            planner.configure(optimizer, structures)
            self._settings = settings

    def _scan(self, groups: list[Group], states: dict[Tensor, State]) -> _Found:
        while (found := self.planner.table.scan(groups, states)) is None:
            self.planner.lay_out(groups)
        return found

    def _catch_up_and_update(
        self,
        optimizer: Optimizer,
        params: list[Tensor],
        found: _Found,
        options: StepOptions | None,
        slots: list[int] | None = None,
    ) -> set[int]:
        """For these slots, or for all. Gives the ids of the parameters left for PyTorch."""
        planner, (updated, stale, unbound) = self.planner, found
        copies, for_pytorch = planner.catch_up(optimizer, params, stale, unbound)
        if stale and slots is not None:
            # On this side stream, state may still be read that PyTorch has freed for its own.
            for device in {plan.device for plan in planner.plans if plan.is_cuda}:
                torch.cuda.synchronize(device)
        staged = [
            (params[slot], planner.staged[slot])
            for slot in (planner.staged if slots is None else planner.staged.keys() & slots)
            if params[slot].grad is not None or EMA in optimizer.state[params[slot]]
        ]
        with torch.no_grad():
            for param, flat in staged:
                flat.copy_(_shards.local(param))
            left = {id(params[slot]) for slot in for_pytorch}
            self._update(
                [p for p in updated if id(p) not in left] if left else updated, options, slots
            )
            for param, flat in staged:
                if param.grad is not None:
                    _shards.local(param).copy_(flat)
        del copies
        return left

    def _update(
        self, params: list[Tensor], options: StepOptions | None, slots: list[int] | None = None
    ) -> None:
        planner, total = self.planner, None
        listed = dict.fromkeys(planner.plans) if slots is None else planner.ids_of(slots)
        lent = lend_sums(planner.sums, params, options) if planner.sums else {}
        for plan in listed:
            if options or lent or plan.options != NO_OPTIONS:
                factor = lent[plan].factor if plan in lent else None
                plan.set_options(options or StepOptions(None, None, None), factor)
        if options and options.max_grad_norm is not None:
            total = self._measure()
        for plan, ids in listed.items():
            shards = self._measured_shards(plan, params)
            if shards and total is None:
                plan.measure(ids)
            elif total is not None and total is not plan.measurement:
                plan.measurement.copy_(total)
            if shards:
                _sum_over_ranks(shards, plan)
            plan.apply(bool(shards) or total is not None, ids)
            # Asking a GPU would wait, and there only bad input skips a followed count's step.
            if plan.followed and (plan.is_cuda or not plan.handle.report()["skipped"]):
                planner.table.count_followed_steps(plan.handle, slots)
        for plan, (sums, _) in lent.items() if planner.keeps_norms else ():
            plan.set_norms_aside({total.id: total.measurement for total in sums})
        if options and options.grad_scale is not None:
            _unscale(params, options)
        if planner.has_dtensors:
            params = params + [_shards.local(p) for p in params if _shards.is_distributed(p)]
        increment_version(params)

    def _measured_shards(self, plan: Plan, params: list[Tensor]) -> list[Entry]:
        """Those of the plan's that are clipped one by one, in the same order on every rank."""
        shards, slot_of = self.planner.measured_shards, self.planner.slot_of
        slots = sorted(shards.keys() & (slot_of[id(param)] for param in params)) if shards else []
        return [shards[slot].entry for slot in slots if shards[slot].plan is plan]

    def _measure(self) -> Tensor | None:
        """An optim_measurement of all gradients, on every device and rank."""
        if self.planner.has_fsdp1_shards:
            raise RuntimeError(
                "max_grad_norm cannot sum the norm over the shards of FullyShardedDataParallel; "
                "use its clip_grad_norm_, or fully_shard"
            )
        total = None
        for plan in self.planner.plans:
            part = plan.measurement
            plan.measure()
            for process_group in plan.process_groups:
                torch.distributed.all_reduce(part, group=process_group)
            total = part if total is None else total + part.to(total.device)
        return total


def _sum_over_ranks(shards: list[Entry], plan: Plan) -> None:
    measurements, of_shards = zip(*(entry.measurements for entry in shards), strict=True)
    _internals.foreach_copy_(of_shards, measurements)
    together = torch.stack(measurements)
    for process_group in plan.process_groups:
        torch.distributed.all_reduce(together, group=process_group)
    _internals.foreach_copy_(measurements, together.unbind())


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
    by_device: defaultdict[torch.device, list[Tensor]] = defaultdict(list)
    for param in params:
        if (grad := param.grad) is not None:
            by_device[grad.device].append(_shards.local(grad))
    for device, grads in by_device.items():
        _internals.foreach_div_(grads, divisor.to(device))
