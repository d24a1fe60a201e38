"""DistributedDataParallel's buckets, as their all-reduce starts."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from liboptim.torch._memory import order_of


class Bucket(NamedTuple):
    averages: list[tuple[Tensor, Tensor]]  # each parameter, and its part of the bucket
    wait: Callable[[], object]  # on a GPU, it is the current stream that waits


_Listener = Callable[[Bucket], None]
_listeners: "weakref.WeakKeyDictionary[DistributedDataParallel, list[_Listener]]"
_listeners = weakref.WeakKeyDictionary()


def listeners_of(model: DistributedDataParallel) -> list[_Listener] | None:
    """Those whom its buckets are announced to. None if it has a communication hook of its own."""
    if model not in _listeners:
        from torch._C._distributed_c10d import _register_comm_hook  # some builds lack it

        listeners: list[_Listener] = []
        try:
            _register_comm_hook(model.reducer, (model.process_group, listeners), _all_reduce)
        except RuntimeError:
            return None
        _listeners[model] = listeners
    return _listeners[model]


def _all_reduce(state: tuple[Any, list[_Listener]], bucket: Any) -> Any:
    """It has the bits of DDP's own, since a hook cannot be taken off again."""
    process_group, listeners = state
    buffer = bucket.buffer()
    ranks = process_group.size()
    share = buffer.div_(ranks) if buffer.is_sparse else buffer.mul_(1 / ranks)
    future = dist.all_reduce(share, group=process_group, async_op=True).get_future()
    # A rank that has run out of inputs comes here outside any backward pass.
    if listeners and not buffer.is_sparse and torch._C._current_graph_task_id() != -1:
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
