"""One step, from top to bottom.

The library steps a plan: a list of tensors that it has checked once. _plan.py makes the plans, and
they are kept for as long as the cache guard of _guard.py holds. All else that a step does is here.
"""

from array import array
from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

from liboptim import OptimError
from liboptim.torch import _backend, _memory, _shards, _signatures
from liboptim.torch._gradients import grad_of, kind_of, rows_of
from liboptim.torch._guard import CacheGuard
from liboptim.torch._plan import ParameterEntry, Plan, make_plans
from liboptim.torch._settings import Group, Hyperparameters, Structure, config_of
from liboptim.torch._state import State

# NULL would mean no gradient, but an empty one must still advance the step count.
_STAND_IN_FOR_EMPTY = torch.empty(1, device="cpu")


class StepOptions(NamedTuple):
    max_grad_norm: float | None
    # These two are what GradScaler provides.
    grad_scale: Tensor | None
    found_inf: Tensor | None


class Stepper:
    """Steps one optimizer, and keeps its plans from one step to the next."""

    def __init__(self) -> None:
        self.plans: list[Plan] = []
        self._guard: CacheGuard | None = None
        self._hyperparameters: list[Hyperparameters] = []  # as the plans have them
        self._has_fsdp1_shards = False

    def step(
        self,
        groups: list[Group],
        state: defaultdict[Tensor, State],
        structures: list[Structure],
        hyperparameters: list[Hyperparameters],
        options: StepOptions,
    ) -> None:
        guard_holds = self._guard is not None and self._guard.holds(groups, state, structures)
        if not (guard_holds and all(map(_bind_gradients, self.plans))):
            self._replace_plans(groups, state, structures, hyperparameters)
            for plan in self.plans:
                _bind_gradients(plan)

        for group, wanted in enumerate(hyperparameters):
            if wanted != self._hyperparameters[group]:
                config = config_of(wanted, structures[group])
                for plan in self.plans:
                    plan.handle.set_config(group, config)
                self._hyperparameters[group] = wanted
        for plan in self.plans:
            _set_options(plan, options)

        measurement = None if options.max_grad_norm is None else self._measure()
        for plan in self.plans:
            _apply(plan, measurement)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _replace_plans(
        self,
        groups: list[Group],
        state: defaultdict[Tensor, State],
        structures: list[Structure],
        hyperparameters: list[Hyperparameters],
    ) -> None:
        if not isinstance(state, dict):
            raise TypeError(f"optimizer.state must be a dict, not {type(state).__name__}")
        earlier = {e.param for plan in self.plans for e in plan.entries if not e.kind.row_width}
        # The old plans hold on to memory that the new ones may need.
        self.plans, self._guard = [], None
        plans = make_plans(groups, state, structures, hyperparameters, earlier)
        self._guard = CacheGuard(groups, state, structures, plans)
        self.plans, self._hyperparameters = plans, list(hyperparameters)
        self._has_fsdp1_shards = any(_shards.is_fsdp1_shard(p) for g in groups for p in g["params"])

    def _measure(self) -> Tensor | None:
        """An optim_measurement of all gradients, on every device and rank."""
        if self._has_fsdp1_shards:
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
            total = part.clone() if total is None else total.add_(part.to(total.device))
        return total


def _bind_gradients(plan: Plan) -> bool:
    """Points a plan at this step's gradients. False if it was made for another kind of them."""
    _backend.follow_torch(plan.handle, plan.context)
    grads = list(map(grad_of, plan.params))
    if plan.grad_signatures is not None:
        try:
            # Gradients with the last step's signatures differ from those only in their addresses.
            signatures, addresses = _signatures.scan_tensors(grads)
            if signatures == plan.grad_signatures:
                plan.handle.set_grads(plan.ids, addresses)
                return True
        except (*_signatures.NOT_STRIDED, OptimError):  # the library refuses a misaligned one
            pass
    return _bind_each_gradient(plan, grads)


@torch.no_grad()
def _bind_each_gradient(plan: Plan, grads: list[Tensor | None]) -> bool:
    plan.grad_signatures, plan.grad_copies, plan.updated = None, [], plan.local_shards.copy()
    ids, addresses = array("q"), array("Q")
    for index, (entry, grad) in enumerate(zip(plan.entries, grads, strict=True)):
        if grad is not None:
            plan.updated.append(entry.param)
        if grad is None:
            address = 0
        elif _is_known_to_be_flat(grad, entry):
            address = grad.data_ptr()
        elif kind_of(grad, entry.param, entry.structure) != entry.kind:
            return False
        elif grad.is_sparse:
            indices, values = rows_of(_shards.local_like(grad, entry.param), entry.kind.dtype)
            plan.grad_copies += indices, values
            rows = {"indices": indices.data_ptr(), "values": values.data_ptr()}
            plan.handle.set_rows(index, rows | {"count": len(indices)})
            continue
        else:
            address = _flatten(grad, entry, plan.grad_copies).data_ptr()
        ids.append(index)
        addresses.append(address)
    plan.handle.set_grads(ids.tobytes(), addresses.tobytes())
    if not plan.grad_copies:
        plan.grad_signatures, _ = _signatures.scan_tensors(grads)
    return True


def _is_known_to_be_flat(grad: Tensor, entry: ParameterEntry) -> bool:
    return (
        entry.flat_grad_signature is not None
        and grad.layout == torch.strided
        and _signatures.signature_of(grad) == entry.flat_grad_signature
        and _memory.is_aligned(grad)
    )


def _flatten(grad: Tensor, entry: ParameterEntry, copies: list[Tensor]) -> Tensor:
    flat = _memory.as_flat(_shards.local_like(grad, entry.param), entry.order, entry.kind.dtype)
    flat = flat if flat.numel() else _STAND_IN_FOR_EMPTY
    if not flat.data_ptr():
        raise RuntimeError(f"a gradient of shape {tuple(grad.shape)} has no memory")
    # After a complex gradient may come a conjugate view, which has the same signature.
    if flat is grad and not grad.is_complex():
        entry.flat_grad_signature = _signatures.signature_of(grad)
    else:
        copies.append(flat)
    return flat


def _set_options(plan: Plan, options: StepOptions) -> None:
    max_norm, scale, found_inf = options
    if scale is not None:
        plan.loss_scale.copy_(scale.reshape(()))
    if found_inf is not None:
        plan.skip.copy_(_shards.local(found_inf).reshape(()) != 0)
    wanted = (max_norm, scale is not None, found_inf is not None)
    if wanted != plan.options:
        plan.handle.set_step_options(
            {
                "max_grad_norm": max_norm or 0,
                "check_finite": max_norm is not None,
                "loss_scale": None if scale is None else plan.loss_scale.data_ptr(),
                "skip": None if found_inf is None else plan.skip.data_ptr(),
            }
        )
        plan.options = wanted


def _apply(plan: Plan, measurement: Tensor | None) -> None:
    for entry in plan.staged:
        entry.flat.copy_(entry.weights)
    address = None if measurement is None else plan.measurement.copy_(measurement).data_ptr()
    plan.handle.apply(address)
    for entry in plan.staged:
        if entry.param.grad is not None:
            entry.weights.copy_(entry.flat)
    torch.autograd.graph.increment_version(plan.updated)
    plan.grad_copies.clear()
