"""One parameter as a plan sees it."""

import ctypes

import torch
from torch import Tensor

from liboptim.torch import _formats, _memory, _shards
from liboptim.torch._gradients import Kind, kind_of
from liboptim.torch._handle import library
from liboptim.torch._settings import Structure
from liboptim.torch._state import State, conform


class Member:
    def __init__(
        self,
        param: Tensor,
        state: State,
        *,
        position: int,
        group: int,
        config: ctypes.Structure,
        structure: Structure,
    ) -> None:
        """`position` counts the optimizer's parameters, and keys the rounding noise."""
        if param.layout != torch.strided:
            raise RuntimeError(f"liboptim does not support parameters of layout {param.layout}")
        dtype = _memory.dtype_code(param.dtype)
        self.param, self.state, self.structure = param, state, structure
        self._position, self._group = position, group
        grad = param.grad
        self.kind = Kind(param.dtype, 0) if grad is None else kind_of(grad, param, structure)
        self.weights = _shards.local(param).detach()
        self.order = (_memory.row_major if self.kind.row_width else _memory.order_of)(self.weights)

        # Weights that are strided or misaligned are stepped in a flat copy.
        self.flat = _memory.as_flat(self.weights, self.order, self.weights.dtype)
        self.is_staged = self.flat is not self.weights

        # Formats follow the whole parameter's size, so that all of its shards agree. Complex state
        # has no compact dtype, so it counts as too small for one.
        count = 0 if param.is_complex() else param.numel()
        self._layout = _formats.layout_of(config, count=count, dtype=dtype)
        self._dtypes = self._state_dtypes()
        if _shards.is_distributed(param) and _formats.PACKED in self._dtypes.values():
            raise RuntimeError("liboptim does not support moments='8bit' for a DTensor; use 'bf16'")
        conform(state, param, self.order, self._dtypes)

    def _state_dtypes(self) -> dict[str, torch.dtype]:
        full = _memory.full_dtype(self.param.dtype)
        dtypes = {
            "exp_avg": _formats.COMPACT_MOMENTS.get(self._layout.moment1_format, full),
            "exp_avg_sq": _formats.COMPACT_MOMENTS.get(self._layout.moment2_format, full),
        }
        if self.structure.amsgrad:
            dtypes["max_exp_avg_sq"] = dtypes["exp_avg_sq"]
        if self._layout.master_format in _formats.MASTERS:
            dtypes["master"] = _formats.MASTERS[self._layout.master_format]
        return dtypes

    def buffers(self) -> dict[str, Tensor]:
        """The state that a step writes, by its field in optim_tensor."""
        moments = {_formats.FIELDS[key]: self.state[key] for key in self._dtypes}
        return {"step": self.state["step"], **moments}

    def describe(self) -> ctypes.Structure:
        sparse = "sparse_lazy" if self.structure.lazy else "sparse"
        return library.struct(
            "optim_tensor",
            # The name keys the rounding noise, so a saved run depends on it.
            name=f"parameter {self._position}".encode(),
            data=self.flat.data_ptr(),
            count=self.flat.numel() * _memory.reals_per_element(self.flat),
            group=self._group,
            dtype=_memory.dtype_code(self.flat.dtype),
            grad_dtype=_memory.dtype_code(self.kind.dtype),
            moment1_format=self._layout.moment1_format,
            moment2_format=self._layout.moment2_format,
            # Shards get noise of their own, and replicas the same.
            first_element=_shards.shard_number(self.param) * self.param.numel(),
            sparsity=library.constant(sparse if self.kind.row_width else "dense"),
            row_width=self.kind.row_width,
            **{field: _shards.local(buffer).data_ptr() for field, buffer in self.buffers().items()},
        )
