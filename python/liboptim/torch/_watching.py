"""What stepping in backward must know of the forward pass, and autograd cannot tell.

While any optimizer steps in backward, three of PyTorch's functions are wrapped to find it out.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointFunction


class Watcher(Protocol):
    def on_ddp_forward(self, model: DistributedDataParallel) -> None: ...

    def on_recomputation(self, leaves: Iterable[Tensor]) -> None:
        """A reentrant checkpoint is about to run a backward pass of its own over these."""


watchers: list[Watcher] = []
_undo = ExitStack()
_awaited_regions: "weakref.WeakSet[_Region]" = weakref.WeakSet()
_scaled_pass = -1


def start(watcher: Watcher) -> None:
    if not watchers:
        _wrap(CheckpointFunction, "forward", _watch_checkpoint)
        _wrap(DistributedDataParallel, "_pre_forward", _watch_ddp)
        for scaler in _with_subclasses(torch.amp.GradScaler):
            if "scale" in vars(scaler):
                _wrap(scaler, "scale", _watch_scaler)
    watchers.append(watcher)


def stop(watcher: Watcher) -> None:
    watchers.remove(watcher)
    if not watchers:
        _undo.close()


def is_awaited(param: Tensor) -> bool:
    """Whether a reentrant checkpoint that has yet to be recomputed uses it."""
    return any(id(param) in region.leaves for region in _awaited_regions)


def is_scaled() -> bool:
    """Whether this backward pass has come through the loss of a GradScaler."""
    return _scaled_pass == torch._C._current_graph_task_id()


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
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


def _watch_checkpoint(forward: Callable[..., Any], context: Any, function: Any, *rest: Any) -> Any:
    return forward(context, _Region(function), *rest)


class _Region:
    """A function under a reentrant checkpoint, which lives as long as its graph.

    Its first run builds no graph, so only watching it shows which parameters it will need again.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._has_run = function, False
        self.leaves: dict[int, Tensor] = {}

    def __call__(self, *arguments: Any) -> Any:
        if self._has_run:
            _awaited_regions.discard(self)
            for watcher in list(watchers):
                watcher.on_recomputation(self.leaves.values())
            return self._function(*arguments)
        self._has_run = True
        _awaited_regions.add(self)
        with _LeafFinder(self.leaves):
            return self._function(*arguments)


class _LeafFinder(TorchFunctionMode):
    def __init__(self, found: dict[int, Tensor]) -> None:
        super().__init__()
        self._found = found

    def __torch_function__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        self._search((*args, *(kwargs or {}).values()))
        return func(*args, **(kwargs or {}))

    def _search(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, list | tuple):
                self._search(value)
            elif isinstance(value, Tensor) and value.requires_grad and value.is_leaf:
                self._found[id(value)] = value
