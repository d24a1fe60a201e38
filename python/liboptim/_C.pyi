"""The binding to the C library, from python/extension. It needs no framework, and is not public.

A struct of optim.h is a dict of its fields. Those that are left out are 0, or for optim_config
AdamW's defaults, and one that structs.c does not list raises AttributeError. A pointer is an int
or None. An enum's member is the end of its name in lower case, such as "cuda", "bf16", "8bit",
"split16" or "sparse_lazy". A failed call raises liboptim.OptimError. Calls that can take long
release the GIL.
"""

from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, TypeAlias, TypeVar, final

_Struct: TypeAlias = dict[str, Any]
_Result = TypeVar("_Result")

VERSION: str
# The most extents that an optim_tensor's shape may have.
MAX_DIMS: int
# For each kind of state, its key in PyTorch's state[p] and its field in optim_tensor.
STATE_FIELDS: dict[str, str]
# The length of an optim_measurement.
MEASUREMENT_DOUBLES: int
# Above it, an m of 4 or 8 bits takes the format 8bit_linear.
SLOW_BETA1: float

def replace_file(path: str | PathLike[str], chunks: Iterable[bytes] | None, /) -> None:
    """Writes a file as optim_save does, or raises OSError. With None it only checks the path."""

def fill_sparingly(to: int | None, size: int, source: int | None, /) -> int:
    """Copies bytes, or zeros, into memory from malloc, whose pages of zeros then take no memory.

    It gives the bytes of the other pages, even with nowhere to copy them to."""

def on_gradient(
    expected: dict[int, int],
    arrived: list[Any],
    room: list[int],
    is_grad_enabled: Callable[[], bool],
    otherwise: Callable[[Any], None],
    param: object,
    /,
) -> None:
    """Moves a parameter from `expected`, which has a size for its id, to `arrived`, and takes that
    size from `room[0]`. If it cannot, or a graph is being built, it calls `otherwise` instead."""

@final
class Library:
    """A liboptim.so. Import PyTorch first, so that the two share an OpenMP runtime."""

    def __new__(cls, path: str | PathLike[str]) -> Library: ...
    @property
    def path(self) -> str:
        """The file's real path."""
    @property
    def version(self) -> str: ...
    def layout(self, config: _Struct, tensor: _Struct, /) -> _Struct: ...
    def schedule_at(self, schedule: _Struct, step: int, /) -> float: ...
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
    def allocate_pinned(self, size: int, /) -> int: ...
    def release_pinned(self, address: int, size: int, /) -> None: ...
    def add(self, tensor: _Struct, /) -> int:
        """Gives the tensor's id."""
    def remove(self, id: int, /) -> None: ...
    def resize(self, id: int, rows: _Struct, state: _Struct, /) -> None: ...
    def add_group(self, config: _Struct, /) -> None: ...
    def set_config(self, group: int, config: _Struct, /) -> None: ...
    def get_config(self, group: int, /) -> _Struct: ...
    def set_lr_multiplier(self, multiplier: float, /) -> None: ...
    def get_lr_multiplier(self) -> float: ...
    def set_step_options(self, options: _Struct, /) -> None: ...
    def set_group(self, id: int, group: int, /) -> None: ...
    def set_lr_scale(self, id: int, lr_scale: float, /) -> None: ...
    def set_grad(self, id: int, address: int, /) -> None: ...
    def set_rows(self, id: int, rows: _Struct, /) -> None:
        """The indices have 64 bits."""
    def set_pass_count(self, id: int, passes: int, /) -> None: ...
    def accumulate(self, id: int, address: int, passes: int, /) -> None:
        """Adds that gradient to a sum of so many passes, and leaves the tensor with none set."""
    def prepare(self) -> None: ...
    def accumulate_all(self) -> None: ...
    def step(self) -> None: ...
    def measure(self, measurement: int, ids: bytes | None = None, /) -> None:
        """Measures the gradients of these 64-bit ids, or all, into an optim_measurement."""
    def apply(self, measurement: int | None, ids: bytes | None = None, /) -> None: ...
    def report(self) -> _Struct: ...
    def keep_grad_norms(self, keep: bool, /) -> None: ...
    def get_grad_norms(self, ids: bytes, norms: int, overflowed: int, /) -> None:
        """Fills arrays of doubles and of bools in host memory."""
    def memory(self) -> dict[str, int]: ...
    def read_state(self, id: int, field: str, count: int, values: int, /) -> None:
        """Copies the first `count` elements of a field such as "moment1" to host memory."""
    def write_state(self, id: int, field: str, count: int, values: int, /) -> None: ...
    def get_step_count(self, id: int, /) -> int: ...
    def set_step_count(self, id: int, steps: int, /) -> None: ...
    def use_ema(self, use: bool, /) -> None: ...
    def save(self, path: bytes, weights: bool, metadata: tuple[str, ...], /) -> None:
        """`metadata` has all keys, and then their values."""
    def load(
        self, path: bytes, options: _Struct, metadata: dict[str, str], left_out: dict[str, str], /
    ) -> None:
        """Fills the two dicts."""

@final
class Arrays:
    """Runs an optimizer over arrays that speak DLPack. Its tensors must have names."""

    def __new__(cls, optimizer: Optimizer, device: tuple[str, int], /) -> Arrays: ...
    @staticmethod
    def describe(array: object, name: str, /) -> tuple[tuple[str, int], str, tuple[int, ...], int]:
        """The device, dtype, shape and address of an array that can be weights."""
    def call(
        self,
        function: Callable[[], _Result],
        arrays: tuple[object, ...],
        gradients: tuple[object, ...] = ...,
        /,
    ) -> _Result:
        """Calls it while each tensor points at the array and the gradient at its id. An array is
        None if its tensor is gone. A gradient may be None, or a pair of indices and rows."""

class Block:
    """A context manager that ends even if a signal's handler raises while it begins or ends.

    Leaving calls `check(has_raised)` once, and then `end()` until that returns. So does a `begin()`
    that raises, without the check. The first exception is the one that is raised.
    """

    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...

@final
class Table:
    """A slot for each parameter that an optimizer's groups list. It keeps no tensor alive."""

    def __new__(
        cls,
        exchange_api: object,
        record_layout: tuple[int, ...] | None,
        tensor: type,
        parameter: type,
        stored: type,
        describe: Callable[[Any], tuple[int, int]],
        describe_rows: Callable[[Any], tuple[int, _Struct]],
        state_keys: tuple[str, ...],
        group_keys: tuple[str, ...],
        version_name: str,
        /,
    ) -> Table:
        """Tensors of the first two types are read through `Tensor.__dlpack_c_exchange_api__`, if
        there is one. `describe` gives the signature and the address of anything else. With
        `record_layout`, neither is asked again about a tensor just like an earlier one."""
    def lay_out(self, params: list[Any], groups: list[int], /) -> None:
        """Gives each slot its parameter and its group. Slots go on watching what they did."""
    def watch(
        self,
        slot: int,
        plan: Optimizer,
        id: int,
        param: object,
        state: dict[str, Any],
        state_index: int,
        followed_step: int = ...,
        typecode: str = ...,
        /,
    ) -> None:
        """Notes the weights and state as they are. `state_index` is a guess at the state's place
        among all. `followed_step` is a count's host address."""
    def kinds(self, params: list[Any], state: object, slots: list[int], /) -> dict[int, int]:
        """For the slots whose weights, gradient and state are plain, flat and of one shape:
        a hash of their keys, dtypes and devices, and of their size's highest bit."""
    def versions(self, params: list[Any], state: object, slots: list[int], /) -> list[int]:
        """For each, a hash that changes when it or its state is written or replaced. `slots` has
        guesses at theirs, which only save time."""
    def places(self, params: list[Any], /) -> int:
        """A hash of which tensors they are, and of where and how they lie in memory."""
    def perhaps_shared(self, params: list[Any], /) -> list[Any]:
        """Leaves out tensors that are certainly the only user of their storage."""
    def watch_averages(self, key: str, /) -> None:
        """From now on, a slot with this key of state needs a plan even without a gradient, and has
        changed if that tensor has been written."""
    def ids_in(self, plan: Optimizer, slots: list[int], /) -> bytes:
        """The 64-bit ids of those of the slots that it has."""
    def forget(self, slot: int, /) -> None: ...
    def bind_gradient(self, slot: int, param: object, sparse: bool = False, /) -> None:
        """Gives its plan the gradient, which must fit where it lies. From now on, `scan` binds
        those that have the same signature."""
    def add_alike(
        self,
        params: list[Any],
        state: object,
        alike: list[Any],
        counts: list[int],
        ids: list[int],
        /,
    ) -> None:
        """Gives each `Alike` its state if it has none, adds it to its example's plan, and does as
        `watch` and `bind_gradient` do. `counts` has an address for each one's step count. It
        appends their ids, and after an error another call goes on from there."""
    def scan(
        self, groups: list[dict[str, Any]], state: object, /
    ) -> tuple[list[Any], list[int], list[int]] | None:
        """None unless the groups are as laid out. Otherwise the parameters with a gradient, the
        slots that have changed or need a plan, and those whose gradient it did not bind."""
    def scan_slots(
        self, params: list[Any], state: object, slots: list[int], /
    ) -> tuple[list[Any], list[int], list[int]] | None:
        """The same for some slots. `params` has the parameter of every slot."""
    def count_followed_steps(self, plan: Optimizer, slots: list[int] | None, /) -> None:
        """Adds 1 to those, of these slots or of all, that had a gradient in their last scan."""
    def settings(self, groups: list[dict[str, Any]], /) -> int:
        """A hash of the values of `group_keys`. It is 0 if one is an object, such as a tensor."""
    def follow_schedules(self, groups: list[dict[str, Any]], plan: Optimizer, /) -> bool:
        """Gives it lr and betas. False if one is no float from 0 up, or is read on the device,
        or if beta1 has crossed SLOW_BETA1."""
    def step_if_unchanged(
        self, groups: list[dict[str, Any]], state: object, plan: Optimizer, settings: int, /
    ) -> list[Any] | None:
        """If the settings have that hash and a scan finds nothing, it updates the plan at the
        groups' lr and betas, and counts the followed steps and the writes to the weights. It gives
        the parameters whose writes it could not count. Otherwise it gives None, and may have set
        lr and the betas."""
