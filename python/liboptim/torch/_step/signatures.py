"""A tensor's signature is a hash of all that decides how it lies in memory, but for its address."""

import torch
from torch import Tensor

from liboptim._C import Table
from liboptim.torch import _internals, _shards
from liboptim.torch._backend import Struct
from liboptim.torch._memory import check_storage, is_flat, row_major
from liboptim.torch._settings import GROUP_KEYS
from liboptim.torch._state.conform import STEPPED_KEYS
from liboptim.torch._state.stored import StoredTensor

# Without it, as before PyTorch 2.10, every tensor goes through `describe`.
EXCHANGE_API = getattr(Tensor, "__dlpack_c_exchange_api__", None)
RECORD_LAYOUT = _internals.record_layout()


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
    try:
        if address:
            check_storage(tensor)
    except RuntimeError:
        return 0, 0  # planning raises it again, if the step needs this tensor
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


def describe_rows(grad: Tensor) -> tuple[int, Struct]:
    """The signature and the optim_rows of a sparse gradient that can be used where it lies."""
    if type(grad) is not Tensor or not grad.is_sparse or grad.sparse_dim() != 1:
        return 0, {}
    indices, values = _internals.sparse_parts(grad)
    if not (is_flat(indices, (0, 1)) and is_flat(values, row_major(values))):
        return 0, {}
    return hash((grad.dtype, grad.device, grad.shape)) | 1, rows_struct(indices, values)


def rows_struct(indices: Tensor, values: Tensor) -> Struct:
    return {"indices": indices.data_ptr(), "values": values.data_ptr(), "count": len(values)}


def new_table() -> Table:
    types = Tensor, torch.nn.Parameter, StoredTensor
    hashed = tuple(key for key in GROUP_KEYS if key != "betas")  # which it follows, as it does lr
    names = STEPPED_KEYS, hashed, _internals.VERSION
    return Table(EXCHANGE_API, RECORD_LAYOUT, *types, describe, describe_rows, *names)
