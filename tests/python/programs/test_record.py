"""liboptim.torch.record, judged by optim-parity."""

import copy
import os
import stat
import subprocess
import sys

import pytest
import torch
from programs import assert_no_mismatch, assert_parity, replay
from safetensors.torch import load_file, save_file

import liboptim.torch as ours

BOTH = pytest.mark.parametrize("module", [torch.optim, ours], ids=["stock", "ours"])


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "trace.safetensors"


def make_params(dtype=torch.float32, shapes=((70, 64), (5,), (), (0,))):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def judge_for(module, dtype):
    is_coarse = module is torch.optim and dtype == torch.bfloat16
    return assert_no_mismatch if is_coarse else assert_parity


def train(optimizer, steps=12):
    for _ in range(steps):
        for group in optimizer.param_groups:
            for param in group["params"]:
                param.grad = torch.randn_like(param)
        optimizer.step()


@BOTH
@pytest.mark.parametrize("name", ["Adam", "AdamW"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.bfloat16])
def test_groups_and_a_schedule_of_rates_and_betas(module, name, dtype, path):
    first, *others = make_params(dtype)
    groups = [{"params": [first], "amsgrad": True}, {"params": others, "maximize": True}]
    optimizer = getattr(module, name)(groups, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.02, 0.05], total_steps=13)
    with ours.record(optimizer, path):
        for _ in range(12):
            train(optimizer, 1)
            schedule.step()
    outcome = judge_for(module, dtype)(path)
    assert (outcome["tensors"], outcome["steps"], outcome["checkpoints"]) == (4, 12, 12)
    trace = load_file(path)
    assert len(set(trace["group0.param0/beta1"].tolist())) > 6
    assert "group0.param0/max_exp_avg_sq" in trace


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        (torch.float32, {"ema": 0.9, "cautious_decay": True}),
        (torch.float32, {"max_grad_norm": 1.0}),
        (torch.float32, {"max_tensor_norm": 1.0, "max_norm_ratio": 1.05}),
        (torch.float32, {"moments": "bf16", "seed": 2**64 - 3}),
        (torch.float32, {"moments": "8bit", "amsgrad": True}),
        (torch.float32, {"moments": "8bit", "betas": (0.99, 0.999)}),
        (torch.float32, {"moments": "4bit"}),
        (torch.float32, {"moments": ("4bit", "8bit"), "amsgrad": True}),
        (torch.float32, {"moments": ("4bit", "bf16"), "amsgrad": True}),
        (torch.float16, {"ema": 0.9}),
        *[(torch.bfloat16, {"master": x}) for x in ("f32", "f32_stochastic", "stochastic", "none")],
        (torch.bfloat16, {"master": "split8", "moments": "8bit"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("steps_before", [0, 5])
def test_our_own_keywords(dtype, keywords, steps_before, path):
    optimizer = ours.AdamW(make_params(dtype), lr=0.05, weight_decay=0.5, **keywords)
    train(optimizer, steps_before)
    with ours.record(optimizer, path):
        train(optimizer)
    results = assert_parity(path)["results"]
    assert {row["error"] for row in results} == {0}, "the replay must round as the run did"
    buffers = {row["buffer"] for row in results}
    assert ("ema_weights" in buffers) == ("ema" in keywords)
    trace = load_file(path)
    save_file({k: x * 3 if k.endswith("/lr") else x for k, x in trace.items()}, path)
    assert replay(path)["verdict"] == "mismatch"


@pytest.mark.parametrize("moments", ["8bit", "4bit", ("8bit", "bf16")], ids=str)
@pytest.mark.parametrize("lazy", [None, False, True])
def test_the_library_changes_formats_in_mid_run_as_the_drop_in_does(moments, lazy, path):
    (param,) = make_params(shapes=[(70, 64)])
    optimizer = ours.AdamW([param], lr=0.05, weight_decay=0.5, moments=moments, lazy=lazy)

    def steps(amsgrad, beta1):
        optimizer.param_groups[0].update(amsgrad=amsgrad, betas=(beta1, 0.999))
        for _ in range(3):
            grad = torch.randn_like(param) * (torch.rand(70, 1) < 0.7)
            param.grad = grad if lazy is None else grad.to_sparse(1)
            optimizer.step()

    steps(False, 0.9)
    with ours.record(optimizer, path):
        for setting in [(True, 0.99), (True, 0.9), (False, 0.9), (False, 0.99), (True, 0.9)]:
            steps(*setting)
    assert {row["error"] for row in assert_parity(path)["results"]} == {0}
    trace = load_file(path)
    save_file({k: x * 3 if k.endswith("/lr") else x for k, x in trace.items()}, path)
    assert replay(path)["verdict"] != "parity"


@pytest.mark.parametrize("moments", ["8bit", ("f32", "4bit")], ids=str)
def test_packed_moments_of_weights_that_are_not_row_major(moments, path):
    param = torch.randn(16, 32, 3, 3).to(memory_format=torch.channels_last)
    scales = torch.exp(8 * torch.randn_like(param))
    optimizer = ours.AdamW([param], lr=0.01, moments=moments)
    with ours.record(optimizer, path):
        for _ in range(5):
            param.grad = scales * torch.randn_like(param)
            optimizer.step()
    assert {row["error"] for row in assert_parity(path)["results"]} == {0}


def test_pytorchs_f16_moments_get_a_hint(path):
    param = torch.nn.Parameter(torch.ones(50, dtype=torch.float16))
    optimizer = torch.optim.AdamW([param], eps=1e-4)
    with ours.record(optimizer, path):
        param.grad = torch.full_like(param, 1e-3)
        optimizer.step()
    (hint,) = replay(path)["hints"]
    assert "moments are in F16" in hint


def test_a_step_of_another_rule_is_explained(path):
    class ForgetsToDecouple(torch.optim.AdamW):
        def step(self):
            coupled.step()

    coupled = torch.optim.Adam(params := make_params(), weight_decay=0.01)
    optimizer = ForgetsToDecouple(params)
    optimizer.state = coupled.state
    with ours.record(optimizer, path):
        train(optimizer)
    assert [each["entry"] for each in replay(path)["explanations"]] == ["decoupled_decay"]


@BOTH
def test_recording_changes_no_bit(module, path):
    def run(optimizer):
        torch.manual_seed(1)
        train(optimizer)
        return optimizer.param_groups[0]["params"]

    plain = module.AdamW(make_params())
    recorded = copy.deepcopy(plain)
    with ours.record(recorded, path):
        params = run(recorded)
    assert all(map(torch.equal, params, run(plain)))
    assert torch.equal(load_file(path)["group0.param0/weights"][-1], params[0])
    assert not recorded._optimizer_step_pre_hooks and not recorded._optimizer_step_post_hooks
    assert [each.name for each in path.parent.iterdir()] == [path.name]


@BOTH
@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parameters_that_come_late_or_miss_steps(module, every, dtype, path):
    steady, fitful, late, frozen = make_params(dtype, [(9, 2)] * 4)
    optimizer = module.AdamW([steady, fitful, frozen], **({"ema": 0.5} if module is ours else {}))
    with ours.record(optimizer, path, every=every):
        for step in range(12):
            optimizer.zero_grad()
            if step == 7:
                optimizer.add_param_group({"params": [late], "lr": 0.1})
            for param in [steady] + [fitful] * (step % 7 == 1) + [late] * (step >= 7):
                param.grad = torch.randn_like(param)
            optimizer.step()
    assert judge_for(module, dtype)(path)["tensors"] == 3
    assert load_file(path)["checkpoints"].tolist() == (
        [5, 10, 12] if every == 5 else [*range(1, 13)]
    )


@BOTH
@pytest.mark.parametrize("by_keyword", [False, True])
def test_a_closure(module, by_keyword, path):
    (param,) = make_params(shapes=[(4, 3)])
    optimizer = module.Adam([param], lr=0.1)

    def closure():
        optimizer.zero_grad()
        param.square().sum().backward()
        return 7

    with ours.record(optimizer, path):
        for _ in range(5):
            assert (optimizer.step(closure=closure) if by_keyword else optimizer.step(closure)) == 7
    assert assert_parity(path)["steps"] == 5


@BOTH
@pytest.mark.parametrize("fused", [False, True])
def test_a_grad_scaler_that_skips_a_step(module, fused, path):
    (param,) = make_params(shapes=[(4, 3)])
    optimizer = module.AdamW([param], lr=0.1, fused=fused)
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    with ours.record(optimizer, path):
        for step in range(8):
            optimizer.zero_grad()
            scaler.scale(param.square().sum() * (torch.inf if step == 3 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert assert_parity(path)["steps"] == 7


def test_a_step_that_max_grad_norm_skips(path):
    optimizer = ours.AdamW(params := make_params(), max_grad_norm=1)
    with ours.record(optimizer, path):
        train(optimizer, 3)
        params[1].grad[0] = torch.nan
        optimizer.step()
        train(optimizer, 3)
    assert assert_parity(path)["steps"] == 7


@pytest.mark.parametrize(
    ("kind", "keywords"),
    [
        (torch.optim.SparseAdam, {}),
        (ours.SparseAdam, {}),
        (ours.AdamW, {"lazy": True}),
        (ours.AdamW, {"lazy": False}),
    ],
)
def test_sparse_gradients(kind, keywords, path):
    table = torch.nn.Embedding(20, 3, sparse=True)
    optimizer = kind(table.parameters(), lr=0.1, **keywords)
    with ours.record(optimizer, path):
        for step in range(9):
            optimizer.zero_grad()
            is_dense = keywords and step == 4
            (table.weight if is_dense else table(torch.randint(20, (6,)))).square().sum().backward()
            optimizer.step()
    assert_parity(path)
    assert load_file(path)["group0.param0/row_offsets"][-1] == (68 if keywords else 54)


@pytest.mark.parametrize("moments", ["f32", "8bit"])
@pytest.mark.parametrize("earlier", [[], ["per_row"] * 3, [True] * 3], ids=str)
def test_rows_with_counts_of_their_own(earlier, moments, path):
    table = torch.nn.Embedding(300, 16, sparse=True)
    optimizer = ours.AdamW(table.parameters(), lr=0.1, moments=moments)

    def steps(kinds):
        for lazy in kinds:
            optimizer.param_groups[0]["lazy"] = lazy
            optimizer.zero_grad()
            table(torch.randint(300, (90,))).square().sum().backward()
            optimizer.step()

    steps(earlier)
    with ours.record(optimizer, path):
        steps(["per_row"] * 6)
    assert {row["error"] for row in assert_parity(path)["results"]} == {0}


@pytest.mark.parametrize("lazy", [False, True, "per_row"])
@pytest.mark.parametrize("every", [1, 4])
def test_the_averages_of_idle_weights_and_rows(lazy, every, path):
    steady, fitful, stopped = make_params(shapes=[(9, 2)] * 3)
    table = torch.nn.Embedding(300, 15, sparse=True)
    groups = [{"params": [steady, fitful, stopped]}, {"params": [table.weight], "lazy": lazy}]
    optimizer = ours.AdamW(groups, lr=0.01, ema=0.9, moments="8bit", max_grad_norm=1)

    def step(index):
        optimizer.zero_grad()
        for param in (
            [steady] * (index != 7) + [fitful] * (index % 5 == 0) + [stopped] * (index < 2)
        ):
            param.grad = torch.randn_like(param) * (torch.nan if index == 9 else 1)
        if index % 2 == 0:
            table(torch.randint(300, (90,))).square().sum().backward()
        optimizer.param_groups[0]["ema"] = 0.9 - index / 100
        optimizer.step()

    for index in range(3):
        step(index)
    with ours.record(optimizer, path, every=every):
        for index in range(3, 15):
            step(index)
    assert assert_parity(path)["tensors"] == 4
    averages = load_file(path)["group0.param2/ema_weights"]
    assert not torch.equal(averages[0], averages[-1])


def test_names_are_those_of_the_parameters(path):
    optimizer = torch.optim.AdamW(make_params(shapes=[(2,)] * 3))
    optimizer.param_groups[0]["param_names"] = ["fc/weight", 'é"', 'é"']
    with ours.record(optimizer, str(path)):
        train(optimizer, 2)
    assert assert_parity(path)["tensors"] == 3
    assert {"fc.weight/start", 'é"/start', 'é"#2/start'} <= load_file(path).keys()


def test_weights_that_change_between_steps_get_a_warning(path):
    optimizer = torch.optim.AdamW(params := make_params())
    with ours.record(optimizer, path):
        train(optimizer, 2)
        params[1].data.clamp_(-0.1, 0.1)
        with pytest.warns(UserWarning, match="group0.param1 has changed between two steps"):
            train(optimizer, 1)
    assert not replay(path)["parity"]


def test_the_steps_before_an_error_are_kept(path):
    optimizer = ours.AdamW(params := make_params())
    with pytest.raises(RuntimeError, match="shape or dtype"), ours.record(optimizer, path):
        train(optimizer, 3)
        params[1].data = torch.zeros(6)
        train(optimizer, 1)
    assert assert_parity(path)["steps"] == 3


def test_what_cannot_be_recorded_is_refused(path):
    optimizer = ours.AdamW(params := make_params())
    path.write_text("earlier")
    for error, message, arguments, every in [
        (TypeError, "not SGD", (torch.optim.SGD(params), path), 1),
        (ValueError, "every", (optimizer, path), 0),
        (FileNotFoundError, "no folder", (optimizer, path.parent / "none" / "trace"), 1),
        (IsADirectoryError, "is a folder", (optimizer, path.parent), 1),
        (RuntimeError, "took no step", (optimizer, path), 1),
    ]:
        with pytest.raises(error, match=message), ours.record(*arguments, every=every):
            pass
    optimizer.step_in_backward()
    with pytest.raises(RuntimeError, match="step_in_backward"), ours.record(optimizer, path):
        optimizer.step()
    assert path.read_text() == "earlier"


def record_steps(path):
    with ours.record(optimizer := torch.optim.AdamW(make_params()), path):
        train(optimizer, 2)


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_an_earlier_file_keeps_its_mode(mode, path):
    path.write_text("earlier")
    path.chmod(mode)
    record_steps(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert_parity(path)


@pytest.mark.parametrize("exists", [False, True])
def test_a_link_is_followed(exists, path):
    (folder := path.parent / "elsewhere").mkdir()
    if exists:
        (folder / "target").write_text("earlier")
    path.symlink_to("elsewhere/target")
    record_steps(path)
    assert path.is_symlink() and [each.name for each in folder.iterdir()] == ["target"]
    assert_parity(folder / "target")


def test_a_fifo_and_a_circle_of_links_are_refused_before_any_step(path):
    os.mkfifo(path)
    (link := path.with_name("link")).symlink_to(path)
    (circle := path.with_name("circle")).symlink_to("circle")
    for target, message in [(path, "regular file"), (link, "regular file"), (circle, "links")]:
        with pytest.raises(OSError, match=message):
            ours.record(torch.optim.AdamW(make_params()), target).__enter__()
    assert path.is_fifo() and link.is_symlink()


def test_a_failure_while_writing_leaves_the_earlier_file(path, monkeypatch):
    path.write_text("earlier")
    monkeypatch.setattr("liboptim.torch._record.spool._COPIED_BYTES", 0)
    with pytest.raises(ValueError, match="must not be zero"):
        record_steps(path)
    assert path.read_text() == "earlier" and [*path.parent.iterdir()] == [path]


RECORDS_320_MB = """
import resource, sys, torch, liboptim.torch as ours
param = torch.ones(1 << 19, requires_grad=True)
param.grad, optimizer = torch.ones(1 << 19), ours.AdamW([param])
optimizer.step()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with ours.record(optimizer, sys.argv[1]):
    for _ in range(40):
        optimizer.step()
print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))
"""


def test_memory_does_not_grow_with_the_trace(path):
    grown = int(subprocess.check_output([sys.executable, "-c", RECORDS_320_MB, path]))
    size = path.stat().st_size
    path.unlink()
    assert size > 320e6 and grown < size / 10


@pytest.mark.parametrize("gradients", ["f32", "bf16", "8bit"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_held_gradients_are_recorded_as_the_step_takes_them(gradients, dtype, path):
    optimizer = ours.AdamW(params := make_params(dtype), lr=0.01, gradients=gradients)
    with ours.record(optimizer, path):
        train(optimizer, 2)
        for index in range(10):
            optimizer.zero_grad()
            for _ in range(3):
                torch.autograd.backward(params, [torch.randn_like(param) for param in params])
            torch.nn.utils.clip_grad_norm_(params[: 1 if index % 2 else None], 1)
            optimizer.step()
    outcome = assert_parity(path)
    assert outcome["steps"] == 12 and {row["error"] for row in outcome["results"]} == {0}
