"""Which parameters an activation checkpoint has yet to use again.

Autograd cannot tell: a reentrant one builds no graph at first, and either kind may use a weight
without asking for its gradient.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from liboptim.torch import _internals

_awaited: "weakref.WeakSet[_Region]" = weakref.WeakSet()


def is_awaited(param: Tensor) -> bool:
    return any(id(param) in region.leaves for region in _awaited)


def awaited_ids() -> list[int]:
    return [key for region in _awaited for key in region.leaves]


def reentrant(
    function: Callable[..., Any], announce: Callable[[Iterable[Tensor]], None]
) -> Callable[..., Any]:
    """`function`, which tells `announce` its leaves whenever it is about to be recomputed."""
    region, has_run = _Region(), False

    def watched(*arguments: Any) -> Any:
        nonlocal has_run
        if has_run:
            region.note_recomputation()
            announce(region.leaves.values())
            return function(*arguments)
        has_run = True
        with _LeafFinder(region.leaves):
            return function(*arguments)

    return watched


@contextmanager
def non_reentrant(hook: Callable[[Any], AbstractContextManager[Any]], frame: Any) -> Iterator[None]:
    """Takes the place of the hook that PyTorch puts around the first run."""
    region, recompute = _Region(), frame.recompute_fn

    def watched(*arguments: Any) -> None:
        region.note_recomputation()
        with _LeafFinder({}):  # or compiled code would be compiled again, and might save otherwise
            recompute(*arguments)

    frame.recompute_fn = watched
    with hook(frame), _LeafFinder(region.leaves):
        yield


class _Region:
    """A function under a checkpoint. It lives as long as its graph."""

    def __init__(self) -> None:
        self.leaves: dict[int, Tensor] = {}
        _awaited.add(self)

    def note_recomputation(self) -> None:
        if not _internals.pass_retains_graph():
            _awaited.discard(self)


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
                # Under no_grad a weight's view passes for a leaf, and would be kept as its alias.
                base = _internals.base_of(value)
                if base is not None and base.requires_grad:
                    self._search([base])
                else:
                    self._found[id(value)] = value
