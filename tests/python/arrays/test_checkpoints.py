"""`save` and `load` of liboptim.Adam, and the example that uses them."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import liboptim
from compiled import ROOT, shared_object

GRAD = np.random.default_rng(0).standard_normal((128, 64), np.float32)


@pytest.mark.parametrize("name", ["layer.weight", None])
def test_a_run_moves_to_c_and_back_with_the_same_bits(name, tmp_path):
    def run(steps, resume=False, **settings):
        weights = np.ones_like(GRAD)
        optimizer = liboptim.AdamW(
            {name: weights} if name else [weights], moments="8bit", **settings
        )
        if resume:
            optimizer.load(path)
        for _ in range(steps):
            optimizer.step([GRAD])
        optimizer.save(path)
        return weights

    path, settings = tmp_path / "run.safetensors", {"lr": 0.02, "betas": (0.8, 0.99), "seed": 7}
    unbroken = run(9, **settings)
    run(3, **settings)
    in_c, weights = ctypes.CDLL(shared_object("run_in_c", tmp_path)).run_in_c, np.zeros_like(GRAD)
    assert in_c(bytes(path), name and name.encode(), weights.ctypes, GRAD.ctypes, 3) == 0
    assert_array_equal(run(3, resume=True), unbroken)
    assert load_file(path)[f"{name or 0}.exp_avg"].shape == GRAD.shape


def test_a_load_restores_settings_and_notes_and_tells_what_it_left_out(tmp_path):
    saved = liboptim.Adam({"a": np.ones(3), "b": np.ones(2)}, lr=0.25, amsgrad=True)
    saved.lr_multiplier = 0.5
    saved.step([np.ones(3), np.ones(2)])
    saved.save(path := tmp_path / "run", metadata={"epoch": "3", "Ort": "Zürich"})

    def fresh(*names):
        weights = {name: np.zeros(3 if name == "a" else 2) for name in names}
        return weights, liboptim.Adam(weights, amsgrad=True)

    weights, optimizer = fresh("b", "a")
    assert optimizer.load(path) == ({"epoch": "3", "Ort": "Zürich"}, {})
    assert (optimizer.settings(), optimizer.lr_multiplier) == (saved.settings(), 0.5)
    np.testing.assert_allclose(weights["a"], 0.875)

    weights, optimizer = fresh("a")
    optimizer.load(path, weights=False, keep_hyperparameters=True)
    assert (optimizer.settings()["lr"], optimizer.step_count("a"), weights["a"][0]) == (1e-3, 1, 0)

    weights, optimizer = fresh("a", "c")
    with pytest.raises(liboptim.OptimError, match=r"MISMATCH.*c"):
        optimizer.load(path)
    assert not weights["a"].any()
    assert "c" in optimizer.load(path, partial=True).left_out


def test_a_bad_path_or_note_is_refused(tmp_path):
    optimizer = liboptim.Adam([np.ones(3)])
    with pytest.raises(liboptim.OptimError, match="missing"):
        optimizer.load(tmp_path / "missing")
    with pytest.raises(TypeError, match="'epoch': 3"):
        optimizer.save(tmp_path / "run", metadata={"epoch": 3})
    assert not [*tmp_path.iterdir()]


def test_the_example_learns_and_resumes_with_no_framework(tmp_path):
    def run(*arguments):
        hidden = "import sys, runpy; sys.modules.update(torch=None, paddle=None); del sys.argv[0]; "
        script = hidden + "runpy.run_path(sys.argv[0], run_name='__main__')"
        command = [sys.executable, "-c", script, ROOT / "examples/numpy_network.py", *arguments]
        return subprocess.check_output(command, text=True)

    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert float(run("--save", whole).removeprefix("accuracy")) > 0.99
    run("--steps", "30", "--save", parts)
    run("--resume", parts, "--save", parts)
    assert whole.read_bytes() == parts.read_bytes()
