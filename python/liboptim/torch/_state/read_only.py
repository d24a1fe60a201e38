"""A copy that whoever asked for it may take for the original, so that a write would be lost."""

from typing import Any

import torch
from torch import Tensor

from liboptim.torch._internals import (
    shares_storage,
    subclasses_disabled,
    tree_leaves,
    tree_map_only,
    version_of,
)


class ReadOnlyCopy(Tensor):
    """It has ordinary memory, which safetensors and the collectives read without the dispatcher."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        copies = [each for each in tree_leaves((args, kwargs)) if isinstance(each, cls)]

        def guarded(result: Tensor) -> Tensor:
            if type(result) is not Tensor or not any(shares_storage(result, x) for x in copies):
                return result
            with torch.inference_mode(False):  # or the view would have no version
                geometry = result.storage_offset(), result.shape, result.stride()
                return (
                    result.new_empty(0).set_(result.untyped_storage(), *geometry).as_subclass(cls)
                )

        with subclasses_disabled():
            versions = list(map(version_of, copies))
            result = func(*args, **kwargs or {})
            if versions != list(map(version_of, copies)):
                raise RuntimeError(
                    "contiguous() of this state gives a copy, so the write would be lost; "
                    "write to the state itself, or to a clone()"
                )
            return tree_map_only(Tensor, guarded, result)

    def numpy(self, *, force: bool = False) -> Any:
        array = writable(self).numpy(force=force)
        array.flags.writeable = False
        return array

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return writable(self).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def writable(tensor: Tensor) -> Tensor:
    """For a copy that has taken its original's place."""
    return tensor.as_subclass(Tensor) if isinstance(tensor, ReadOnlyCopy) else tensor
