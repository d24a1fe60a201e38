"""optim-parity says "Parity." only if the check could have failed."""

import pytest
import torch
from programs import assert_no_mismatch, assert_parity, replay, run
from safetensors.torch import load_file, save_file

import liboptim.torch as ours

MASTERS = ("f32", "f32_stochastic", "split16", "split8", "stochastic", "none")
FORMATS = [
    *[(torch.optim, x, {}) for x in (torch.float64, torch.float32, torch.bfloat16)],
    (torch.optim, torch.float16, {"eps": 1e-4}),
    (torch.optim, torch.bfloat16, {"fused": True}),
    *[(ours, x, {}) for x in (torch.float64, torch.float32, torch.float16)],
    *[(ours, torch.bfloat16, {"master": x}) for x in MASTERS],
    *[(ours, torch.float32, {"moments": x}) for x in ("bf16", "8bit", "4bit")],
    (ours, torch.bfloat16, {"master": "stochastic", "moments": "8bit"}),
]
WEIGHT, BIAS = "group0.param0", "group0.param1"


def name_of(value):
    return getattr(value, "__name__", str(value))


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "trace.safetensors"


def record(optimizer, path, steps=20, every=5, gradient=torch.randn_like):
    with ours.record(optimizer, path, every=every):
        for _ in range(steps):
            for param in (x for group in optimizer.param_groups for x in group["params"]):
                param.grad = gradient(param)
            optimizer.step()
    return load_file(path)


def layer(dtype=torch.float32):
    return [*torch.nn.Linear(64, 64, dtype=dtype).parameters()]


def verdict_on(trace, path):
    save_file(trace, changed := path.with_name("changed.safetensors"))
    return replay(changed, "--on=portable")["verdict"]


def scaled(trace, option, factor):
    """Of a beta, it scales 1 - beta, which is the smaller change."""
    change = (lambda x: 1 - (1 - x) * factor) if "beta" in option else (lambda x: x * factor)
    return {key: change(x) if key.endswith(option) else x for key, x in trace.items()}


@pytest.mark.parametrize("lr", [1e-4, 1e-2])
@pytest.mark.parametrize(("module", "dtype", "keywords"), FORMATS, ids=name_of)
def test_a_tenth_more_or_less_is_never_parity(module, dtype, keywords, lr, path):
    trace = record(module.AdamW(layer(dtype)[:1], lr=lr, **keywords), path)
    is_wide = dtype.itemsize >= 4 or keywords.get("master") in MASTERS[:3]
    (assert_parity if is_wide else assert_no_mismatch)(path)
    for option in ("lr", "weight_decay", "beta1", "beta2"):
        for factor in (0.9, 1.1):
            assert verdict_on(scaled(trace, option, factor), path) != "parity", (option, factor)
    assert verdict_on(scaled(trace, "weight_decay", 0), path) != "parity"
    for factor in (0, 0.5, 2):
        assert verdict_on(scaled(trace, "lr", factor), path) != "parity"


def test_weights_that_cannot_move_are_inconclusive(path):
    record(torch.optim.AdamW([torch.ones(99, dtype=torch.bfloat16)], lr=1e-4), path)
    outcome, ended = replay(path), run("optim-parity", path)
    assert {"entry": "lr", "in": WEIGHT} in outcome["blind_spots"]
    assert ended.returncode == 3 and "Parity." not in ended.stdout
    assert f"Another lr would fit about as well, or better, in {WEIGHT}.\n" in ended.stdout


@pytest.mark.parametrize("change", ["lr", "stepped"])
def test_a_run_that_does_nothing_is_inconclusive(change, path):
    trace = record(torch.optim.Adam(layer(), lr=0), path, gradient=torch.zeros_like)
    assert verdict_on(scaled(trace, change, 0), path) == "inconclusive"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mask", [-1e7, -1e30, -torch.inf])
def test_a_large_weight_hides_no_other(mask, dtype, path):
    weight = layer(dtype)[0].detach()
    weight[3, 5] = mask
    trace = record(torch.optim.AdamW([weight], lr=1e-4), path)
    assert_parity(path)
    for factor in (10, 1.01):
        assert verdict_on(scaled(trace, "lr", factor), path) == "mismatch"


@pytest.mark.parametrize("spike", [1e8, 1e30])
def test_a_large_gradient_hides_no_other(spike, path):
    scales = torch.ones(64, 64).index_put_((torch.tensor(3), torch.tensor(5)), torch.tensor(spike))
    trace = record(
        torch.optim.AdamW(layer()[:1]), path, gradient=lambda x: torch.randn(64) * scales
    )
    assert_parity(path)
    for buffer in ("exp_avg", "exp_avg_sq"):
        wrong = trace[f"{WEIGHT}/{buffer}"].clone()
        wrong[:, 10:] *= 1.01
        assert verdict_on(trace | {f"{WEIGHT}/{buffer}": wrong}, path) == "mismatch"


def test_many_right_elements_hide_no_wrong_one(path):
    trace = record(torch.optim.AdamW([torch.randn(100_000)], lr=1e-5), path, steps=5)
    index = trace[f"{WEIGHT}/start"].abs().argmin()
    trace[f"{WEIGHT}/weights"][:, index] = trace[f"{WEIGHT}/start"][index]
    assert verdict_on(trace, path) == "mismatch"


def test_a_tensor_answers_only_for_those_with_its_options_and_formats(path):
    weight, still = layer()[0], torch.full((9,), 1e6)
    trace = record(torch.optim.AdamW([weight, still], weight_decay=0), path)
    assert_parity(path)
    assert verdict_on(scaled(trace, f"{BIAS}/lr", 2), path) == "inconclusive"
    record(torch.optim.AdamW([weight, torch.ones(9, dtype=torch.bfloat16)]), path)
    assert {"entry": "lr", "in": BIAS} in replay(path)["blind_spots"]


def test_a_run_in_f64_does_not_answer_for_a_coarse_one(path):
    gradient = lambda x: torch.full_like(x, 0.5)  # noqa: E731
    coarse, wide = (
        record(torch.optim.AdamW([torch.ones(9, dtype=x)], lr=1e-4), path, gradient=gradient)
        for x in (torch.bfloat16, torch.float64)
    )
    twins = {f"{WEIGHT}/{x}.f64": wide[f"{WEIGHT}/{x}"] for x in ("weights", "exp_avg_sq")}
    assert verdict_on(wide, path) == "parity"
    assert verdict_on(coarse | twins, path) == "inconclusive"


@pytest.mark.parametrize("steps_before", [0, 9])
@pytest.mark.parametrize("keywords", [{"moments": "8bit"}, {"master": "stochastic"}], ids=str)
def test_stochastic_rounding_with_other_noise(keywords, steps_before, path):
    """The traces of release 0.2.0 have no seed, noise key or factors."""
    optimizer = ours.AdamW(layer(torch.bfloat16)[:1], lr=1e-3, **keywords)
    if steps_before:
        record(optimizer, path, steps_before)
    trace = record(optimizer, path, steps=100, every=100)
    trace = {k: x for k, x in trace.items() if not k.endswith(("noise_key", "factors"))}
    assert verdict_on(trace, path) != "mismatch"
    assert verdict_on(scaled(trace, "lr", 1.1), path) != "parity"
    verdicts = {"mismatch", "inconclusive"} if steps_before else {"mismatch"}
    assert verdict_on(scaled(trace, "lr", 2), path) in verdicts


@pytest.mark.parametrize(("noise", "verdict"), [(1e-3, "parity"), (0, "inconclusive")])
def test_a_long_run_with_coupled_decay(noise, verdict, path):
    """Without other gradients the weights swing round zero, and any two programs drift apart."""
    optimizer = torch.optim.Adam([torch.randn(100) / 50], weight_decay=0.01)
    trace = record(optimizer, path, 1000, 100, lambda x: torch.randn_like(x) * noise)
    assert verdict_on(trace, path) == verdict
    late = trace[f"{WEIGHT}/lr"] * torch.tensor([1] * 900 + [1.1] * 100)
    assert verdict_on(trace | {f"{WEIGHT}/lr": late}, path) != "parity"
