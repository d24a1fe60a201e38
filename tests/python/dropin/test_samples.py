"""What earlier releases saved still loads, and carries on as PyTorch's unbroken run does."""

import pickle
import pickletools
from pathlib import Path

import pytest
import torch

import liboptim.torch as ours
from samples import CODED_TOGETHER, RUNS, STEPS, advance, start
from twins import assert_equal, format_of, params_of, through_a_file

FILES = sorted((Path(__file__).parents[2] / "data" / "dropin").glob("*.pt"))

# What the formats' rounding may add up to. A lost master would be 4e-4 off, or 2e-3 for bf16.
MOMENT_ERRORS = {"f32": 1e-6, "bf16": 2**-6, "8bit": 2**-2}
WEIGHT_ERRORS = {"split16": 2e-4, "split8": 1e-4, "8bit": 2e-3}

ALL = [(file, run) for file in FILES for run in torch.load(file, weights_only=False)["pickles"]]
SAMPLES = [(file, run) for file, run in ALL if run not in CODED_TOGETHER]


@pytest.mark.parametrize(("file", "run"), SAMPLES, ids=lambda each: getattr(each, "name", each))
@pytest.mark.parametrize("form", ["pickle", "state_dict"])
def test_a_sample_carries_on(file, run, form):
    saved = torch.load(file, weights_only=False)
    optimizer, fresh = saved["pickles"][run], start(run)
    if form == "state_dict":
        params_of(fresh)[0].data.copy_(params_of(optimizer)[0])
        fresh.param_groups[0]["lr"] = 1
        fresh.load_state_dict(saved["state_dicts"][run])
        optimizer = fresh
    assert type(optimizer) is type(fresh) and optimizer.max_grad_norm == fresh.max_grad_norm

    (weights,), group = params_of(optimizer), optimizer.param_groups[0]
    # An f32 master shows what a remainder held.
    group["master"] = "f32" if weights.itemsize == 2 else "auto"
    advance(optimizer, [STEPS])
    judge = advance(start(run, torch.optim), range(STEPS + 1))
    states = optimizer.state_dict_for_torch()["state"], judge.state_dict()["state"]
    torch.testing.assert_close(*states, rtol=MOMENT_ERRORS[group.get("moments", "f32")], atol=0)
    master = optimizer.state[weights].get("master", weights)
    error = WEIGHT_ERRORS.get(run, 1e-6)
    torch.testing.assert_close(master, params_of(judge)[0], rtol=0, atol=error)
    if run == "lazy ema":
        assert optimizer.state[weights]["norm_average"][1] == STEPS + 1
    if "ema" in run:
        average = params_of(judge := start(run, torch.optim))[0].detach().clone()
        for step in range(STEPS + 1):
            average.lerp_(params_of(advance(judge, [step]))[0].detach(), 0.5)
        torch.testing.assert_close(optimizer.state[weights]["ema_weights"], average)


def loaded(file, run, form, **keywords):
    saved = torch.load(file, weights_only=False)
    if form == "pickle":
        (optimizer := saved["pickles"][run]).param_groups[0].update(keywords)
        return optimizer
    (optimizer := start(run)).param_groups[0].update(keywords)
    params_of(optimizer)[0].data.copy_(params_of(saved["pickles"][run])[0])
    optimizer.load_state_dict(saved["state_dicts"][run])
    return optimizer


def moments_of(optimizer):
    state = optimizer.state_dict_for_torch()["state"][0]
    return {key: x.clone() for key, x in state.items() if key != "step"}


def converted(optimizer):
    """By a step that is skipped."""
    (weights,), optimizer.max_grad_norm = params_of(optimizer), 1
    grad = torch.full_like(weights, torch.inf)
    weights.grad = grad.to_sparse(1) if isinstance(optimizer, ours.SparseAdam) else grad
    optimizer.step()
    return moments_of(optimizer)


@pytest.mark.parametrize(
    ("file", "run"), [x for x in ALL if x not in SAMPLES], ids=lambda x: getattr(x, "name", x)
)
@pytest.mark.parametrize("form", ["pickle", "state_dict"])
def test_so_does_one_of_moments_that_are_coded_together(file, run, form):
    optimizer, judge = loaded(file, run, form), advance(start(run, torch.optim), range(STEPS + 1))
    found, expected = moments_of(advance(optimizer, [STEPS])), judge.state_dict()["state"][0]
    assert found.keys() == expected.keys() - {"step"}
    for key, values in found.items():
        assert (values - expected[key]).norm() < CODED_TOGETHER[run] * expected[key].norm()
    (first,), (weights,), (theirs,) = map(params_of, (start(run), optimizer, judge))
    assert (weights - theirs).norm() < CODED_TOGETHER[run] * (theirs - first).norm()


released = pytest.mark.parametrize(
    "file", [x for x in FILES if x.match("v*-8bit.pt")], ids=lambda file: file.name
)


@pytest.mark.parametrize("form", ["pickle", "state_dict"])
@released
def test_a_released_bf16_pair_takes_a_byte_each_unless_bf16_is_named(file, form):
    before = moments_of(optimizer := loaded(file, "8bit amsgrad", form))
    after, (state,) = converted(optimizer), optimizer.state.values()
    assert {format_of(state[key]) for key in after} == {"8bit"}
    assert_equal(after["exp_avg"], before["exp_avg"])
    levels = [each["max_exp_avg_sq"].view(torch.int32) >> 21 for each in (after, before)]
    assert_equal(*levels)
    assert (
        (after["exp_avg_sq"] - before["exp_avg_sq"]).abs() <= before["max_exp_avg_sq"] / 128
    ).all()
    assert_equal(converted(loaded(file, "8bit amsgrad", form, moments=("8bit", "bf16"))), before)


@pytest.mark.parametrize("run", ["8bit slow", "8bit lazy"])
@pytest.mark.parametrize("form", ["pickle", "state_dict"])
@released
def test_a_released_slow_or_lazy_m_is_rounded_once_to_even_levels(file, run, form):
    before = moments_of(optimizer := loaded(file, run, form))
    after = converted(optimizer)
    assert "8bit_linear" in through_a_file(optimizer.state_dict())["state"][0]["exp_avg"]
    assert_equal(after["exp_avg_sq"], before["exp_avg_sq"])
    level = before["exp_avg"].abs().max() / 63
    torch.testing.assert_close(after["exp_avg"], before["exp_avg"], rtol=0, atol=level / 2)


@pytest.mark.parametrize("file", [x for x, run in ALL if run == "8bit"], ids=lambda file: file.name)
def test_saved_8_bit_moments_match_with_a_shape_or_without(file):
    saved, optimizer = torch.load(file, weights_only=False)["state_dicts"]["8bit"], start("8bit")
    assert optimizer.load_matching_state(saved) == []
    other = ours.AdamW([torch.nn.Parameter(torch.zeros(33, 128))], moments="8bit")
    assert "the saved exp_avg has (32, 128)" in other.load_matching_state(saved)[0]


@pytest.mark.parametrize("run", RUNS)
def test_a_pickle_names_only_what_is_public(run):
    optimizer = advance(start(run), [0])
    operations = pickletools.genops(pickle.dumps(optimizer, protocol=2))
    named = [name for operation, name, _ in operations if operation.name == "GLOBAL"]
    assert [name for name in named if "liboptim" in name] == [f"{ours.__name__} {RUNS[run][0]}"]
    assert optimizer.__getstate__().keys() == {"defaults", "param_groups", "state", "max_grad_norm"}


def test_counts_and_schedules_that_release_0_2_pickled_load():
    counts = pickle.loads(b"cliboptim.torch._plan\nClippingCounts\n(I1\nI2\ntR.")
    assert (counts.clipped, counts.skipped) == (1, 2)
    assert b"cliboptim.torch\nClippingCounts" in pickle.dumps(counts, protocol=2)
    multiplier_at = pickle.loads(b"cliboptim.torch._schedule\nmultiplier_at\n.")
    assert multiplier_at(4, 9, "cosine", 0, 6) == ours.warmup_schedule(4, 9)(6)


def test_the_samples_are_there():
    assert {"v0.1", "v0.1-8bit", "v0.2", "v0.2-8bit", "v0.3"} <= {file.stem for file in FILES}
    assert {run for _, run in ALL} == RUNS.keys()
