"""Runs one of our optimizers beside PyTorch's, on equal weights and gradients."""

import io

import torch

import liboptim.torch as ours
from liboptim.torch._gradients.spent import unspent_gradient

# Both sides round each operation, but not in the same order. A step moves a weight by about lr.
TOLERANCES = {
    torch.float32: {"rtol": 2e-6, "atol": 2e-6},
    torch.float64: {"rtol": 1e-13, "atol": 1e-13},
}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, **TOLERANCES[expected.dtype.to_real()])


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def parameters(*shapes, dtype=torch.float32):
    return [torch.nn.Parameter(torch.randn(shape, dtype=dtype)) for shape in shapes]


def format_of(moment):
    """By the memory that it takes."""
    return {4: "f32", 2: "bf16", 1: "8bit", 0: "4bit"}[moment.nbytes // moment.numel()]


def through_a_file(state_dict):
    torch.save(state_dict, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True)


def copies(params):
    return [torch.nn.Parameter(param.detach().clone()) for param in params]


def give_gradients(*models, draw=torch.randn_like):
    for params in zip(*models, strict=True):
        grad = draw(params[0])
        for param in params:
            param.grad = grad.to(param.dtype, copy=True)


def train(optimizers, steps=3, draw=torch.randn_like):
    for _ in range(steps):
        give_gradients(*map(params_of, optimizers), draw=draw)
        for optimizer in optimizers:
            optimizer.step()


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def gradients_held(model):
    return sum(unspent_gradient(param) is not None for param in model.parameters())


def sparse_rows(param):
    rows = torch.randint(len(param), (1, 12))
    values = torch.randn(12, *param.shape[1:], dtype=param.dtype)
    return torch.sparse_coo_tensor(rows, values, param.shape, check_invariants=True)


class Twins:
    def __init__(self, make=lambda: parameters((5, 7), (33,), ()), name="AdamW", **options):
        def build(module):
            torch.manual_seed(1)
            return getattr(module, name)(make(), **{"lr": 0.01} | options)

        self.both = self.ours, self.theirs = build(ours), build(torch.optim)

    def train(self, steps=3, draw=torch.randn_like):
        train(self.both, steps, draw)
        self.check()

    def check(self):
        for mine, expected in zip(*map(params_of, self.both), strict=True):
            assert_close(mine, expected)
            state, expected_state = self.ours.state.get(mine, {}), self.theirs.state[expected]
            assert state.keys() == expected_state.keys()
            for key, value in expected_state.items():
                if key == "step":
                    assert int(state[key]) == int(value)
                else:
                    assert_close(state[key], value)
