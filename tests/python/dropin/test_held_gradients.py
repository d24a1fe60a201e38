"""`gradients=`. The judge is the same loop with ordinary gradients."""

import copy
import gc
import io
import math
import pickle
import random
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint

import liboptim.torch as ours
from liboptim.torch._gradients import held, sums
from twins import assert_equal, through_a_file

WIDTH = 72  # so a matrix has enough elements for 8 bits
# A large eps makes the step depend on the gradients' scale.
OPTIONS = {"lr": 0.01, "eps": 0.01}
FORMATS = ["f32", "bf16", "8bit"]


class Net(nn.Module):
    """With tied weights, filters that are not row-major, and a layer that is seldom used."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.rare, self.last = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.last.weight = self.first.weight
        self.conv = nn.Conv2d(2, 2, 3, padding=1).to(memory_format=torch.channels_last)

    def forward(self, x, uses_all=True):
        x = self.conv(self.first(x).view(-1, 2, 6, 6)).reshape(-1, WIDTH).tanh()
        return self.last(self.rare(x) if uses_all else x)


class Run:
    def __init__(self, dtype=torch.float32, **keywords):
        self.model, self.dtype = Net().to(dtype), dtype
        self.optimizer = ours.AdamW(self.model.parameters(), **OPTIONS | keywords)
        self.data = torch.Generator().manual_seed(1)

    @property
    def params(self):
        return list(self.model.parameters())

    @property
    def grad(self):
        return self.model.first.weight.grad

    def loss(self, **keywords):
        x = torch.randn(4, WIDTH, generator=self.data).to(self.dtype)
        return self.model(x, **keywords).float().square().sum()

    def backward(self, passes=1):
        for _ in range(passes):
            self.loss().backward()

    def train(self, between=lambda run: None, steps=3):
        results = []
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.backward(passes=3)
            results.append(between(self))
            self.optimizer.step()
        return results


def pair(gradients="f32", dtype=torch.float32, **keywords):
    return Run(dtype, gradients=gradients, **keywords), Run(dtype, **keywords)


def is_held(param):
    return held.held_in(param.grad) is not None


def assert_same(run, judge):
    assert_equal(run.params, judge.params)


def assert_near(run, judge, gradients="f32"):
    """As a part of the whole movement. An 8-bit value has 2 bits after its first."""
    moved, expected, start = (
        torch.cat([p.detach().flatten() for p in model.parameters()])
        for model in (run.model, judge.model, Net())
    )
    bound = {"f32": 1e-5, "bf16": 0.02, "8bit": 0.2}[gradients]
    assert (moved - expected).norm() < bound * (expected - start).norm()


@pytest.fixture(params=["on the host", "as on a GPU"])
def factors(request, monkeypatch):
    """On a GPU a factor stays a tensor, since reading it would wait."""
    if request.param != "on the host":
        monkeypatch.setattr(held, "_on_host", lambda number: number)


# -- The usual loop.


@pytest.mark.parametrize(
    ("gradients", "dtype", "keywords"),
    [
        ("f32", torch.float32, {}),
        ("f32", torch.float32, {"amsgrad": True, "moments": "8bit", "max_grad_norm": 1}),
        ("f32", torch.float32, {"moments": "4bit", "ema": 0.5, "max_norm_ratio": 1.1}),
        ("f32", torch.float32, {"offload": True, "max_tensor_norm": 1, "fused": True}),
        ("bf16", torch.bfloat16, {"offload": True, "max_grad_norm": 1}),
        ("bf16", torch.bfloat16, {"master": "stochastic", "moments": "bf16", "amsgrad": True}),
        ("8bit", torch.float64, {}),
    ],
)
def test_a_sum_of_the_gradients_own_type_keeps_the_bits(waits, decodes, gradients, dtype, keywords):
    run, judge = pair(gradients, dtype, **keywords)
    for each in (run, judge):
        each.train()
    assert all(map(is_held, run.params)) and not decodes and not waits.called
    assert_same(run, judge)
    assert_equal(*(each.optimizer.state_dict_for_torch()["state"] for each in (run, judge)))


def test_each_gradient_is_freed_before_the_next_is_made_and_weights_wait_for_the_step():
    run, made, seen = Run(gradients="8bit"), [], []
    for param in run.params:
        param.register_hook(lambda grad: made.append(weakref.ref(grad.untyped_storage())))
        param.register_post_accumulate_grad_hook(lambda _: seen.append([*made[:-1]]))
    run.model.conv.bias.register_hook(lambda _: seen.append(sum(bool(x()) for x in made[:2])))
    run.backward(passes=2)
    assert not any(storage() for storage in made) and seen.count(0) == 2
    assert_same(run, Run())
    buffer = held.held_in(run.grad).sum.buffer
    assert buffer.nbytes == WIDTH**2 * 17 / 16


@pytest.mark.parametrize("gradients", FORMATS)
@pytest.mark.parametrize("foreach", [None, True])
def test_a_clip_decodes_nothing(waits, decodes, factors, gradients, foreach):
    run, judge = pair(gradients, offload=True)
    norms = [
        each.train(lambda x: float(clip_grad_norm_(x.params, 1, foreach=foreach)))
        for each in (run, judge)
    ]
    assert not decodes and not waits.called and min(norms[1]) > 1
    assert norms[0] == pytest.approx(norms[1], rel=1e-5 if gradients == "f32" else 0.03)
    assert_near(run, judge, gradients)


@pytest.mark.parametrize("gradients", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_step_takes_the_values_and_the_norm_that_are_shown(gradients, dtype):
    run, judge = pair(gradients, dtype, max_grad_norm=1e9)
    if gradients == "f32" and dtype != torch.float32:
        run.backward()  # more passes would make it finer than it is shown
    else:
        run.backward(passes=3)
    for mine, theirs in zip(run.params, judge.params, strict=True):
        theirs.grad = mine.grad.clone()
        assert type(theirs.grad) is torch.Tensor and theirs.grad.stride() == theirs.stride()
        torch.testing.assert_close(mine.grad.norm(), theirs.grad.norm())
    for each in (run, judge):
        each.optimizer.step()
    assert_equal(run.model.first.weight, judge.model.first.weight)


def test_a_large_sum_is_decoded_in_parts_as_the_library_reads_it(monkeypatch):
    monkeypatch.setattr(sums, "_DECODED_AT_ONCE", 1024)
    optimizer = ours.AdamW([param := torch.zeros(5003, requires_grad=True)], gradients="8bit")
    grad = torch.randn(5003) * torch.logspace(-30, 30, 5003)
    grad[[7, 100, 5002]] = torch.tensor([math.inf, math.nan, -math.inf])
    param.backward(grad)
    total, expected = optimizer._stepper.planner.sums[id(param)], torch.empty(5003)
    total.plan.handle.read_state(total.id, "grad_sum", 5003, expected.data_ptr())
    torch.testing.assert_close(param.grad.clone(), expected, rtol=0, atol=0, equal_nan=True)
    assert not param.grad[[7, 100, 5002]].isfinite().any()


def test_an_f32_sum_keeps_what_bf16_gradients_would_lose():
    param = torch.zeros(3, dtype=torch.bfloat16, requires_grad=True)
    optimizer = ours.AdamW([param], gradients="f32", max_grad_norm=math.inf)
    for value in (1024, *[1] * 64):
        param.backward(torch.full_like(param, value))
    optimizer.step()
    assert optimizer.last_grad_norm == pytest.approx(1088 * 3**0.5)


@pytest.mark.parametrize("fused", [None, True])
@pytest.mark.parametrize("clips", [False, True])
def test_a_scaler_unscales_skips_and_changes_its_scale(decodes, factors, fused, clips):
    run, judge = pair(fused=fused)
    seen = []
    for each in (run, judge):
        scaler, notes = torch.amp.GradScaler("cpu", init_scale=64, growth_interval=2), []
        for index in range(6):
            each.optimizer.zero_grad()
            for factor in (math.inf if index == 2 else 1, 1):
                scaler.scale(each.loss() * factor).backward()
            if clips:
                scaler.unscale_(each.optimizer)
                clip_grad_norm_(each.params, 1)
            scaler.step(each.optimizer)
            scaler.update()
            norm = 0 if index == 2 else float(each.grad.norm())
            notes += [scaler.get_scale(), each.optimizer.last_step_skipped, norm]
        seen.append(notes)
    assert seen[0] == pytest.approx(seen[1], rel=1e-5) and seen[0][7] and not decodes
    (assert_near if clips else assert_same)(run, judge)


@pytest.mark.parametrize(
    "read",
    [
        lambda grad: grad.norm(),
        lambda grad: grad.data.norm(2),
        lambda grad: torch.norm(grad.detach().flatten()),
        lambda grad: torch.linalg.vector_norm(grad, keepdim=True, dtype=torch.float64),
        lambda grad: torch._foreach_norm([grad, torch.ones(4)]),
    ],
)
def test_logging_a_norm_decodes_nothing_before_the_step_or_after(decodes, read):
    run, judge = pair(max_grad_norm=1)
    norms = [each.train(lambda x: read(x.grad)) for each in (run, judge)]
    torch.testing.assert_close(*norms, rtol=2e-6, atol=0)
    for each in (run, judge):
        each.optimizer.keep_grad_norms()
        each.train(lambda x: torch._foreach_mul_([p.grad for p in x.params], -0.5), steps=1)
    torch.testing.assert_close(read(run.grad), read(judge.grad), rtol=2e-6, atol=0)
    assert run.optimizer.last_grad_norm == judge.optimizer.last_grad_norm
    assert_equal(*([*each.optimizer.grad_norms().values()] for each in (run, judge)))
    assert not decodes


def set_to_none(run):
    for param in run.params:
        param.grad = None


@pytest.mark.parametrize(
    "drop",
    [
        lambda run: run.optimizer.zero_grad(),
        lambda run: run.optimizer.zero_grad(set_to_none=False),
        lambda run: run.model.zero_grad(),
        lambda run: run.model.zero_grad(set_to_none=False),
        set_to_none,
    ],
)
@pytest.mark.parametrize("passes", [0, 1])
def test_a_bad_batch_can_be_dropped(decodes, drop, passes):
    run, judge = pair()
    for each in (run, judge):
        each.train(steps=1)
        (each.loss() * math.nan).backward()
        clip_grad_norm_(each.params, 1)
        drop(each)
        for _ in range(passes):
            each.loss(uses_all=False).backward()
        each.optimizer.step()
    assert_same(run, judge)
    assert not decodes


def test_a_loop_that_never_zeroes_goes_on_adding(factors):
    run, judge = pair()
    for each in (run, judge):
        for _ in range(3):
            each.backward()
            torch._foreach_mul_([param.grad for param in each.params], torch.tensor(0.3))
            each.optimizer.step()
            each.optimizer.step()
    assert_same(run, judge)
    assert_equal(run.grad.clone(), judge.grad)


# -- Any other use.


def saved(grad):
    torch.save({"grad": grad}, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)["grad"]


def assign(run):
    run.model.first.weight.grad = torch.full((WIDTH, WIDTH), 0.5)


def assign_data(run):
    run.grad.data = run.grad.data.sign()


def share(take):
    """Another tensor takes its memory, and each then sees the other's writes."""

    def use(run):
        other = take(run.grad)
        other[0] = 2
        run.backward()
        return other.mul_(0.5).clone()

    return use


def as_data(grad):
    other = torch.zeros(1)
    other.data = grad
    return other


def edit_a_view(run):
    view = run.grad.t()[1:3]
    view *= 3
    run.grad[5] = 0
    return view.clone()


def edit_through_numpy(run):
    run.grad.numpy()[0] = 2
    run.backward()


def keep_across_passes(run):
    """As sharpness-aware and multi-task methods do."""
    kept = [param.grad for param in run.params]
    row = run.grad[3]
    run.optimizer.zero_grad()
    run.backward()
    for param, earlier in zip(run.params, kept, strict=True):
        param.grad = earlier.add_(param.grad, alpha=0.5)
    return row.clone()


@torch.inference_mode()
def in_inference_mode(run):
    for param in run.params:
        param.grad.view_as(param).mul_(torch.tensor([0.25]))
    run.grad.clamp_(-0.1, 0.1)
    run.optimizer.step()
    return run.grad.norm() > 1


def swap(run):
    first, rare = run.model.first.weight, run.model.rare.weight
    first.grad, rare.grad = rare.grad, first.grad


def build_a_graph(run):
    run.loss().backward(create_graph=True)
    run.grad.square().sum().backward()


USES = {
    "sum": lambda run: run.grad.sum(0),
    "other norms": lambda run: [run.grad.norm(1), run.grad.norm(dim=0), run.grad[0].norm()],
    "cat": lambda run: torch.cat([param.grad.flatten() for param in run.params]),
    "tolist": lambda run: run.grad.tolist(),
    "deepcopy": lambda run: copy.deepcopy(run.grad),
    "save": lambda run: saved(run.grad.mul_(0.3)),
    "dlpack": lambda run: torch.from_dlpack(run.grad).add_(1).clone(),
    "contiguous": lambda run: run.grad.contiguous().neg_().clone(),
    "clip values": lambda run: clip_grad_value_(run.params, 0.1),
    "clip values at once": lambda run: clip_grad_value_(run.params, 0.1, foreach=True),
    "clip the largest": lambda run: clip_grad_norm_(run.params, 0.1, norm_type=math.inf),
    "scale some": lambda run: run.grad.data.mul_(0.3).clone(),
    "scale by a NaN": lambda run: run.grad.mul_(math.nan).nan_to_num_().clone(),
    "mask": lambda run: run.grad.mul_(torch.eye(WIDTH)).clone(),
    "divide": lambda run: torch._foreach_div_([param.grad for param in run.params], 3),
    "add": lambda run: run.grad.add_(run.model.first.weight.detach()).add_(1).add_(run.grad).sum(),
    "copy": lambda run: run.grad.copy_(torch.eye(WIDTH)).t().copy_(run.grad + 1).clone(),
    "out": lambda run: torch.sign(run.grad, out=run.grad).clone(),
    "convert": lambda run: run.model.double().float().first.weight.grad.clone(),
    "convert to the same": lambda run: run.model.to("cpu").first.weight.grad.clone(),
    "zero as of old": lambda run: run.grad.detach_().zero_().add_(1).clone(),
    "in inference mode": in_inference_mode,
    "print": lambda run: torch.tensor(f"{run.grad[0, 0]:.3f}" in f"{run.grad[0, 0].item():.3f}"),
    "assign": assign,
    "assign data": assign_data,
    "as data": share(as_data),
    "a view as data": share(lambda grad: as_data(grad.data.t()[3:])),
    "set": share(lambda grad: torch.empty(0).set_(grad, 0, (9,), (2,))),
    "storage": share(lambda grad: torch.empty(0).set_(grad.untyped_storage())),
    "share memory": lambda run: torch.tensor(run.grad.share_memory_().is_shared()),
    "view": edit_a_view,
    "numpy": edit_through_numpy,
    "keep": keep_across_passes,
    "swap": swap,
    "graph": build_a_graph,
}


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_any_other_use_has_the_same_effect(waits, use):
    run, judge = pair(offload=True)
    assert_equal(run.train(use), judge.train(use))
    assert_same(run, judge)
    run, judge = pair("8bit")
    for each in (run, judge):
        each.train(use, steps=1)
    assert_near(run, judge, "8bit")


def test_a_library_may_clip_in_a_way_of_its_own(decodes, factors):
    def clip(run):
        grads = [param.grad.detach() for param in run.params]
        total = torch.stack([torch.norm(grad, 2.0, dtype=torch.float32) for grad in grads]).norm()
        excess = total.reshape(1).clamp(min=1)
        for grad in grads:
            grad.data.mul_(0.5).div_(excess)

    run, judge = pair("8bit")
    for each in (run, judge):
        each.train(clip)
    assert not decodes
    assert_near(run, judge, "8bit")


def test_a_pass_that_raises_leaves_what_it_had_added():
    run, judge = pair()
    for each in (run, judge):
        each.backward()
        with (
            each.model.conv.weight.register_hook(lambda _: 1 / 0),
            pytest.raises(ZeroDivisionError),
        ):
            each.backward()
        each.backward()
        each.optimizer.step()
    assert_same(run, judge)


def test_a_factor_that_is_not_finite_reaches_the_step():
    run = Run(gradients="8bit", max_grad_norm=1)
    run.train(lambda x: torch._foreach_mul_([p.grad for p in x.params], math.inf), steps=1)
    assert run.optimizer.last_step_skipped
    assert_same(run, Run())


def test_gradients_in_the_programs_own_memory_stay_there():
    run, judge = pair()
    for each in (run, judge):
        flat, kept = torch.zeros(2 * WIDTH**2), torch.zeros(WIDTH)
        each.model.first.weight.grad = flat[: WIDTH**2].view(WIDTH, WIDTH)
        each.model.rare.weight.grad = torch.zeros(WIDTH, WIDTH)
        each.model.rare.weight.grad.data = flat[WIDTH**2 :].view(WIDTH, WIDTH)
        each.model.first.bias.grad = kept
        for _ in range(2):
            each.backward(passes=2)
            flat.clamp_(-0.1, 0.1), kept.neg_()
            each.optimizer.step()
    assert_same(run, judge)


ALIASES = {"itself": lambda x: x, "detach": torch.detach, "numpy": lambda x: x.numpy()}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
@pytest.mark.parametrize("keeper", ["older hook", "newer hook", "program"])
def test_an_alias_of_a_gradient_follows_it(alias, keeper):
    results = []
    for keywords in ({"gradients": "f32"}, {}):
        run, kept = Run(), []

        def keep(param, kept=kept):
            kept.append(alias(param.grad))

        watched = run.model.first.weight, run.model.conv.bias
        for param in watched * (keeper == "older hook"):
            param.register_post_accumulate_grad_hook(keep)
        run.optimizer = ours.AdamW(run.params, **OPTIONS, **keywords)
        for param in watched * (keeper == "newer hook"):
            param.register_post_accumulate_grad_hook(keep)
        for param in watched * (keeper == "program"):
            param.grad = torch.zeros_like(param)
            keep(param)
        run.backward(passes=2)
        assert is_held(run.model.rare.weight) == bool(keywords)
        torch._foreach_mul_([param.grad for param in run.params], 0.5)
        for each in kept[:2]:
            each[0] = 3
        run.optimizer.step()
        results.append([*(torch.as_tensor(each).clone() for each in kept), *run.params])
    assert_equal(*results)


def test_an_older_hook_that_keeps_nothing_lets_the_gradient_be_freed():
    run, norms = Run(), []
    for param in run.params:
        param.register_post_accumulate_grad_hook(lambda x: norms.append(x.grad.detach().norm()))
    run.optimizer = ours.AdamW(run.params, gradients="f32")
    run.backward()
    assert all(map(is_held, run.params))


def test_a_gradient_outlasts_its_optimizer_which_leaves_no_hook():
    run, judge = pair()
    for each in (run, judge):
        each.backward()
        gone = weakref.ref(each.optimizer)
        each.optimizer = torch.optim.SGD(each.params, lr=0.01)
        gc.collect()
        assert gone() is None
        each.backward()
        clip_grad_norm_(each.params, 1e9)
        each.optimizer.step()
        each.train(steps=1)
    assert type(run.grad) is torch.Tensor
    assert_same(run, judge)


def test_the_optimizer_that_steps_takes_the_gradients_over():
    run, judge = pair()
    for each, keywords in ((run, {"gradients": "f32"}), (judge, {})):
        first, second = each.optimizer, ours.AdamW(each.params, **keywords)
        for each.optimizer in (first, second, first):
            each.train(steps=2)
    assert held.held_in(run.grad).sum in run.optimizer._stepper.planner.sums.values()
    assert_same(run, judge)


# -- Models and optimizers.


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpoints_and_closures(decodes, reentrant):
    run, judge = pair()
    for each in (run, judge):

        def closure(each=each):
            each.optimizer.zero_grad()
            x = torch.ones(4, WIDTH, requires_grad=True)
            for _ in range(3):
                x = checkpoint(each.model, x, use_reentrant=reentrant)
            x.square().sum().backward()

        for _ in range(2):
            each.optimizer.step(closure)
    assert all(map(is_held, run.params)) and not decodes
    assert_same(run, judge)


def test_torch_compile():
    run, judge = pair()
    for each in (run, judge):
        each.backward()
        each.model.forward = torch.compile(each.model.forward, backend="aot_eager")

        @torch.compile(backend="aot_eager")
        def step(x, each=each):
            each.model(x).square().sum().backward()
            clip_grad_norm_(each.params, 1)
            each.optimizer.step()
            each.optimizer.zero_grad()

        for _ in range(2):
            each.backward()
            assert is_held(each.params[0]) == (each is run)
            step(torch.ones(4, WIDTH))
    assert_near(run, judge)


def test_parameters_that_are_frozen_thawed_and_added(decodes):
    run, judge = pair()
    for each, keywords in ((run, {"gradients": "f32"}), (judge, {})):
        rare = each.model.rare.requires_grad_(False)
        each.optimizer = ours.AdamW(rare.parameters(), **keywords)
        assert not rare.weight.requires_grad
        each.backward()
        each.optimizer.add_param_group({"params": each.model.conv.parameters()})
        each.optimizer.add_param_group({"params": each.model.first.parameters(), "gradients": None})
        rare.requires_grad_()
        each.backward()
        assert [is_held(x.weight) for x in (rare, each.model.conv, each.model.first)] == [
            *[bool(keywords)] * 2,
            False,
        ]
        torch._foreach_mul_([param.grad for param in each.params], 0.3)
        each.optimizer.step()
    assert not decodes
    assert_same(run, judge)


def test_sparse_empty_complex_strided_and_overlapping_parameters():
    results = []
    for keywords in ({"gradients": "f32"}, {}):
        torch.manual_seed(0)
        table, shared = nn.Embedding(9, 4, sparse=True), torch.randn(8)
        tensors = (
            torch.randn(0, 3),
            torch.randn(3, dtype=torch.complex64),
            torch.randn(4, 6)[:, ::2],
        )
        params = [nn.Parameter(x) for x in (*tensors, shared[:6], shared[3:], torch.randn(()))]
        optimizer = ours.AdamW([table.weight, *params], lazy=False, **OPTIONS, **keywords)
        for is_dense in (False, True, False):
            optimizer.zero_grad()
            for _ in range(2):
                table.sparse = not is_dense
                rows = table(torch.tensor([1, 4]))
                sum(x.abs().square().sum() for x in (rows, *params)).backward()
            assert table.weight.grad.is_sparse != is_dense
            assert all(is_held(param) == bool(keywords) for param in params)
            results.append([param.grad.clone() for param in params])
            optimizer.step()
        results.append([table.weight, *params])
    assert_equal(results[:4], results[4:])


@pytest.mark.parametrize("gradients", FORMATS)
def test_a_run_resumes_bit_for_bit_and_sums_are_not_saved(gradients):
    run, loaded, pickled = (Run(gradients=gradients, moments="8bit") for _ in range(3))
    run.train()
    loaded.train(steps=1)
    saved_state = through_a_file(run.optimizer.state_dict())
    assert saved_state["state"][0].keys() == {"step", "exp_avg", "exp_avg_sq", "factors"}
    loaded.model.load_state_dict(run.model.state_dict())
    loaded.optimizer.load_state_dict(saved_state)
    pickled.model, pickled.optimizer = pickle.loads(pickle.dumps((run.model, run.optimizer)))
    for each in (run, loaded, pickled):
        each.data.manual_seed(5)
        each.train()
        assert all(map(is_held, each.params))
        assert_same(each, run)


@pytest.mark.parametrize("old", ["f32_stochastic", "f32", "split16"])
@pytest.mark.parametrize("new", ["split8", "f32", "stochastic"])
def test_a_master_is_converted_only_by_the_step_since_that_writes_the_weights(decodes, old, new):
    run, judge = pair("bf16", torch.bfloat16, master=old)
    for each in (run, judge):
        each.train(steps=1)
        each.optimizer.param_groups[0]["master"] = new
        each.optimizer.zero_grad()
        for loss in [each.loss(), each.loss()]:
            loss.backward()
    assert all(map(is_held, run.params))
    assert_same(run, judge)
    for each in (run, judge):
        each.optimizer.step()
    assert_equal(*(each.optimizer.master_weights() for each in (run, judge)))
    assert not decodes


def test_the_loading_optimizer_chooses_the_format():
    run, judge = pair("8bit")
    saved_states = [each.optimizer.state_dict() for each in (judge, run)]
    for each, saved_state in zip((run, judge), saved_states, strict=True):
        each.optimizer.load_state_dict(saved_state)
        each.backward()
    assert is_held(run.params[0]) and not is_held(judge.params[0])


def test_patch_passes_it_on():
    with ours.patch(gradients="8bit"):
        optimizer = torch.optim.Adam((run := Run()).params)
    run.backward()
    assert all(map(is_held, optimizer.param_groups[0]["params"]))


def test_what_cannot_work_is_refused_by_name():
    with pytest.raises(ValueError, match="Invalid gradients value: '4bit'"):
        Run(gradients="4bit")
    with pytest.raises(ValueError, match="gradients= cannot be used with capturable"):
        Run(gradients="f32", capturable=True)
    with pytest.raises(RuntimeError, match="differentiable"):
        Run(gradients="f32", differentiable=True)
    with pytest.raises(RuntimeError, match="gradients= cannot be used with step_in_backward"):
        Run(gradients="f32").optimizer.step_in_backward()
    with (run := Run()).optimizer.step_in_backward():
        run.optimizer.param_groups[0]["gradients"] = "f32"
        with pytest.raises(RuntimeError, match="gradients= cannot be used with step_in_backward"):
            run.backward()


# -- Random loops.


def change_settings(run, draw):
    key, values = draw.choice([("amsgrad", (False, True)), ("moments", ("f32", "8bit"))])
    run.optimizer.param_groups[0][key] = draw.choice(values)


def switch(run, draw):
    gradients = draw.choice(["f32", "f32", None])
    if "gradients" in run.optimizer.defaults:
        run.optimizer.param_groups[0]["gradients"] = gradients


def pass_with_the_averages(run, _):
    with run.optimizer.averaged_weights():
        run.backward()


def on_a_gradient(action):
    def act(run, draw):
        if (param := draw.choice(run.params)).grad is not None:
            return action(param)

    return act


def halve(run, _):
    for param in run.params:
        if param.grad is not None:
            param.grad.mul_(0.5)


def move_weights(run, draw):
    param = draw.choice(run.params)
    param.data = param.data.clone()


ACTIONS = [
    *[lambda run, draw: run.loss(uses_all=draw.random() < 0.5).backward()] * 5,
    *[lambda run, _: run.optimizer.step()] * 3,
    lambda run, draw: run.optimizer.zero_grad(draw.random() < 0.5),
    lambda run, _: run.model.zero_grad(),
    halve,
    lambda run, _: run.optimizer.load_state_dict(through_a_file(run.optimizer.state_dict())),
    lambda run, draw: setattr(run.optimizer, "max_grad_norm", draw.choice([None, 1e9])),
    lambda run, draw: draw.choice(run.params[1:]).requires_grad_(draw.random() < 0.7).clone(),
    on_a_gradient(lambda param: param.grad),
    on_a_gradient(lambda param: param.grad.norm().clone() > 1),
    on_a_gradient(lambda param: param.grad.clamp_(-1, 1)[0]),
    on_a_gradient(lambda param: param.grad.div_(4).clone()),
    on_a_gradient(lambda param: setattr(param, "grad", param.grad.sign())),
    on_a_gradient(lambda param: setattr(param, "grad", None)),
    change_settings,
    move_weights,
    pass_with_the_averages,
    switch,
]


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_keep_the_bits(waits, factors, seed):
    runs, results = pair(offload=seed % 2 == 0, ema=0.5), []
    for run in runs:
        run.train(steps=1)
        draw = random.Random(seed)
        results.append([draw.choice(ACTIONS)(run, draw) for _ in range(60)])
    assert_equal(*([x if x is None else x.clone() for x in each] for each in results))
    assert_same(*runs)


@pytest.mark.parametrize("factor", [0.99, torch.full((256,), 0.99)], ids=["number", "tensor"])
def test_the_roundings_of_8_bits_cancel_when_the_sum_is_changed_between_passes(factor):
    param, exact = torch.nn.Parameter(torch.zeros(64, 256)), 0
    optimizer = ours.AdamW([param], gradients="8bit")
    for grad in torch.randn(64, *param.shape):
        param.backward(grad)
        param.grad.mul_(factor)
        exact = (exact + grad) * factor
    assert (param.grad - exact).norm() < 0.35 * exact.norm()
    optimizer.step()
