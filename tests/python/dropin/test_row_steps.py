"""lazy="per_row". The judge is PyTorch's AdamW, with each row as a parameter of its own."""

import copy

import pytest
import torch
from torch.nn import Parameter

import liboptim.torch as ours
from twins import (
    assert_close,
    assert_equal,
    copies,
    parameters,
    params_of,
    sparse_rows,
    through_a_file,
    train,
)

SETTINGS = {"lr": 0.1, "weight_decay": 0.5}


def per_row(params, **keywords):
    return ours.AdamW(params, lazy="per_row", **SETTINGS | keywords)


def judge_of(table, **keywords):
    return torch.optim.AdamW(copies(table), **SETTINGS | keywords)


def train_beside(optimizer, judge, steps=5):
    table, rows = params_of(optimizer)[0], params_of(judge)
    for _ in range(steps):
        table.grad = sparse_rows(table)
        judge.zero_grad()
        for index in table.grad.coalesce().indices()[0].tolist():
            rows[index].grad = table.grad.to_dense()[index]
        optimizer.step()
        judge.step()
    assert_close(table, torch.stack(rows))
    counts = [int(judge.state[row].get("step", 0)) for row in rows]
    assert optimizer.state[table]["row_steps"].tolist() == counts


@pytest.mark.parametrize("keywords", [{}, {"amsgrad": True}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize("shape", [(30, 6), (30,), (30, 1), (30, 2, 3)])
def test_each_row_is_stepped_as_a_parameter_of_its_own(shape, dtype, keywords):
    (table,) = parameters(shape, dtype=dtype)
    train_beside(per_row([table], **keywords), judge_of(table, **keywords))


def test_a_gradient_that_lists_elements_counts_each():
    (table,) = parameters((3, 2))
    table.grad = torch.tensor([[0.0, 1], [0, 0], [2, 0]]).to_sparse()
    (optimizer := per_row([table])).step()
    assert optimizer.state[table]["row_steps"].tolist() == [[0, 1], [0, 0], [1, 0]]


def test_dense_and_empty_parameters_beside_a_table_are_stepped_as_ever():
    dense, empty = params = parameters((4, 3), (0, 3))
    optimizer, stock = per_row(params), torch.optim.AdamW(copies([dense]), **SETTINGS)
    for _ in range(3):
        dense.grad = params_of(stock)[0].grad = torch.randn(4, 3)
        empty.grad = torch.zeros(0, 3).to_sparse(1)
        optimizer.step()
        stock.step()
    assert_close(dense, params_of(stock)[0])
    assert "row_steps" not in optimizer.state[dense]


def test_a_skipped_or_refused_step_counts_no_row():
    (table,) = parameters((30, 6))
    optimizer, judge = per_row([table], max_grad_norm=torch.inf), judge_of(table)
    train_beside(optimizer, judge)
    train([optimizer], draw=lambda param: sparse_rows(param) * torch.nan)
    with pytest.raises(RuntimeError, match="cannot take a dense one"):
        train([optimizer])
    train_beside(optimizer, judge)


@pytest.mark.parametrize("how", ["file", "matching", "copy"])
@pytest.mark.parametrize(
    "keywords", [{}, {"moments": "8bit", "ema": 0.9}, {"moments": "4bit", "offload": True}]
)
def test_a_run_resumes_bit_for_bit(how, keywords, waits):
    whole = per_row(parameters((300, 16), dtype=torch.bfloat16), **keywords)
    train([whole], draw=sparse_rows)
    whole.state[params_of(whole)[0]]["row_steps"][::2] += 257  # which bf16 would round
    resumed = per_row(copies(params_of(whole)), **keywords)
    if how == "copy":
        resumed = copy.deepcopy(whole)
    else:
        load = resumed.load_state_dict if how == "file" else resumed.load_matching_state
        load(through_a_file(whole.state_dict()))
    for optimizer in (whole, resumed):
        optimizer.zero_grad()
        optimizer.step()
    train([whole, resumed], draw=sparse_rows)
    assert_equal(resumed.master_weights(), whole.master_weights())
    assert_equal(*(each.state_dict()["state"][0]["row_steps"] for each in (resumed, whole)))
    assert "row_steps" not in whole.state_dict_for_torch()["state"][0]


def test_rows_keep_their_counts_in_a_resize_and_a_new_row_has_none():
    (table,) = parameters((30, 6))
    optimizer, judge = per_row([table]), judge_of(table)
    train_beside(optimizer, judge)
    sources = [*range(29, 9, -1), -1, -1]
    resized = Parameter(table.detach()[sources])
    optimizer.resize_state(table, resized, sources)
    judge.param_groups[0]["params"] = params_of(judge)[:9:-1] + copies(resized[-2:])
    train_beside(optimizer, judge)


def test_pruning_by_hand_must_cut_the_counts_too():
    (table,) = parameters((30, 6))
    optimizer, judge = per_row([table]), judge_of(table)
    train_beside(optimizer, judge)
    table.grad, table.data, state = None, table.data[10:], optimizer.state[table]
    state |= {key: state[key][10:] for key in ("exp_avg", "exp_avg_sq")}
    del judge.param_groups[0]["params"][:10]
    with pytest.raises(RuntimeError, match=r"row_steps has shape \(30,\), but must have \(20,\)"):
        train([optimizer], draw=sparse_rows)
    state["row_steps"] = state["row_steps"][10:]
    train_beside(optimizer, judge)


def test_counts_that_are_replaced_between_steps_are_used():
    (table,) = parameters((30, 6))
    optimizer, judge = per_row([table]), judge_of(table)
    train_beside(optimizer, judge)
    optimizer.state[table]["row_steps"] = optimizer.state[table]["row_steps"] * 2
    for state in judge.state.values():
        if state:
            state["step"] *= 2
    train_beside(optimizer, judge)


@pytest.mark.parametrize("moments", ["f32", "8bit"])
def test_it_can_be_turned_on_and_off_in_mid_run(moments):
    (table,) = parameters((300, 16))
    optimizer = ours.AdamW([table], lazy=True, moments=moments)

    def step(lazy, rows):
        optimizer.param_groups[0]["lazy"] = lazy
        listed = torch.isin(torch.arange(300), torch.tensor(rows))
        train([optimizer], 1, lambda param: (torch.ones_like(param) * listed[:, None]).to_sparse(1))

    step(True, [0, 1])
    step(True, [0])
    step("per_row", [1, 2])
    assert optimizer.state[table]["row_steps"][:4].tolist() == [2, 3, 1, 0]
    step(True, [0])
    assert "row_steps" not in optimizer.state[table]


def test_a_key_of_the_users_with_that_name_is_left_alone():
    (param,) = parameters((3, 2))
    optimizer = ours.AdamW([param])
    optimizer.state[param]["row_steps"] = 7
    train([optimizer])
    optimizer.resize_state(param)
    assert optimizer.state_dict_for_torch()["state"][0]["row_steps"] == 7
