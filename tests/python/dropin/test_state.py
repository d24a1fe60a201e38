"""Formats of state, and its way through state_dict."""

import copy

import pytest
import torch
from torch.nn import Parameter

import liboptim.torch as ours
from twins import (
    Twins,
    assert_equal,
    copies,
    format_of,
    parameters,
    params_of,
    sparse_rows,
    through_a_file,
    train,
)

MOMENTS = ["f32", "bf16", "8bit"]
MASTERS = ["f32", "split16", "split8", "stochastic", "none"]


def bf16_model():
    return parameters((70, 65), 5, dtype=torch.bfloat16)


@pytest.mark.parametrize("master", MASTERS)
def test_small_updates_add_up_unless_there_is_no_master(master):
    param = Parameter(torch.ones(4096, dtype=torch.bfloat16))
    train([ours.Adam([param], lr=1e-3, master=master)], steps=125, draw=torch.ones_like)
    expected = 1 if master == "none" else 0.875
    assert float(param.detach().float().mean()) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("master", MASTERS)
def test_overwritten_weights_win_over_the_master(master):
    optimizer = ours.AdamW(params := bf16_model(), master=master)
    train([optimizer])
    params[0].data.fill_(3)
    optimizer.param_groups[0]["lr"] = 0
    train([optimizer], steps=1)
    assert (params[0] == 3).all()


@pytest.mark.parametrize("master", MASTERS)
@pytest.mark.parametrize("moments", MOMENTS)
@pytest.mark.parametrize("amsgrad", [False, True])
def test_resuming_is_bit_exact(moments, master, amsgrad):
    first = ours.AdamW(params := bf16_model(), moments=moments, master=master, amsgrad=amsgrad)
    train([first])
    assert format_of(first.state[params[0]]["exp_avg"]) == moments
    second = ours.AdamW(copies(params), lr=1, moments=moments, master=master)
    second.load_state_dict(through_a_file(first.state_dict()))
    train([first, second])
    assert_equal(params_of(second), params)
    assert_equal(second.state_dict()["state"], first.state_dict()["state"])


@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("moments", MOMENTS)
@pytest.mark.parametrize("master", [*MASTERS, "f32_stochastic"])
@pytest.mark.parametrize("way", ["fused", "foreach", "amsgrad"])
@pytest.mark.parametrize("route", [through_a_file, copy.deepcopy])
def test_pytorch_resumes_from_any_state_dict_or_fails(dtype, moments, master, way, route):
    params, options = [Parameter(torch.randn(65, 70).to(dtype).t())], {way: True, "lr": 0.1}
    keywords = {"moments": moments, "master": master, "ema": 0.5, "max_norm_ratio": 2}
    train([mine := ours.AdamW(params, **options, **keywords)])
    both = theirs, judge = [torch.optim.AdamW(copies(params), **options) for _ in range(2)]
    theirs.load_state_dict(route(mine.state_dict()))
    judge.load_state_dict(through_a_file(mine.state_dict_for_torch()))
    if moments == "8bit" and route is through_a_file:
        with pytest.raises((AttributeError, TypeError)):
            train([theirs], steps=1)
    else:
        train(both, steps=2)
        assert_equal(params_of(theirs), params_of(judge))


@pytest.mark.parametrize("export", ["state_dict", "state_dict_for_torch"])
def test_pytorchs_fused_step_reads_the_state_of_a_transposed_table(export):
    """It takes moments to lie as the weights do, but a sparse step needs them row by row."""
    params = [Parameter(torch.randn(6, 20).t())]
    train([mine := ours.AdamW(params, lr=0.1, lazy=False, fused=True)], draw=sparse_rows)
    theirs = torch.optim.AdamW(copies(params))
    theirs.load_state_dict(through_a_file(getattr(mine, export)()))
    train([mine, theirs], steps=1)
    torch.testing.assert_close(params_of(theirs), params)


@pytest.mark.parametrize("moments", MOMENTS)
@pytest.mark.parametrize("shape", [(128, 64), (8192,), (64, 64, 2), (32, 256)])
@pytest.mark.parametrize("route", [through_a_file, copy.deepcopy])
def test_state_of_another_shape_is_refused_in_every_format(moments, shape, route):
    train([saved := ours.AdamW(parameters((64, 128)), moments=moments)])
    optimizer = ours.AdamW(params := parameters(shape), moments=moments)
    (left_out,) = optimizer.load_matching_state(route(saved.state_dict()))
    assert "the saved exp_avg has (64, 128)" in left_out and not optimizer.state
    optimizer.load_state_dict(route(saved.state_dict()))
    optimizer.load_state_dict(route(optimizer.state_dict()))
    with pytest.raises(RuntimeError, match=r"has shape \(64, 128\), but must have"):
        train([optimizer])
    with pytest.raises(ValueError, match="whose rows are not those"):
        optimizer.resize_state(params[0])


def test_saved_bytes_that_are_cut_short_are_refused():
    train([optimizer := ours.AdamW(parameters((64, 128)), moments="8bit")])
    saved, twin = through_a_file(optimizer.state_dict()), copy.deepcopy(optimizer)
    moment = saved["state"][0]["exp_avg_sq"]
    moment["8bit"] = moment["8bit"][:-1]
    with pytest.raises(RuntimeError, match="not the bytes of a moment"):
        optimizer.load_state_dict(saved)
    train([optimizer, twin])
    assert_equal(params_of(optimizer), params_of(twin))


def test_pytorchs_bf16_state_is_widened():
    theirs = torch.optim.AdamW(params := bf16_model())
    train([theirs])
    mine = ours.AdamW(copies(params))
    mine.load_state_dict(through_a_file(theirs.state_dict()))
    train([mine], steps=1, draw=torch.zeros_like)
    expected = theirs.state[params[0]]["exp_avg"].float() * 0.9
    torch.testing.assert_close(mine.state[params_of(mine)[0]]["exp_avg"], expected)


@pytest.mark.parametrize(("moments", "error"), [("bf16", 2**-7), ("8bit", 2**-3)])
def test_the_export_decodes_compact_moments(moments, error):
    params = [Parameter(torch.randn(65, 70).t())]
    compact, theirs = ours.AdamW(params, moments=moments), torch.optim.AdamW(copies(params))
    train([compact, theirs], steps=1, draw=lambda p: torch.rand_like(p) + 1)
    exported = compact.state_dict_for_torch()
    torch.testing.assert_close(exported["state"], theirs.state_dict()["state"], rtol=error, atol=0)
    theirs.load_state_dict(exported)
    train([theirs], steps=1)
    assert format_of(compact.state[params[0]]["exp_avg"]) == moments


@pytest.mark.parametrize("saved", MOMENTS)
@pytest.mark.parametrize("loaded", MOMENTS)
def test_state_loads_into_other_formats_and_layouts(saved, loaded):
    transposed = Parameter(torch.randn(65, 70).t())
    first = ours.AdamW([transposed], moments=saved)
    train([first], steps=1, draw=lambda p: torch.rand_like(p) + 1)
    second = ours.AdamW([Parameter(torch.zeros(70, 65))], moments=loaded, max_grad_norm=1)
    second.load_state_dict(through_a_file(first.state_dict()))
    train([second], steps=1, draw=lambda p: torch.full_like(p, torch.inf))
    assert format_of(second.state_dict()["state"][0]["exp_avg"]) == loaded
    nearest = {"f32": 0, "bf16": 2**-8, "8bit": 2**-4}[loaded] * (saved != loaded)
    states = (optimizer.state_dict_for_torch()["state"] for optimizer in (second, first))
    torch.testing.assert_close(*states, rtol=nearest, atol=0)


@pytest.mark.parametrize(("saved", "loaded"), [("f32", "split16"), ("split16", "f32")])
def test_a_master_loads_into_another_format(saved, loaded):
    first = ours.AdamW(params := bf16_model(), master=saved)
    reference = ours.AdamW(copies(params), master=loaded)
    train([first, reference])
    second = ours.AdamW(copies(params), master=loaded)
    second.load_state_dict(through_a_file(first.state_dict()))
    train([second, reference])
    assert_equal(second.state_dict()["state"], reference.state_dict()["state"])
    assert_equal(params_of(second), params_of(reference))


def test_state_dict_hooks_see_plain_state():
    optimizer, seen = ours.AdamW(parameters(3)), []
    train([optimizer])

    def look(_, saved):
        seen.append(saved["state"][0]["step"].dtype)

    optimizer.register_state_dict_post_hook(look)
    optimizer.register_load_state_dict_pre_hook(look)
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen == [torch.float32, torch.float32]


def test_a_state_dict_for_another_model_is_refused():
    twins = Twins()
    twins.train()
    with pytest.raises(ValueError, match="doesn't match the size"):
        twins.ours.load_state_dict(ours.AdamW(parameters(3)).state_dict())
    twins.train()


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"step": 5, "state1": torch.ones(3)}, "lacks 'exp_avg'"),  # of bitsandbytes' Lion
        ({"step": 5, "exp_avg": torch.ones(3)}, "lacks 'exp_avg_sq'"),
        ({"exp_avg": torch.ones(3), "exp_avg_sq": torch.ones(3)}, "lacks 'step'"),
    ],
)
def test_incomplete_state_is_refused_by_a_load_and_by_a_step(state, words):
    twins = Twins(lambda: parameters(3))
    twins.train()
    with pytest.raises(KeyError, match=words):
        twins.ours.load_state_dict(twins.ours.state_dict() | {"state": {0: state}})
    twins.train()
    twins.ours.state[params_of(twins.ours)[0]] = state
    with pytest.raises(KeyError, match=words):
        twins.ours.step()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"exp_avg": torch.ones(3, dtype=torch.int8)}, "dtype torch.int8"),
        ({"exp_avg": torch.ones(3, dtype=torch.uint8)}, "shape"),
        ({"step": torch.tensor(-1.0)}, "step is -1"),
        ({"step": torch.tensor(0.5)}, "step is 0.5"),
    ],
)
def test_state_that_makes_no_sense_is_refused(change, words):
    train([optimizer := ours.AdamW(params := parameters(3))])
    optimizer.state[params[0]].update(change)
    with pytest.raises(RuntimeError, match=words):
        optimizer.step()


def test_pruning_the_two_moments_starts_the_master_afresh():
    train([optimizer := ours.AdamW(params := parameters(8, dtype=torch.bfloat16))])
    state, pruned = optimizer.state.pop(params[0]), Parameter(params[0].detach()[:5].clone())
    state.update(exp_avg=state["exp_avg"][:5], exp_avg_sq=state["exp_avg_sq"][:5])
    optimizer.state[pruned] = state
    optimizer.param_groups[0].update(params=[pruned], lr=0)
    train([optimizer], steps=1)
    assert_equal(optimizer.master_weights(), [params[0].detach()[:5].float()])


@pytest.mark.parametrize(
    ("dtype", "master", "error"),
    [
        (torch.bfloat16, "auto", 0),
        (torch.bfloat16, "f32", 0),
        (torch.bfloat16, "split8", 2**-16),
        (torch.bfloat16, "stochastic", 2**-8),
        (torch.float16, "auto", 0),
        (torch.float32, "auto", 0),
    ],
)
def test_master_weights_go_in_and_come_out(dtype, master, error):
    wide = [Parameter(torch.randn(65, 70).t()), *parameters(5)]
    narrow = [Parameter(torch.zeros_like(param, dtype=dtype)) for param in wide]
    optimizer = ours.AdamW(narrow, master=master)
    with pytest.raises(ValueError, match=r"weights 1 have shape \(4,\)"):
        optimizer.load_master_weights([wide[0], wide[1][:4]])
    assert not narrow[0].any()
    optimizer.load_master_weights(wide)
    torch.testing.assert_close(optimizer.master_weights(), wide, rtol=error, atol=0)
    torch.testing.assert_close(narrow, wide, rtol=2**-8, atol=1e-7, check_dtype=False)
    if error == 0:
        train([optimizer, ours.AdamW(wide)])
        assert_equal(optimizer.master_weights(), wide)
