"""Whether anything but its parameter holds a weight's memory.

Autograd does not know that a backward pass will still read a weight through `detach()`, `.data` or
a second parameter. But every such alias counts as a user of the weight's storage.
"""

from collections import Counter

import torch
from torch import Tensor

from liboptim._C import Table
from liboptim.torch import _internals, _memory, _shards


class Aliases:
    def __init__(self, table: Table) -> None:
        self._table, self._places = table, 0
        self.overlapping: set[int] = set()  # the ids of the parameters that overlap another
        self._params_on: Counter[int] = Counter()  # by storage; it may lack one that has a single

    def survey(self, params: list[Tensor]) -> bool:
        """Finds the aliases among the optimizer's own parameters. True if any has moved."""
        shared = _shards_with_storage(self._table.perhaps_shared(params))
        self._params_on = Counter(_internals.storage_ids([*shared.values()]))
        if (places := self._table.places(params)) == self._places:
            return False
        ranges = {key: _memory.address_range(x) for key, x in _shards_with_storage(params).items()}
        self._places, self.overlapping = places, _memory.sharing_memory(ranges)
        return True

    def held_among(self, params: list[Tensor]) -> list[Tensor]:
        """By another alias. No DTensor is, since all ranks must step it at once."""
        params = list(filter(_has_storage, self._table.perhaps_shared(params)))
        pairs, own = zip(params, _internals.users_of_storages(params), strict=True), self._params_on
        return [param for param, (storage, users) in pairs if users > own.get(storage, 1)]

    def is_held(self, param: Tensor) -> bool:
        return bool(self.held_among([param]))


def _shards_with_storage(params: list[Tensor]) -> dict[int, Tensor]:
    """By their parameters' ids."""
    return {id(param): shard for param in params if _has_storage(shard := _shards.local(param))}


def _has_storage(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not _internals.is_wrapper(tensor)
