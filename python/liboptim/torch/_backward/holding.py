"""Under `gradients=`: as each gradient is complete, it is added to its sum and freed.

The hooks only save memory. A step takes whatever it finds in `p.grad`.
"""

import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from liboptim.torch import _internals, _shards
from liboptim.torch._gradients import sums
from liboptim.torch._gradients.held import Held, HeldGradient, held_in
from liboptim.torch._gradients.sums import Sum
from liboptim.torch._settings import keyword
from liboptim.torch._step.held import lend_sums
from liboptim.torch._step.stepper import Stepper

# By a parameter's id. Of several optimizers that have it, the last to be made or to step hooks it.
_hooks: dict[int, tuple[object, RemovableHandle]] = {}


def _users_of_gradient(param: Tensor) -> tuple[int, int]:
    grad = param.grad
    assert grad is not None
    return sys.getrefcount(grad), _internals.use_count(grad)


def _users_of_an_unshared_gradient() -> tuple[int, int]:
    sample = torch.zeros(1, device="cpu")
    sample.grad = torch.zeros_like(sample)
    return _users_of_gradient(sample)


_UNSHARED = _users_of_an_unshared_gradient()


class Holder:
    """One optimizer's."""

    def __init__(self, optimizer: Optimizer, stepper: Stepper) -> None:
        self.lock = threading.RLock()  # autograd has a thread for each device
        self._optimizer, self._stepper = weakref.ref(optimizer), stepper
        self._weak = weakref.ref(self)
        self._hook = partial(_on_gradient, self._weak)
        self._hooked: dict[int, Tensor] = {}
        self._params: list[Tensor] = []  # from Stepper.begin_parts
        self._pass: int | None = None  # for which they were listed
        self._doubtful: list[Tensor] = []  # whose gradients' memory may be only autograd's too

    def __del__(self) -> None:
        self._unhook(list(self._hooked))

    def follow_groups(self, optimizer: Optimizer, first: int = 0) -> None:
        """Hooks the parameters of those that ask for it. Groups before `first` have not changed."""
        groups = [x for x in optimizer.param_groups[first:] if keyword(optimizer, x, "gradients")]
        if not (groups or self._hooked):
            return
        wanted = {id(param): param for group in groups for param in group["params"]}
        if any(map(_internals.is_fsdp1_shard, wanted.values())):
            raise RuntimeError(
                "gradients= does not work under FullyShardedDataParallel; use fully_shard"
            )
        if not first:
            self._unhook(list(self._hooked.keys() - wanted.keys()))
        self._hooked.update(wanted)
        self._params, self._pass = [], None
        for key, param in wanted.items():
            if key not in _hooks or _hooks[key][0] is not self._hook:
                self._add_hook(key, param)
            elif type(param.grad) is Tensor:
                _internals.renew_accumulation_hooks(param)

    def _add_hook(self, key: int, param: Tensor) -> None:
        if not param.is_leaf or param.is_inference():
            return
        if not (param.is_floating_point() or param.is_complex()):
            return
        is_trained = param.requires_grad  # a frozen one may be thawed at any time
        handle = param.requires_grad_().register_post_accumulate_grad_hook(self._hook)  # type: ignore[no-untyped-call]
        param.requires_grad_(is_trained)
        if _shards.is_distributed(param):  # what an earlier hook keeps of a shard would not show
            _internals.run_first(param, handle)
        if key in _hooks:
            _hooks[key][1].remove()
        _hooks[key] = self._hook, handle

    def _unhook(self, keys: list[int]) -> None:
        for key in keys:
            del self._hooked[key]
            if key in _hooks and _hooks[key][0] is self._hook:
                _hooks.pop(key)[1].remove()

    def on_gradient(self, param: Tensor) -> None:
        """Some versions of autograd have an alias of a new gradient until its hooks have run. So
        where the program could have one too, the next hook looks again."""
        with self.lock:
            self._take_doubtful()
            if not _can_be_freed(param):
                return
            if _could_have_alias(param) and _has_alias(param):
                self._doubtful.append(param)
                _internals.at_end_of_pass(self._take_doubtful)
            else:
                self._take(param)

    def _take_doubtful(self) -> None:
        while self._doubtful:
            self._take_if_unshared(self._doubtful.pop())

    def _take_if_unshared(self, param: Tensor) -> None:
        if _can_be_freed(param) and not _has_alias(param):
            self._take(param)

    def _take(self, param: Tensor) -> None:
        """Makes an ordinary gradient the first pass of a new sum, and leaves a stand-in."""
        grad = param.grad
        assert grad is not None
        with self.lock:
            if not (total := self._planned_sum(param, grad.dtype)):
                return
            total.restart()
            total.add(_shards.local_like(grad, param))
            stand_in = HeldGradient(Held(total, grad.dtype, self._weak, id(param)))
            param.grad = _shards.spread_like(stand_in, param)

    # -- For the stand-ins.

    def can_add(self, key: int, total: Sum) -> bool:
        param = self._hooked.get(key)
        return param is not None and self._planned_sum(param, total.shown.dtype) is total

    def measure(self) -> None:
        with self.lock:
            by_plan: defaultdict[object, list[Sum]] = defaultdict(list)
            for total in self._stepper.planner.sums.values() if self._look_round() else ():
                if total.norm is None and total.plan and total.gradient():
                    by_plan[total.plan].append(total)
            for of_plan in by_plan.values():
                sums.measure(of_plan)

    # -- For record().

    def lend_as_a_step_does(self) -> None:
        """A step then finds nothing to round that would change the sums."""
        params = [param for param in self._hooked.values() if param.grad is not None]
        for param in params:
            assert param.grad is not None
            self._planned_sum(param, None if param.grad.is_sparse else param.grad.dtype)
        lend_sums(self._stepper.planner.sums, params, None)

    def lent_values(self, param: Tensor) -> Tensor | None:
        """They may be finer than the gradient's dtype, or rounded from an assigned gradient."""
        total, held = self._stepper.planner.sums.get(id(param)), held_in(param.grad)
        if param.grad is None or not (total and total.plan):
            return None
        values = total.values(total.form.arithmetic)
        return values.mul_(held.factor) if held and held.sum is total else values

    # -- Planning.

    def _look_round(self) -> Optimizer | None:
        """Drops what has changed from the plans, once in each pass. None if they cannot be used."""
        if (optimizer := self._optimizer()) is None or self._stepper.is_averaged:
            return None
        current = _internals.current_pass()
        if current is None or current != self._pass:
            self._params, self._pass = self._stepper.begin_parts(optimizer), current
            if current is not None and dist.is_available() and dist.is_initialized():
                _internals.at_end_of_pass(partial(_internals.at_end_of_pass, self._take_all))
        return optimizer

    def _take_all(self) -> None:
        """DDP makes a gradient for a parameter that only other ranks have used. Unless that is
        rounded as theirs are before anything reads it, the ranks would clip differently."""
        for param in self._hooked.values():
            self._take_if_unshared(param)

    def _planned_sum(self, param: Tensor, dtype: torch.dtype | None) -> Sum | None:
        if (optimizer := self._look_round()) is None:
            return None
        planner = self._stepper.planner
        total = planner.sums.get(id(param))
        if not (total and total.plan and total.shown.dtype == dtype):
            if id(param) in planner.slot_of:
                self._stepper.plan_part(optimizer, self._params, param)
            total = planner.sums.get(id(param))
        return total if total and total.plan else None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _on_gradient(weak: Callable[[], Holder | None], param: Tensor) -> None:
    if holder := weak():
        holder.on_gradient(param)


def _can_be_freed(param: Tensor) -> bool:
    """Not if it is part of a graph, or if the program has its memory too, as in a flat buffer."""
    if (grad := param.grad) is None or type(_shards.local(grad)) is HeldGradient:
        return False
    if grad.layout != torch.strided or grad.requires_grad:
        return False
    if _shards.is_distributed(grad):
        return True
    is_in_a_buffer = _internals.base_of(grad) is not None or (
        _internals.version_of(grad) > 0 and grad.untyped_storage().nbytes() > grad.nbytes
    )
    del grad
    return not is_in_a_buffer and _users_of_gradient(param) == _UNSHARED


def _could_have_alias(param: Tensor) -> bool:
    """Not if the gradient is new, and no other hook has seen it."""
    assert param.grad is not None
    return _internals.version_of(param.grad) > 0 or _internals.has_other_hooks(param)


def _has_alias(param: Tensor) -> bool:
    """As `detach()`, `.data` and `numpy()` make. FSDP's shards all lie in one buffer."""
    assert param.grad is not None
    if _shards.is_distributed(param.grad):
        return False
    ((_, users),) = _internals.users_of_storages([param.grad])
    return users > 1
