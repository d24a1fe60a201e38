"""With no extra keyword, a trainer cannot tell the drop-in from torch.optim.AdamW."""

import copy
import pickle
from collections import defaultdict

import pytest
import torch
from torch.nn import Parameter
from torch.optim.lr_scheduler import LinearLR

import liboptim.torch as ours
from twins import Twins, assert_close, assert_equal, parameters, params_of, train


@pytest.fixture(params=[torch.float32, torch.float64])
def default_dtype(request):
    torch.set_default_dtype(request.param)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"amsgrad": True}], ids=str)
def test_keys_types_and_attributes_are_pytorchs(options, default_dtype):
    def described(optimizer):
        saved = optimizer.state_dict()
        states = [*optimizer.state.values(), *saved["state"].values()]
        return (
            optimizer.defaults,
            [list(group) for group in optimizer.param_groups],
            saved["param_groups"],
            [[(key, type(x), x.dtype, x.shape) for key, x in state.items()] for state in states],
            saved["state"][0] is states[0],
            getattr(optimizer, "_step_supports_amp_scaling", "absent"),
            repr(optimizer),
        )

    twins = Twins(**options)
    for _ in range(2):
        twins.train()
        assert described(twins.ours) == described(twins.theirs)
        for optimizer in twins.both:
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))


def test_the_users_dicts_stay_the_groups():
    groups = [{"params": parameters(3)}]
    assert ours.AdamW(groups, moments="bf16").param_groups[0] is groups[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_a_step_tensor_of_the_users_stays_the_live_count(dtype):
    twins = Twins(lambda: parameters(3, 4))
    twins.train()
    steps = [torch.tensor(10, dtype=dtype).share_memory_() for _ in twins.both]
    for optimizer, step in zip(twins.both, steps, strict=True):
        optimizer.state[params_of(optimizer)[0]]["step"] = step
    twins.train()
    assert steps == [13, 13] and twins.ours.state[params_of(twins.ours)[0]]["step"] is steps[0]
    for step in steps:
        step.data.fill_(2)
    twins.train()
    params_of(twins.ours)[0].grad = None
    twins.ours.step()
    twins.ours.max_grad_norm = 1
    train([twins.ours], draw=lambda param: torch.full_like(param, torch.nan))
    assert steps[0] == 5


def test_another_process_counts_in_a_shared_step():
    train([optimizer := ours.Adam(params := parameters(3))])
    for tensor in (params[0], *optimizer.state[params[0]].values()):
        tensor.share_memory_()
    child = torch.multiprocessing.get_context("fork").Process(target=optimizer.step)
    child.start()
    child.join()
    optimizer.step()
    assert optimizer.state[params[0]]["step"] == 5


def test_a_scaler_with_no_gradients_to_unscale_changes_nothing():
    optimizer, scaler = ours.AdamW(parameters(3), fused=True), torch.amp.GradScaler("cpu")
    scaler.scale(torch.ones(1))
    scaler.step(optimizer)
    assert not optimizer.state and not optimizer.last_step_skipped


def test_a_schedule_may_end_just_below_zero():
    twins = Twins(lr=1e-3)
    schedulers = [LinearLR(optimizer, end_factor=0, total_iters=4) for optimizer in twins.both]
    for _ in range(6):
        twins.train(1)
        for scheduler in schedulers:
            scheduler.step()
    for optimizer in twins.both:
        optimizer.param_groups[0].update(lr=-0.01, weight_decay=-1e-19)
    twins.train()


@pytest.mark.parametrize("capturable", [False, True])
def test_hyperparameters_may_change_in_place(capturable):
    twins = Twins(lambda: parameters(7, dtype=torch.float64))
    lr, betas = torch.tensor(0.1, dtype=torch.float64), [0.9, 0.99]
    twins.ours.param_groups[0].update(lr=lr, betas=betas, capturable=capturable)
    for value in (0.5, 0.25, 0.125):
        betas[0] = float(lr.fill_(value))
        twins.theirs.param_groups[0].update(lr=value, betas=(value, 0.99))
        twins.train(1)
    betas[1] = 1.0
    with pytest.raises(RuntimeError, match="beta2 is 1"):
        twins.ours.step()


def test_a_step_can_be_differentiated():
    def gradient(module):
        start = torch.linspace(1, 2, 5, requires_grad=True)
        weights = start.clone()
        weights.grad = start.square()
        optimizer, calls = module.AdamW([weights], lr=0.1, eps=1, differentiable=True), []
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        optimizer.step()
        assert calls == [1]
        return torch.autograd.grad(weights.sum(), start)[0]

    assert_equal(gradient(ours), gradient(torch.optim))
    with pytest.raises(RuntimeError, match="differentiable"):
        ours.AdamW(parameters(3), differentiable=True, moments="bf16")


def test_parameters_on_other_devices_are_left_to_pytorch():
    twins = Twins(lambda: [*parameters(3), Parameter(torch.empty(4, device="meta"))])
    train(twins.both[:1], draw=torch.ones_like)
    train(twins.both[1:], draw=torch.ones_like)
    assert [int(state["step"]) for state in twins.ours.state.values()] == [3, 3]
    assert_close(params_of(twins.ours)[0], params_of(twins.theirs)[0])


def test_fake_tensors_are_left_to_pytorch():
    with torch._subclasses.FakeTensorMode():
        train([optimizer := ours.AdamW(params := parameters(3))], steps=1)
    assert optimizer.state[params[0]]["exp_avg"].shape == (3,)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_wrapper_still_shares_the_groups_and_the_state(duplicate):
    optimizer = ours.AdamW(parameters(3))
    twin, groups, state = duplicate((optimizer, optimizer.param_groups, optimizer.state))
    assert twin.param_groups is groups and twin.state is state


def test_a_subclass_keeps_its_own_names_and_overrides():
    def run(module):
        class Centred(module.AdamW):
            _update = _initialize = _state_dict = None

            def _init_group(self, group, *lists):
                for param in group["params"]:
                    param.grad -= param.grad.mean()
                return super()._init_group(group, *lists)

        torch.manual_seed(0)
        train([optimizer := Centred(parameters(5))])
        return params_of(optimizer), optimizer.state_dict()["state"]

    assert_equal(run(ours), run(torch.optim))


HABITS = {
    "reset": lambda o: o.__setstate__({"state": defaultdict(dict)}),
    "set groups": lambda o: o.__setstate__({"param_groups": o.param_groups}),
    "tuple": lambda o: setattr(o, "param_groups", tuple(o.param_groups)),
    "own keys": lambda o: o.state[params_of(o)[0]].update(master=torch.ones(5, 7)),
    "own group key": lambda o: o.param_groups[0].update(seed=None),
    "amsgrad": lambda o: o.param_groups[0].update(amsgrad=not o.param_groups[0]["amsgrad"]),
    "lr": lambda o: o.param_groups[0].update(lr=-o.param_groups[0]["lr"] / 2),
}


@pytest.mark.parametrize("habit", HABITS)
def test_habits_of_training_code(habit):
    twins = Twins(amsgrad=True)
    for _ in range(3):
        twins.train(4)
        for optimizer in twins.both:
            HABITS[habit](optimizer)
    twins.train(4)


def test_a_learning_rate_that_comes_back_is_taken_up_by_any_kind_of_step():
    twins = Twins()
    for lr, clip in [(0.01, None)] * 3 + [(0.1, None), (0.01, 1e9), (0.1, None)]:
        twins.ours.max_grad_norm = clip
        for optimizer in twins.both:
            optimizer.param_groups[0]["lr"] = lr
        twins.train(1)
