"""liboptim, through its C API and through the drop-in."""

import torch

from contenders import read_liboptim, read_torch
from liboptim._native import packaged_library
from liboptim.torch import AdamW, SparseAdam
from optimizer import Optimizer
from peers.setups import Setup, Values
from peers.with_torch import Model as Model
from peers.with_torch import TorchContender, adamw_options


class FromC:
    """A dense step is one call through ctypes, and a sparse one is two."""

    def __init__(self, model: Model, setup: Setup) -> None:
        library = packaged_library()
        self.model, self.sparse = model, setup.event.sparse
        config = adamw_options(setup)
        if setup.event.eight_bit:
            formats = "moment1_format", "moment2_format"
            config |= dict.fromkeys(formats, library.constant("format_8bit"))
        if self.sparse:
            config |= {"weight_decay": 0.0, "eps_before_correction": True}
        self.optimizer = Optimizer(library, config, {"threads": setup.threads})
        for weights, grad in zip(model.weights, model.grads, strict=True):
            if self.sparse:
                lazy = {"sparsity": library.constant("sparse_lazy"), "row_width": weights.shape[1]}
                self.optimizer.add(weights.data_ptr(), None, weights.numel(), **lazy)
            else:
                self.optimizer.add(weights.data_ptr(), grad.data_ptr(), weights.numel())

    def step(self) -> None:
        if self.sparse:
            rows, values = self.model.rows, self.model.grads[0]
            self.optimizer.set_rows(0, rows.data_ptr(), values.data_ptr(), len(rows))
        self.optimizer.step()

    def read(self, buffer: str, tensor: int) -> Values:
        found = weights = self.model.weights[tensor]
        if buffer != "weights":
            found = read_liboptim(self.optimizer, tensor, buffer, weights.numel())
        values: Values = found.view_as(weights).numpy()
        return values

    def state_bytes(self) -> int:
        return self.optimizer.state_bytes()

    def __del__(self) -> None:
        self.optimizer.close()


class DropIn(TorchContender):
    def decode(self, buffer: str, weights: torch.Tensor) -> torch.Tensor:
        decoded = torch.optim.AdamW(self.weights)
        decoded.load_state_dict(self.optimizer.state_dict_for_torch())
        return read_torch(decoded, weights, buffer)


def drop_in(model: Model, setup: Setup) -> TorchContender:
    if setup.event.sparse:
        return TorchContender(model, SparseAdam(model.weights))
    moments = "8bit" if setup.event.eight_bit else "f32"
    return DropIn(model, AdamW(model.weights, moments=moments, **adamw_options(setup)))
