"""PaddlePaddle. Its AdamW has no multi-tensor option, but the fused_adam operator does that job."""

import os
from collections.abc import Iterable, Sequence

import paddle

import liboptim.paddle
from implementation import Array, Implementation, Rows
from workloads import WEIGHT_DECAY, Case

LR, BETA1, BETA2, EPS = 1e-3, 0.9, 0.999, 1e-8

set_threads, new_tensor = paddle.base.core.set_num_threads, paddle.to_tensor


class Model:
    def __init__(self, case: Case, weights: Iterable[Array], grads: Iterable[Array]) -> None:
        self.case = case
        self.weights = [*map(paddle.base.framework.EagerParamBase.from_tensor, weights)]
        if not case.sparse:
            for parameter, grad in zip(self.weights, grads, strict=True):
                parameter._set_grad_ivar(grad)

    def load(self, grads: Sequence[Array], rows: Rows | None) -> None:
        for weights, values in zip(self.weights, grads, strict=True):
            if rows:
                weights.clear_gradient(False)
                found = paddle.nn.functional.embedding(new_tensor(rows), weights, sparse=True)
                found.backward(new_tensor(values))
            else:
                weights.grad.set_value(values)


class DropIn(Implementation):
    def __init__(self, model: Model) -> None:
        self.model, common = model, (LR, BETA1, BETA2, EPS, model.weights, WEIGHT_DECAY)
        threads = int(os.environ["OMP_NUM_THREADS"])
        self.optimizer = liboptim.paddle.AdamW(*common, amsgrad=model.case.amsgrad, threads=threads)

    def step(self) -> None:
        self.optimizer.step()

    def read_state(self, name: str, tensor: int) -> paddle.Tensor:
        return self.optimizer.state_dict()[f"{self.model.weights[tensor].name}_{name}_0"]

    def state_bytes(self) -> int:
        return int(self.optimizer.memory()["total"])


class PaddleOptimizer(Implementation):
    def __init__(self, model: Model) -> None:
        self.model, common = model, (LR, BETA1, BETA2, EPS, model.weights)
        self.optimizer = (
            paddle.optimizer.Adam(*common, lazy_mode=True)
            if model.case.sparse
            else paddle.optimizer.AdamW(*common, WEIGHT_DECAY, amsgrad=model.case.amsgrad)
        )
        self.optimizer.helper = paddle.base.layer_helper.LayerHelper(type(self.optimizer).__name__)
        block = paddle.static.default_main_program().global_block()
        self.optimizer._create_accumulators(block, model.weights)

    def state(self, name: str) -> list[paddle.Tensor]:
        return [self.optimizer._accumulators[name][x.name] for x in self.model.weights]

    def step(self) -> None:
        self.optimizer.step()

    def read_state(self, name: str, tensor: int) -> paddle.Tensor:
        return self.state(name)[tensor]

    def state_bytes(self) -> int:
        tensors = (x for name in self.optimizer._accumulators for x in self.state(name))
        return sum(int(x.size) * x.element_size() for x in tensors)


class FusedOperator(PaddleOptimizer):
    """One call for all tensors, with its arguments gathered beforehand."""

    CHUNK_ELEMENTS = 65_536  # ignored on a CPU

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        amsgrad, decoupled = model.case.amsgrad, True
        masters = skip = None
        multi_precision = global_powers = False
        self.arguments = (
            *(model.weights, [weights.grad for weights in model.weights], new_tensor([LR])),
            *(self.state("moment1"), self.state("moment2")),
            self.state("moment2_max") if amsgrad else None,
            *(self.state("beta1_pow_acc"), self.state("beta2_pow_acc"), masters, skip),
            *(BETA1, BETA2, EPS, self.CHUNK_ELEMENTS, WEIGHT_DECAY),
            *(decoupled, multi_precision, global_powers, amsgrad),
        )

    def step(self) -> None:
        with paddle.no_grad():
            paddle._C_ops.fused_adam_(*self.arguments)


class LazyAdam(PaddleOptimizer):
    """Given two adjustments, it follows SparseAdam's rule."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.steps = 0
        # On sparse gradients, its bias correction runs a step ahead.
        for power in self.state("beta1_pow_acc") + self.state("beta2_pow_acc"):
            power.fill_(1)

    def step(self) -> None:
        # It adds eps after the bias correction.
        self.steps += 1
        self.optimizer._epsilon = EPS / (1 - BETA2**self.steps) ** 0.5
        self.optimizer.step()
