"""Parameters that are spread over ranks. For a plain tensor, the shard is the whole."""

import sys
from typing import TYPE_CHECKING, TypeGuard

from torch import Tensor

from liboptim.torch._internals import shard_of

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup
    from torch.distributed.tensor import DTensor


def is_distributed(tensor: Tensor) -> TypeGuard["DTensor"]:
    # The module is slow to import, and some builds lack it. Whoever has a DTensor has imported it.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Tensor) -> Tensor:
    return shard_of(tensor) if type(tensor) is not Tensor and is_distributed(tensor) else tensor


def local_like(tensor: Tensor, param: Tensor) -> Tensor:
    """The part of a gradient or a moment that goes with this rank's part of the parameter."""
    if is_distributed(tensor) and is_distributed(param) and tensor.placements != param.placements:
        tensor = tensor.redistribute(placements=param.placements)
    shard = local(tensor)
    # The result of a collective may be a stand-in that is still waiting for it.
    return shard.wait() if is_distributed(tensor) and hasattr(shard, "wait") else shard


def spread_like(shard: Tensor, param: Tensor) -> Tensor:
    if not is_distributed(param):
        return shard
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(
        shard, param.device_mesh, param.placements, shape=param.shape, stride=param.stride()
    )


def process_groups_of(param: Tensor) -> tuple["ProcessGroup", ...]:
    """Those over which it is sharded. Its gradient's norm is summed over each of them."""
    if not is_distributed(param):
        return ()
    split = [axis for axis, place in enumerate(param.placements) if not place.is_replicate()]
    return tuple(param.device_mesh.get_group(axis) for axis in split)


def shard_number(param: Tensor) -> int:
    """Equal on ranks that hold the same part, and only on those."""
    number = 0
    for group in process_groups_of(param):
        number = number * group.size() + group.rank()
    return number
