"""Packed moments that stand in two places.

The library refuses buffers that overlap, but moments that do not belong together are packed anew
before it sees them.
"""

from collections.abc import Iterator

from torch import Tensor

from liboptim.torch import _shards
from liboptim.torch._state.conform import State, coded_of
from liboptim.torch._state.formats import MOMENTS
from liboptim.torch._state.packed import Packed
from liboptim.torch._state.stored import StoredTensor

Place = tuple[int, str]  # the number of a state, and a key in it


def _packed_in(state: State) -> Iterator[tuple[str, Packed, bool]]:
    """Each with whether it is all of that store."""
    for key in MOMENTS:
        moment = _shards.local(found) if isinstance(found := state.get(key), Tensor) else None
        if isinstance(moment, StoredTensor) and isinstance(moment.store, Packed):
            yield key, moment.store, moment.numel() == moment.store.coded.count


def must_repack(state: State | None) -> bool:
    return state is not None and any(_packed_in(state)) and not coded_of(state)


def shared_moment(states: dict[int, State]) -> tuple[Place, Place] | None:
    """Parts of one moment may go to several parameters, as when a parameter is split."""
    seen: dict[object, tuple[Place, bool]] = {}
    for number, state in states.items():
        for key, store, is_all in _packed_in(state):
            place, has_all = seen.setdefault((store.coded, store.key), ((number, key), is_all))
            if place != (number, key) and (is_all or has_all):
                return place, (number, key)
    return None
