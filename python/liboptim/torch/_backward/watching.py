"""What stepping in backward must know of the forward pass, and autograd cannot tell.

While any optimizer steps in backward, a few of PyTorch's functions are wrapped to find it out.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import CheckpointFunction

from liboptim.torch import _internals
from liboptim.torch._backward import checkpoints
from liboptim.torch._interception import intercept


class Watcher(Protocol):
    def steps_early(self, param: Tensor) -> bool: ...

    def on_ddp_forward(self, model: DistributedDataParallel) -> None: ...

    def on_swap(self, tensor: Tensor) -> None:
        """It has got the insides of another, as in Module.to() under swap_module_params."""

    def on_recomputation(self, leaves: Iterable[Tensor]) -> None:
        """A reentrant checkpoint is about to run a backward pass of its own over these."""


watchers: list[Watcher] = []
_undo = ExitStack()


def start(watcher: Watcher) -> None:
    if not watchers:
        _undo.callback(intercept(CheckpointFunction, "forward", _watch_reentrant))
        _undo.callback(intercept(*_internals.CHECKPOINT_HOOK, checkpoints.non_reentrant))
        _undo.callback(intercept(*_internals.DDP_FORWARD, _watch_ddp))
        _undo.callback(intercept(torch.utils, "swap_tensors", _watch_swap))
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
