"""Stepping during the backward pass: which parameters are ready, and when they are launched."""

import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NoReturn

import torch
from torch import Tensor
from torch.autograd import Variable
from torch.autograd.graph import get_gradient_edge
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from liboptim.torch import _ddp, _memory, _regions, _shards, _watching
from liboptim.torch._batches import Batches, batches_for
from liboptim.torch._planner import all_params
from liboptim.torch._settings import GROUP_KEYS

if TYPE_CHECKING:
    from liboptim.torch._base import Base

GATHERED_BYTES = 16 << 20


def refuse(what: str) -> NoReturn:
    raise RuntimeError(
        f"{what} cannot be used with step_in_backward, since it needs all gradients before the "
        "first update; max_tensor_norm and max_norm_ratio clip each tensor by itself, and skip "
        "one that has an Inf or a NaN"
    )


class _Pass:
    """One backward pass. Only autograd holds it, so it is gone even if the pass has raised."""

    def __init__(self, on_end: Callable[["_Pass"], None]) -> None:
        self._on_end = on_end
        self.is_scaled = _watching.is_scaled()
        self.params: list[Tensor] | None = None  # from Stepper.begin_parts
        self.for_the_end: dict[int, Tensor] = {}  # more of their gradient may come
        self.bucket: _ddp.Bucket | None = None  # whose all-reduce may still run

    def __call__(self) -> None:
        self._on_end(self)


class StepsInBackward:
    """What `step_in_backward()` returns. As a context manager, it is removed at the block's end."""

    def __init__(self, optimizer: "Base", defer: Iterable[Tensor], gathered_bytes: int) -> None:
        params = all_params(optimizer.param_groups)
        self._deferred = {id(p): p for p in ([defer] if isinstance(defer, Tensor) else defer)}
        if not self._deferred.keys() <= set(map(id, params)):
            raise ValueError("defer has something that is not among the optimizer's parameters")
        if not (isinstance(gathered_bytes, int) and gathered_bytes >= 0):
            raise ValueError(f"gathered_bytes is {gathered_bytes!r}, but must be an int from 0 up")
        if any(map(_shards.is_fsdp1_shard, params)):
            raise RuntimeError(
                "step_in_backward does not work under FullyShardedDataParallel; use fully_shard"
            )
        self._optimizer, self._gathered_bytes = weakref.ref(optimizer), gathered_bytes
        self._lock = threading.RLock()  # autograd has a thread for each device
        self._holds = 0
        self._hooks: dict[int, tuple[Tensor, RemovableHandle]] = {}
        self._batches: dict[torch.device, Batches] = {}
        self._pass: Callable[[], _Pass | None] = lambda: None
        self._stepped: dict[int, Tensor] = {}  # since the last step()
        self._settings_used: object = None
        self._addresses: list[int] = []
        self._sharing_memory: set[int] = set()
        self._ddp_models: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()
        self._under_ddp = _ddp.ids_of_wrapped_parameters()  # a forward pass may have run already
        self._undo = ExitStack()

        self._hook(params)
        self._undo.callback(self._hook, [])
        _watching.start(self)
        self._undo.callback(_watching.stop, self)
        self._detach = weakref.finalize(optimizer, self._undo.close)
        self._detach.atexit = False

    def remove(self) -> None:
        """Goes back to stepping in `step()` alone."""
        if self._detach.alive and (optimizer := self._optimizer()):
            self._wind_up()
            optimizer._steps_in_backward = None
            self._detach()

    def __enter__(self) -> "StepsInBackward":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    @contextmanager
    def accumulate(self, enabled: bool = True) -> Iterator[None]:
        """Backward passes within the block only add to the gradients, as they usually do."""
        self._holds += bool(enabled)
        try:
            yield
        finally:
            self._holds -= bool(enabled)

    # -- For the optimizer.

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def finish_step(self, has_scaler: bool) -> None:
        """Leaves a gradient on just those parameters that have yet to be stepped."""
        optimizer = self._owner()
        if self._stepped and self._settings_used != _settings_of(optimizer):
            warnings.warn(
                "a hyperparameter has changed between backward() and step(), but step_in_backward "
                "has already used the old value; set it before the backward pass",
                stacklevel=2,
            )
        self._wind_up()
        if has_scaler:
            refuse("a GradScaler")
        self._hook(all_params(optimizer.param_groups))

    def _owner(self) -> "Base":
        optimizer = self._optimizer()
        assert optimizer is not None
        return optimizer

    def _wind_up(self) -> None:
        for batches in self._batches.values():
            batches.take()
            batches.join()
        self._free_gradients_again()
        self._stepped.clear()
        self._pass = lambda: None

    def _hook(self, params: list[Tensor]) -> None:
        wanted = {id(param): param for param in params if param.requires_grad and param.is_leaf}
        new = wanted.keys() - self._hooks.keys()
        early = [wanted[key] for key in new - self._deferred.keys()]
        if any(other.steps_early(param) for param in early for other in _watching.watchers):
            raise RuntimeError(
                "another optimizer already steps one of these parameters in backward; remove() its "
                "handle first"
            )
        for key in self._hooks.keys() - wanted.keys():
            self._hooks.pop(key)[1].remove()
        for key in new:
            hook = wanted[key].register_post_accumulate_grad_hook(self._on_gradient)  # type: ignore[no-untyped-call]
            self._hooks[key] = wanted[key], hook

    # -- For _watching.py.

    def steps_early(self, param: Tensor) -> bool:
        return id(param) in self._hooks and id(param) not in self._deferred

    def on_clipping(self, params: list[Tensor]) -> None:
        if not self._stepped.keys().isdisjoint(map(id, params)):
            refuse("clip_grad_norm_ or clip_grad_value_, or a trainer's setting that calls one,")

    def on_ddp_forward(self, model: DistributedDataParallel) -> None:
        if model in self._ddp_models:
            return
        self._ddp_models.add(model)
        own = set(map(id, model.parameters()))
        self._under_ddp |= own
        if own.isdisjoint(map(id, all_params(self._owner().param_groups))):
            return
        if (listeners := _ddp.listeners_of(model)) is None:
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
        with self._lock:
            if self._holds:
                return
            current = self._current_pass()
            for param in leaves:
                is_ours = id(param) in self._hooks and id(param) not in self._under_ddp
                if is_ours and torch._C._will_engine_execute_node(get_gradient_edge(param).node):
                    current.for_the_end[id(param)] = param

    # -- During the backward pass.

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _on_gradient(self, param: Tensor) -> None:
        with self._lock:
            if id(param) in self._stepped:
                raise RuntimeError(
                    f"a parameter of shape {tuple(param.shape)} has got more gradient after "
                    "step_in_backward had stepped it. Call step() after each backward pass, run "
                    "those that only accumulate within the handle's accumulate(), or if one pass "
                    "reaches it twice, list it in `defer`."
                )
            if not (current := self._stepping_pass()) or id(param) in self._under_ddp:
                return
            if id(param) in current.for_the_end or _regions.is_awaited(param):
                current.for_the_end[id(param)] = param
            elif self._may_be_early(param):
                batches = self._batches[param.device]
                batches.gather(param)
                if batches.gathered_bytes >= self._gathered_bytes:
                    self._launch(current, batches)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _on_bucket(self, bucket: _ddp.Bucket) -> None:
        """Each is stepped when the next one leaves, so that its all-reduce has time to end."""
        with self._lock:
            if current := self._stepping_pass():
                # Only the end of the pass tells whether another rank has used the others.
                used = [(param, part) for param, part in bucket.averages if param.grad is not None]
                self._launch_bucket(current)
                current.bucket = bucket._replace(averages=used)

    def _current_pass(self) -> _Pass:
        if (current := self._pass()) is None:
            for batches in self._batches.values():
                batches.take()  # of a pass that has raised
            _at_end_of_pass(current := _Pass(self._end_pass))
            self._pass = weakref.ref(current)
        return current

    def _stepping_pass(self) -> _Pass | None:
        """None while steps are held back, or under create_graph, which keeps using the weights."""
        if self._holds or torch.is_grad_enabled():
            return None
        current = self._current_pass()
        if current.is_scaled:
            refuse("a GradScaler")
        if current.params is None:
            current.params = self._begin(self._owner())
        return current

    def _begin(self, optimizer: "Base") -> list[Tensor]:
        params = all_params(optimizer.param_groups)
        self._find_shared_memory(params)
        for device in {param.device for param in params} - self._batches.keys():
            self._batches[device] = batches_for(device)
        for batches in self._batches.values():
            batches.follow()
        self._settings_used = _settings_of(optimizer)
        with self._on_side_streams():
            groups = list(optimizer.param_groups)
            return optimizer._stepper.begin_parts(groups, optimizer.state, optimizer._read_group)

    def _find_shared_memory(self, params: list[Tensor]) -> None:
        shards = {id(param): _shards.local(param) for param in params}
        shards = {key: shard for key, shard in shards.items() if not _memory.is_wrapper(shard)}
        addresses = [*shards, *(shard.data_ptr() for shard in shards.values())]
        if addresses != self._addresses:
            ranges = {key: _memory.address_range(shard) for key, shard in shards.items()}
            self._addresses, self._sharing_memory = addresses, _memory.sharing_memory(ranges)

    def _may_be_early(self, param: Tensor) -> bool:
        return self.steps_early(param) and id(param) not in self._sharing_memory

    def _on_side_streams(self) -> ExitStack:
        streams = ExitStack()
        for batches in self._batches.values():
            streams.enter_context(batches.made_current())
        return streams

    def _launch(
        self, current: _Pass, batches: Batches, wait: Callable[[], object] = lambda: None
    ) -> None:
        if not (part := batches.take()):
            return
        assert current.params is not None
        optimizer = self._owner()
        with batches.launching(part), self._on_side_streams():
            wait()
            for param in optimizer._stepper.step_part(current.params, optimizer.state, part):
                self._stepped[id(param)], param.grad = param, None

    def _launch_bucket(self, current: _Pass) -> None:
        bucket, current.bucket = current.bucket, None
        ready = [pair for pair in bucket.averages if self._may_be_early(pair[0])] if bucket else []
        if bucket and ready:
            batches = self._batches[ready[0][0].device]
            for param, average in ready:
                param.grad = average
                batches.gather(param)
            self._launch(current, batches, bucket.wait)

    def _end_pass(self, current: _Pass) -> None:
        with self._lock:
            self._pass = lambda: None
            if current.params is None:
                return
            self._launch_bucket(current)
            for param in filter(self._may_be_early, current.for_the_end.values()):
                self._batches[param.device].gather(param)
            for batches in self._batches.values():
                self._launch(current, batches)
                batches.join()
            if self._under_ddp:
                _at_end_of_pass(self._free_gradients_again)

    def _free_gradients_again(self) -> None:
        """DDP ends its pass by giving every parameter its average."""
        for param in self._stepped.values():
            param.grad = None


def _at_end_of_pass(callback: Callable[[], None]) -> None:
    """After all others that have been queued so far."""
    Variable._execution_engine.queue_callback(callback)


def _settings_of(optimizer: "Base") -> object:
    """Comparable without reading a GPU."""

    def comparable(value: object) -> object:
        if isinstance(value, tuple | list):
            return [comparable(each) for each in value]
        return (id(value), value._version) if isinstance(value, Tensor) else value

    groups = optimizer.param_groups
    return [[comparable(group.get(key)) for key in ("lr", *GROUP_KEYS)] for group in groups]
