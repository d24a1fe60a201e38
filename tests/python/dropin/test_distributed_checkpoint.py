"""torch.distributed.checkpoint fills a state_dict in place, and casts as it does so."""

import copy
import itertools
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as checkpoint
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import liboptim.torch as ours
from samples import start
from twins import assert_close, assert_equal, params_of, sparse_rows, train

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
PARTS = ("model_state_dict", "optim_state_dict")


def new_run(module=ours, dtype=torch.float32, **keywords):
    model = torch.nn.Linear(65, 70, dtype=dtype)
    return model, module.AdamW(model.parameters(), **keywords)


def saved_run(folder, **settings):
    run = new_run(**settings)
    train([run[1]])
    run[1].zero_grad()
    checkpoint.save(dict(zip(PARTS, get_state_dict(*run), strict=True)), checkpoint_id=folder)
    return run[1]


def resumed_run(folder, partly=False, **settings):
    run = new_run(**settings)
    state = dict(zip(PARTS, get_state_dict(*run), strict=True))
    planner = checkpoint.DefaultLoadPlanner(allow_partial_load=partly)
    checkpoint.load(state, checkpoint_id=folder, planner=planner)
    set_state_dict(*run, **state)
    return run[1]


def moments_of(optimizer):
    state = optimizer.state_dict_for_torch() if hasattr(optimizer, "max_grad_norm") else None
    return (state or optimizer.state_dict())["state"]


@pytest.mark.parametrize(("saver", "loader"), [(torch.optim, ours), (ours, torch.optim)])
def test_pytorchs_checkpoints_and_ours_are_the_same(tmp_path, saver, loader):
    pair = saved_run(tmp_path, module=saver), resumed_run(tmp_path, module=loader)
    train(pair)
    for weights in zip(*map(params_of, pair), strict=True):
        assert_close(*weights)


@pytest.mark.parametrize("moments", ["f32", "bf16", "8bit"])
@pytest.mark.parametrize("master", ["auto", "f32", "split8", "stochastic"])
def test_a_resume_is_bit_exact(tmp_path, moments, master):
    settings = {"dtype": torch.bfloat16, "moments": moments, "master": master}
    pair = saved_run(tmp_path, **settings), resumed_run(tmp_path, **settings)
    train(pair)
    assert_equal(pair[1].master_weights(), pair[0].master_weights())


@pytest.mark.parametrize("moments", ["8bit", "4bit", ("4bit", "8bit"), ("4bit", "bf16")], ids=str)
@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("betas", [*itertools.product([0.9, 0.99], repeat=2)], ids=str)
def test_so_is_one_of_moments_that_are_coded_together(tmp_path, moments, amsgrad, betas):
    """The state that it fills may be of another format, since beta1 comes with the checkpoint."""
    saved, fresh = ({"moments": moments, "amsgrad": amsgrad, "betas": (x, 0.999)} for x in betas)
    train(pair := (saved_run(tmp_path, **saved), resumed_run(tmp_path, **fresh)))
    assert_equal(*map(params_of, pair))


@pytest.mark.parametrize("moments", ["8bit", "4bit"])
def test_so_is_one_of_a_lazy_table(tmp_path, moments):
    """It fills the state of a dense step, which has factors."""
    tables = [torch.nn.Embedding(70, 64) for _ in range(2)]
    first, second = [(x, ours.AdamW(x.parameters(), moments=moments, lazy=True)) for x in tables]
    train([first[1]], draw=sparse_rows)
    first[1].zero_grad()
    checkpoint.save(dict(zip(PARTS, get_state_dict(*first), strict=True)), checkpoint_id=tmp_path)
    state = dict(zip(PARTS, get_state_dict(*second), strict=True))
    planner = checkpoint.DefaultLoadPlanner(allow_partial_load=True)
    checkpoint.load(state, checkpoint_id=tmp_path, planner=planner)
    set_state_dict(*second, **state)
    train([first[1], second[1]], draw=sparse_rows)
    assert_equal(*(table.weight for table in tables))


@pytest.mark.parametrize("keywords", [{}, {"moments": "8bit"}, {"ema": 0.9}], ids=str)
def test_rows_get_their_own_counts_back_beside_a_dense_layer(tmp_path, keywords):
    def start():
        model = torch.nn.Sequential(torch.nn.Embedding(70, 64), torch.nn.Linear(64, 3))
        return model, ours.AdamW(model.parameters(), lazy="per_row", **keywords)

    def draw(param):
        return sparse_rows(param) if len(param) == 70 else torch.randn_like(param)

    first, second = start(), start()
    train([first[1]], steps=5, draw=draw)
    first[1].zero_grad()
    checkpoint.save(dict(zip(PARTS, get_state_dict(*first), strict=True)), checkpoint_id=tmp_path)
    state = dict(zip(PARTS, get_state_dict(*second), strict=True))
    planner = checkpoint.DefaultLoadPlanner(allow_partial_load="moments" in keywords)
    checkpoint.load(state, checkpoint_id=tmp_path, planner=planner)
    set_state_dict(*second, **state)
    for _, optimizer in (first, second):
        optimizer.step()  # without gradients
    train([first[1], second[1]], draw=draw)
    assert_equal(params_of(second[1]), params_of(first[1]))
    counts = [[x.get("row_steps") for x in run[1].state.values()] for run in (second, first)]
    assert_equal(*counts)
    assert counts[0][1:] == [None, None] and len(counts[0][0].unique()) > 2


@pytest.mark.parametrize(("saved", "loaded"), [*itertools.permutations(["f32", "bf16", "8bit"], 2)])
def test_moments_are_converted_or_the_missing_key_is_named(tmp_path, saved, loaded):
    first = saved_run(tmp_path, moments=saved)
    lacks_a_key = saved == "f32" or loaded == "8bit"
    if lacks_a_key:
        with pytest.raises(CheckpointException, match=r"Missing key.*(factors|moments)"):
            resumed_run(tmp_path, moments=loaded)
    second = resumed_run(tmp_path, partly=lacks_a_key, moments=loaded)
    error = {"f32": 0, "bf16": 2**-8, "8bit": 2**-4}[loaded]
    torch.testing.assert_close(moments_of(second), moments_of(first), rtol=error, atol=1e-5)


@pytest.mark.parametrize(
    ("saved", "loaded"), [*itertools.permutations(["auto", "f32", "split8"], 2)]
)
@pytest.mark.parametrize("offload", [False, True])
def test_a_master_of_another_format_is_refused_by_name(tmp_path, waits, saved, loaded, offload):
    saved_run(tmp_path, dtype=torch.bfloat16, master=saved)
    name = "split16" if saved == "auto" else saved
    with pytest.raises(RuntimeError, match=f"the checkpoint has master='{name}'"):
        resumed_run(tmp_path, partly=True, dtype=torch.bfloat16, master=loaded, offload=offload)


@pytest.mark.parametrize("saved_ema", [None, 0.75])
def test_it_brings_its_average_or_starts_one(tmp_path, saved_ema):
    saver, loader = saved_run(tmp_path, ema=saved_ema), resumed_run(tmp_path, partly=True, ema=0.75)
    old, new = params_of(saver)[0], params_of(loader)[0]
    start = saver.state[old].get("ema_weights", old).detach()
    train([loader], steps=1)
    assert_close(loader.state[new]["ema_weights"], start.lerp(new.detach(), 0.25))


def test_pytorchs_bf16_checkpoint_loads_without_the_master_that_it_lacks(tmp_path):
    theirs = saved_run(tmp_path, module=torch.optim, dtype=torch.bfloat16)
    mine = resumed_run(tmp_path, partly=True, dtype=torch.bfloat16)
    assert_equal(mine.master_weights(), [param.float() for param in params_of(theirs)])
    torch.testing.assert_close(
        moments_of(mine), moments_of(theirs), rtol=0, atol=0, check_dtype=False
    )


@pytest.mark.parametrize("run", ["f32", "split16", "8bit"])
def test_a_checkpoint_of_the_first_release_resumes(tmp_path, run):
    """Its 8-bit moments are flat bytes, so they go by way of a file, as the docs say."""
    file = Path(__file__).parents[2] / "data" / "dropin" / "v0.1.pt"
    saved = torch.load(file, weights_only=False)["state_dicts"][run]
    checkpoint.save(saved | {"state": {"0": saved["state"][0]}}, checkpoint_id=tmp_path / "old")
    direct, through = start(run), start(run)
    direct.load_state_dict(saved)
    if run == "8bit":
        dcp_to_torch_save(tmp_path / "old", tmp_path / "old.pt")
        state = torch.load(tmp_path / "old.pt")
        state["state"] = {0: state["state"]["0"]}
    else:
        train([through], steps=1)
        checkpoint.load(state := through.state_dict(), checkpoint_id=tmp_path / "old")
        params_of(through)[0].data.copy_(params_of(direct)[0])
    through.load_state_dict(state)
    train([direct, through])
    assert_equal(through.master_weights(), direct.master_weights())


def test_a_save_in_the_background_has_the_state_of_its_start(tmp_path):
    settings = {"dtype": torch.bfloat16, "moments": "8bit"}
    train([(run := new_run(**settings))[1]])
    run[1].zero_grad()
    expected, state = moments_of(copy.deepcopy(run[1])), get_state_dict(*run)
    saving = checkpoint.async_save(dict(zip(PARTS, state, strict=True)), checkpoint_id=tmp_path)
    if torch.__version__ >= "2.6":  # 2.5 does not copy any tensor that is on the CPU already
        train([run[1]])
    saving.result()
    assert_equal(moments_of(resumed_run(tmp_path, **settings)), expected)


def test_master_weights_may_be_loaded_before_the_state():
    model = torch.nn.Sequential(torch.nn.Linear(3, 3, dtype=torch.bfloat16), torch.nn.LayerNorm(3))
    optimizer = ours.AdamW(model.parameters())
    optimizer.load_master_weights(optimizer.master_weights())
    assert len(get_state_dict(model, optimizer)[1]["state"]) == 4
