"""optim-parity, on the committed traces and on spoiled copies of them."""

import re

import numpy as np
import pytest
import safetensors.torch
from programs import ROOT, assert_no_mismatch, assert_parity, refusal, replay, run
from safetensors.numpy import load_file, save_file

FOLDER = ROOT / "tests" / "data" / "traces"
TRACES = sorted(path.stem for path in FOLDER.iterdir())
ADAMW_WITH_AMSGRAD, ADAMW, ADAM_WITH_DECAY = 14, 10, 2  # cases of torch_dense
RUNS = ["f32 and f64", "f32", "f64"]


def one_case(case, runs="f32 and f64", tensor=1):
    """As a trace of one tensor, which needs no folder."""
    trace = load_file(FOLDER / "torch_dense.safetensors")
    entries = {}
    for folder in ("", f"tensor{tensor}", f"tensor{tensor}/case{case}"):
        parts = {key.rpartition("/"): values for key, values in trace.items()}
        entries |= {key: values for (where, _, key), values in parts.items() if where == folder}
    twins = {key[:-4]: entries[key] for key in entries if key.endswith(".f64")}
    if runs == "f32 and f64":
        return entries
    entries = {key: values for key, values in entries.items() if not key.endswith(".f64")}
    return entries | twins if runs == "f64" else entries


@pytest.fixture
def saved(tmp_path):
    def save(entries, metadata=None):
        arrays = {key: np.asarray(x) for key, x in entries.items() if x is not None}
        save_file(arrays, path := tmp_path / "trace.safetensors", metadata)
        return path

    return save


@pytest.mark.parametrize("name", TRACES)
def test_our_own_traces_agree_on_every_instruction_set(name):
    places = {row["on"] for row in assert_parity(FOLDER / f"{name}.safetensors")["results"]}
    listed = re.search(r"isas available +(.*)", run("optim-info").stdout)[1]
    assert {place for place in places if "cuda" not in place} == set(re.findall(r"\w+", listed))


def test_in_a_trace_of_release_0_2_idle_averages_stand_still(saved):
    path = FOLDER.with_name("recorded") / "v0.2_idle_averages.safetensors"
    assert "ema_weights" in {row["buffer"] for row in assert_parity(path)["results"]}
    outcome = replay(saved(load_file(path), {"optim_trace": "2"}))
    assert {row["buffer"] for row in outcome["results"] if row["first_bad_step"]} == {"ema_weights"}
    assert outcome["disagreeing_tensors"] == 2


def test_a_trace_of_release_0_2_has_other_codings_of_8_bits(tmp_path):
    """Its m is lazy and slow, but not on even levels, and its v and maximum are bf16."""
    path = FOLDER.with_name("recorded") / "v0.2_8bit.safetensors"
    assert_no_mismatch(path)
    trace = safetensors.torch.load_file(path)
    wrong = {key: x * 2 if key.endswith("/lr") else x for key, x in trace.items()}
    safetensors.torch.save_file(wrong, path := tmp_path / "wrong.safetensors")
    assert replay(path)["verdict"] == "mismatch"


@pytest.mark.parametrize(
    "name", ["torch_dense", "torch_sparse", "torch_scaled_f16", "paddle_fused"]
)
def test_they_agree_without_their_f64_runs(name, saved):
    trace = load_file(FOLDER / f"{name}.safetensors")
    outcome = assert_parity(saved({k: x for k, x in trace.items() if not k.endswith(".f64")}))
    assert {row["precision"] for row in outcome["results"]} == {"f32"}


@pytest.mark.parametrize("runs", RUNS)
@pytest.mark.parametrize(
    ("case", "entry", "wrong", "right"),
    [
        (ADAMW, "eps_before_correction", 1, 0),
        (ADAMW, "decoupled_decay", 0, 1),
        (ADAM_WITH_DECAY, "decoupled_decay", 1, 0),
        (ADAMW_WITH_AMSGRAD, "amsgrad", 0, 1),
        (ADAMW, "amsgrad", 1, 0),
        (ADAMW, "start.step", 1, 0),
        (ADAMW, "maximize", 1, 0),
        (ADAMW, "no_bias_correction", 1, 0),
        (ADAMW, "cautious_decay", 1, 0),
    ],
)
def test_one_wrong_option_is_named(case, entry, wrong, right, runs, saved):
    assert_parity(saved(one_case(case, runs)))
    outcome = replay(saved(one_case(case, runs) | {entry: wrong}))
    assert outcome["verdict"] == "mismatch"
    assert [(each["entry"], each["value"]) for each in outcome["explanations"]] == [(entry, right)]


@pytest.mark.parametrize(
    ("name", "entry", "meaning"),
    [
        ("keras_dense", "eps_before_correction", "Keras"),
        ("paddle_sparse_lazy", "start.step", "ahead"),
    ],
)
def test_it_finds_where_a_framework_parts_from_pytorch(name, entry, meaning, saved):
    ended = run("optim-parity", saved(load_file(FOLDER / f"{name}.safetensors") | {entry: None}))
    assert ended.returncode == 1
    assert re.search(f"would agree with {entry} = 1: .*{meaning}", ended.stdout)


@pytest.mark.parametrize("runs", RUNS)
@pytest.mark.parametrize("buffer", ["weights", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"])
@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_the_buffer_and_the_step_of_a_mismatch_are_given(buffer, factor, runs, saved):
    entries = one_case(ADAMW_WITH_AMSGRAD, runs)
    for key in entries.keys() & {buffer, f"{buffer}.f64"}:
        entries[key][2:, np.abs(entries[key][2]).argmax()] *= factor
    outcome = replay(saved(entries), "--on", "portable")
    bad = {(row["buffer"], row["first_bad_step"]) for row in outcome["results"]}
    assert {each for each in bad if each[1]} == {(buffer, entries["checkpoints"][2])}
    assert outcome["explanations"] == []


@pytest.mark.parametrize("factor", [1.01, 1e6, np.nan])
def test_a_right_f64_run_does_not_excuse_a_wrong_f32_run(factor, saved):
    entries = one_case(ADAMW)
    outcome = replay(saved(entries | {"weights": entries["weights"] * np.float32(factor)}))
    bad = {(row["precision"], row["buffer"]) for row in outcome["results"] if row["first_bad_step"]}
    assert bad == {("f32", "weights")}


def test_a_mismatch_that_no_option_explains_gets_hints(saved):
    entries = {"eps": 1e-8} | one_case(ADAMW, "f64")
    assert assert_parity(saved(entries))["hints"] == []
    (hint,) = replay(saved(entries | {"lr": entries["lr"].astype(np.float32)}))["hints"]
    assert "lr is in F32" in hint
    output = run("optim-parity", saved(entries | {"lr": None, "eps": None})).stdout
    assert output.endswith("took the defaults: lr = 0.001, eps = 1e-08.\n")


def test_a_learning_rate_that_is_off_by_a_thousandth_is_a_mismatch(saved):
    entries = one_case(ADAMW, "f32")
    assert replay(saved(entries | {"lr": entries["lr"] * 1.001}))["verdict"] == "mismatch"


def test_the_text_names_the_tensor(saved):
    entries = {f"fc.weight/{key}": values for key, values in one_case(ADAMW).items()}
    entries["checkpoints"] = entries.pop("fc.weight/checkpoints")
    entries["fc.weight/lr"][100:] *= 2
    output = run("optim-parity", "--on=portable", saved(entries)).stdout
    assert re.search(r"portable +f32 +weights .* at step 180, in fc.weight\n", output)
    assert re.search(r"portable +f32 +exp_avg .* never\n", output)
    assert "Mismatch, in 1 of 1 tensors.\nNo single option" in output


def test_the_example_in_the_docs_agrees(tmp_path, monkeypatch):
    (code,) = re.findall(
        r"```python\n(import numpy.*?)```", (ROOT / "docs/parity.md").read_text(), re.S
    )
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert assert_parity("mine.safetensors")["steps"] == 50


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": None}, "this is no trace"),
        ({"grad": None}, 'no "grad"'),
        ({"start": None}, 'no "start"'),
        ({"ams_grad": 1}, '"ams_grad" is no part of a trace'),
        ({"lr": np.ones(7)}, '"lr" has 7 values, but must have 1, or 1 for each of 300'),
        ({"beta1": 1.0}, "at step 1: .*beta1"),
        ({"checkpoints": [2, 70, 70, 300]}, '"checkpoints" has 70'),
        ({"checkpoints": [2, 70, 180, 301]}, '"checkpoints" has 301'),
        ({"checkpoints": None}, '"weights" has 204 values'),
        ({"start": np.ones(51, np.int64)}, "must be F32, F64, F16 or BF16"),
        ({"start": np.ones(52, np.float32)}, '"grad" has'),
        ({"start.step": -1}, "whole number"),
        ({"master_format": 3}, "master"),
        ({"weights.f64": np.ones((4, 51), np.float32)}, "must be F64"),
        ({"rows": [0]}, "needs row_offsets"),
    ],
)
def test_a_bad_trace_is_refused_by_name(change, message, saved):
    assert re.search(message, refusal("optim-parity", saved(one_case(ADAMW) | change)))


def test_a_row_that_does_not_exist_is_refused(saved):
    entries = load_file(FOLDER / "torch_sparse.safetensors")
    entries["tensor0/rows"][-1] = 13
    assert "lists 13, which is no row" in refusal("optim-parity", saved(entries))


def test_bad_files_and_arguments_are_refused(saved, tmp_path):
    assert "version 3" in refusal("optim-parity", saved(one_case(ADAMW), {"optim_trace": "3"}))
    path = saved(one_case(ADAMW))
    assert "abacus" in refusal("optim-parity", "--on", "abacus", path)
    assert refusal("optim-parity", "--on", "cuda:9999", path)
    assert "--help" in refusal("optim-parity", "--fast", path)
    assert "trace" in refusal("optim-parity")
    assert "No such file" in refusal("optim-parity", tmp_path / "none")
    path.write_bytes(path.read_bytes()[:-1])
    assert path.name in refusal("optim-parity", path)
    assert run("optim-parity", "--help").stdout.startswith("usage")


def test_control_characters_are_printed_as_text(saved, tmp_path):
    name, shown = "é\x1b[2J\x9b\x7f\n\u202e", r"é\u001b[2J\u009b\u007f\u000a\u202e"
    entries = {f"{name}/{key}": values for key, values in one_case(ADAMW).items()}
    entries["checkpoints"] = entries.pop(f"{name}/checkpoints")
    for factor in (2, 0):
        path = saved(entries | {f"{name}/lr": entries[f"{name}/lr"] * factor})
        assert f", in {shown}\n" in run("optim-parity", path).stdout
    assert f'"{shown}"' in run("optim-parity", "--json", path).stdout
    assert replay(path)["results"][0]["largest_in"] == name
    assert shown in refusal("optim-parity", saved(entries | {f"{name}/slip": 1}))
    assert shown in refusal("optim-parity", saved(entries, {"optim_trace": name}))
    for argument in (tmp_path / name, f"--{name}", f"--on={name}"):
        assert shown in refusal("optim-parity", argument, *[path] * isinstance(argument, str))
    assert r"\xff" in refusal("optim-parity", tmp_path / "\udcff")
