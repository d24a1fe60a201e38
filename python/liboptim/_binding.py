"""An optimizer of the library's, with the arrays that are its tensors."""

import array
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from liboptim._C import MAX_DIMS, Arrays
from liboptim._library import packaged_library

Array = Any  # anything with __dlpack__
Struct = dict[str, Any]  # a struct of optim.h, by its fields

_Result = TypeVar("_Result")


class Binding:
    """It works on the device of a sample array. Its group 0 has `config`."""

    def __init__(self, sample: Array, name: str, config: Struct, threads: int | None) -> None:
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise ValueError(f"Invalid threads value: {threads!r}; it must be above 0, or None")
        backend, ordinal = self._device = Arrays.describe(sample, name)[0]
        context = {"threads": threads or 0} if backend == "cpu" else {"device": ordinal}
        self.native = packaged_library().create_optimizer(context | {"backend": backend}, config)
        self.arrays: tuple[Array, ...] = ()  # by id, with None for those removed
        self.lend = Arrays(self.native, self._device).call

    def add(self, tensors: list[tuple[Array, Struct]]) -> None:
        """Each has the fields of optim_tensor that its array does not tell, with a name.
        If one is refused, none is added."""
        ids: list[int] = []
        try:
            for weights, fields in tensors:
                ids.append(self._add(weights, fields))
        except BaseException:
            self.arrays += (None,) * len(ids)
            for id in ids:
                self.native.remove(id)
            raise
        self.arrays += tuple(weights for weights, _ in tensors)

    def remove(self, id: int) -> None:
        self.native.remove(id)
        self.arrays = (*self.arrays[:id], None, *self.arrays[id + 1 :])

    def _add(self, weights: Array, fields: Struct) -> int:
        device, dtype, shape, address = Arrays.describe(weights, fields["name"])
        if device != self._device:
            found, wanted = ("{}:{}".format(*each) for each in (device, self._device))
            raise ValueError(
                f"the array '{fields['name']}' is on {found}, but the optimizer is on {wanted}"
            )
        tensor = fields | {"data": address, "dtype": dtype, "count": math.prod(shape)}
        extents = array.array("q", shape)
        if 0 < len(shape) <= MAX_DIMS:
            tensor |= {"shape": extents.buffer_info()[0], "dims": len(shape)}
        if not shape or 0 in shape[1:]:
            tensor["sparsity"] = "dense"
        elif tensor.get("sparsity", "dense") != "dense":
            tensor["row_width"] = math.prod(shape[1:])
        return self.native.add(tensor)

    def call(self, method: Callable[..., _Result], *arguments: object) -> _Result:
        """For any call that may touch the weights."""
        return self.lend(partial(method, *arguments), self.arrays)
