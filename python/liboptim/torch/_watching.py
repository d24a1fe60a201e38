"""What stepping in backward must know of the training loop, and autograd cannot tell.

While any optimizer steps in backward, a few of PyTorch's functions are wrapped to find it out.
"""

import functools
import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad
from torch.utils import checkpoint
from torch.utils._pytree import tree_leaves

from liboptim.torch import _regions


class Watcher(Protocol):
    def steps_early(self, param: Tensor) -> bool: ...

    def on_ddp_forward(self, model: DistributedDataParallel) -> None: ...

    def on_clipping(self, params: list[Tensor]) -> None: ...

    def on_recomputation(self, leaves: Iterable[Tensor]) -> None:
        """A reentrant checkpoint is about to run a backward pass of its own over these."""


watchers: list[Watcher] = []
_undo = ExitStack()
_scaled_pass = -1


def start(watcher: Watcher) -> None:
    if not watchers:
        _wrap(checkpoint.CheckpointFunction, "forward", _watch_reentrant)
        _wrap(checkpoint, "_checkpoint_hook", _regions.non_reentrant)
        _wrap(torch.nn.utils, "clip_grad_norm_", _watch_clip)
        _wrap(torch.nn.utils, "clip_grad_value_", _watch_clip)
        # From PyTorch 2.6 on, this also sees a clip_grad_norm_ that was imported by name.
        if hasattr(clip_grad, "_clip_grads_with_norm_"):
            _wrap(clip_grad, "_clip_grads_with_norm_", _watch_clip)
        _wrap(DistributedDataParallel, "_pre_forward", _watch_ddp)
        for scaler in _with_subclasses(torch.amp.GradScaler):
            if "scale" in vars(scaler):
                _wrap(scaler, "scale", _watch_scaler)
    watchers.append(watcher)


def stop(watcher: Watcher) -> None:
    watchers.remove(watcher)
    if not watchers:
        _undo.close()


def is_scaled() -> bool:
    """Whether this backward pass has come through the loss of a GradScaler."""
    return _scaled_pass == torch._C._current_graph_task_id()


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    original, function = vars(owner)[name], getattr(owner, name)

    @functools.wraps(function)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(function, *arguments, **keywords)

    setattr(owner, name, staticmethod(wrapped) if isinstance(original, staticmethod) else wrapped)
    _undo.callback(setattr, owner, name, original)


def _with_subclasses(base: type) -> set[type]:
    return {base}.union(*map(_with_subclasses, base.__subclasses__()))


def _watch_scaler(scale: Callable[..., Any], scaler: Any, *arguments: Any, **keywords: Any) -> Any:
    scaled = scale(scaler, *arguments, **keywords)
    for loss in tree_leaves(scaled) if scaler.is_enabled() else ():
        if isinstance(loss, Tensor) and loss.requires_grad:
            loss.register_hook(_note_scaled_pass)  # type: ignore[no-untyped-call]
    return scaled


def _note_scaled_pass(_: Tensor) -> None:
    global _scaled_pass
    _scaled_pass = torch._C._current_graph_task_id()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _watch_ddp(
    pre_forward: Callable[..., Any], model: Any, /, *inputs: Any, **keywords: Any
) -> Any:
    for watcher in list(watchers):
        watcher.on_ddp_forward(model)
    return pre_forward(model, *inputs, **keywords)


def _watch_reentrant(forward: Callable[..., Any], context: Any, function: Any, *rest: Any) -> Any:
    return forward(context, _regions.reentrant(function, _announce_recomputation), *rest)


def _announce_recomputation(leaves: Iterable[Tensor]) -> None:
    for watcher in list(watchers):
        watcher.on_recomputation(leaves)


def _watch_clip(clip: Callable[..., Any], parameters: Any, *arguments: Any, **keywords: Any) -> Any:
    params = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    # With an infinite limit, a trainer only wants the norm for its log.
    if (arguments[0] if arguments else keywords.get("max_norm")) != math.inf:
        for watcher in list(watchers):
            watcher.on_clipping(params)
    return clip(params, *arguments, **keywords)
