"""PaddlePaddle. Its AdamW has no multi-tensor option, but the fused_adam operator does that job."""

from collections.abc import Sequence

import paddle

from peers.setups import Indices, Setup, Values
from workloads import WEIGHT_DECAY

LR, BETA1, BETA2, EPS = 1e-3, 0.9, 0.999, 1e-8


class Model:
    def __init__(self, setup: Setup) -> None:
        paddle.base.core.set_num_threads(setup.threads)  # its default is one
        self.weights = [
            paddle.base.framework.EagerParamBase.from_tensor(paddle.to_tensor(values))
            for values in setup.weights()
        ]
        if not setup.event.sparse:
            for weights, values in zip(self.weights, setup.gradients(), strict=True):
                weights._set_grad_ivar(paddle.to_tensor(values))

    def load(self, gradients: Sequence[Values]) -> None:
        for weights, values in zip(self.weights, gradients, strict=True):
            weights.grad.set_value(values)

    def load_rows(self, rows: Indices, values: Values) -> None:
        table = self.weights[0]
        table.clear_gradient(False)
        found = paddle.nn.functional.embedding(paddle.to_tensor(rows), table, sparse=True)
        found.backward(paddle.to_tensor(values))


class PaddleContender:
    def __init__(self, model: Model, optimizer: paddle.optimizer.Optimizer) -> None:
        self.weights, self.optimizer = model.weights, optimizer
        optimizer.helper = paddle.base.layer_helper.LayerHelper(type(optimizer).__name__)
        optimizer._create_accumulators(
            paddle.static.default_main_program().global_block(), self.weights
        )

    def state(self, name: str) -> list[paddle.Tensor]:
        return [self.optimizer._accumulators[name][weights.name] for weights in self.weights]

    def step(self) -> None:
        self.optimizer.step()

    def read(self, buffer: str, tensor: int) -> Values:
        values: Values = (self.weights if buffer == "weights" else self.state(buffer))[
            tensor
        ].numpy()
        return values

    def state_bytes(self) -> int:
        tensors = (x for name in self.optimizer._accumulators for x in self.state(name))
        return sum(int(x.size) * x.element_size() for x in tensors)


def make_adamw(model: Model, setup: Setup) -> paddle.optimizer.AdamW:
    return paddle.optimizer.AdamW(
        LR, BETA1, BETA2, EPS, model.weights, WEIGHT_DECAY, amsgrad=setup.event.amsgrad
    )


def adamw(model: Model, setup: Setup) -> PaddleContender:
    return PaddleContender(model, make_adamw(model, setup))


class FusedOperator(PaddleContender):
    """One call for all tensors, with its arguments gathered beforehand."""

    CHUNK_ELEMENTS = 65_536  # ignored on a CPU

    def __init__(self, model: Model, setup: Setup) -> None:
        super().__init__(model, make_adamw(model, setup))
        amsgrad, decoupled = setup.event.amsgrad, True
        masters = skip = None
        multi_precision = global_powers = False
        self.arguments = (
            *(self.weights, [weights.grad for weights in self.weights], paddle.to_tensor([LR])),
            *(self.state("moment1"), self.state("moment2")),
            self.state("moment2_max") if amsgrad else None,
            *(self.state("beta1_pow_acc"), self.state("beta2_pow_acc"), masters, skip),
            *(BETA1, BETA2, EPS, self.CHUNK_ELEMENTS, WEIGHT_DECAY),
            *(decoupled, multi_precision, global_powers, amsgrad),
        )

    def step(self) -> None:
        with paddle.no_grad():
            paddle._C_ops.fused_adam_(*self.arguments)


class LazyAdam(PaddleContender):
    """Given two adjustments, it follows SparseAdam's rule."""

    def __init__(self, model: Model, setup: Setup) -> None:
        adam = paddle.optimizer.Adam(LR, BETA1, BETA2, EPS, model.weights, lazy_mode=True)
        super().__init__(model, adam)
        self.steps = 0
        # On sparse gradients, its bias correction runs a step ahead.
        for power in self.state("beta1_pow_acc") + self.state("beta2_pow_acc"):
            power.fill_(1)

    def step(self) -> None:
        # It adds eps after the bias correction.
        self.steps += 1
        self.optimizer._epsilon = EPS / (1 - BETA2**self.steps) ** 0.5
        self.optimizer.step()
