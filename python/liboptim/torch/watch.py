"""Notices when anything that a plan points at has been replaced, moved or reshaped.

It runs before every step, over thousands of tensors, so every loop here is one that runs in C.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter, is_, itemgetter
from typing import Any

from torch import Tensor

from liboptim.torch import shards
from liboptim.torch.member import Member
from liboptim.torch.state import State

Groups = Sequence[dict[str, Any]]

grad_of = attrgetter("grad")
_params_of = itemgetter("params")


def _objects(groups: Groups, state: Mapping[Tensor, State]) -> list[object]:
    """It looks up no parameter, since a tensor's hash is computed in Python."""
    states = filter(dict.__instancecheck__, state.values())
    lists = map(_params_of, groups)
    return [*chain.from_iterable(lists), *state, *chain.from_iterable(map(dict.values, states))]


def _group_sizes(groups: Groups) -> list[int]:
    return list(map(len, map(_params_of, groups)))


class Watch:
    def __init__(
        self, groups: Groups, state: Mapping[Tensor, State], members: Sequence[Member]
    ) -> None:
        self._objects, self._group_sizes = _objects(groups, state), _group_sizes(groups)
        self._params = [member.param for member in members]
        self._weights = [member.weights for member in members]
        buffers = [buffer for member in members for buffer in member.buffers().values()]
        self._tensors = self._params + buffers
        self._is_distributed = any(map(shards.is_distributed, self._params))
        self._addresses = list(map(Tensor.data_ptr, self._local(self._tensors)))
        # While these keep the memory, no other tensor can turn up at the same address.
        self._aliases = [buffer.detach() for buffer in self._local(buffers)]

    def _local(self, tensors: Iterable[Tensor]) -> Iterable[Tensor]:
        return map(shards.local, tensors) if self._is_distributed else tensors

    def sees_no_change(self, groups: Groups, state: Mapping[Tensor, State]) -> bool:
        objects = _objects(groups, state)
        return (
            len(objects) == len(self._objects)
            and all(map(is_, objects, self._objects))
            and _group_sizes(groups) == self._group_sizes
            and list(map(Tensor.data_ptr, self._local(self._tensors))) == self._addresses
            and all(map(Tensor.is_set_to, self._local(self._params), self._weights))
        )
