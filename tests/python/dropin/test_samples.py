"""What earlier releases saved still loads, and carries on as PyTorch's unbroken run does."""

import pickle
import pickletools
from pathlib import Path

import pytest
import torch

import liboptim.torch as ours
from samples import RUNS, STEPS, advance, start
from twins import params_of

FILES = sorted((Path(__file__).parents[2] / "data" / "dropin").glob("*.pt"))

# What the formats' rounding may add up to. A lost master would be 4e-4 off, or 2e-3 for bf16.
MOMENT_ERRORS = {"f32": 1e-6, "bf16": 2**-6, "8bit": 2**-2}
WEIGHT_ERRORS = {"split16": 2e-4, "split8": 1e-4, "8bit": 2e-3}

SAMPLES = [(file, run) for file in FILES for run in torch.load(file, weights_only=False)["pickles"]]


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


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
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
    assert {"v0.1.pt", "v0.2.pt"} <= {file.name for file in FILES}
    assert {run for _, run in SAMPLES} == RUNS.keys()
