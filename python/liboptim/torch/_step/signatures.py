"""A tensor's signature is a hash of all that decides how it lies in memory, but for its address."""

import torch
from torch import Tensor

from liboptim._C import Table
from liboptim.torch import _internals, _shards
from liboptim.torch._settings import GROUP_KEYS
from liboptim.torch._state.conform import STEPPED_KEYS
from liboptim.torch._state.stored import StoredTensor

# Without it, as before PyTorch 2.10, every tensor goes through `describe`.
EXCHANGE_API = getattr(Tensor, "__dlpack_c_exchange_api__", None)


def describe(tensor: object) -> tuple[int, int]:
    """The signature and the address. The first is 0 for what the library cannot be given."""
    placements = factors = None
    if isinstance(tensor, Tensor) and _shards.is_distributed(tensor):
        placements, tensor = tensor.placements, _shards.local(tensor)
    if isinstance(tensor, StoredTensor):
        factors, tensor = id(tensor.store.factors), tensor.steppable
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        return 0, 0
    address = 0 if _internals.is_wrapper(tensor) else tensor.data_ptr()
    is_aligned = address != 0 and address % tensor.itemsize == 0
    geometry = (
        tensor.dtype,
        tensor.device,
        tensor.shape,
        tensor.stride(),
        tensor.is_conj(),
        tensor.is_neg(),
    )
    return hash((geometry, is_aligned, placements, factors)) | 1, address


def new_table() -> Table:
    return Table(
        EXCHANGE_API, Tensor, torch.nn.Parameter, StoredTensor, describe, STEPPED_KEYS, GROUP_KEYS
    )
