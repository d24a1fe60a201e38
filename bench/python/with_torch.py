"""The implementations over PyTorch's tensors: liboptim's C API, and any PyTorch optimizer."""

from collections.abc import Iterable, Iterator, Sequence
from pkgutil import resolve_name

import torch
from torch import Tensor

from implementation import Array, Implementation, Rows
from liboptim._library import packaged_library
from liboptim.torch._state.stored import backing_of
from workloads import WEIGHT_DECAY, Case

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
STATE_KEYS = {"moment1": "exp_avg", "moment2": "exp_avg_sq", "moment2_max": "max_exp_avg_sq"}

set_threads, new_tensor = torch.set_num_threads, torch.tensor


class Model:
    """Weights and gradients. When sparse, the one gradient has the values of the listed rows."""

    def __init__(self, case: Case, weights: Iterable[Tensor], grads: Iterable[Tensor]) -> None:
        self.case, self.weights, self.grads = case, list(weights), list(grads)

    def copy(self, case: Case, share_grads: bool = False) -> "Model":
        """Gradients that nothing writes may be shared, if their dtype fits."""
        dtype = DTYPES[case.dtype]
        grads = [grad.to(dtype, copy=not share_grads) for grad in self.grads]
        model = Model(case, (weights.to(dtype, copy=True) for weights in self.weights), grads)
        model.load(self.grads)
        return model

    def load(self, grads: Sequence[Array], rows: Rows | None = None) -> None:
        """As a backward pass would leave them."""
        if rows:
            table = self.weights[0]
            self.rows = torch.tensor(rows, device=table.device)
        if grads[0] is not self.grads[0]:
            torch._foreach_copy_(self.grads, [*map(torch.as_tensor, grads)])
        if self.case.loss_scale != 1:
            torch._foreach_mul_(self.grads, self.case.loss_scale)
        if rows:
            parts = self.rows[None], self.grads[0], table.shape
            table.grad = torch.sparse_coo_tensor(*parts, check_invariants=False)


class FromC(Implementation):
    """A dense step is one call into the library, and a sparse one is two."""

    def __init__(self, model: Model) -> None:
        self.model, case, device = model, model.case, model.weights[0].device
        context: dict[str, object] = {"threads": torch.get_num_threads()}
        if device.type == "cuda":
            stream = torch.cuda.current_stream().cuda_stream
            context = {"backend": "cuda", "device": device.index, "stream": stream}
        moments = "full" if case.moments == "f32" else case.moments
        config: dict[str, object] = dict.fromkeys(["moment1_format", "moment2_format"], moments)
        config |= {"master_format": case.master, "amsgrad": case.amsgrad, "offload": case.offload}
        config["ema_decay"] = case.ema
        as_sparse_adam = {"weight_decay": 0, "eps_before_correction": True}
        config |= as_sparse_adam if case.sparse else {"weight_decay": WEIGHT_DECAY}
        self.optimizer = packaged_library().create_optimizer(context, config)

        for weights, grad in zip(model.weights, model.grads, strict=True):
            tensor = {"data": weights.data_ptr(), "count": weights.numel(), "dtype": case.dtype}
            lazy = {"sparsity": "sparse_lazy", "row_width": weights.shape[-1]}
            self.optimizer.add(tensor | (lazy if case.sparse else {"grad": grad.data_ptr()}))
        options = {"max_grad_norm": case.max_norm, "zero_grad": case.zero_grad}
        if case.loss_scale != 1:
            self.loss_scale = torch.tensor(case.loss_scale, dtype=torch.float32, device=device)
            options |= {"loss_scale": self.loss_scale.data_ptr(), "check_finite": True}
        self.optimizer.set_step_options(options)

    def step(self) -> None:
        if self.model.case.sparse:
            rows, values = self.model.rows, self.model.grads[0]
            addresses = {"indices": rows.data_ptr(), "values": values.data_ptr()}
            self.optimizer.set_rows(0, addresses | {"count": len(rows)})
        self.optimizer.step()

    def read_state(self, name: str, tensor: int) -> Tensor:
        values = torch.empty(self.model.weights[tensor].shape)
        self.optimizer.read_state(tensor, name, values.numel(), values.data_ptr())
        return values

    def state_bytes(self) -> int:
        memory = self.optimizer.memory()
        return memory["total"] - memory["overhead"]


def plain_tensors(value: object) -> Iterator[Tensor]:
    """torchao's moments are subclasses that wrap several, and the drop-in's may wrap one."""
    if hasattr(value, "__tensor_flatten__"):
        yield from (getattr(value, name) for name in value.__tensor_flatten__()[0])
    elif isinstance(value, Tensor):
        yield backing_of(value)


class TorchOptimizer(Implementation):
    """`kind` names a class, whose package is imported only now. If the case clips, and the
    optimizer has not been told to, clip_grad_norm_ comes before each step."""

    def __init__(self, model: Model, kind: str = "torch.optim:AdamW", **options: object) -> None:
        self.model, case = model, model.case
        self.clips_first = case.max_norm and "max_grad_norm" not in options
        if not case.sparse:
            options |= {"weight_decay": WEIGHT_DECAY} | ({"amsgrad": True} if case.amsgrad else {})
            for weights, grad in zip(model.weights, model.grads, strict=True):
                weights.requires_grad_().grad = grad
        self.optimizer = resolve_name(kind)(model.weights, **options)

    def step(self) -> None:
        if self.clips_first:
            torch.nn.utils.clip_grad_norm_(self.model.weights, self.model.case.max_norm)
        self.optimizer.step()

    def read_state(self, name: str, tensor: int) -> Tensor:
        stored = self.optimizer.state[self.model.weights[tensor]][STATE_KEYS[name]]
        if self.model.case.moments != "8bit":
            return stored
        if hasattr(self.optimizer, "state_dict_for_torch"):
            return self.optimizer.state_dict_for_torch()["state"][tensor][STATE_KEYS[name]]
        return stored.dequantize()

    def state_bytes(self) -> int:
        """Code tables that tensors share count once."""
        values = (value for state in self.optimizer.state.values() for value in state.values())
        return sum({x.data_ptr(): x.nbytes for v in values for x in plain_tensors(v)}.values())


def pytorch_best(model: Model) -> TorchOptimizer:
    if model.case.sparse:
        return TorchOptimizer(model, "torch.optim:SparseAdam")
    return TorchOptimizer(model, fused=True)


def drop_in(model: Model) -> TorchOptimizer:
    case = model.case
    kind = "liboptim.torch:SparseAdam" if case.sparse else "liboptim.torch:AdamW"
    formats = {"master": case.master, "moments": case.moments, "offload": case.offload}
    limit, ema = case.max_norm or None, case.ema or None
    return TorchOptimizer(model, kind, max_grad_norm=limit, ema=ema, **formats)


class Bitsandbytes(TorchOptimizer):
    BLOCK_ELEMENTS = 256

    def read_state(self, name: str, tensor: int) -> Tensor:
        state, which = self.optimizer.state[self.model.weights[tensor]], name.removeprefix("moment")
        stored = state[f"state{which}"]
        if stored.dtype != torch.uint8:
            return stored
        scales = state[f"absmax{which}"].repeat_interleave(self.BLOCK_ELEMENTS)
        return state[f"qmap{which}"][stored.long()] * scales[: len(stored)]
