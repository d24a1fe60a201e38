"""max_tensor_norm and max_norm_ratio, against PyTorch's optimizer on gradients clipped by hand."""

import math

import pytest
import torch

import liboptim.torch as ours
from twins import (
    assert_close,
    assert_equal,
    copies,
    give_gradients,
    parameters,
    params_of,
    through_a_file,
    train,
)

OPTIONS = {"lr": 0.01, "eps": 0.1}  # a large eps makes the step depend on the clip
ADAPTIVE = {"max_norm_ratio": 1.05, "norm_decay": 0.5}


@pytest.mark.parametrize("limit", [None, 4.0])
def test_it_is_adagc_with_a_plain_mean_for_a_warm_up(limit):
    mine = parameters((5, 7), (3,), dtype=torch.float64)
    theirs = torch.optim.AdamW(copies(mine), **OPTIONS)
    optimizer = ours.AdamW(mine, max_tensor_norm=limit, **ADAPTIVE, **OPTIONS)
    averages, clipped = [0, 0], 0
    for step in range(1, 9):
        give_gradients(mine, params_of(theirs), draw=lambda p, by=step: by * torch.randn_like(p))
        for index, param in enumerate(params_of(theirs)):
            norm = float(param.grad.norm())
            allowed = min(norm, limit or math.inf, 1.05 * averages[index] if step > 2 else math.inf)
            param.grad *= allowed / norm
            averages[index] += (allowed - averages[index]) / min(step, 2)
            clipped += allowed < norm
        optimizer.step()
        theirs.step()
    for param, expected, average in zip(mine, params_of(theirs), averages, strict=True):
        assert_close(param, expected)
        assert optimizer.state[param]["norm_average"].tolist() == pytest.approx([average, 8])
    assert optimizer.clipping_counts() == (clipped, 0) and clipped > 8
    assert math.isnan(optimizer.last_grad_norm)


def test_a_group_has_its_own_limit_which_may_come_change_and_go():
    first, second = parameters(100, 100)
    groups = [{"params": [first], "max_tensor_norm": 5}, {"params": [second]}]
    optimizer = ours.AdamW(groups, betas=(0.0, 0.9), max_grad_norm=100)
    for limit, seen in [(5, 0.5), (2.5, 0.25), (None, 1), (5, 0.5)]:
        optimizer.param_groups[0]["max_tensor_norm"] = limit
        train([optimizer], steps=1, draw=torch.ones_like)
        assert [float(optimizer.state[p]["exp_avg"][0]) for p in (first, second)] == [seen, 1]
    assert optimizer.clipping_counts().clipped == 3
    assert optimizer.state[first].keys() == {"step", "exp_avg", "exp_avg_sq"}


def test_a_skipped_tensor_keeps_its_count_whatever_its_type():
    optimizer = ours.AdamW(params := parameters(3, 3), max_tensor_norm=math.inf)
    train([optimizer], steps=1)
    optimizer.state[params[0]]["step"] = torch.tensor(1, dtype=torch.float64)
    params[0].grad[1], before = math.inf, params[0].detach().clone()
    optimizer.step()
    assert_equal(params[0], before)
    assert [int(optimizer.state[p]["step"]) for p in params] == [1, 2]
    assert optimizer.clipping_counts().skipped == 1 and not optimizer.last_step_skipped


def test_the_average_is_saved_and_is_left_out_for_pytorch():
    first = ours.AdamW(parameters((70, 65), dtype=torch.bfloat16), **ADAPTIVE)
    train([first])
    resumed = ours.AdamW(copies(params_of(first)))
    resumed.load_state_dict(through_a_file(first.state_dict()))
    train([first, resumed], draw=lambda p: 9 * torch.randn_like(p))
    assert_equal(resumed.state_dict()["state"], first.state_dict()["state"])
    assert resumed.clipping_counts().clipped == 3
    assert "norm_average" not in first.state_dict_for_torch()["state"][0]
    first.param_groups[0]["max_norm_ratio"] = None
    train([first])
    assert "norm_average" not in first.state_dict()["state"][0]


def test_a_key_of_the_users_with_that_name_is_kept():
    optimizer = ours.AdamW(params := parameters(3))
    optimizer.state[params[0]]["norm_average"] = 0.5
    train([optimizer])
    assert optimizer.state_dict_for_torch()["state"][0]["norm_average"] == 0.5
