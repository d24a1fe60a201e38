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
from torch.utils.checkpoint import CheckpointFunction, checkpoint

import liboptim.torch as ours
from liboptim.torch._backward import batches, handle
from liboptim.torch._step.stepper import Stepper
from pairs import WIDTH, Net, Pair, chain
from twins import gradients_held, parameters, through_a_file

COMPACT = {"moments": "8bit", "master": "split8"}
alone_or_gathered = pytest.mark.parametrize("gathered_bytes", [0, 20_000])


@pytest.mark.parametrize("gathered_bytes", [0, 20_000, 10**9])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"amsgrad": True, "fused": True},
        {"dtype": torch.bfloat16, **COMPACT},
        {"moments": "4bit", "amsgrad": True},
        {"max_tensor_norm": 0.01, "max_norm_ratio": 1.05, "norm_decay": 0.25},
    ],
)
def test_the_bits_are_those_of_the_ordinary_step(keywords, gathered_bytes):
    Pair(gathered_bytes=gathered_bytes, **keywords).train()


def test_gradients_are_freed_as_it_goes_and_small_ones_share_a_launch(monkeypatch):
    launches, held, step_part = [], [], Stepper.step_part

    def spy(stepper, optimizer, params, part):
        launches.append(len(part))
        held.append(sum(p.grad.nbytes for p in params if type(p.grad) is torch.Tensor))
        return step_part(stepper, optimizer, params, part)

    monkeypatch.setattr(Stepper, "step_part", spy)
    model = nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(25)))
    optimizer = ours.AdamW(model.parameters())
    optimizer.step_in_backward(gathered_bytes=10 * 256)
    for _ in range(3):  # after the first pass, most gradients are gathered in C
        model(torch.ones(8)).sum().backward()
        optimizer.step()
    assert launches == [10, 10, 5] * 3 and held == [2560, 2560, 1280] * 3


def stepped_before_the_end(pair):
    """How many parameters have been stepped when the pass gets back to its input."""
    counts, batch, params = [], pair.batch(), list(pair.model.parameters())
    versions = [param._version for param in params]
    batch.register_hook(
        lambda _: counts.append(sum(p._version > x for p, x in zip(params, versions, strict=True)))
    )
    pair.optimizer.zero_grad()
    pair.model(batch).backward()
    return counts[0]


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


def through_a_view(net, x, reentrant):
    return checkpoint(lambda x: x @ net.b.weight.t(), net.a(x), use_reentrant=reentrant)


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
        through_a_view,
        compiled_inside,
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@alone_or_gathered
def test_no_weight_changes_while_a_checkpoint_still_needs_it(way, reentrant, gathered_bytes):
    Pair(partial(way, reentrant=reentrant), gathered_bytes=gathered_bytes).train()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers_are_stepped_during_the_first_pass(reentrant):
    assert stepped_before_the_end(Pair(partial(regions, reentrant=reentrant))) >= 4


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


@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_a_compiled_function_may_run_the_pass():
    pair = Pair(gathered_bytes=10**9)
    backward = torch.compile(lambda loss: loss.backward(), backend="eager")
    for batch in [pair.batch() for _ in range(3)]:
        for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
            backward(model(batch))
            optimizer.step()
            optimizer.zero_grad()
    pair.check()


def test_tied_and_unused_parameters():
    pair = Pair(tied)
    pair.train()
    assert pair.model.c.weight not in pair.optimizer.state


def test_parameters_that_share_memory_are_left_to_step():
    def share(net):
        net.c.weight = nn.Parameter(net.a.weight.detach())

    pair = Pair(prepare=share)
    pair.train(left_to_step=2)
    plans = list(pair.optimizer._stepper.planner.plans)
    pair.train(left_to_step=2)
    assert pair.optimizer._stepper.planner.plans == plans


class KeepsAnAlias(torch.autograd.Function):
    @staticmethod
    def forward(context, x, alias):
        context.alias = alias
        return x @ alias

    @staticmethod
    def backward(context, grad):
        return grad @ context.alias.t(), None


ALIASES = {
    "data": lambda net, x: x @ net.b.weight.data,
    "detach": lambda net, x: x @ net.b.weight.detach(),
    "a view": lambda net, x: x * net.b.weight.data[3],
    "numpy": lambda net, x: x @ torch.from_numpy(net.b.weight.detach().numpy()),
    "a lasting one": lambda net, x: x @ vars(net).setdefault("alias", net.b.weight.data),
    "a function's own": lambda net, x: KeepsAnAlias.apply(x, net.b.weight.data),
}


@pytest.mark.parametrize("use", ALIASES.values(), ids=ALIASES)
@alone_or_gathered
def test_no_weight_changes_while_an_alias_may_be_read(use, gathered_bytes):
    def way(net, x):
        return net.b(net.c(use(net, net.a(x).tanh()).tanh()))

    pair = Pair(gathered_bytes=gathered_bytes)
    pair.train()  # so that it expects the gradients
    for model in pair.models:
        model.way = way
    pair.train(left_to_step=None)


def test_a_weight_whose_alias_has_been_read_is_stepped_within_the_pass():
    Pair(lambda net, x: net.b(net.a(x) @ net.b.weight.data)).train(left_to_step=0)


def test_an_alias_in_the_graph_of_a_later_pass_keeps_its_weight_until_step():
    pair = Pair()
    batch = pair.batch()
    for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
        losses = model.b(batch).sum(), (model.a(batch) @ model.b.weight.data).sum()
        for loss in losses:
            loss.backward()
        optimizer.step()
    pair.check()


def test_a_write_through_a_lasting_alias_comes_before_the_update():
    pair = Pair()
    aliases = [model.b.weight.data for model in pair.models]
    for batch in [pair.batch() for _ in range(3)]:
        for model, optimizer, alias in zip(pair.models, pair.optimizers, aliases, strict=True):
            optimizer.zero_grad()
            model(batch).backward()
            alias.clamp_(max=0.05)
            optimizer.step()
    pair.check()


def test_a_state_dict_that_holds_all_weights_is_pointed_out(monkeypatch):
    monkeypatch.setattr(handle, "GATHERED_BYTES", 1000)
    pair = Pair()
    held = pair.model.state_dict()
    with pytest.warns(UserWarning, match="holds the gradients of 6 parameters"):
        pair.train(left_to_step=6)
    del held
    assert stepped_before_the_end(pair) >= 4


def test_views_of_one_flat_buffer_are_no_aliases_of_each_other():
    def flatten(net):
        flat = nn.utils.parameters_to_vector(net.parameters()).detach()
        nn.utils.vector_to_parameters(flat, net.parameters())

    pair = Pair(prepare=flatten)
    pair.train()
    assert stepped_before_the_end(pair) >= 1


def test_a_deferred_parameter_keeps_its_gradient():
    pair = Pair()
    pair.handle.remove()
    with pair.optimizer.step_in_backward(defer=[pair.model.b.weight], gathered_bytes=0):
        pair.train(left_to_step=1)


@pytest.mark.parametrize("convert", ["double", "to_empty", "load"])
def test_gradients_are_still_freed_once_a_module_has_swapped_its_parameters(convert, monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    pair = Pair()
    for _ in range(2):  # the second time, the last step's stand-ins are there
        for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
            weights = copy.deepcopy(model.state_dict())
            if convert == "double":
                model.double().float()
            elif convert == "to_empty":
                model.to_empty(device="cpu")
                nn.utils.vector_to_parameters(torch.ones(13000) / 50, model.parameters())
            else:
                model.load_state_dict(weights)
            optimizer.zero_grad()
        pair.train(steps=2, left_to_step=0)


def test_a_model_may_be_on_the_meta_device_at_first(monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    pair = Pair(prepare=lambda net: net.to("meta"))
    weights = Net(chain).state_dict()
    for model in pair.models:
        model.to_empty(device="cpu").load_state_dict(weights)
    assert stepped_before_the_end(pair) >= 4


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
    assert gradients_held(pair.model.c) == 2 and type(pair.model.a.weight.grad) is not torch.Tensor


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


@pytest.mark.filterwarnings("error")
def test_a_pass_that_raises_before_any_update_leaves_the_next_one_whole():
    pair = Pair(gathered_bytes=10**9)
    (batch := pair.batch()).register_hook(Mock(side_effect=MemoryError, __name__="hook"))
    with pytest.raises(MemoryError):
        pair.model(batch).backward()
    pair.train()


@pytest.mark.parametrize("way", [chain, partial(regions, reentrant=True)])
@pytest.mark.parametrize("then", ["zero_grad", "zeros", "model.zero_grad", "step", "nothing"])
def test_training_goes_on_after_a_pass_that_raises_halfway(way, then):
    pair = Pair(way)
    pair.train()
    model, optimizer, twin = pair.model, pair.optimizer, pair.models[1]
    failing = Mock(side_effect=torch.OutOfMemoryError, __name__="hook")
    batch, hook = pair.batch(), model.a.bias.register_hook(failing)
    optimizer.zero_grad()
    with pytest.raises(torch.OutOfMemoryError) as error:  # which keeps the traceback alive
        model(batch).backward()
    hook.remove()

    # The twin takes the same partial step.
    pair.optimizers[1].zero_grad()
    twin(batch).backward()
    twin.a.zero_grad()
    pair.optimizers[1].step()
    with pytest.warns(UserWarning, match="one step was partial") as warned:
        {
            "zero_grad": optimizer.zero_grad,
            "zeros": partial(optimizer.zero_grad, set_to_none=False),
            "model.zero_grad": model.zero_grad,
            "step": optimizer.step,
            "nothing": lambda: None,
        }[then]()
        twin.zero_grad()
        pair.train(zero_grad=None, steps=1)
        pair.train()
    assert len(warned) == 1 and error.value


def test_training_goes_on_after_the_second_pass_of_a_step_raises():
    pair = Pair(gathered_bytes=10**9)
    batch = pair.batch()
    for model in pair.models:
        model.a(batch).sum().backward()
    pair.optimizers[1].step()
    batch.register_hook(Mock(side_effect=MemoryError, __name__="hook"))
    with pytest.raises(MemoryError):
        pair.model.c(pair.model.b(batch)).sum().backward()
    with pytest.warns(UserWarning, match="one step was partial"):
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
    stock = CheckpointFunction.forward, torch.utils.swap_tensors
    pair = Pair()
    pair.train()
    pickle.loads(pickle.dumps(pair.optimizer)).step_in_backward().remove()  # a copy has no handle
    with pytest.raises(RuntimeError, match="already"):
        pair.optimizer.step_in_backward()
    pair.handle.remove()
    pair.handle.remove()
    pair.train(left_to_step=6)

    ours.AdamW(pair.model.parameters()).step_in_backward()
    gc.collect()
    pair.train(left_to_step=6)
    assert (CheckpointFunction.forward, torch.utils.swap_tensors) == stock
    assert "data" not in vars(torch.Tensor)


def test_a_global_norm_is_refused_by_name():
    with pytest.raises(RuntimeError, match="max_grad_norm cannot be used with step_in_backward"):
        ours.AdamW(parameters(3), max_grad_norm=1).step_in_backward()
    pair = Pair()
    with pytest.raises(RuntimeError, match="max_grad_norm cannot"):
        pair.optimizer.max_grad_norm = 1
    pair.train()


def test_only_one_optimizer_may_step_a_parameter_early():
    params = parameters(2, 3)
    first, second = ours.AdamW(params[:1]), ours.AdamW(params)
    with first.step_in_backward(), pytest.raises(RuntimeError, match="another optimizer"):
        second.step_in_backward()
    second.step_in_backward().remove()


@pytest.mark.parametrize("bad", [{"defer": parameters(1)}, {"gathered_bytes": -1}])
def test_bad_arguments_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ours.AdamW(parameters(3)).step_in_backward(**bad)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_gradient_that_is_not_finite_costs_only_its_own_tensor_an_update(bad):
    pair = Pair()
    pair.optimizers[1].param_groups[0]["max_tensor_norm"] = math.inf
    for model in pair.models:
        model.b.bias.register_hook(lambda grad: grad * bad)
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

    def spy(stepper, optimizer, params, part):
        log.append(f"update on {current[-1].name}")
        weakref.finalize(part[0].grad, log.append, "freed")
        return step_part(stepper, optimizer, params, part)

    monkeypatch.setattr(torch.cuda, "Stream", lambda _, priority: Stream("side"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current[-1])
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(handle, "batches_for", batches.StreamBatches)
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
