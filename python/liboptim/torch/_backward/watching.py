"""What stepping in backward must know of the program round it, and autograd cannot tell.

While any optimizer steps in backward, a few of PyTorch's functions are wrapped to find it out.
"""

import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils.checkpoint import CheckpointFunction

from liboptim.torch import _internals
from liboptim.torch._backward import checkpoints
from liboptim.torch._interception import intercept


class Watcher(Protocol):
    def steps_early(self, param: Tensor) -> bool: ...

    def has_updated(self, tensor: Tensor) -> bool:
        """Whether it is a weight, or state, whose `step()` has yet to come."""

    def on_new_group(self, optimizer: Optimizer) -> None: ...

    def on_ddp_forward(self, model: DistributedDataParallel) -> None: ...

    def on_scaled_pass(self) -> None: ...

    def on_swap(self, tensor: Tensor) -> None:
        """It has got the insides of another, as in Module.to() under swap_module_params."""

    def on_recomputation(self, leaves: Iterable[Tensor]) -> None:
        """A reentrant checkpoint is about to run a backward pass of its own over these."""


class _ScaledPass:
    """A backward pass from a GradScaler's loss. Autograd holds it, and lets go if that raises."""

    def end(self) -> None:
        scaled_passes.discard(self)


watchers: list[Watcher] = []
scaled_passes: "weakref.WeakSet[_ScaledPass]" = weakref.WeakSet()
_undo = ExitStack()
_STOCK_DATA: Any = Tensor.data


def start(watcher: Watcher) -> None:
    if not watchers:
        _undo.callback(intercept(CheckpointFunction, "forward", _watch_reentrant))
        _undo.callback(intercept(*_internals.CHECKPOINT_HOOK, checkpoints.non_reentrant))
        _undo.callback(intercept(*_internals.DDP_FORWARD, _watch_ddp))
        _undo.callback(intercept(torch.utils, "swap_tensors", _watch_swap))
        _undo.callback(intercept(Optimizer, "add_param_group", _watch_groups))
        for scaler in (GradScaler, *GradScaler.__subclasses__()):
            if "scale" in vars(scaler):
                _undo.callback(intercept(scaler, "scale", _watch_scaling))
        Tensor.data = _VersionedData()  # type: ignore[assignment]
        _undo.callback(delattr, Tensor, "data")
    watchers.append(watcher)


def stop(watcher: Watcher) -> None:
    watchers.remove(watcher)
    if not watchers:
        _undo.close()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _watch_ddp(
    pre_forward: Callable[..., Any], model: Any, /, *inputs: Any, **keywords: Any
) -> Any:
    for watcher in list(watchers):
        watcher.on_ddp_forward(model)
    return pre_forward(model, *inputs, **keywords)


def _watch_reentrant(forward: Callable[..., Any], context: Any, function: Any, *rest: Any) -> Any:
    return forward(context, checkpoints.reentrant(function, _announce_recomputation), *rest)


def _announce_recomputation(leaves: Iterable[Tensor]) -> None:
    for watcher in list(watchers):
        watcher.on_recomputation(leaves)


def _watch_swap(swap: Callable[..., None], t1: Tensor, t2: Tensor) -> None:
    swap(t1, t2)
    for watcher in list(watchers):
        watcher.on_swap(t1)
        watcher.on_swap(t2)


def _watch_groups(add: Callable[..., None], optimizer: Optimizer, /, param_group: Any) -> None:
    add(optimizer, param_group)
    for watcher in list(watchers):
        watcher.on_new_group(optimizer)


def _watch_scaling(scale: Callable[..., Any], scaler: GradScaler, /, outputs: Any) -> Any:
    scaled = scale(scaler, outputs)
    for loss in _internals.tree_leaves(scaled) if scaler.is_enabled() else ():
        if isinstance(loss, Tensor) and loss.requires_grad:
            loss.register_hook(_note_scaled_pass)  # type: ignore[no-untyped-call]
    return scaled


def _note_scaled_pass(_: Tensor) -> None:
    token = _ScaledPass()
    scaled_passes.add(token)
    for watcher in list(watchers):
        watcher.on_scaled_pass()
    _internals.at_end_of_pass(token.end)


class _VersionedData:
    """Tensor.data, but a write through it counts as a write to a tensor that has been updated."""

    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        if tensor is not None and any(watcher.has_updated(tensor) for watcher in watchers):
            return tensor.detach()
        return _STOCK_DATA.__get__(tensor, owner)

    def __set__(self, tensor: Tensor, values: Tensor) -> None:
        _STOCK_DATA.__set__(tensor, values)
