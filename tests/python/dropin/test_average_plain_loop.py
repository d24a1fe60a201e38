"""Seeded random runs, in which the average must be that of a plain loop over all weights."""

import copy
import math
import pickle
import random

import pytest
import torch
from torch.nn import Parameter

import liboptim.torch as ours
from twins import assert_equal, copies, params_of, through_a_file

SETTINGS = [
    (torch.float32, {}),
    (torch.float64, {"max_grad_norm": 1e9}),
    (torch.float32, {"moments": "8bit", "max_norm_ratio": 3, "norm_decay": 0.5}),
    (torch.bfloat16, {"max_tensor_norm": math.inf}),
    (torch.bfloat16, {"master": "f32_stochastic", "offload": True, "max_grad_norm": 1e9}),
    (torch.float16, {"moments": "bf16", "offload": True}),
    (torch.complex64, {}),
]
DECAYS = [0.5, 0.9, 0.99, 0.999, 1e-30]
DENSE, NOT_LAZY = 3, 1  # how many of the parameters are, before the lazy tables


def exact(tensor):
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float64), copy=True)


class Run:
    """Its random choices do not depend on `resumes`."""

    def __init__(self, seed, dtype, keywords, in_backward, resumes=True):
        self.random, self.numbers = random.Random(seed), torch.Generator().manual_seed(seed)
        self.dtype, self.keywords = dtype, keywords
        self.in_backward, self.resumes = in_backward, resumes
        shapes = (70, 65), (65, 70), (5,), (9, 3), (260, 16), (4100, 1), (16, 260)
        weights = [self.draw(*shape) for shape in shapes]
        weights[1], weights[6] = weights[1].t(), weights[6].t()
        self.adopt(self.build([Parameter(each) for each in weights]))
        self.expected = self.weights()

    def draw(self, *shape):
        return torch.randn(shape, generator=self.numbers, dtype=self.dtype)

    def build(self, params):
        groups = [{"params": params[:DENSE]}, {"params": [params[DENSE]], "lazy": False}]
        groups.append({"params": params[DENSE + NOT_LAZY :], "lazy": True})
        return ours.AdamW(groups, lr=0.1, ema=0.9, **self.keywords)

    def adopt(self, optimizer):
        self.optimizer, self.handle = optimizer, None
        if self.in_backward:
            self.handle = optimizer.step_in_backward(gathered_bytes=0)

    def release(self):
        self.optimizer.zero_grad()
        if self.handle:
            self.handle.remove()

    @property
    def params(self):
        return params_of(self.optimizer)

    def weights(self):
        return [exact(each) for each in self.optimizer.master_weights()]

    def with_an_average(self, indices):
        found = [
            i for i in indices if "ema_weights" in self.optimizer.state.get(self.params[i], ())
        ]
        return self.random.sample(found, min(1, len(found)))

    def gradient(self, index):
        shape = self.params[index].shape
        if index < DENSE or self.random.random() < 0.05:
            return self.draw(*shape)
        rows = torch.randint(min(12, shape[0]), (1, 3), generator=self.numbers)
        return torch.sparse_coo_tensor(rows, self.draw(3, *shape[1:]), shape, check_invariants=True)

    def step(self, overflows=False):
        self.optimizer.zero_grad()
        chosen = [index for index in range(len(self.params)) if self.random.random() < 0.4]
        grads = [self.gradient(index) for index in chosen]
        if overflows and chosen:
            grads[0] = grads[0] * math.inf
        if chosen:
            torch.autograd.backward([self.params[index] for index in chosen], grads)
        self.optimizer.step()
        if overflows and chosen and "max_grad_norm" in self.keywords:
            return
        decays = [group["ema"] for group in self.optimizer.param_groups for _ in group["params"]]
        for average, weights, decay in zip(self.expected, self.weights(), decays, strict=True):
            average += (1 - decay) * (weights - average)

    def overflow(self):
        self.step(self.in_backward or any(key.startswith("max_") for key in self.keywords))

    def change_a_decay(self):
        self.random.choice(self.optimizer.param_groups)["ema"] = self.random.choice(DECAYS)

    def step_with_a_decay_of_0(self):
        self.random.choice(self.optimizer.param_groups)["ema"] = 0
        self.step()
        for group in self.optimizer.param_groups:
            group["ema"] = group["ema"] or 0.9

    def resume(self):
        way = self.random.choice(["file", "copy", "pickle", "itself"])
        if not self.resumes:
            return
        self.release()
        if way == "pickle":
            return self.adopt(pickle.loads(pickle.dumps(self.optimizer)))
        saved, resumed = self.optimizer.state_dict(), self.optimizer
        if way != "itself":
            saved = (through_a_file if way == "file" else copy.deepcopy)(saved)
            resumed = self.build([Parameter(torch.zeros_like(each)) for each in self.params])
        resumed.load_state_dict(saved)
        for param, trained in zip(params_of(resumed), copies(self.params), strict=True):
            param.data = trained.data
        self.adopt(resumed)

    def resize(self):
        """With resize_state, or as splatting code does. The last rows are new."""
        index, by_hand = self.random.randrange(len(self.params)), self.random.random() < 0.5
        old, optimizer = self.params[index], self.optimizer
        kept = torch.randperm(len(old), generator=self.numbers)[1:]
        fresh = self.draw(2, *old.shape[1:])
        new = Parameter(torch.cat([old.detach()[kept], fresh]))
        self.expected[index] = torch.cat([self.expected[index][kept], exact(fresh)])
        self.release()
        if by_hand:
            state = optimizer.state.pop(old, {})
            for key in state.keys() - {"step"}:
                state[key] = torch.cat([state[key][kept], state[key].new_zeros(fresh.shape)])
            optimizer.state[new] = state
            for group in optimizer.param_groups:
                group["params"] = [new if each is old else each for each in group["params"]]
        else:
            optimizer.resize_state(old, new, [*kept.tolist(), -1, -1])
        self.adopt(optimizer)

    def reset_a_row(self):
        for index in self.with_an_average(range(len(self.params))):
            state = self.optimizer.state[self.params[index]]
            for key in state.keys() - {"step", "master"}:
                state[key][2] = 0
            self.expected[index][2] = self.weights()[index][2]

    def overwrite_weights(self):
        self.step()
        for index in self.with_an_average(range(DENSE + NOT_LAZY)):
            self.params[index].data.mul_(0.5)

    def load_master_weights(self):
        self.step()
        weights = self.optimizer.master_weights()
        for index in self.with_an_average(range(len(self.params))):
            weights[index] += 1
        self.optimizer.load_master_weights(weights)

    def load_the_model(self):
        self.step()
        for index in self.with_an_average(range(len(self.params))):
            model = torch.nn.ParameterDict({"weight": self.params[index]})
            model.load_state_dict({"weight": self.params[index].detach() + 1})

    def restart(self):
        self.optimizer.restart_ema()
        self.expected = self.weights()

    def check(self):
        """The stored average is f32 at least, and is rounded a few times in each step."""
        wide = torch.promote_types(self.dtype, torch.float32)
        error = 32 * torch.finfo(wide).eps
        saved = self.optimizer.state_dict()["state"]
        for index, (param, expected) in enumerate(zip(self.params, self.expected, strict=True)):
            shown = self.optimizer.state.get(param, {}).get("ema_weights")
            if shown is None:
                shown = self.optimizer.master_weights()[index]
            else:
                assert_equal(saved[index]["ema_weights"].clone(), shown.clone())
            # Zeros that a caller has put there, or has saved, stay until the next step.
            is_blank = (shown == 0) & ~shown.clone().real.signbit()
            shown = self.optimizer.master_weights()[index].where(is_blank, shown.clone())
            torch.testing.assert_close(exact(shown), expected, rtol=error, atol=error)
        rounding = max(error, torch.finfo(self.dtype).eps)
        with self.optimizer.averaged_weights():
            found = [exact(param) for param in self.params]
        torch.testing.assert_close(found, self.expected, rtol=rounding, atol=error)

    def advance(self):
        rare = [self.overflow, self.change_a_decay, self.resume, self.resume, self.resize]
        rare += [self.step_with_a_decay_of_0, self.reset_a_row, self.overwrite_weights]
        rare += [self.load_master_weights, self.load_the_model]
        self.random.choice([self.step] * 12 + rare * 2 + [self.restart])()


def each_run(test):
    runs = [(*each, False) for each in SETTINGS]
    runs += [(*each, True) for each in SETTINGS if "max_grad_norm" not in each[1]]
    runs = [(*each, seed) for seed, each in enumerate(runs)]
    return pytest.mark.parametrize("dtype, keywords, in_backward, seed", runs, ids=str)(test)


@each_run
def test_the_average_is_a_plain_loops(dtype, keywords, in_backward, seed, waits):
    run = Run(seed, dtype, keywords, in_backward)
    for _ in range(50):
        run.advance()
        run.check()
    run.release()


@each_run
def test_saves_and_resumes_change_no_bit_of_it(dtype, keywords, in_backward, seed, waits):
    results = []
    for resumes in (False, True):
        run = Run(seed, dtype, keywords, in_backward, resumes)
        for _ in range(60):
            run.advance()
        run.step()
        run.release()
        states = run.optimizer.state_dict()["state"]
        results.append(
            {index: x["ema_weights"].clone() for index, x in states.items() if "ema_weights" in x}
        )
    assert_equal(*results)
