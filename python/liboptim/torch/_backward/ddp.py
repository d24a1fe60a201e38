"""DistributedDataParallel's buckets, as their all-reduce starts."""

import gc
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from liboptim.torch import _internals
from liboptim.torch._memory import order_of


class Bucket(NamedTuple):
    averages: list[tuple[Tensor, Tensor]]  # each parameter, and its part of the bucket
    wait: Callable[[], object]  # on a GPU, it is the current stream that waits


_Listener = Callable[[Bucket], None]
_listeners: "weakref.WeakKeyDictionary[DistributedDataParallel, list[_Listener]]"
_listeners = weakref.WeakKeyDictionary()


def ids_of_wrapped_parameters() -> set[int]:
    """DDP leaves no mark on a parameter, and keeps no list of its instances."""
    objects = gc.get_objects() if dist.is_available() and dist.is_initialized() else []
    models = [each for each in objects if issubclass(type(each), DistributedDataParallel)]
    return {id(param) for model in models for param in model.parameters()}


def listeners_of(model: DistributedDataParallel) -> list[_Listener] | None:
    """Those whom its buckets are announced to. None if it has a communication hook of its own."""
    if model not in _listeners:
        listeners: list[_Listener] = []
        try:
            _internals.register_comm_hook(model, (weakref.ref(model), listeners), _all_reduce)
        except RuntimeError:
            return None
        _listeners[model] = listeners
    return _listeners[model]


def _all_reduce(state: tuple[Callable[[], Any], list[_Listener]], bucket: Any) -> Any:
    """It follows DDP's own, since a hook cannot be taken off again."""
    model, listeners = state[0](), state[1]
    if _internals.divides_by_remaining_ranks(model):
        raise RuntimeError(
            "join(divide_by_initial_world_size=False) does not work on a DistributedDataParallel "
            "that has been used with step_in_backward"
        )
    process_group = model.process_group
    buffer = bucket.buffer()
    ranks = process_group.size()
    share = buffer.div_(ranks) if buffer.is_sparse else buffer.mul_(1 / ranks)
    future = dist.all_reduce(share, group=process_group, async_op=True).get_future()
    # A rank that has run out of inputs comes here outside any backward pass.
    if listeners and not buffer.is_sparse and _internals.is_in_backward_pass():
        pairs = zip(bucket.parameters(), bucket.gradients(), strict=True)
        averages = [(param, _laid_out_like(param, part)) for param, part in pairs]
        for listener in list(listeners):
            listener(Bucket(averages, future.wait))
    return future.then(lambda done: done.value()[0])


def _laid_out_like(param: Tensor, part: Tensor) -> Tensor:
    """A bucket keeps the strides of a parameter without gaps, whatever its `gradients` show."""
    if not param.permute(order_of(param)).is_contiguous():
        return part
    return part.as_strided(param.shape, param.stride(), part.storage_offset())
