"""Where the average starts, and how it follows parameters that are idle or change their rows."""

import copy
import math

import pytest
import torch
from torch.distributed.checkpoint.state_dict import get_state_dict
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

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def steps_at_lr_0(model, optimizer):
    optimizer.param_groups[0]["lr"] = 0.0
    train([optimizer])
    optimizer.param_groups[0]["lr"] = 0.1


def through_a_state_dict(model, optimizer, route=through_a_file):
    get_state_dict(model, optimizer)
    optimizer.load_state_dict(route(optimizer.state_dict()))


BEFORE_TRAINING = {
    "nothing": lambda *_: None,
    "masters": lambda _, optimizer: optimizer.load_master_weights(optimizer.master_weights()),
    "state made for a checkpoint": get_state_dict,
    "steps at lr 0": steps_at_lr_0,
    "a skipped step": lambda _, x: train([x], steps=1, draw=lambda p: p.detach() * math.nan),
    "a file": through_a_state_dict,
    "a copy": lambda *run: through_a_state_dict(*run, copy.deepcopy),
    "a restart": lambda _, optimizer: (train([optimizer]), optimizer.restart_ema()),
}


def assign_data(model, _, values):
    model.weight.data = values


LOADS = {
    "load_state_dict": lambda model, _, values: model.load_state_dict({"weight": values}),
    "copy_ to data": lambda model, _, values: model.weight.data.copy_(values),
    "new data": assign_data,
    "load_master_weights": lambda _, optimizer, values: optimizer.load_master_weights([values]),
}


@pytest.mark.parametrize("before", BEFORE_TRAINING)
@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_starts_from_the_weights_that_training_starts_from(before, load, dtype, waits):
    model = torch.nn.Linear(5, 3, bias=False, dtype=dtype)
    keywords = {"ema": 0.75, "max_grad_norm": 1, "offload": dtype != torch.float32}
    optimizer = ours.AdamW(model.parameters(), lr=0.1, **keywords)
    BEFORE_TRAINING[before](model, optimizer)
    LOADS[load](model, optimizer, loaded := torch.randn(3, 5, dtype=dtype))
    (start,) = optimizer.master_weights()
    with optimizer.averaged_weights():
        torch.testing.assert_close(model.weight, loaded, rtol=0, atol=0)
    train([optimizer], steps=1)
    average = optimizer.state[model.weight]["ema_weights"]
    assert_close(average.clone(), start.lerp(optimizer.master_weights()[0], 0.25))
    assert keywords["offload"] or type(average) is torch.Tensor


def test_a_lazy_step_leaves_the_rows_that_are_not_listed_alone():
    """So its cost follows the listed rows, while the average that is shown moves on."""
    (table,) = parameters((40, 3))
    train([optimizer := ours.SparseAdam([table], lr=1, ema=0.5)], draw=sparse_rows)
    saved = copy.deepcopy(optimizer.state_dict())["state"][0]
    table.grad = torch.sparse_coo_tensor([[7]], torch.ones(1, 3), (40, 3), check_invariants=True)
    optimizer.step()
    now = optimizer.state_dict()["state"][0]
    assert (now["ema_lagging"] != saved["ema_lagging"]).any(1).nonzero().tolist() == [[7]]
    assert_close(now["ema_weights"].clone(), saved["ema_weights"].lerp(table.detach(), 0.5))


@pytest.mark.parametrize("way", ["in place", "new data", "by hand"])
def test_a_lazy_tables_rows_can_be_moved_before_its_state_is(way):
    (table,) = parameters((40, 3))
    train([optimizer := ours.SparseAdam([table], lr=1, ema=0.9)], draw=sparse_rows)
    state, sources = optimizer.state[table], torch.randperm(40)[: 40 if way == "in place" else 30]
    expected = state["ema_weights"][sources]
    optimizer.zero_grad()
    if way == "in place":
        table.data.copy_(table.data[sources])
    else:
        table.data = table.data[sources]
    if way == "by hand":
        state.update({key: value[sources] for key, value in state.items() if key != "step"})
    else:
        optimizer.resize_state(table, sources=sources)
    train([optimizer], steps=1, draw=sparse_rows)
    assert_close(optimizer.state[table]["ema_weights"].clone(), expected.lerp(table.detach(), 0.1))


def test_an_edit_of_a_lazy_tables_saved_average_counts():
    (table,) = parameters((40, 3))
    train([optimizer := ours.SparseAdam([table], lr=1, ema=0.5)], draw=sparse_rows)
    saved = through_a_file(optimizer.state_dict())
    saved["state"][0]["ema_weights"].fill_(2)
    optimizer.load_state_dict(saved)
    train([optimizer], steps=1, draw=sparse_rows)
    assert_close(optimizer.state[table]["ema_weights"].clone(), 1 + table.detach() / 2)


def test_a_state_dict_that_is_kept_goes_on_showing_a_lazy_tables_average():
    (table,) = parameters((40, 3))
    train([optimizer := ours.SparseAdam([table], lr=1, ema=0.5)], draw=sparse_rows)
    kept = optimizer.state_dict()["state"][0]
    optimizer.param_groups[0]["max_tensor_norm"] = 1  # which needs a new plan
    train([optimizer], draw=sparse_rows)
    assert_equal(through_a_file(kept)["ema_weights"], optimizer.state[table]["ema_weights"].clone())


def test_weights_that_are_planned_afresh_within_a_step_move_their_average_once():
    (early,), shared = parameters(4), torch.randn(6)
    params = [early, Parameter(shared[:4]), Parameter(shared[2:])]
    optimizer, expected = ours.AdamW(params, lr=0.1, ema=0.5), early.detach().clone()
    with optimizer.step_in_backward(gathered_bytes=0):
        for used in (params, params[1:], params):
            sum(param.sum() for param in used).backward()
            optimizer.step()
            optimizer.zero_grad()
            assert_close(
                optimizer.state[early]["ema_weights"].clone(), expected.lerp_(early.detach(), 0.5)
            )


@pytest.mark.parametrize("rebuilds", [False, True])
@pytest.mark.parametrize("keywords", [{}, {"moments": "8bit"}], ids=str)
def test_splatting_code_can_cut_and_grow_every_tensor_of_the_state(rebuilds, keywords):
    """The limit that the norm's average sets must outlast it, also through a save right then."""
    (old,) = params = parameters((1500, 3))
    keywords |= {"ema": 0.75, "max_norm_ratio": 2, "norm_decay": 0.5}
    train([optimizer := ours.Adam(params, **keywords)])
    kept, state = torch.rand(1500) < 0.95, optimizer.state.pop(old)
    new = Parameter(torch.cat([old.detach()[kept], torch.ones(9, 3)]))
    start = torch.cat([state["ema_weights"][kept], torch.ones(9, 3)])
    changed = {
        key: x.clone() if key == "step" else torch.cat([x[kept], torch.zeros(9, *x.shape[1:])])
        for key, x in state.items()
    }
    state.update(changed)
    optimizer.state[new] = changed if rebuilds else state
    optimizer.param_groups[0]["params"] = [new]
    with optimizer.averaged_weights():
        assert_equal(new.detach(), start)

    resumed = ours.Adam(copies([new]), **keywords)
    resumed.load_state_dict(through_a_file(optimizer.state_dict()))
    assert {x.shape for x in resumed.state[params_of(resumed)[0]].values()} == {(), new.shape}
    train([optimizer, resumed], steps=1, draw=lambda p: 100 * torch.randn_like(p))
    assert optimizer.clipping_counts().clipped == resumed.clipping_counts().clipped == 1
    assert_close(optimizer.state[new]["ema_weights"], start.lerp(new.detach(), 0.25))
    assert_equal(resumed.state_dict()["state"], optimizer.state_dict()["state"])


def test_an_average_that_pruning_code_has_left_behind_is_an_error():
    (param,) = parameters((6, 3))
    train([optimizer := ours.Adam([param], ema=0.5)])
    param.data, state = param.data[:1].clone(), optimizer.state[param]
    state.update(exp_avg=state["exp_avg"][:1], exp_avg_sq=state["exp_avg_sq"][:1])
    for call in (lambda: train([optimizer]), optimizer.averaged_weights().__enter__):
        with pytest.raises(RuntimeError, match=r"ema_weights has shape \(6, 3\).*resize_state"):
            call()
