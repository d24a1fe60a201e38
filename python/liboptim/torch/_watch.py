"""Notices when anything that a plan points at has been replaced, moved, reshaped or retyped.

It runs before every step, over thousands of tensors, so every loop here is one that runs in C.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter, is_, itemgetter
from typing import Any

from torch import Tensor

from liboptim.torch import _shards
from liboptim.torch._member import Member
from liboptim.torch._scan import DictSnapshot, TensorSnapshot
from liboptim.torch._state import State

Groups = Sequence[dict[str, Any]]

grad_of = attrgetter("grad")
_params_of = itemgetter("params")


def _listed(groups: Groups) -> Iterator[Tensor]:
    return chain.from_iterable(map(_params_of, groups))


def _group_sizes(groups: Groups) -> list[int]:
    return list(map(len, map(_params_of, groups)))


class Watch:
    def __init__(
        self, groups: Groups, state: dict[Tensor, State], members: Sequence[Member]
    ) -> None:
        self._listed, self._group_sizes = list(_listed(groups)), _group_sizes(groups)
        self._state = state
        self._entries = DictSnapshot([state, *filter(dict.__instancecheck__, state.values())])
        tensors = [member.param for member in members]
        tensors += [buffer for member in members for buffer in member.buffers().values()]
        tensors += [member.weights for member in members if member.is_staged]
        self._tensors, self._is_distributed = tensors, any(map(_shards.is_distributed, tensors))
        self._snapshot = TensorSnapshot(self._local())
        self._addresses = self._snapshot.addresses[:]
        # A conjugate view has the look and the address of its original.
        self._complex = list(filter(Tensor.is_complex, tensors))
        self._conjugates = list(map(Tensor.is_conj, self._complex))

    def _local(self) -> list[Tensor]:
        return list(map(_shards.local, self._tensors)) if self._is_distributed else self._tensors

    def sees_no_change(self, groups: Groups, state: dict[Tensor, State]) -> bool:
        return (
            _group_sizes(groups) == self._group_sizes
            and all(map(is_, _listed(groups), self._listed))
            and state is self._state
            and self._entries.is_current()
            and self._snapshot.matches(self._local())
            and self._snapshot.addresses == self._addresses
            and (not self._complex or list(map(Tensor.is_conj, self._complex)) == self._conjugates)
        )
