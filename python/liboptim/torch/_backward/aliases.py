"""Whether anything but its parameter holds a weight's memory.

Autograd does not know that a backward pass will still read a weight through `detach()`, `.data` or
a second parameter. But every such alias counts as a user of the weight's storage.
"""

from collections import Counter

import torch
from torch import Tensor

from liboptim.torch import _internals, _memory, _shards


class Aliases:
    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._overlapping: set[int] = set()
        self._params_on: Counter[int] = Counter()  # by storage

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

    def is_held(self, param: Tensor) -> bool:
        """By another alias. It is False for a DTensor, since all ranks must step it at once."""
        if not _has_storage(param):
            return False
        return _internals.tensors_on_storage(param) > self._params_on[_internals.storage_id(param)]


def _has_storage(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not _internals.is_wrapper(tensor)
