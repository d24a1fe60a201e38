"""The tensors that hold each format of state. A tensor's dtype tells its format."""

import ctypes

import torch
from torch import Tensor

from liboptim.torch._handle import Handle, library
from liboptim.torch._memory import Order, as_flat, dtype_code, empty_flat

# The library's name for each key of state[p].
FIELDS = {
    "exp_avg": "moment1",
    "exp_avg_sq": "moment2",
    "max_exp_avg_sq": "moment2_max",
    "master": "master",
}

# 8-bit moments are a flat run of codes and block bases. All other state has the weights' shape.
PACKED = torch.uint8

COMPACT_MOMENTS = {
    library.constant("format_bf16"): torch.bfloat16,
    library.constant("format_8bit"): PACKED,
}
MASTERS = {
    library.constant("master_f32"): torch.float32,
    library.constant("master_split16"): torch.int16,
    library.constant("master_split8"): torch.int8,
}


def layout_of(config: ctypes.Structure, **tensor: object) -> ctypes.Structure:
    layout = library.struct("optim_layout")
    library.call("optim_get_layout", config, library.struct("optim_tensor", **tensor), layout)
    return layout


def zeros(weights: Tensor, order: Order, dtype: torch.dtype) -> Tensor:
    if dtype != PACKED:
        return empty_flat(weights, order, dtype).zero_()
    return torch.zeros(packed_bytes(weights), dtype=PACKED, device=weights.device)


def packed_bytes(weights: Tensor) -> int:
    config, packed = library.struct("optim_config"), library.constant("format_8bit")
    return int(layout_of(config, count=weights.numel(), moment1_format=packed).moment1_bytes)


def is_encoded(key: str, dtype: torch.dtype) -> bool:
    """Whether it takes the library to make sense of it."""
    return key == "master" or dtype == PACKED


def decode(key: str, stored: Tensor, weights: Tensor, order: Order) -> Tensor:
    """The values of encoded state, as f32 on the CPU. Packed state must be in `order`."""
    stored = stored.cpu()
    stored = stored.contiguous() if stored.dtype == PACKED else as_flat(stored, order, stored.dtype)
    weights = as_flat(weights.cpu(), order, weights.dtype)
    values = empty_flat(weights, order, torch.float32)
    _transfer("optim_read_state", key, stored, weights, values)
    return values


def encode(key: str, values: Tensor, weights: Tensor, order: Order, dtype: torch.dtype) -> Tensor:
    """Encoding a master sets the weights too, since formats round a tie differently."""
    on_host = as_flat(weights.cpu(), order, weights.dtype)
    stored = zeros(on_host, order, dtype)
    values = as_flat(values.cpu(), order, torch.float32)
    _transfer("optim_write_state", key, stored, on_host, values)
    if key == "master":
        weights.copy_(on_host)
    return stored.to(weights.device)


def _transfer(function: str, key: str, stored: Tensor, weights: Tensor, values: Tensor) -> None:
    """Runs optim_read_state or optim_write_state on a plan made for this one buffer."""
    field, count = FIELDS[key], weights.numel()
    # A plan wants a whole set of state, though it will not touch the rest.
    buffers = {
        "moment1": torch.empty_like(values),
        "moment2": torch.empty_like(values),
        "step": torch.zeros(1, dtype=torch.int64, device="cpu"),
        "data": weights,
        field: stored,
    }
    fields = {name: buffer.data_ptr() for name, buffer in buffers.items()}
    fields["master_format"] = library.constant("master_none")
    codes = MASTERS if key == "master" else COMPACT_MOMENTS
    fields[f"{field}_format"] = next(code for code in codes if codes[code] == stored.dtype)
    tensor = library.struct("optim_tensor", count=count, dtype=dtype_code(weights.dtype), **fields)
    plan = Handle(weights.device, [library.struct("optim_config")], [tensor])
    plan.call(function, 0, library.constant(field), 0, count, values.data_ptr())
