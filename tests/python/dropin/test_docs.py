"""Runs the Python blocks of the README and the docs. A page's blocks run in turn, as one script."""

import re
from pathlib import Path

import pytest
import safetensors.torch
import torch

import liboptim.torch as ours
from twins import assert_equal, train

ROOT = Path(__file__).parents[3]


def script_of(page):
    """All else is blanked, so that a traceback has the page's own line numbers."""
    parts = re.split(r"^```(?:python|py)\n(.*?)^```", page.read_text(), flags=re.M | re.S)
    return "".join(f"\n{p}" if i % 2 else "\n" * p.count("\n") for i, p in enumerate(parts))


# tests/python/paddle_dropin runs the page that needs Paddle.
ALL_PAGES = [ROOT / "README.md", *sorted({*ROOT.glob("docs/*.md")} - {ROOT / "docs/paddle.md"})]
PAGES = [page for page in ALL_PAGES if script_of(page).strip()]


def test_the_blocks_are_found():
    assert {"pytorch.md", "checkpoints.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # What a fragment may take for granted.
    model = torch.nn.Linear(4, 2)
    train([optimizer := torch.optim.AdamW(model.parameters())])
    names = {"torch": torch, "safetensors": safetensors, "model": model, "optimizer": optimizer}
    try:
        exec(compile(script_of(page), page, "exec"), names)
    finally:
        ours.unpatch()


def test_the_recipes_for_lightning_and_muon_do_what_they_say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(script_of(ROOT / "docs" / "trainers.md"), names := {})
    fitter, data = names["fitter"], names["batches"].dataset
    module, (optimizer,) = fitter.lightning_module, fitter.optimizers
    with optimizer.averaged_weights():
        of_average = module.training_step(data)
    torch.testing.assert_close(fitter.callback_metrics["val_loss"], of_average)
    assert module.training_step(data) < 0.95 * of_average
    saved = torch.load(fitter.checkpoint_callback.best_model_path)
    assert_equal(saved["state_dict"], module.state_dict())

    muon, adamw = names["optimizers"]
    assert len(muon.state) == 4 and all(state["step"] == 2 for state in adamw.state.values())
    assert sorted(map(id, [*muon.state, *adamw.state])) == sorted(
        map(id, names["gpt"].parameters())
    )


def test_the_export_gives_a_parameter_without_state_a_count_of_0(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = torch.nn.Linear(4, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    model.weight.grad = torch.ones(2, 4)
    optimizer.step()
    names = {"torch": torch, "safetensors": safetensors, "model": model, "optimizer": optimizer}
    exec(script_of(ROOT / "docs" / "checkpoints.md"), names)
    saved = safetensors.torch.load_file("state.safetensors")
    assert (saved["weight.step"], saved["bias.step"]) == (1, 0) and "bias.exp_avg" not in saved
