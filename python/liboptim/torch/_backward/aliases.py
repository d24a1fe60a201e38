"""Whether anything but its parameter holds a weight's memory.

Autograd does not know that a backward pass will still read a weight through `detach()`, `.data` or
a second parameter. But every such alias counts as a user of the weight's storage.
"""

from collections import Counter
from operator import attrgetter

import torch
from torch import Tensor

from liboptim.torch import _internals, _memory, _shards


class Aliases:
    def __init__(self) -> None:
        self._addresses: list[int] = []
        self.overlapping: set[int] = set()  # the ids of the parameters that overlap another
        self._params_on: Counter[int] = Counter()  # by storage

    def survey(self, params: list[Tensor]) -> bool:
        """Finds the aliases among the optimizer's own parameters. True if any has moved."""
        shards = dict(zip(map(id, params), params, strict=True))
        if not _are_plain(params):
            shards = {key: x for key, p in shards.items() if _has_storage(x := _shards.local(p))}
        tensors = list(shards.values())
        self._params_on = Counter(_internals.storage_ids(tensors))
        addresses = [*shards, *map(Tensor.data_ptr, tensors)]
        if addresses == self._addresses:
            return False
        ranges = {key: _memory.address_range(shard) for key, shard in shards.items()}
        self._addresses, self.overlapping = addresses, _memory.sharing_memory(ranges)
        return True

    def held_among(self, params: list[Tensor]) -> list[Tensor]:
        """By another alias. No DTensor is, since all ranks must step it at once."""
        params = params if _are_plain(params) else list(filter(_has_storage, params))
        pairs, own = zip(params, _internals.users_of_storages(params), strict=True), self._params_on
        return [param for param, (storage, users) in pairs if users > own[storage]]

    def is_held(self, param: Tensor) -> bool:
        return bool(self.held_among([param]))


def _are_plain(params: list[Tensor]) -> bool:
    types, layouts = set(map(type, params)), set(map(attrgetter("layout"), params))
    return types <= {torch.nn.Parameter, Tensor} and layouts <= {torch.strided}


def _has_storage(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not _internals.is_wrapper(tensor)
