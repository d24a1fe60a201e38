"""Stepping during the backward pass: which parameters are ready, and when they are launched."""

import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import NoReturn

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from liboptim.torch import _internals
from liboptim.torch._backward import checkpoints, ddp, watching
from liboptim.torch._backward.aliases import Aliases
from liboptim.torch._backward.arrivals import Arrivals
from liboptim.torch._backward.batches import Batches, batches_for, bytes_of_gradient
from liboptim.torch._backward.early_step import EarlyStep
from liboptim.torch._gradients.spent import refuse_further_gradient, refuse_scaler, unspent_gradient
from liboptim.torch._settings import Group, all_params
from liboptim.torch._state import pinned
from liboptim.torch._step.stepper import Stepper

GATHERED_BYTES = 16 << 20
# Offloaded state crosses in pieces of 16 MiB, and it takes several to keep the link busy.
GATHERED_BYTES_IF_OFFLOADED = 64 << 20

_CPU = torch.device("cpu")


def refuse(what: str) -> NoReturn:
    raise RuntimeError(
        f"{what} cannot be used with step_in_backward, since it needs all gradients before the "
        "first update; max_tensor_norm and max_norm_ratio clip each tensor by itself"
    )


class _Pass:
    """One backward pass."""

    def __init__(self) -> None:
        self.params: list[Tensor] | None = None  # from Stepper.begin_parts
        self.for_the_end: dict[int, Tensor] = {}  # more gradient may come, or a use of the weights
        self.bucket: ddp.Bucket | None = None  # whose all-reduce may still run
        self.stepped_in_buckets: list[Tensor] = []
        self.is_scaled = False  # by a GradScaler


class StepsInBackward:
    """What `step_in_backward()` returns. As a context manager, it is removed at the block's end."""

    def __init__(
        self,
        optimizer: Optimizer,
        stepper: Stepper,
        early: EarlyStep,
        defer: Iterable[Tensor],
        gathered_bytes: int | None,
    ) -> None:
        params = all_params(optimizer.param_groups)
        self._deferred = {id(p): p for p in ([defer] if isinstance(defer, Tensor) else defer)}
        if not self._deferred.keys() <= set(map(id, params)):
            raise ValueError("defer has something that is not among the optimizer's parameters")
        if gathered_bytes is None:
            gathered_bytes = _usual_gathered_bytes(optimizer.param_groups)
        if not (isinstance(gathered_bytes, int) and gathered_bytes >= 0):
            raise ValueError(f"gathered_bytes is {gathered_bytes!r}, but must be an int from 0 up")
        if any(map(_internals.is_fsdp1_shard, params)):
            raise RuntimeError(
                "step_in_backward does not work under FullyShardedDataParallel; use fully_shard"
            )
        self._optimizer, self._gathered_bytes = weakref.ref(optimizer), gathered_bytes
        # A handle may outlast its optimizer, which these two belong to.
        self._stepper: Stepper = weakref.proxy(stepper)
        self._early: EarlyStep = weakref.proxy(early)
        self._lock = threading.RLock()  # autograd has a thread for each device
        self._holds = 0
        self._hooks: dict[int, tuple[Tensor, RemovableHandle]] = {}
        self._batches: dict[torch.device, Batches] = {}
        self._pass: _Pass | None = None
        self._end_of_pass: object = None
        self._aliases, self._arrivals = Aliases(stepper.planner.table), Arrivals(self._on_gradient)
        self._ddp_models: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()
        self._under_ddp = ddp.ids_of_wrapped_parameters()  # a forward pass may have run already
        # Optimizers that have got some of the parameters since, and those parameters' ids.
        self._later: weakref.WeakKeyDictionary[Optimizer, set[int]] = weakref.WeakKeyDictionary()
        self._undo = ExitStack()

        self._hook(params)
        self._undo.callback(self._hook, [])
        watching.start(self)
        self._undo.callback(watching.stop, self)
        self._detach = weakref.finalize(optimizer, self._undo.close)
        self._detach.atexit = False
        stepper.in_backward = True
        stepper.reread_groups()

    def remove(self) -> None:
        """Goes back to stepping in `step()` alone."""
        if self._detach.alive:
            self._leave_pass()
            self._drop_last_steps_stand_ins()
            self._stepper.in_backward = False
            self._stepper.reread_groups()
            self._detach()

    def __enter__(self) -> "StepsInBackward":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    @contextmanager
    def accumulate(self, enabled: bool = True) -> Iterator[None]:
        """Backward passes within the block only add to the gradients, as they usually do."""
        self._holds += bool(enabled)
        self._arrivals.expect_none()
        try:
            yield
        finally:
            self._holds -= bool(enabled)

    # -- For the optimizer.

    def before_step(self) -> bool:
        """Whether any parameter still has its gradient."""
        self._leave_pass()
        params = all_params(self._owner().param_groups)
        if (ids := set(map(id, params))) != self._hooks.keys():
            self._hook(params)
        left = self._early.with_other_gradients(params, ids)
        for param in left:
            self.on_swap(param)  # in case of one that was not seen
        held = [x for x in left if _has_dense_gradient(x) and id(x) not in self._deferred]
        if any(map(self._is_shared, held)):
            warnings.warn(
                "step_in_backward leaves parameters to step() while another optimizer has them too",
                stacklevel=2,
            )
        if held:  # every pass may have been within accumulate()
            self._survey(params)
        held = self._aliases.held_among(list(filter(self._may_be_early, held)))
        if sum(param.nbytes for param in held) > GATHERED_BYTES:
            warnings.warn(
                f"step_in_backward holds the gradients of {len(held)} parameters until step(), "
                "since other tensors share their memory and might be used until then. If those "
                "are a state_dict(), delete it or keep a copy instead.",
                stacklevel=2,
            )
        return bool(left)

    def _is_shared(self, param: Tensor) -> bool:
        return bool(self._later) and any(id(param) in ids for ids in self._later.values())

    def _owner(self) -> Optimizer:
        optimizer = self._optimizer()
        assert optimizer is not None
        return optimizer

    def _drop_last_steps_stand_ins(self) -> None:
        if not self._early.is_open:
            self._early.forget()

    def _hook(self, params: list[Tensor]) -> None:
        unhooked = [param for param in params if id(param) not in self._hooks]
        new = {id(param): param for param in unhooked if param.requires_grad and param.is_leaf}
        early = [param for key, param in new.items() if key not in self._deferred]
        if any(other.steps_early(param) for param in early for other in watching.watchers):
            raise RuntimeError(
                "another optimizer already steps one of these parameters in backward; remove() its "
                "handle first"
            )
        for key in self._hooks.keys() - set(map(id, params)):
            self._hooks.pop(key)[1].remove()
        for key, param in new.items():
            hook = param.register_post_accumulate_grad_hook(self._arrivals.hook)  # type: ignore[no-untyped-call]
            self._hooks[key] = param, hook
            self.on_swap(param)

    # -- For watching.py.

    def steps_early(self, param: Tensor) -> bool:
        is_wanted = id(param) in self._hooks and id(param) not in self._deferred
        return is_wanted and not self._is_shared(param)

    def has_updated(self, tensor: Tensor) -> bool:
        return self._detach.alive and self._early.has_updated(tensor)

    def on_new_group(self, optimizer: Optimizer) -> None:
        """This one may have been replaced, and be kept alive only by a scheduler."""
        shared = self._hooks.keys() & map(id, optimizer.param_groups[-1]["params"])
        if shared and optimizer is not self._optimizer():
            self._later.setdefault(optimizer, set()).update(shared)
            self._arrivals.expect_none()

    def on_scaled_pass(self) -> None:
        self._arrivals.expect_none()

    def on_swap(self, tensor: Tensor) -> None:
        if id(tensor) in self._hooks:
            _internals.renew_accumulation_hooks(tensor)

    def on_ddp_forward(self, model: DistributedDataParallel) -> None:
        if torch.is_grad_enabled():
            self._drop_last_steps_stand_ins()  # DDP reads the gradients of unused parameters
        if model in self._ddp_models:
            return
        self._ddp_models.add(model)
        own = set(map(id, model.parameters()))
        self._under_ddp |= own
        self._arrivals.expect_none()
        if own.isdisjoint(map(id, all_params(self._owner().param_groups))):
            return
        if (listeners := ddp.listeners_of(model)) is None:
            warnings.warn(
                "this DistributedDataParallel has a communication hook of its own, so "
                "step_in_backward leaves its parameters to step()",
                stacklevel=2,
            )
            return
        listeners.append(self._on_bucket)
        self._undo.callback(listeners.remove, self._on_bucket)

    def on_recomputation(self, leaves: Iterable[Tensor]) -> None:
        """The pass must be noted here, since it ends later than the checkpoint's own."""
        if not (ours := [param for param in leaves if id(param) in self._hooks]):
            return
        with self._lock:
            current = self._current_pass()
            for param in ours:
                if _internals.pass_reaches(param) and id(param) not in self._under_ddp:
                    current.for_the_end[id(param)] = param
                    self._arrivals.expect_no_more_of(param)

    # -- During the backward pass.

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _on_gradient(self, param: Tensor) -> None:
        with self._lock:
            current = self._stepping_pass()
            self._arrivals.expect_no_more_of(param)
            if id(param) in self._early.updates:
                refuse_further_gradient(param)
            if not current or id(param) in self._under_ddp or not self._may_be_early(param):
                return
            if id(param) in current.for_the_end or self._is_in_use(param):
                current.for_the_end[id(param)] = param
                return
            batches = self._batches[param.device]
            batches.gather(param)
            if batches.gathered_bytes >= self._gathered_bytes:
                self._launch(current, batches)
            elif not batches.notes_streams and type(param) is torch.nn.Parameter and param.is_cpu:
                self._arrivals.sizes[id(param)] = bytes_of_gradient(param)
            self._leave_room()

    def _leave_room(self) -> None:
        if batches := self._batches.get(_CPU):
            self._arrivals.leave_room(self._gathered_bytes - batches.gathered_bytes)

    def _gather_arrivals(self, current: _Pass) -> None:
        if not (params := self._arrivals.take()):
            return
        waiting = {*map(id, self._aliases.held_among(params)), *checkpoints.awaited_ids()}
        if waiting := waiting | current.for_the_end.keys():
            current.for_the_end |= {id(param): param for param in params if id(param) in waiting}
            params = [param for param in params if id(param) not in waiting]
        self._batches[_CPU].gather_known(params, self._arrivals.sizes)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _on_bucket(self, bucket: ddp.Bucket) -> None:
        """Each is stepped when the next one leaves, so that its all-reduce has time to end."""
        with self._lock:
            if current := self._stepping_pass():
                # Only the end of the pass tells whether another rank has used the others.
                used = [(param, part) for param, part in bucket.averages if param.grad is not None]
                self._launch_bucket(current, self._is_in_use)
                current.bucket = bucket._replace(averages=used)

    def _current_pass(self) -> _Pass:
        if self._pass is None:
            optimizer = self._owner()
            self._early.begin_pass(optimizer.param_groups, optimizer.state)
            self._pass = current = _Pass()
            # Only autograd holds the callback, and lets go of it without a call if the pass raises.
            _internals.at_end_of_pass(end := partial(self._end_pass, current))
            self._end_of_pass = weakref.ref(end, self._on_broken_pass)
        return self._pass

    def _on_broken_pass(self, _: object) -> None:
        if self._detach.alive:
            self._early.is_partial = self._early.is_open  # an earlier pass may have begun the step
            self._leave_pass()

    def _leave_pass(self) -> None:
        with self._lock:
            self._pass = self._end_of_pass = None
            self._arrivals.expect_none()
            self._arrivals.take()
            for batches in self._batches.values():
                batches.take()
                batches.join()

    def _stepping_pass(self) -> _Pass | None:
        """None while steps are held back, or under create_graph, which keeps using the weights."""
        current = self._current_pass()
        if self._holds or torch.is_grad_enabled():
            return None
        current.is_scaled |= bool(watching.scaled_passes)
        if current.params is None:
            current.params = self._begin(self._owner())
            special = self._deferred, self._under_ddp, self._aliases.overlapping
            known = self._early.updates, checkpoints.awaited_ids(), *self._later.values()
            self._arrivals.expect(but=chain(*special, *known))
        self._gather_arrivals(current)
        return current

    def _survey(self, params: list[Tensor]) -> None:
        if self._aliases.survey(params):
            self._arrivals.sizes.clear()
            for device in {param.device for param in params} - self._batches.keys():
                self._batches[device] = batches_for(device)

    def _begin(self, optimizer: Optimizer) -> list[Tensor]:
        params = all_params(optimizer.param_groups)
        self._survey(params)
        for batches in self._batches.values():
            batches.follow()
        with self._on_side_streams():
            return self._stepper.begin_parts(optimizer)

    def _may_be_early(self, param: Tensor) -> bool:
        return self.steps_early(param) and id(param) not in self._aliases.overlapping

    def _is_in_use(self, param: Tensor) -> bool:
        """Whether this pass might read the weights again, although their gradient is complete."""
        return self._aliases.is_held(param) or checkpoints.is_awaited(param)

    def _on_side_streams(self) -> ExitStack:
        streams = ExitStack()
        for batches in self._batches.values():
            streams.enter_context(batches.made_current())
        return streams

    def _launch(
        self, current: _Pass, batches: Batches, wait: Callable[[], object] = lambda: None
    ) -> list[Tensor]:
        """Gives the parameters that it has stepped."""
        if not (part := batches.take()):
            return []
        if current.is_scaled:
            refuse_scaler()
        assert current.params is not None
        with batches.launching(part), self._on_side_streams():
            wait()
            measured = self._stepper.step_part(self._owner(), current.params, part)
            if measured.params:
                self._early.spend(measured)
        return measured.params

    def _launch_bucket(self, current: _Pass, must_wait: Callable[[Tensor], bool]) -> None:
        bucket, current.bucket = current.bucket, None
        if not bucket:
            return
        ready = [x for x in bucket.averages if self._may_be_early(x[0]) and not must_wait(x[0])]
        if ready:
            batches = self._batches[ready[0][0].device]
            for param, average in ready:
                param.grad = average
                batches.gather(param)
            # DDP ends its pass by copying every average to whatever it finds in `grad`.
            for param in self._launch(current, batches, bucket.wait):
                param.grad = None
                current.stepped_in_buckets.append(param)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _end_pass(self, current: _Pass) -> None:
        """A weight that still has an alias is left to `step()`, since any code may use that."""
        with self._lock:
            if current.params is not None:
                self._gather_arrivals(current)
                self._launch_bucket(current, self._aliases.is_held)
                for param in filter(self._may_be_early, current.for_the_end.values()):
                    if not self._aliases.is_held(param):
                        self._batches[param.device].gather(param)
                for batches in self._batches.values():
                    self._launch(current, batches)
                states = self._owner().state
                _internals.at_end_of_pass(
                    partial(self._early.end_pass, states, current.stepped_in_buckets)
                )
            self._leave_pass()


def _has_dense_gradient(param: Tensor) -> bool:
    grad = unspent_gradient(param)
    return grad is not None and not grad.is_sparse


def _usual_gathered_bytes(groups: list[Group]) -> int:
    offloads = any(
        pinned.is_offloaded(group.get("offload", False), param.device)
        for group in groups
        for param in group["params"]
    )
    return GATHERED_BYTES_IF_OFFLOADED if offloads else GATHERED_BYTES
