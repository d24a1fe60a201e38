"""Whether anything but its parameter holds a weight's memory.

Autograd does not know that a backward pass will still read a weight through `detach()`, `.data` or
a second parameter. But every such alias counts as a user of the weight's storage.
"""

from collections import Counter

import torch
from torch import Tensor

from liboptim.torch import _internals, _memory, _shards


class Aliases:
    def __init__(self, params: list[Tensor]) -> None:
        self._addresses: list[int] = []
        self._overlapping: set[int] = set()
        self._params_on: Counter[int] = Counter()  # by storage
        self._lasting: dict[int, int] = {}  # by a parameter's id
        self.survey(params)
        self.note_lasting(params)

    def survey(self, params: list[Tensor]) -> None:
        """Finds the aliases among the optimizer's own parameters."""
        shards = {id(param): _shards.local(param) for param in params}
        shards = {key: shard for key, shard in shards.items() if _has_storage(shard)}
        self._params_on = Counter(map(_internals.storage_id, shards.values()))
        addresses = [*shards, *(shard.data_ptr() for shard in shards.values())]
        if addresses != self._addresses:
            ranges = {key: _memory.address_range(shard) for key, shard in shards.items()}
            self._addresses, self._overlapping = addresses, _memory.sharing_memory(ranges)

    def overlaps_another(self, param: Tensor) -> bool:
        return id(param) in self._overlapping

    def count(self, param: Tensor) -> int:
        """Of its other aliases. It is 0 for a DTensor, since all ranks must step it at once."""
        if not _has_storage(param):
            return 0
        return _internals.tensors_on_storage(param) - self._params_on[_internals.storage_id(param)]

    def note_lasting(self, params: list[Tensor]) -> list[Tensor]:
        """Between two steps, an alias is no graph's. Gives those of these that have any."""
        self._lasting = {id(param): self.count(param) for param in params}
        return [param for param in params if self._lasting[id(param)] > 0]

    def has_new(self, param: Tensor) -> bool:
        return self.count(param) > self._lasting.get(id(param), 0)


def _has_storage(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not _internals.is_wrapper(tensor)
