"""The tensors that hold each format of state, and the library's calls that code them."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from liboptim._C import STATE_FIELDS, Optimizer
from liboptim.torch._backend import Struct, context_for, library, with_room
from liboptim.torch._memory import Order, as_flat, dtype_name, empty_flat, full_dtype
from liboptim.torch._state.blocks import BLOCK_ELEMENTS, Blocks, count_of, places

MOMENTS = M, V, MAXIMUM = "exp_avg", "exp_avg_sq", "max_exp_avg_sq"

# Formats go by the library's names. A moment in blocks is packed: it is stored as a flat run of
# bytes, with a name beside it. So is a v in whose units m is coded, since m must follow its edits.
PACKED = torch.uint8
Names = dict[str, str]  # of the formats of a parameter's packed moments, by their keys
_IN_UNITS_OF_V, _WITH_MAXIMUM = ("4bit", "8bit_linear"), "8bit_amsgrad"
IN_BLOCKS = ("8bit", *_IN_UNITS_OF_V, _WITH_MAXIMUM)

# All other state has the weights' shape, and a dtype that tells its format.
MASTERS = {"f32": torch.float32, "split16": torch.int16, "split8": torch.int8}
STOCHASTIC_MASTER = "f32_stochastic"  # the one format that a dtype does not tell
MASTERS[STOCHASTIC_MASTER] = torch.float32
_DTYPES = {"bf16": torch.bfloat16} | MASTERS

# State that has the format of other state, and starts from that if it is turned on in mid-run.
DERIVED_FROM = {MAXIMUM: V}


def state_dtypes(layout: Struct, weights: torch.dtype) -> dict[str, torch.dtype]:
    """The key and the dtype of each buffer that an optim_layout calls for."""
    full, packed = full_dtype(weights), packed_names(layout)
    return {
        key: PACKED if key in packed else _DTYPES.get(layout.get(_format_field(key), ""), full)
        for key, field in STATE_FIELDS.items()
        if layout[f"{field}_bytes"]
    }


def _format_field(key: str) -> str:
    return f"{STATE_FIELDS[DERIVED_FROM.get(key, key)]}_format"


def packed_names(layout: Struct) -> Names:
    first, second = layout["moment1_format"], layout["moment2_format"]
    names = {M: first} if first in IN_BLOCKS else {}
    if second in IN_BLOCKS or first in _IN_UNITS_OF_V:
        names[V] = second
    return names | {MAXIMUM: second} if second == _WITH_MAXIMUM else names


def is_m_in_units_of_v(names: Names) -> bool:
    return names.get(M) in _IN_UNITS_OF_V


def needed_for(names: Names, key: str) -> list[str]:
    """The moments whose bytes it takes to decode one."""
    if key != M:
        return [V, MAXIMUM] if names.get(key) == _WITH_MAXIMUM else [key]
    return [M, *needed_for(names, V)] if is_m_in_units_of_v(names) else [M]


def coded_together(names: Names) -> list[list[str]]:
    sets: list[list[str]] = []
    for key in MOMENTS:
        if key in names and not any(key in keys for keys in sets):
            sets.append(needed_for(names, key))
    return sets


def packed_bytes(key: str, name: str, count: int) -> int:
    config = {"amsgrad": key == MAXIMUM or name == _WITH_MAXIMUM}
    layout = library.layout(config, {"count": count, _format_field(key): name})
    return int(layout[f"{STATE_FIELDS[key]}_bytes"])


@cache
def _bytes_of_a_block(key: str, name: str) -> tuple[int, int]:
    """Of its codes, which are an even number, and of its base."""
    pairs, base = divmod(packed_bytes(key, name, BLOCK_ELEMENTS), 2)
    return 2 * pairs, base


def parts_of(
    key: str, name: str, stored: Tensor, count: int, blocks: Blocks
) -> list[tuple[Tensor, slice | Tensor]]:
    """The codes and any bases of a packed moment, each with the places of these blocks in it.

    What lies there, end to end, is a packed moment of just those blocks.
    """
    width, base = _bytes_of_a_block(key, name)
    bases = base * count_of(count)
    codes = len(stored) - bases
    of_bases = [(stored[codes:], places(blocks, 1, bases))] if base else []
    return [(stored[:codes], places(blocks, width, codes)), *of_bases]


def empty_moments(names: Names, count: int, device: torch.device | str) -> dict[str, Tensor]:
    sizes = {key: packed_bytes(key, name, count) for key, name in names.items()}
    return {key: torch.empty(size, dtype=PACKED, device=device) for key, size in sizes.items()}


class _Codec:
    """A plan made for some packed moments alone, on the device that holds them."""

    def __init__(
        self, names: Names, stored: dict[str, Tensor], count: int, factors: Tensor | None = None
    ) -> None:
        self.device = device = next(iter(stored.values())).device
        # A plan wants weights, a count and a v, though nothing will look at them.
        self._spare = {} if V in stored else {V: names[MAXIMUM] if MAXIMUM in stored else "8bit"}
        self._buffers = self.buffers(stored, count)
        self._buffers["step"] = torch.zeros((), dtype=torch.int64, device=device)
        given = torch.ones(2, dtype=torch.float64, device=device) if factors is None else factors
        self._buffers["factors"] = given.to(device).contiguous()
        tensor: Struct = {"count": count, "dtype": "bf16", "master_format": "none"}
        tensor["moment1_format"] = names[M] if M in stored else "none"
        tensor["moment2_format"] = (names | self._spare)[V]
        tensor |= _addresses(self._buffers)
        config = {"beta1": 0.0, "amsgrad": MAXIMUM in stored}
        self.plan = with_room(device, library.create_plan, context_for(device), [config], [tensor])

    def buffers(self, stored: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        """As fields of optim_tensor."""
        moments = stored | empty_moments(self._spare, count, self.device)
        weights = torch.empty(count, dtype=torch.bfloat16, device=self.device)
        return {STATE_FIELDS[key]: x for key, x in moments.items()} | {"data": weights}


def _addresses(buffers: dict[str, Tensor]) -> Struct:
    return {field: buffer.data_ptr() for field, buffer in buffers.items()}


def decode(
    key: str, names: Names, stored: dict[str, Tensor], count: int, factors: Tensor | None
) -> Tensor:
    """One moment's values, flat and in f32, from bytes on the host."""
    values = torch.empty(count, dtype=torch.float32, device="cpu")
    codec = _Codec(names, stored, count, factors)
    codec.plan.read_state(0, STATE_FIELDS[key], count, values.data_ptr())
    return values


def encode(names: Names, values: dict[str, Tensor], factors: Tensor | None) -> dict[str, Tensor]:
    """The reverse, for whole sets of those that are coded together."""
    count = len(next(iter(values.values())))
    stored = empty_moments({key: names[key] for key in values}, count, "cpu")
    codec = _Codec(names, {key: x.zero_() for key, x in stored.items()}, count, factors)
    # Each finds its unit in place, and so is rounded only once.
    for key in sorted(values, key=MOMENTS.index, reverse=True):
        codec.plan.write_state(0, STATE_FIELDS[key], count, values[key].data_ptr())
    return stored


def gather_rows(
    names: Names, stored: dict[str, Tensor], count: int, shape: torch.Size, sources: Tensor
) -> dict[str, Tensor]:
    """Packed moments of that shape, whose row i was row sources[i]."""
    codec = _Codec(names, stored, count)
    fresh, sources = empty_moments(names, shape.numel(), codec.device), sources.to(codec.device)
    buffers = codec.buffers(fresh, shape.numel())
    rows = _addresses({"data": buffers["data"], "sources": sources})
    rows |= {"row_count": shape[0], "row_width": shape[1:].numel()}
    with_room(codec.device, codec.plan.resize, 0, rows, _addresses(buffers))
    return fresh


def decode_master(stored: Tensor, weights: Tensor, order: Order, name: str | None) -> Tensor:
    """As f32 on the CPU. `name` is that of the format, if the dtype does not tell it."""
    stored = as_flat(stored.cpu(), order, stored.dtype)
    weights = as_flat(weights.cpu(), order, weights.dtype)
    values = empty_flat(weights, order, torch.float32)
    _transfer_master(Optimizer.read_state, stored, weights, values, name)
    return values


def encode_master(values: Tensor, weights: Tensor, order: Order, dtype: torch.dtype) -> Tensor:
    """It sets the weights too, since formats round a tie differently."""
    on_host = as_flat(weights.cpu(), order, weights.dtype)
    stored = empty_flat(on_host, order, dtype).zero_()
    values = as_flat(values.cpu(), order, torch.float32)
    _transfer_master(Optimizer.write_state, stored, on_host, values, None)
    weights.copy_(on_host)
    return stored.to(weights.device)


def _transfer_master(
    method: Callable[..., None], stored: Tensor, weights: Tensor, values: Tensor, name: str | None
) -> None:
    """Runs read_state or write_state on a plan made for this one buffer."""
    buffers = {"data": weights, "master": stored, "moment2": torch.empty_like(values)}
    buffers["step"] = torch.zeros(1, dtype=torch.int64, device="cpu")
    tensor: Struct = {"count": weights.numel(), "dtype": dtype_name(weights.dtype)}
    tensor["master_format"] = name or next(x for x in MASTERS if MASTERS[x] == stored.dtype)
    tensor |= {"moment1_format": "none", **_addresses(buffers)}
    plan = library.create_plan(context_for(weights.device), [{"beta1": 0.0}], [tensor])
    method(plan, 0, "master", weights.numel(), values.data_ptr())
