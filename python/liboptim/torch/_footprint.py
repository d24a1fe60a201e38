"""optim-footprint for a live model, which it is shown as the header of a safetensors file."""

import json
import struct
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from liboptim import _programs
from liboptim.torch import _internals, _memory, _shards


def footprint(
    model: Module,
    *,
    fit: str | float | None = None,
    dtype: torch.dtype | None = None,
    master: str | None = None,
    moments: str | tuple[str, str] | None = None,
    gradients: str | None = None,
    beta1: float | None = None,
    ranks: int | None = None,
    ema: bool = False,
    offload: bool = False,
    in_backward: bool = False,
) -> None:
    """Prints the bytes that it takes to train a model, which may be on the meta device.

    The keywords are the options of optim-footprint. With `fit`, such as "24GB" or a number of
    bytes, it prints the most exact keywords for AdamW that fit, in place of the tables.
    """
    if not isinstance(model, Module):
        raise TypeError(f"footprint() needs a torch.nn.Module, not a {type(model).__name__}")
    params = _parameters_of(model)
    if not any(x.requires_grad and x.numel() for x in params):
        raise ValueError("the model has no parameter that requires a gradient")
    values = {
        "fit": f"{fit:.0f}B" if isinstance(fit, int | float) else fit,
        "dtype": _memory.dtype_name(dtype) if isinstance(dtype, torch.dtype) else dtype,
        "master": None if master == "auto" else master,
        "moments": ",".join(moments) if isinstance(moments, tuple | list) else moments,
        "gradients": gradients,
        "beta1": beta1,
        "ranks": ranks,
    }
    flags = {"ema": ema, "offload": offload, "in-backward": in_backward}
    options = [f"--{name}={value}" for name, value in values.items() if value is not None]
    options += [f"--{name}" for name, is_set in flags.items() if is_set]
    print(_run([*options, "--include=trained.*"], _header_of(params)), end="")


def _parameters_of(model: Module) -> list[Parameter]:
    """load_state_dict(assign=True) turns a tied parameter into two with the same memory."""
    kept, seen = [], set()
    for param in sorted(model.parameters(), key=lambda x: not x.requires_grad):
        place: object = id(param)
        if param.layout == torch.strided and not _internals.is_wrapper(param):
            place = (*_internals.storage_ids([param]), param.storage_offset(), param.nbytes)
        if param.requires_grad or place not in seen:
            kept.append(param)
        seen.add(place)
    return kept


def _stored_bytes(tensor: Tensor) -> int:
    """A quantized tensor may show a float dtype, and keep its codes and scales inside."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return tensor.numel() * tensor.element_size()
    return sum(_stored_bytes(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])


def _header_of(params: list[Parameter]) -> bytes:
    entries: dict[str, Any] = {}
    end = 0
    for index, param in enumerate(params):
        shard = _shards.local(param)
        plain = shard.numel() * shard.element_size()
        size = plain if param.requires_grad else _stored_bytes(shard)
        if not param.requires_grad and (size != plain or not _memory.is_supported(param.dtype)):
            dtype = "PACKED"
        elif param.is_complex() and _memory.is_supported(param.dtype):
            dtype = f"C{8 * param.element_size()}"
        else:
            dtype = _memory.dtype_name(param.dtype).upper()
        name = f"{'trained' if param.requires_grad else 'frozen'}.{index}"
        entries[name] = {
            "dtype": dtype,
            "shape": [shard.numel()],
            "data_offsets": [end, end + size],
        }
        end += size
    text = json.dumps(entries).encode()
    return struct.pack("<Q", len(text)) + text


def _run(options: list[str], header: bytes) -> str:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        path.write_bytes(header)
        ended = _programs.run_apart("footprint", *options, str(path))
    if ended.returncode:
        raise (ValueError if ended.returncode == 2 else RuntimeError)(ended.stderr.strip())
    return ended.stdout
