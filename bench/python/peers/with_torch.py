"""The peers that are PyTorch optimizers. A peer's package is imported only in its own process."""

from collections.abc import Iterator, Sequence

import torch

from contenders import read_torch
from peers.setups import Indices, Setup, Values
from workloads import WEIGHT_DECAY


class Model:
    def __init__(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        self.weights = [torch.tensor(values) for values in setup.weights()]
        self.grads = [torch.tensor(values) for values in setup.gradients()]
        if not setup.event.sparse:
            for weights, grad in zip(self.weights, self.grads, strict=True):
                weights.grad = grad

    def load(self, gradients: Sequence[Values]) -> None:
        for grad, values in zip(self.grads, gradients, strict=True):
            grad.copy_(torch.from_numpy(values))

    def load_rows(self, rows: Indices, values: Values) -> None:
        self.rows = torch.tensor(rows)
        self.load([values])
        self.weights[0].grad = torch.sparse_coo_tensor(
            self.rows[None], self.grads[0], self.weights[0].shape, check_invariants=False
        )


def plain_tensors(value: object) -> Iterator[torch.Tensor]:
    """torchao's moments are subclasses that wrap several."""
    if hasattr(value, "__tensor_flatten__"):
        yield from (getattr(value, name) for name in value.__tensor_flatten__()[0])
    elif isinstance(value, torch.Tensor):
        yield value


class TorchContender:
    def __init__(self, model: Model, optimizer: torch.optim.Optimizer) -> None:
        self.weights, self.optimizer = model.weights, optimizer

    def step(self) -> None:
        self.optimizer.step()

    def decode(self, buffer: str, weights: torch.Tensor) -> torch.Tensor:
        return read_torch(self.optimizer, weights, buffer).dequantize()

    def read(self, buffer: str, tensor: int) -> Values:
        values: Values = self.decode(buffer, self.weights[tensor]).numpy()
        return values

    def state_bytes(self) -> int:
        """Code tables that tensors share count once."""
        values = (value for state in self.optimizer.state.values() for value in state.values())
        return sum({x.data_ptr(): x.nbytes for v in values for x in plain_tensors(v)}.values())


def adamw_options(setup: Setup) -> dict[str, float | bool]:
    return {"weight_decay": WEIGHT_DECAY, "amsgrad": setup.event.amsgrad}


def default(model: Model, setup: Setup) -> TorchContender:
    return TorchContender(model, torch.optim.AdamW(model.weights, **adamw_options(setup)))


def fused(model: Model, setup: Setup) -> TorchContender:
    optimizer = torch.optim.AdamW(model.weights, fused=True, **adamw_options(setup))
    return TorchContender(model, optimizer)


def sparse_adam(model: Model, setup: Setup) -> TorchContender:
    return TorchContender(model, torch.optim.SparseAdam(model.weights))


def deepspeed(model: Model, setup: Setup) -> TorchContender:
    """It compiles itself on first use, with -O3 -march=native and this CPU's intrinsics."""
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    return TorchContender(model, DeepSpeedCPUAdam(model.weights, **adamw_options(setup)))


def torchao(model: Model, setup: Setup) -> TorchContender:
    """It runs each tensor's step through torch.compile, once for every size."""
    from torchao.optim import AdamW8bit

    return TorchContender(model, AdamW8bit(model.weights, **adamw_options(setup)))


class Bitsandbytes(TorchContender):
    BLOCK_ELEMENTS = 256

    def __init__(self, model: Model, setup: Setup) -> None:
        from bitsandbytes.optim import AdamW8bit

        super().__init__(model, AdamW8bit(model.weights, **adamw_options(setup)))

    def decode(self, buffer: str, weights: torch.Tensor) -> torch.Tensor:
        if buffer == "weights":
            return weights
        state, which = self.optimizer.state[weights], buffer.removeprefix("moment")
        stored = state[f"state{which}"]
        if stored.dtype != torch.uint8:
            return stored
        scales = state[f"absmax{which}"].repeat_interleave(self.BLOCK_ELEMENTS)
        return state[f"qmap{which}"][stored.long()] * scales[: len(stored)]
