"""Parameters of one kind are planned by the example of the first, to the same effect."""

import copy
import itertools

import pytest
import torch
from torch.nn import Parameter

import liboptim.torch as ours
from liboptim.torch._step import alike, planner, signatures
from twins import Twins, assert_equal, copies, give_gradients, parameters, params_of, train

SHAPES = [(9, 7), 40, (7, 9), 33, (), (), 4095, 4096, 4100, 0, 0, (8, 8), (11, 9)]
KEYWORDS = [
    {},
    {"fused": True, "amsgrad": True, "max_grad_norm": 0.1},
    {"moments": "bf16", "master": "split8"},
    {"moments": "8bit", "master": "f32_stochastic"},
    {"master": "f32", "ema": 0.5},
    {"max_norm_ratio": 1.1},
]


def optimizer_of(params, **keywords):
    return ours.AdamW([{"params": params[:4]}, {"params": params[4:], "lr": 0.1}], **keywords)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("keywords", KEYWORDS, ids=str)
def test_a_run_has_the_same_bits_as_without_examples(keywords, dtype, monkeypatch):
    def run():
        torch.manual_seed(0)
        params = parameters(*SHAPES, dtype=dtype)
        params.append(Parameter(torch.randn(7, 9, dtype=dtype).t()))
        train([first := optimizer_of(params, **keywords)])
        second = optimizer_of(copies(params), **keywords)
        second.load_state_dict(copy.deepcopy(first.state_dict()))
        train([second])
        return params_of(second), second.state_dict()["state"]

    found = run()
    monkeypatch.setattr(planner, "example_from", lambda *_: None)
    assert_equal(found, run())


@pytest.mark.skipif(not signatures.EXCHANGE_API, reason="too old")
def test_few_get_an_entry_in_the_first_step_and_after_a_load(monkeypatch):
    made, entry = [], planner.Entry
    monkeypatch.setattr(planner, "Entry", lambda *given: made.append(given[2]) or entry(*given))
    train([optimizer := optimizer_of(parameters(*range(64, 128)))])
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    train([optimizer])
    assert made == [0, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_each_counts_its_own_steps_in_any_dtype(dtype):
    twins = Twins(lambda: parameters(*[8] * 5))
    twins.train()
    for optimizer in twins.both:
        for index, state in enumerate(optimizer.state.values()):
            state["step"] = torch.tensor(3 * index, dtype=dtype)
    twins.train()
    counts = [[int(x["step"]) for x in each.state.values()] for each in twins.both]
    assert counts[0] == counts[1] and len(set(counts[0])) == 5


@pytest.mark.skipif(not signatures.EXCHANGE_API, reason="too old")
def test_all_are_stepped_after_a_failure_among_them(monkeypatch):
    calls = itertools.count()

    def fail_at_the_fourth(param):
        return 1 / 0 if next(calls) == 4 else torch.zeros_like(param)

    twins = Twins(lambda: parameters(*[8] * 6))
    give_gradients(*map(params_of, twins.both))
    monkeypatch.setattr(alike, "zeros_like", fail_at_the_fourth)
    with pytest.raises(ZeroDivisionError):
        twins.ours.step()
    twins.train()


FAULTS = {
    "whole number": lambda _, state: state["step"].fill_(1.5),
    "from 0 up": lambda _, state: state["step"].fill_(-1),
    "lacks 'exp_avg'": lambda _, state: state.pop("exp_avg"),
    r"exp_avg has shape \(9,\)": lambda _, state: state.update(exp_avg=torch.zeros(9)),
    r"gradient of shape \(9,\)": lambda param, _: setattr(param.grad, "data", torch.zeros(9)),
    "has 8 of its 32": lambda _, state: state["exp_avg_sq"].untyped_storage().resize_(8),
    "has 4 of its 32": lambda param, _: param.grad.untyped_storage().resize_(4),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_in_a_later_one_is_found(message):
    train([first := ours.AdamW(parameters(8, 8, 8))])
    give_gradients(params := params_of(second := copy.deepcopy(first)))
    FAULTS[message](params[2], second.state[params[2]])
    with pytest.raises((RuntimeError, KeyError), match=message):
        second.step()
    assert_equal(params, params_of(first))


@pytest.mark.parametrize("message", [x for x in FAULTS if x.startswith("has")])
def test_a_storage_that_shrinks_after_some_steps_is_found(message):
    optimizer = ours.AdamW([param := Parameter(torch.zeros(8))])
    train([optimizer], 3)
    param.grad = torch.ones(8)
    FAULTS[message](param, optimizer.state[param])
    with pytest.raises(RuntimeError, match=message):
        optimizer.step()
