"""The binding to the C library, from python/extension. It needs no framework, and is not public.

A struct of optim.h is a dict of its fields. Those that are left out are 0, or for optim_config
AdamW's defaults, and one that structs.c does not list raises AttributeError. A pointer is an int
or None. An enum's member is the end of its name in lower case, such as "cuda", "bf16", "8bit",
"split16" or "sparse_lazy". A failed call raises liboptim.OptimError. Calls that can take long
release the GIL.
"""

from collections.abc import Callable
from os import PathLike
from typing import Any, Self, TypeAlias, final

_Struct: TypeAlias = dict[str, Any]
_Scanner: TypeAlias = Callable[[list[Any]], tuple[bytearray, bytes]]

# For each kind of state, its key in PyTorch's state[p] and its field in optim_tensor.
STATE_FIELDS: dict[str, str]
# The length of an optim_measurement.
MEASUREMENT_DOUBLES: int

@final
class Library:
    """A liboptim.so. Import PyTorch first, so that the two share an OpenMP runtime."""

    def __new__(cls, path: str | PathLike[str]) -> Self: ...
    @property
    def path(self) -> str:
        """The file's real path."""
    @property
    def version(self) -> str: ...
    def layout(self, config: _Struct, tensor: _Struct, /) -> _Struct: ...
    def create_optimizer(self, context_options: _Struct, config: _Struct, /) -> Optimizer:
        """An optimizer that allocates its state, in a context of its own."""
    def create_plan(
        self, context_options: _Struct, configs: list[_Struct], tensors: list[_Struct], /
    ) -> Optimizer:
        """An optimizer over the caller's state, in a context of its own."""

@final
class Optimizer:
    """An optim_optimizer, which is destroyed with this object. Buffers stay the caller's."""

    def close(self) -> None:
        """Destroys it now. No CUDA graph with one of its steps may be launched afterwards."""
    def set_threads(self, threads: int, /) -> None: ...
    def set_stream(self, stream: int | None, /) -> None: ...
    def context_info(self) -> _Struct: ...
    def add(self, tensor: _Struct, /) -> int:
        """Gives the tensor's id."""
    def set_config(self, group: int, config: _Struct, /) -> None: ...
    def set_step_options(self, options: _Struct, /) -> None: ...
    def set_grads(self, ids: bytes, addresses: bytes, /) -> None:
        """Both hold 64-bit integers. It stops at the first that the library refuses."""
    def set_rows(self, id: int, rows: _Struct, /) -> None:
        """The indices have 64 bits."""
    def prepare(self) -> None: ...
    def step(self) -> None: ...
    def measure(self, measurement: int, /) -> None:
        """Measures all gradients, into the optim_measurement at this address."""
    def apply(self, measurement: int | None, /) -> None:
        """Updates all tensors."""
    def report(self) -> _Struct: ...
    def memory(self) -> dict[str, int]: ...
    def read_state(self, id: int, field: str, count: int, values: int, /) -> None:
        """Copies the first `count` elements of a field such as "moment1" to host memory."""
    def write_state(self, id: int, field: str, count: int, values: int, /) -> None: ...

def scan_dicts(dicts: list[dict[Any, Any]], /) -> bytearray:
    """The identity of every key and value."""

def tensor_scanner(exchange_api: object, /) -> _Scanner | None:
    """A function that gives the signatures and the 64-bit addresses of a list of tensors.

    `exchange_api` is their class's `__dlpack_c_exchange_api__`, and the result is None if that
    cannot be used. A None in the list has the address 0.
    """
