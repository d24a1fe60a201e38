"""step_in_backward, against the ordinary step of a twin."""

import copy
import gc
import math
import pickle
import weakref
from contextlib import contextmanager
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.utils.checkpoint import CheckpointFunction, checkpoint

import liboptim.torch as ours
from liboptim.torch import _backward, _batches
from liboptim.torch._step import Stepper
from twins import assert_equal, parameters, through_a_file

WIDTH = 64
COMPACT = {"moments": "8bit", "master": "split8"}


class Net(nn.Module):
    """`way(net, x)` is its forward pass."""

    def __init__(self, way):
        super().__init__()
        self.way = way
        self.a, self.b, self.c = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        return self.way(self, x).float().square().mean()


def chain(net, x):
    return net.c(net.b(net.a(x).tanh()).tanh())


class Pair:
    """An optimizer that steps in backward, and one that does not."""

    def __init__(self, way=chain, dtype=torch.float32, prepare=None, gathered_bytes=0, **keywords):
        self.models, self.optimizers, self.dtype = [], [], dtype
        for _ in range(2):
            torch.manual_seed(0)
            self.models.append(model := Net(way).to(dtype))
            if prepare:
                prepare(model)
            self.optimizers.append(ours.AdamW(model.parameters(), lr=0.01, **keywords))
        self.model, self.optimizer = self.models[0], self.optimizers[0]
        self.handle = self.optimizer.step_in_backward(gathered_bytes=gathered_bytes)

    def batch(self):
        return torch.randn(4, WIDTH, dtype=self.dtype, requires_grad=True)

    def train(self, steps=3, left_to_step=0):
        for _ in range(steps):
            batch = self.batch()
            for model, optimizer in zip(self.models, self.optimizers, strict=True):
                optimizer.zero_grad()
                model(batch).backward()
                if model is self.model:
                    assert sum(p.grad is not None for p in model.parameters()) == left_to_step
                optimizer.step()
        self.check()

    def check(self):
        assert_equal(*(list(model.parameters()) for model in self.models))
        assert_equal(*(through_a_file(each.state_dict())["state"] for each in self.optimizers))


@pytest.mark.parametrize("gathered_bytes", [0, 20_000, 10**9])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"amsgrad": True, "fused": True},
        {"dtype": torch.bfloat16, **COMPACT},
        {"max_tensor_norm": 0.01, "max_norm_ratio": 1.05, "norm_decay": 0.25},
    ],
)
def test_the_bits_are_those_of_the_ordinary_step(keywords, gathered_bytes):
    Pair(gathered_bytes=gathered_bytes, **keywords).train()


def test_gradients_are_freed_as_it_goes_and_small_ones_share_a_launch(monkeypatch):
    launches, held, step_part = [], [], Stepper.step_part

    def spy(stepper, params, states, part):
        launches.append(len(part))
        held.append(sum(p.grad.nbytes for p in params if p.grad is not None))
        return step_part(stepper, params, states, part)

    monkeypatch.setattr(Stepper, "step_part", spy)
    model = nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(25)))
    optimizer = ours.AdamW(model.parameters())
    optimizer.step_in_backward(gathered_bytes=10 * 256)
    model(torch.ones(8)).sum().backward()
    assert launches == [10, 10, 5] and held == [2560, 2560, 1280]


def tied(net, x):
    return nn.functional.linear(net.b(net.a(x).tanh()), net.a.weight.t())  # and c is unused


def regions(net, x, reentrant):
    run = partial(checkpoint, use_reentrant=reentrant)
    for layer in (net.a, net.b, net.c):
        x = run(lambda x, layer=layer: layer(x).tanh(), x)
    return x


def shared_by_regions(net, x, reentrant):
    for _ in range(3):
        x = checkpoint(lambda x: net.b(net.a(x).tanh()), x, use_reentrant=reentrant)
    return x


def inside_then_outside(net, x, reentrant):
    x = checkpoint(lambda x: (x @ net.c.weight).tanh(), net.a(x), use_reentrant=reentrant)
    return net.c(net.b(x))


def outside_then_inside(net, x, reentrant):
    return checkpoint(lambda x: net.b(x) @ net.a.weight, net.a(x).tanh(), use_reentrant=reentrant)


def nested(net, x, reentrant):
    def outer(x):
        return net.a(checkpoint(lambda x: net.a(net.b(x)), net.b(x), use_reentrant=True))

    return net.c(checkpoint(outer, net.c(x), use_reentrant=reentrant))


def as_an_argument(net, x, reentrant):
    return checkpoint(torch.matmul, net.a(x), net.a.weight, use_reentrant=reentrant)


def without_a_gradient_then_with(net, x, reentrant):
    def region(x):
        with torch.no_grad():
            gate = net.c(x).sigmoid()
        return net.b(x) * gate

    return net.c(checkpoint(region, net.a(x), use_reentrant=reentrant))


def compiled_inside(net, x, reentrant):
    return net.a(checkpoint(COMPILED, net, x, use_reentrant=reentrant))


COMPILED = torch.compile(chain, backend="aot_eager")


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    "way",
    [
        regions,
        shared_by_regions,
        inside_then_outside,
        outside_then_inside,
        nested,
        as_an_argument,
        without_a_gradient_then_with,
        compiled_inside,
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_no_weight_changes_while_a_checkpoint_still_needs_it(way, reentrant):
    Pair(partial(way, reentrant=reentrant)).train()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers_are_stepped_during_the_first_pass(reentrant):
    pair = Pair(partial(regions, reentrant=reentrant))
    stepped, batch = [], pair.batch()
    batch.register_hook(lambda _: stepped.append(len(pair.optimizer.state)))
    pair.model(batch).backward()
    assert stepped[0] >= 4


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("way", [shared_by_regions, without_a_gradient_then_with])
def test_a_graph_that_is_retained_needs_its_weights_again(way, reentrant):
    pair = Pair(partial(way, reentrant=reentrant))
    batch = pair.batch()
    for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
        loss = model(batch)
        with pair.handle.accumulate():
            loss.backward(retain_graph=True)
        loss.square().backward()
        optimizer.step()
    pair.check()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_checkpoint_that_raises_is_no_longer_watched(reentrant):
    pair = Pair(partial(nested, reentrant=reentrant))
    with pytest.raises(MemoryError):
        checkpoint(Mock(side_effect=MemoryError), pair.batch(), use_reentrant=reentrant)
    gc.collect()
    pair.train()
    assert not torch._C._len_torch_function_stack()


def test_tied_and_unused_parameters():
    pair = Pair(tied)
    pair.train()
    assert pair.model.c.weight not in pair.optimizer.state


def test_parameters_that_share_memory_are_left_to_step():
    def share(net):
        net.c.weight = nn.Parameter(net.a.weight.detach())

    pair = Pair(prepare=share)
    pair.train(left_to_step=2)
    plans = list(pair.optimizer._stepper.plans)
    pair.train(left_to_step=2)
    assert pair.optimizer._stepper.plans == plans


def test_a_weight_that_is_also_used_detached_raises_unless_it_is_deferred():
    pair = Pair(lambda net, x: net.b(net.a(x) @ net.b.weight.detach()))
    pair.handle.remove()
    with pair.optimizer.step_in_backward(defer=[pair.model.b.weight], gathered_bytes=0):
        pair.train(left_to_step=1)
    pair.optimizer.zero_grad()
    pair.optimizer.step_in_backward(gathered_bytes=0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pair.model(pair.batch()).backward()


def test_strided_weights_and_sparse_gradients():
    def prepare(net):
        net.a.weight = nn.Parameter(torch.randn(WIDTH, 2 * WIDTH)[:, ::2])
        net.table = nn.Embedding(9, WIDTH, sparse=True)

    def way(net, x):
        return chain(net, x) + net.table(torch.tensor([3, 1, 3, 8]))

    Pair(way, prepare=prepare, lazy=True).train()


def test_accumulation_steps_once_and_reaches_what_the_last_pass_leaves_out():
    pair = Pair()
    for _ in range(2):
        batches = [pair.batch() for _ in range(3)]
        for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
            optimizer.zero_grad()
            for index, batch in enumerate(batches):
                model.way = tied if index == 2 else partial(regions, reentrant=True)
                with pair.handle.accumulate(index < 2):
                    model(batch).backward()
            optimizer.step()
    pair.check()
    assert pair.model.a.weight.grad is None and pair.model.c.weight.grad is not None


def test_a_second_pass_without_a_step_is_refused_and_the_run_can_go_on():
    pair = Pair()
    batch = pair.batch()
    for model in pair.models:
        model(batch).backward()
    with pytest.raises(RuntimeError, match=r"accumulate\(\)"):
        pair.model(batch).backward()
    for optimizer in pair.optimizers:
        optimizer.step()
    pair.train()


def test_a_pass_that_raises_leaves_the_next_one_whole():
    pair = Pair(gathered_bytes=10**9)
    (batch := pair.batch()).register_hook(Mock(side_effect=MemoryError, __name__="hook"))
    with pytest.raises(MemoryError):
        pair.model(batch).backward()
    pair.train()


@pytest.mark.filterwarnings("error")
def test_schedulers_hooks_closures_and_loading_work():
    pair, calls = Pair(), []
    pair.optimizer.register_step_pre_hook(lambda *_: calls.append("before"))
    pair.optimizer.register_step_post_hook(lambda *_: calls.append("after"))
    schedules = [
        torch.optim.lr_scheduler.OneCycleLR(x, 0.1, total_steps=9) for x in pair.optimizers
    ]
    for _ in range(4):
        pair.train(steps=1)
        for optimizer, schedule in zip(pair.optimizers, schedules, strict=True):
            schedule.step()
            optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    assert calls == ["before", "after"] * 4
    batch = pair.batch()
    for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
        optimizer.zero_grad()
        optimizer.step(lambda model=model: model(batch).backward())
    pair.check()


def test_a_rate_that_is_set_too_late_is_warned_of():
    pair = Pair()
    pair.model(pair.batch()).backward()
    pair.optimizer.param_groups[0]["lr"] = 0.5
    with pytest.warns(UserWarning, match="set it before the backward pass"):
        pair.optimizer.step()


def test_parameters_that_are_thawed_or_added_later_join_after_a_step():
    pair = Pair(prepare=lambda net: net.b.requires_grad_(False))
    pair.train()
    for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
        model.b.requires_grad_(True)
        model.c = copy.deepcopy(model.c)
        optimizer.add_param_group({"params": model.c.parameters(), "lr": 0.1})
    pair.train(steps=1, left_to_step=4)
    pair.train()


@pytest.mark.filterwarnings("ignore:Using backward")
def test_create_graph_leaves_the_weights_alone_until_step():
    pair = Pair()
    pair.model(pair.batch()).backward(create_graph=True)
    assert not pair.optimizer.state


def test_the_handle_undoes_it_and_so_does_dropping_the_optimizer():
    gc.collect()
    stock = CheckpointFunction.forward, torch.amp.GradScaler.scale
    pair = Pair()
    pair.train()
    assert pickle.loads(pickle.dumps(pair.optimizer))._steps_in_backward is None
    with pytest.raises(RuntimeError, match="already"):
        pair.optimizer.step_in_backward()
    pair.handle.remove()
    pair.handle.remove()
    pair.train(left_to_step=6)

    ours.AdamW(pair.model.parameters()).step_in_backward()
    gc.collect()
    pair.train(left_to_step=6)
    assert (CheckpointFunction.forward, torch.amp.GradScaler.scale) == stock


def test_a_global_norm_is_refused_by_name():
    with pytest.raises(RuntimeError, match="max_grad_norm cannot be used with step_in_backward"):
        ours.AdamW(parameters(3), max_grad_norm=1).step_in_backward()
    pair = Pair()
    with pytest.raises(RuntimeError, match="max_grad_norm cannot"):
        pair.optimizer.max_grad_norm = 1
    pair.train()


def test_a_clip_that_would_find_no_gradients_is_refused():
    pair, utils = Pair(), torch.nn.utils
    pair.model(pair.batch()).backward()
    clips = [
        partial(utils.clip_grad_norm_, max_norm=1),
        partial(utils.clip_grad_value_, clip_value=1),
    ]
    if torch.__version__ >= "2.6":
        clips.append(lambda params: clip_grad_norm_(params, 1))
    for clip in clips:
        with pytest.raises(RuntimeError, match="cannot be used with step_in_backward"):
            clip(pair.model.parameters())
        (other,) = parameters(4)
        other.grad = torch.full_like(other, 9)
        clip(other)
        assert other.grad.max() <= 1
    assert utils.clip_grad_norm_(pair.model.parameters(), math.inf) == 0


def test_only_one_optimizer_may_step_a_parameter_early():
    pair = Pair()
    second = ours.AdamW([pair.model.a.bias, *parameters(2)])
    with pytest.raises(RuntimeError, match="another optimizer"):
        second.step_in_backward()
    pair.train()
    pair.handle.remove()
    second.step_in_backward().remove()


def test_a_wrapper_that_forwards_attributes_is_refused():
    class Wrapper(ours.AdamW):
        """As Lightning's is."""

        def __getattr__(self, name):
            return getattr(inner, name)

    inner = ours.AdamW(parameters(2))
    with pytest.raises(RuntimeError, match="the optimizer that this Wrapper wraps"):
        object.__new__(Wrapper).step_in_backward()


@pytest.mark.parametrize("way", [chain, partial(regions, reentrant=True)])
def test_a_scaler_is_refused_before_any_weight_has_changed(way):
    pair = Pair(way)
    with pytest.raises(RuntimeError, match="a GradScaler cannot be used with step_in_backward"):
        torch.amp.GradScaler("cpu").scale(pair.model(pair.batch())).backward()
    pair.check()
    pair.optimizer.zero_grad()
    disabled = torch.amp.GradScaler("cpu", enabled=False)
    disabled.scale(pair.model(pair.batch())).backward()
    disabled.step(pair.optimizer)
    assert len(pair.optimizer.state) == 6


@pytest.mark.parametrize("fused", [None, True])
def test_a_scaler_is_refused_at_its_step_too(fused):
    pair, scaler = Pair(fused=fused), torch.amp.GradScaler("cpu")
    with pair.handle.accumulate():
        scaler.scale(pair.model(pair.batch())).backward()
    with pytest.raises(RuntimeError, match="a GradScaler cannot"):
        scaler.step(pair.optimizer)
    pair.check()


@pytest.mark.parametrize("bad", [{"defer": parameters(1)}, {"gathered_bytes": -1}])
def test_bad_arguments_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ours.AdamW(parameters(3)).step_in_backward(**bad)


def test_a_nan_costs_only_its_own_tensor_an_update():
    pair = Pair(max_tensor_norm=math.inf)
    for model in pair.models:
        model.b.bias.register_hook(lambda grad: grad * math.nan)
    pair.train()
    assert pair.optimizer.clipping_counts() == (0, 3)
    assert [int(pair.optimizer.state[p]["step"]) for p in pair.model.b.parameters()] == [3, 0]


def test_on_a_gpu_a_gradient_is_held_until_its_stream_has_waited_for_its_update(monkeypatch):
    """The CPU stands in for a GPU, whose streams only keep a log."""
    log = []

    class Stream:
        def __init__(self, name):
            self.name, self.events = name, 0

        def wait_stream(self, other):
            log.append(f"{self.name} waits for {other.name}")

        def record_event(self):
            self.events += 1
            return self.events

        def wait_event(self, event):
            log.append(f"{self.name} waits for update {event}")

    current, step_part = [Stream("main")], Stepper.step_part

    @contextmanager
    def on(stream):
        current.append(stream)
        yield
        current.pop()

    def spy(stepper, params, states, part):
        log.append(f"update on {current[-1].name}")
        weakref.finalize(part[0].grad, log.append, "freed")
        return step_part(stepper, params, states, part)

    monkeypatch.setattr(torch.cuda, "Stream", lambda _: Stream("side"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current[-1])
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(_backward, "batches_for", _batches.StreamBatches)
    monkeypatch.setattr(Stepper, "step_part", spy)
    model = nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(2)))
    optimizer = ours.AdamW(model.parameters())
    optimizer.step_in_backward(gathered_bytes=0)
    model(torch.ones(8)).sum().backward()
    optimizer.step()
    assert log == [
        *["side waits for main"] * 2,
        "update on side",
        "side waits for main",
        "update on side",
        "main waits for update 1",
        "freed",
        "main waits for update 2",
        "freed",
        "main waits for side",
    ]
