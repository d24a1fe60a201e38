"""What code written for torch.optim can rely on."""

import copy
import inspect
import math
import pickle
import re
from pathlib import Path

import pytest
import torch
from torch.optim.lr_scheduler import OneCycleLR
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import liboptim.torch as ours
from liboptim import OptimError
from twins import (
    Twins,
    assert_close,
    assert_equal,
    copies,
    format_of,
    give_gradients,
    parameters,
    params_of,
    train,
)

NAMES = ["Adam", "AdamW", "SparseAdam"]


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_nothing_else_is_public():
    names = {*NAMES, "AdamW8bit", "Adam8bit", "PagedAdamW8bit", "ClippingCounts"}
    names |= {"patch", "unpatch", "record", "warmup_schedule", "footprint"}
    assert public(ours) == set(ours.__all__) == names
    added = {"max_grad_norm", "last_grad_norm", "last_step_skipped", "state_dict_for_torch"}
    added |= {"master_weights", "load_master_weights", "step_in_backward", "clipping_counts"}
    added |= {"averaged_weights", "resize_state", "load_matching_state"}
    added |= {"keep_grad_norms", "grad_norms", "restart_ema"}
    for name in NAMES:
        mine, theirs = (getattr(module, name)(parameters(3)) for module in (ours, torch.optim))
        assert public(mine) - public(theirs) == added


@pytest.mark.parametrize("name", NAMES)
def test_signatures_are_pytorchs_and_then_keywords(name):
    def described(module):
        signature = inspect.signature(getattr(module, name))
        return [(p.name, p.kind, p.default) for p in signature.parameters.values()]

    extras = {"max_grad_norm": None, "moments": "f32", "master": "auto"}
    extras |= {} if name == "SparseAdam" else {"lazy": None}
    extras |= {"seed": 0, "offload": False, "max_tensor_norm": None, "max_norm_ratio": None}
    extras |= {"norm_decay": 0.98, "ema": None}
    extras |= {} if name == "SparseAdam" else {"cautious_decay": False, "gradients": None}
    keywords = [(key, inspect.Parameter.KEYWORD_ONLY, value) for key, value in extras.items()]
    mine, theirs = described(ours), described(torch.optim)
    if name == "Adam" and "decoupled_weight_decay" not in str(theirs):  # before PyTorch 2.7
        theirs.append(("decoupled_weight_decay", inspect.Parameter.KEYWORD_ONLY, False))
    assert mine == theirs + keywords
    assert issubclass(getattr(ours, name), getattr(torch.optim, name))


@pytest.mark.parametrize("name", ["AdamW", "SparseAdam"])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("seed", -1), ("moments", "2bit"), ("master", None), ("offload", "cpu")],
        ("max_grad_norm", 0),
        *[("max_tensor_norm", value) for value in (0, -1, math.nan, "1")],
        *[("max_norm_ratio", value) for value in (1, math.inf)],
        *[("norm_decay", value) for value in (0, 1, None)],
    ],
)
def test_refusals_name_the_keyword(name, key, value):
    optimizer = getattr(ours, name)(parameters(3))
    with pytest.raises(ValueError, match=key):
        getattr(ours, name)(parameters(3), **{key: value})
    with pytest.raises(ValueError, match=key):
        optimizer.add_param_group({"params": parameters(3), key: value})
    assert len(optimizer.param_groups) == 1


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.complex128])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"amsgrad": True, "weight_decay": 0.3},
        {"maximize": True, "weight_decay": 0.3, "eps": 0.1, "betas": (0.0, 0.5)},
        {"lr": torch.tensor(0.125, dtype=torch.float64)},
    ],
)
def test_results_are_pytorchs(name, dtype, options):
    Twins(lambda: parameters((5, 7), (33,), (), (0, 3), dtype=dtype), name, **options).train(10)


def test_groups_and_a_scheduler_that_changes_betas():
    twins = Twins(lambda: [{"params": parameters(9)}, {"params": parameters(4), "eps": 0.1}])
    schedulers = [OneCycleLR(each, [0.1, 0.01], total_steps=9) for each in twins.both]
    for _ in range(8):
        twins.train(1)
        for scheduler in schedulers:
            scheduler.step()


def test_a_group_added_in_mid_run():
    twins = Twins()
    twins.train()
    added = parameters(6)
    for optimizer in twins.both:
        optimizer.add_param_group({"params": copies(added), "lr": 0.1, "amsgrad": True})
    twins.train()


def test_groups_may_be_taken_over_from_pytorchs_optimizer():
    twins = Twins()
    twins.ours.param_groups = torch.optim.AdamW(params_of(twins.ours), lr=0.01).param_groups
    twins.train()
    twins.ours.load_state_dict(twins.ours.state_dict())
    twins.train()


def test_amsgrad_turned_on_in_mid_run_starts_from_the_second_moment():
    twins = Twins()
    twins.train()
    for state in twins.theirs.state.values():
        state["max_exp_avg_sq"] = state["exp_avg_sq"].clone()
    for optimizer in twins.both:
        optimizer.param_groups[0]["amsgrad"] = True
    twins.train(draw=torch.zeros_like)


def test_a_bad_hyperparameter_changes_nothing():
    twins = Twins()
    twins.train()
    twins.ours.param_groups[0]["lr"] = math.nan
    with pytest.raises(OptimError, match="lr is nan"):
        twins.ours.step()
    twins.ours.param_groups[0]["lr"] = 0.01
    twins.train()


def test_global_hooks_and_the_profiler_see_a_step():
    train([optimizer := ours.AdamW(parameters(3))])
    seen = []
    for register in (register_optimizer_step_pre_hook, register_optimizer_step_post_hook):
        with register(lambda *call: seen.append(call[0])):
            optimizer.step()
    assert seen == [optimizer] * 2
    with torch.autograd.profiler.profile() as profile:
        optimizer.step()
    assert "Optimizer.step#AdamW.step" in [event.name for event in profile.function_events]


def test_closures_and_hooks_run_once_and_in_order():
    ours.Adam(parameters(1))
    (param,), events = parameters(3), []
    optimizer, before = ours.AdamW([param]), param.detach().clone()
    optimizer.register_step_pre_hook(lambda *_: events.append("pre"))
    optimizer.register_step_post_hook(lambda *_: events.append("post"))

    def closure():
        events.append("closure")
        param.sum().backward()
        return 7

    with torch.no_grad():
        assert optimizer.step(closure) == 7
    assert events == ["pre", "closure", "post"]
    assert (param < before).all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_carries_on_by_itself(duplicate):
    params = parameters((64, 64), (3,), dtype=torch.bfloat16)
    original = ours.AdamW(params, max_grad_norm=0.5, moments="8bit", master="split8")
    train([original])
    twin = duplicate(original)
    train([original, twin])
    assert_equal(params_of(twin), params)
    assert int(original.state[params[0]]["step"]) == 6


@pytest.mark.parametrize("fused", [None, True])
@pytest.mark.parametrize("unscale_first", [False, True])
def test_grad_scaler_unscales_skips_and_backs_off(unscale_first, fused):
    twins = Twins(eps=0.1, fused=fused)
    scalers = [torch.amp.GradScaler("cpu", growth_interval=2) for _ in twins.both]
    for factor in [1, 2, math.inf, 3, 4, 5]:
        for optimizer, scaler in zip(twins.both, scalers, strict=True):
            optimizer.zero_grad()
            scaler.scale(factor * sum(p.square().sum() for p in params_of(optimizer))).backward()
            if unscale_first:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        assert twins.ours.last_step_skipped == (factor == math.inf)
        assert scalers[0].get_scale() == scalers[1].get_scale()
        for mine, expected in zip(*map(params_of, twins.both), strict=True):
            assert_close(mine, expected)
            assert_close(mine.grad, expected.grad)
    twins.train()


def test_only_a_scaler_that_skips_counts_as_a_skipped_step():
    train([optimizer := ours.AdamW(parameters(3))])
    for _ in range(2):
        assert not hasattr(optimizer, "_step_supports_amp_scaling")
        assert not optimizer.last_step_skipped


@pytest.mark.parametrize("max_grad_norm", [None, 1e9])
def test_a_rate_and_a_list_of_betas_are_followed_as_they_change_and_change_back(max_grad_norm):
    twins = Twins()
    twins.ours.max_grad_norm = max_grad_norm
    for lr, beta1 in [(0.1, 0.9), (0.2, 0.9), (torch.tensor(0.1), 0.9), (0.1, 0.5), (0.3, 0.5)]:
        for optimizer in twins.both:
            group = optimizer.param_groups[0]
            group["lr"], group["betas"] = lr, list(group["betas"])
            group["betas"][0] = beta1
            if lr == 0.3:  # all are planned afresh at a rate that the plans have only followed
                params_of(optimizer)[1].data = params_of(optimizer)[1].data.clone()
        twins.train()


def test_max_grad_norm_is_clip_grad_norm():
    twins = Twins(lambda: [{"params": parameters(9)}, {"params": parameters(40)}], eps=0.1)
    for limit in [0.5, 100, 2]:
        twins.ours.max_grad_norm = limit
        give_gradients(*map(params_of, twins.both))
        norm = torch.nn.utils.clip_grad_norm_(params_of(twins.theirs), limit)
        for optimizer in twins.both:
            optimizer.step()
        twins.check()
        assert twins.ours.last_grad_norm == pytest.approx(float(norm), rel=1e-6)
        assert not twins.ours.last_step_skipped
    params_of(twins.ours)[1].grad[3] = math.nan
    twins.ours.step()
    assert twins.ours.last_step_skipped
    twins.check()


def test_a_patch_that_ends_before_any_optimizer_is_made_is_warned_of():
    with pytest.warns(UserWarning, match=r"in train\(\) or fit\(\)") as warned, ours.patch():
        pass
    assert warned[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_patch_swaps_the_classes_and_is_undone():
    originals = [getattr(torch.optim, name) for name in NAMES]
    with ours.patch():
        with ours.patch():
            pass
        assert all(getattr(torch.optim, name) is getattr(ours, name) for name in NAMES)
        optimizer = torch.optim.AdamW(parameters(3))
        assert isinstance(optimizer, torch.optim.Adam) == issubclass(originals[1], originals[0])
    assert [getattr(torch.optim, name) for name in NAMES] == originals
    ours.patch()
    ours.unpatch()
    assert [getattr(torch.optim, name) for name in NAMES] == originals


def test_patch_gives_its_keywords_to_optimizers_that_do_not_name_them():
    original, is_adam = torch.optim.AdamW, issubclass(torch.optim.AdamW, torch.optim.Adam)
    with pytest.raises(TypeError, match="'lr'"):
        ours.patch(lr=1)
    with pytest.raises(ValueError, match="moments"):
        ours.patch(moments="2bit")
    with ours.patch(moments="8bit", lazy=True, max_grad_norm=2):
        with ours.patch(moments="bf16"):
            assert torch.optim.Adam(parameters(3)).defaults["moments"] == "bf16"
        optimizer = torch.optim.AdamW(params := parameters(4096), 0.5)
        assert isinstance(optimizer, torch.optim.Adam) == is_adam
        assert "moments" not in torch.optim.SparseAdam(params, moments="f32").param_groups[0]
        assert inspect.signature(torch.optim.AdamW) == inspect.signature(ours.AdamW)
        assert ours.AdamW(params).max_grad_norm is None
    assert torch.optim.AdamW is original
    train([optimizer])
    twin = pickle.loads(pickle.dumps(optimizer))
    assert type(twin) is ours.AdamW and twin.max_grad_norm == 2
    train([optimizer, twin])
    assert format_of(twin.state[params_of(twin)[0]]["exp_avg"]) == "8bit"
    assert_equal(params_of(twin), params)


def test_a_seed_gives_an_optimizer_rounding_noise_of_its_own():
    params = [torch.nn.Parameter(torch.ones(999, dtype=torch.bfloat16)) for _ in range(3)]
    pairs = zip(params, (0, 0, 1), strict=True)
    train([ours.AdamW([param], master="stochastic", seed=seed) for param, seed in pairs])
    assert torch.equal(params[0], params[1]) and not torch.equal(params[0], params[2])


def test_a_compiled_function_may_step():
    twins = Twins()
    twins.ours.step = torch.compile(twins.ours.step, backend="eager")
    twins.train()


def test_there_is_one_openmp_runtime():
    train([ours.AdamW(parameters(100_000))])
    runtimes = re.findall(r"/\S*lib[gi]?omp[^/\s]*$", Path("/proc/self/maps").read_text(), re.M)
    assert len(set(runtimes)) == 1
