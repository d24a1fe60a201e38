"""The cache guard: tells whether plans still describe the optimizer that they were made from.

It runs before every step, over thousands of tensors, so every loop in `holds` runs in C.
"""

from collections.abc import Iterator
from itertools import chain, repeat
from operator import is_, itemgetter
from typing import Any

from torch import Tensor

from liboptim._C import scan_dicts
from liboptim.torch import _shards, _signatures
from liboptim.torch._gradients import grad_of
from liboptim.torch._plan import Plan
from liboptim.torch._settings import Group, Structure
from liboptim.torch._state import State

_params_of = itemgetter("params")


class CacheGuard:
    def __init__(
        self,
        groups: list[Group],
        state: dict[Tensor, State],
        structures: list[Structure],
        plans: list[Plan],
    ) -> None:
        entries = [entry for plan in plans for entry in plan.entries]
        planned = {entry.param for entry in entries}
        self._structures = structures
        self._params, self._group_sizes = list(_all_params(groups)), _group_sizes(groups)
        self._unplanned = [param for param in self._params if param not in planned]

        self._state = state
        self._dicts: list[dict[Any, Any]] = [state]
        self._dicts += [each for each in state.values() if isinstance(each, dict)]
        self._identities = scan_dicts(self._dicts)
        # Keeping these objects stops any other from taking the identity of one.
        self._kept = [[*each, *each.values()] for each in self._dicts]

        tensors = [entry.param for entry in entries]
        tensors += [buffer for entry in entries for buffer in entry.buffers().values()]
        tensors += [entry.weights for entry in entries if entry.is_staged]
        self._tensors, self._is_distributed = tensors, any(map(_shards.is_distributed, tensors))
        self._signatures_and_addresses = self._scan_tensors()
        # A conjugate view has the signature and the address of its original.
        self._complex = list(filter(Tensor.is_complex, tensors))
        self._conjugates = list(map(Tensor.is_conj, self._complex))

    def holds(
        self, groups: list[Group], state: dict[Tensor, State], structures: list[Structure]
    ) -> bool:
        """False once anything has been replaced, moved, reshaped or retyped, or needs a plan."""
        return (
            structures == self._structures
            and _group_sizes(groups) == self._group_sizes
            and all(map(is_, _all_params(groups), self._params))
            and state is self._state
            and scan_dicts(self._dicts) == self._identities
            and self._tensors_are_unchanged()
            and (not self._complex or list(map(Tensor.is_conj, self._complex)) == self._conjugates)
            and (not self._unplanned or all(map(is_, map(grad_of, self._unplanned), repeat(None))))
        )

    def _tensors_are_unchanged(self) -> bool:
        try:
            return self._scan_tensors() == self._signatures_and_addresses
        except _signatures.NOT_STRIDED:
            return False

    def _scan_tensors(self) -> object:
        tensors = list(map(_shards.local, self._tensors)) if self._is_distributed else self._tensors
        return _signatures.scan_tensors(tensors)


def _all_params(groups: list[Group]) -> Iterator[Tensor]:
    return chain.from_iterable(map(_params_of, groups))


def _group_sizes(groups: list[Group]) -> list[int]:
    return list(map(len, map(_params_of, groups)))
