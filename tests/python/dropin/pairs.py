"""A small network that is stepped in backward, beside a twin that takes the ordinary step."""

import torch
from torch import nn

import liboptim.torch as ours
from twins import assert_equal, gradients_held, through_a_file

WIDTH = 64


class Net(nn.Module):
    """`way(net, x)` is its forward pass."""

    def __init__(self, way):
        super().__init__()
        self.way = way
        self.a, self.b, self.c = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        return self.way(self, x).float().square().mean()


def chain(net, x):
    return net.c(net.b(net.a(x).tanh()).tanh())


class Pair:
    """An optimizer that steps in backward, and one that does not."""

    def __init__(self, way=chain, dtype=torch.float32, prepare=None, gathered_bytes=0, **keywords):
        self.models, self.optimizers, self.dtype = [], [], dtype
        for _ in range(2):
            torch.manual_seed(0)
            self.models.append(model := Net(way).to(dtype))
            if prepare:
                prepare(model)
            self.optimizers.append(ours.AdamW(model.parameters(), lr=0.01, **keywords))
        self.model, self.optimizer = self.models[0], self.optimizers[0]
        self.handle = self.optimizer.step_in_backward(gathered_bytes=gathered_bytes)

    def batch(self):
        return torch.randn(4, WIDTH, dtype=self.dtype, requires_grad=True)

    def train(self, steps=3, left_to_step=0, zero_grad=True):
        """`zero_grad` is its `set_to_none`. With None, only the twin's is called."""
        for _ in range(steps):
            batch = self.batch()
            for model, optimizer in zip(self.models, self.optimizers, strict=True):
                if zero_grad is not None or model is not self.model:
                    optimizer.zero_grad(zero_grad is not False)
                model(batch).backward()
                if model is self.model and left_to_step is not None:
                    assert gradients_held(model) == left_to_step
                optimizer.step()
        self.check()

    def check(self):
        assert_equal(*(list(model.parameters()) for model in self.models))
        assert_equal(*(through_a_file(each.state_dict())["state"] for each in self.optimizers))
