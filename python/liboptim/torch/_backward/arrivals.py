"""The hook for every gradient. It only notes one that needs no thought yet, and does so in C."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from liboptim._C import on_gradient


@torch.compiler.substitute_in_graph(on_gradient, skip_signature_check=True)
def _as_compiled_autograd_sees_it(*arguments: Any) -> None:
    """It would warn that it cannot trace C."""
    *_, otherwise, param = arguments
    otherwise(param)


class Arrivals:
    def __init__(self, otherwise: Callable[[Tensor], None]) -> None:
        # By a parameter's id: the bytes of its gradient when that was last gathered on the CPU.
        self.sizes: dict[int, int] = {}
        self._expected: dict[int, int] = {}
        self._arrived: list[Tensor] = []
        self._room = [0]
        arguments = self._expected, self._arrived, self._room, torch.is_grad_enabled, otherwise
        self.hook = partial(on_gradient, *arguments)

    def expect(self, but: Iterable[int]) -> None:
        """Once each, for those of `sizes`."""
        self._expected.update(self.sizes)
        for key in self._expected.keys() & but:
            del self._expected[key]

    def expect_none(self) -> None:
        self._expected.clear()

    def expect_no_more_of(self, param: Tensor) -> None:
        self._expected.pop(id(param), None)

    def leave_room(self, size: int) -> None:
        """The gradient that would fill it goes to `otherwise`."""
        self._room[0] = min(size, 2**62)

    def take(self) -> list[Tensor]:
        params = self._arrived.copy()
        del self._arrived[: len(params)]  # another thread may have added to it
        return params
