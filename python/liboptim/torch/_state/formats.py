"""The tensors that hold each format of state. A tensor's dtype tells its format."""

from collections.abc import Callable

import torch
from torch import Tensor

from liboptim._C import STATE_FIELDS, Optimizer
from liboptim.torch._backend import Struct, context_for, library
from liboptim.torch._memory import Order, as_flat, dtype_name, empty_flat, full_dtype, zeroed
from liboptim.torch._state.blocks import BLOCK_ELEMENTS, Blocks, count_of, places

# 8-bit moments are stored as a flat run of codes and bases. All other state has the weights' shape.
PACKED = torch.uint8

# By the library's name for the format.
COMPACT_MOMENTS = {"bf16": torch.bfloat16, "8bit": PACKED}
MASTERS = {"f32": torch.float32, "split16": torch.int16, "split8": torch.int8}
STOCHASTIC_MASTER = "f32_stochastic"  # the one format that a dtype does not tell
MASTERS[STOCHASTIC_MASTER] = torch.float32
_DTYPES = COMPACT_MOMENTS | MASTERS

# State that has the format of other state, and starts from that if it is turned on in mid-run.
DERIVED_FROM = {"max_exp_avg_sq": "exp_avg_sq"}


def state_dtypes(layout: Struct, weights: torch.dtype) -> dict[str, torch.dtype]:
    """The key and the dtype of each buffer that an optim_layout calls for."""
    full = full_dtype(weights)
    return {
        key: _DTYPES.get(layout.get(_format_field(key), "full"), full)
        for key, field in STATE_FIELDS.items()
        if layout[f"{field}_bytes"]
    }


def _format_field(key: str) -> str:
    return f"{STATE_FIELDS[DERIVED_FROM.get(key, key)]}_format"


def zeros(weights: Tensor, order: Order, dtype: torch.dtype, spares_pages: bool = False) -> Tensor:
    if dtype != PACKED:
        return zeroed(empty_flat(weights, order, dtype), spares_pages)
    fresh = torch.empty(packed_bytes(weights.shape), dtype=PACKED, device=weights.device)
    return zeroed(fresh, spares_pages)


def packed_bytes(shape: torch.Size) -> int:
    layout = library.layout({}, {"count": shape.numel(), "moment1_format": "8bit"})
    return int(layout["moment1_bytes"])


def parts_of(stored: Tensor, count: int, blocks: Blocks) -> list[tuple[Tensor, slice | Tensor]]:
    """The codes and the bases of a packed moment, each with the places of these blocks in it.

    What lies there, end to end, is a packed moment of just those blocks.
    """
    bases = count_of(count)
    codes = len(stored) - bases
    width = packed_bytes(torch.Size([BLOCK_ELEMENTS])) - 1
    return [
        (stored[:codes], places(blocks, width, codes)),
        (stored[codes:], places(blocks, 1, bases)),
    ]


def decode(
    key: str, stored: Tensor, weights: Tensor, order: Order, factor: float, name: str | None = None
) -> Tensor:
    """The values of encoded state, as f32 on the CPU. Packed state must be in `order`.

    `name` is that of the format, if the dtype does not tell it.
    """
    stored = stored.cpu()
    stored = stored.contiguous() if stored.dtype == PACKED else as_flat(stored, order, stored.dtype)
    weights = as_flat(weights.cpu(), order, weights.dtype)
    values = empty_flat(weights, order, torch.float32)
    _transfer(Optimizer.read_state, key, stored, weights, values, factor, name)
    return values


def encode(
    key: str, values: Tensor, weights: Tensor, order: Order, dtype: torch.dtype, factor: float
) -> Tensor:
    """Encoding a master sets the weights too, since formats round a tie differently."""
    on_host = as_flat(weights.cpu(), order, weights.dtype)
    stored = zeros(on_host, order, dtype)
    values = as_flat(values.cpu(), order, torch.float32)
    _transfer(Optimizer.write_state, key, stored, on_host, values, factor)
    if key == "master":
        weights.copy_(on_host)
    return stored.to(weights.device)


def _transfer(
    method: Callable[..., None],
    key: str,
    stored: Tensor,
    weights: Tensor,
    values: Tensor,
    factor: float,
    name: str | None = None,
) -> None:
    """Runs read_state or write_state on a plan made for this one buffer."""
    field, count = STATE_FIELDS[key], weights.numel()
    # A plan wants a whole set of state, though it will not touch the rest.
    buffers = {
        "moment1": torch.empty_like(values),
        "moment2": torch.empty_like(values),
        "step": torch.zeros(1, dtype=torch.int64, device="cpu"),
        "factors": torch.full((2,), factor, dtype=torch.float64, device="cpu"),
        "data": weights,
        field: stored,
    }
    tensor: Struct = {each: buffer.data_ptr() for each, buffer in buffers.items()}
    tensor |= {"count": count, "dtype": dtype_name(weights.dtype), "master_format": "none"}
    formats = MASTERS if key == "master" else COMPACT_MOMENTS
    tensor[f"{field}_format"] = name or next(x for x in formats if formats[x] == stored.dtype)
    plan = library.create_plan(context_for(weights.device), [{}], [tensor])
    method(plan, 0, field, count, values.data_ptr())
