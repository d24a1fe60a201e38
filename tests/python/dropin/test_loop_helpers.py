"""What a training loop would otherwise write by hand."""

import copy
import math
import pickle

import pytest
import torch

import liboptim.torch as ours
from twins import (
    assert_close,
    assert_equal,
    copies,
    format_of,
    give_gradients,
    parameters,
    params_of,
    through_a_file,
    train,
)

FORMATS = [
    (torch.float32, {}),
    (torch.float64, {"amsgrad": True}),
    (torch.float16, {}),
    (torch.bfloat16, {}),
    (torch.bfloat16, {"master": "f32_stochastic", "moments": "bf16"}),
    (torch.bfloat16, {"master": "split8", "moments": "8bit"}),
    (torch.bfloat16, {"master": "stochastic", "moments": "8bit", "amsgrad": True}),
]
in_every_format = pytest.mark.parametrize(("dtype", "keywords"), FORMATS)


@in_every_format
def test_averaged_weights_come_and_go_and_leave_the_run_as_it_was(dtype, keywords):
    params = parameters((70, 65), (3,), dtype=dtype)
    both = [ours.AdamW(each, 0.01, ema=0.5, **keywords) for each in (params, copies(params))]
    with both[0].averaged_weights():
        assert_equal(params, params_of(both[1]))
    train(both)
    with pytest.raises(ZeroDivisionError), both[0].averaged_weights():
        assert_equal(params, [both[0].state[param]["ema_weights"].to(dtype) for param in params])
        raise ZeroDivisionError
    train(both)
    assert_equal(both[0].master_weights(), both[1].master_weights())


def test_an_average_exists_only_while_a_group_has_it():
    first, second = parameters((3,), (4,))
    optimizer = ours.Adam([{"params": [first]}, {"params": [second]}])
    with pytest.raises(RuntimeError, match="there are no averages"), optimizer.averaged_weights():
        pass
    optimizer.state[first]["ema"] = "the user's own"
    train([optimizer])
    optimizer.param_groups[1]["ema"] = 0.5
    before = second.detach().clone()
    train([optimizer], steps=1)
    assert_close(optimizer.state[second]["ema_weights"], (before + second.detach()) / 2)
    assert (
        "ema_weights" not in optimizer.state[first] | optimizer.state_dict_for_torch()["state"][1]
    )
    optimizer.param_groups[1]["ema"] = None
    train([optimizer], steps=1)
    assert "ema_weights" not in optimizer.state[second]
    assert optimizer.state[first]["ema"] == "the user's own"
    for bad in (-0.1, 1, True, "0.9"):
        with pytest.raises(ValueError, match="Invalid ema"):
            ours.AdamW([first], ema=bad)


def test_a_decay_of_0_is_taken_while_subnormals_are_flushed():
    torch.set_flush_denormal(True)
    try:
        assert ours.AdamW(parameters((5,)), ema=0.0).defaults["ema"] == 0
    finally:
        torch.set_flush_denormal(False)


def test_a_decay_that_warms_up_from_0_gives_the_plain_mean():
    (param,) = params = parameters((5,))
    optimizer, seen = ours.AdamW(params, 0.1, ema=0), []
    for step in range(4):
        optimizer.param_groups[0]["ema"] = 1 - 1 / (step + 1)
        train([optimizer], steps=1)
        seen.append(param.detach().clone())
        with optimizer.averaged_weights():
            assert_close(param.detach(), torch.stack(seen).mean(0))


def test_cautious_decay_is_adam_with_decay_where_the_signs_agree():
    (param,) = params = parameters((300,), dtype=torch.float64)
    (twin,) = copies(params)
    optimizer = ours.AdamW(params, 0.01, weight_decay=0.5, cautious_decay=True)
    plain = torch.optim.Adam([twin], 0.01)
    for _ in range(5):
        before = twin.detach().clone()
        train([optimizer, plain], steps=1)
        twin.data -= 0.005 * before * (plain.state[twin]["exp_avg"] * before >= 0)
    assert_close(param, twin)
    with pytest.raises(ValueError, match="cautious_decay needs AdamW"):
        ours.Adam(params, cautious_decay=True)


@pytest.mark.parametrize("other", ["f32", "split16", "f32_stochastic"])
@pytest.mark.parametrize("way", ["file", "copy", "switch"])
def test_a_stochastic_f32_master_is_exact_and_survives_a_change_of_format(other, way):
    params = parameters((500,), dtype=torch.bfloat16)
    optimizer = ours.AdamW(params, master="f32_stochastic")
    exact = ours.AdamW(copies(params), master="f32")
    train([optimizer, exact])
    assert not torch.equal(params[0], params_of(exact)[0])
    if way == "file":
        saved, optimizer = through_a_file(optimizer.state_dict()), ours.AdamW(params, master=other)
        optimizer.load_state_dict(saved)
    else:
        optimizer = copy.deepcopy(optimizer) if way == "copy" else optimizer
        optimizer.param_groups[0]["master"] = other
    assert_equal(optimizer.master_weights(), exact.master_weights())
    train([optimizer, exact])
    assert_equal(optimizer.master_weights(), exact.master_weights())


def test_a_schedule_drives_lambda_lr_and_can_be_pickled():
    groups = [{"params": parameters((1,)), "lr": lr} for lr in (1.0, 0.5)]
    optimizer = ours.AdamW(groups)
    schedule = pickle.loads(pickle.dumps(ours.warmup_schedule(2, 6, final_multiplier=0.2)))
    scheduler, found = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule), []
    for _ in range(8):
        found.append(2 * scheduler.get_last_lr()[1])
        optimizer.step()
        scheduler.step()
    decayed = [0.6 + 0.4 * math.cos(math.pi * done / 4) for done in range(5)]
    assert found == pytest.approx([0.5, 1, *decayed, 0.2])
    through_a_file(scheduler.state_dict())
    assert ours.warmup_schedule(4, decay="constant")(9) == 1
    with pytest.raises(ValueError, match="total_steps is 0"):
        ours.warmup_schedule(4)
    with pytest.raises(TypeError, match=r"warmup_steps is 4\.0"):
        ours.warmup_schedule(4.0, 8)
    with pytest.raises(ValueError, match="decay cannot be 'step'"):
        ours.warmup_schedule(4, 8, "step")


@pytest.mark.parametrize("keywords", [{}, {"max_grad_norm": 1}, {"max_tensor_norm": 1}])
def test_each_gradients_norm_is_kept_on_request(keywords):
    params = parameters((70, 65), (3,), (2,))
    optimizer = ours.AdamW(params, **keywords)
    train([optimizer])
    with pytest.raises(RuntimeError, match="call keep_grad_norms"):
        optimizer.grad_norms()
    optimizer.keep_grad_norms()
    train([optimizer])
    params[1].grad[0], params[2].grad = math.nan, None
    optimizer.step()
    norms = optimizer.grad_norms()
    assert norms[params[0]] == pytest.approx(float(params[0].grad.double().norm()), rel=1e-12)
    assert math.isnan(norms[params[1]]) and len(norms) == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_norms_if_the_original_did(duplicate):
    optimizer = ours.AdamW(parameters((5,)))
    without = duplicate(optimizer)
    optimizer.keep_grad_norms()
    optimizer.load_state_dict(optimizer.state_dict())
    keeping = duplicate(optimizer)
    train([without, keeping])
    (param,) = params_of(keeping)
    assert keeping.grad_norms()[param] == pytest.approx(float(param.grad.norm()))
    with pytest.raises(RuntimeError, match="call keep_grad_norms"):
        without.grad_norms()


@in_every_format
@pytest.mark.parametrize("offered", ["indices", "mask"])
def test_resizing_carries_each_rows_state(dtype, keywords, offered):
    (old,) = params = parameters((1500, 3), dtype=dtype)
    optimizer = ours.AdamW(params, ema=0.5, **keywords)
    train([optimizer], draw=lambda p: torch.rand_like(p) + 0.5)
    kept = torch.rand(1500) < 0.95 if offered == "mask" else torch.randint(1500, (1400,))
    before = {key: value + 0 for key, value in optimizer.state[old].items()}
    master, moments = (
        optimizer.master_weights()[0],
        optimizer.state[old]["exp_avg"].nbytes // old.numel(),
    )
    new = torch.nn.Parameter(torch.cat([old[kept], torch.ones(9, 3, dtype=dtype)]))
    sources = kept if offered == "mask" else torch.cat([kept, torch.full((9,), -1)])
    optimizer.resize_state(old, new, sources)

    assert params_of(optimizer)[0] is new and list(optimizer.state) == [new]
    state = optimizer.state[new]
    assert state["step"] == 3 and state["exp_avg"].nbytes // new.numel() == moments
    for key in before.keys() - {"step"}:
        assert_equal(state[key][:-9] + 0, before[key][kept])
        assert (state[key][-9:] == (key == "ema_weights")).all()
    assert_equal(optimizer.master_weights()[0][:-9], master[kept])
    train([optimizer])
    assert state["step"] == 6


@in_every_format
def test_a_grown_vocabulary_loads_its_old_checkpoint_on_request(dtype, keywords):
    (old,) = params = parameters((900, 5), dtype=dtype)
    saved = ours.AdamW(params, ema=0.5, **keywords)
    train([saved])
    grown = torch.nn.Parameter(torch.cat([old, old[:7]]))
    optimizer = ours.AdamW([grown], ema=0.5, **keywords)
    optimizer.load_state_dict(through_a_file(saved.state_dict()))
    optimizer.resize_state(grown)
    give_gradients([grown], draw=torch.ones_like)
    give_gradients([old], draw=torch.ones_like)
    optimizer.step()
    saved.step()
    assert_equal(optimizer.master_weights()[0][:896], saved.master_weights()[0][:896])


@pytest.mark.parametrize("strides", ["rows", "columns", "columns, then rows", "rows, then columns"])
@pytest.mark.parametrize("offload", [False, True])
def test_a_save_right_after_a_resize_resumes_bit_for_bit(strides, offload, waits):
    def laid_out(values, name):
        return torch.nn.Parameter(values if name == "rows" else values.t().contiguous().t())

    names, keywords = strides.split(", then "), {"moments": "8bit", "offload": offload}
    old = laid_out(torch.randn(70, 65), names[0])
    train([optimizer := ours.AdamW([old], **keywords)])
    new = laid_out(torch.cat([old.detach(), torch.ones(5, 65)]), names[-1])
    optimizer.resize_state(old, new)
    assert format_of(optimizer.state[new]["exp_avg"]) == "8bit"
    resumed = ours.AdamW(copies([new]), **keywords)
    resumed.load_state_dict(through_a_file(optimizer.state_dict()))
    train([optimizer, resumed])
    assert_equal(params_of(resumed), [new])


def test_a_resize_that_does_not_fit_changes_nothing():
    old, other = params = parameters((4, 3), (2,))
    optimizer = ours.AdamW(params)
    train([optimizer])
    new, wider = parameters((5, 3), (5, 4))
    for arguments, words in [
        ((new, new), "one of the optimizer's"),
        ((old, other), "must not"),
        ((old, wider), "whose rows are not those"),
        ((old, new, [0, 1]), "for each of the 5 new rows"),
        ((old, new, [0, 1, 2, 3, 4]), "from -1 to 3"),
        ((old, new, [True]), "a mask must have 4"),
    ]:
        with pytest.raises(ValueError, match=words):
            optimizer.resize_state(*arguments)
    assert params_of(optimizer)[0] is old and optimizer.state[old]["exp_avg"].shape == (4, 3)


@pytest.mark.parametrize("named", [False, True])
def test_only_what_matches_is_loaded_on_request(named):
    if named and torch.__version__ < "2.6":
        pytest.skip("parameters have no names")

    def build(names, *shapes, **keywords):
        params = parameters(*shapes, dtype=torch.bfloat16)
        given = list(zip(names, params, strict=True)) if named else params
        return ours.AdamW(given, moments="8bit", **keywords)

    saved = build(["body", "head", "gone"], (70, 65), (70, 64), (2,), lr=0.5)
    optimizer = build(["body", "head"], (70, 65), (71, 64))
    train([saved], steps=3)
    train([optimizer], steps=1)
    left_out = optimizer.load_matching_state(through_a_file(saved.state_dict()))
    labels = ["head", "gone"] if named else ["parameter 1", "parameter 2"]
    assert [line.split(": ")[0] for line in left_out] == labels
    assert "its shape is (71, 64)" in left_out[0]
    body, head = (optimizer.state[param] for param in params_of(optimizer))
    assert_equal(body["exp_avg"] + 0, saved.state[params_of(saved)[0]]["exp_avg"] + 0)
    train([optimizer], steps=1)
    assert (body["step"], head["step"], optimizer.param_groups[0]["lr"]) == (4, 2, 1e-3)


@pytest.mark.parametrize("gathered_bytes", [0, 1 << 20])
def test_norms_outlast_the_step_that_ends_a_backward_pass(gathered_bytes):
    a, b, deferred = (torch.ones(count, requires_grad=True) for count in (4, 9, 16))
    optimizer = ours.AdamW([a, b, deferred])
    optimizer.keep_grad_norms()
    optimizer.step_in_backward(defer=[deferred], gathered_bytes=gathered_bytes)
    for used in ([a, b, deferred], [a, b], [b], [b], [deferred], [a]):
        sum(param.sum() for param in used).backward()
        optimizer.step()
        optimizer.zero_grad()
        assert [*optimizer.grad_norms().values()] == [len(param) ** 0.5 for param in used]
