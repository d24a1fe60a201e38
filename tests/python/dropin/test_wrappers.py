"""What is done to accelerate's, Lightning's or Fabric's wrapper reaches the optimizer."""

import copy
import math
import subprocess
import sys

import lightning
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

import liboptim.torch as ours
from twins import assert_equal, copies, give_gradients, parameters, params_of, train


def accelerated(optimizer):
    return Accelerator(cpu=True).prepare(optimizer)


def in_lightning(optimizer):
    """As a module's `self.optimizers()` gives it."""
    module = lightning.LightningModule()
    module.trainer = trainer = lightning.Trainer(accelerator="cpu", barebones=True)
    trainer.strategy.connect(module)
    trainer.strategy.optimizers = [optimizer]
    (wrapper := module.optimizers()).kept_alive = module
    return wrapper


def in_fabric(optimizer):
    return lightning.Fabric(accelerator="cpu").setup_optimizers(optimizer)


@pytest.fixture(
    params=[accelerated, in_lightning, in_fabric, lambda x: in_lightning(in_fabric(x))],
    ids=["accelerate", "Lightning", "Fabric", "two"],
)
def wrap(request):
    yield request.param
    AcceleratorState._reset_state(reset_partial_state=True)


def wrapped_and_bare(wrap, **keywords):
    params = parameters((70, 64), 3, dtype=torch.bfloat16)
    inner, bare = (ours.AdamW(each, eps=0.1, **keywords) for each in (params, copies(params)))
    return wrap(inner), inner, bare


def assert_same_training(wrapper, bare):
    train([wrapper, bare])
    assert_equal(wrapper.master_weights(), bare.master_weights())


def test_max_grad_norm_clips_and_is_checked(wrap):
    wrapper, inner, bare = wrapped_and_bare(wrap)
    wrapper.max_grad_norm = bare.max_grad_norm = 0.5
    assert_same_training(wrapper, bare)
    assert wrapper.last_grad_norm == bare.last_grad_norm > inner.max_grad_norm == 0.5
    assert wrapper.last_step_skipped is False
    inner.max_grad_norm = 2
    assert wrapper.max_grad_norm == 2
    with pytest.raises(ValueError, match="max_grad_norm"):
        wrapper.max_grad_norm = -1
    with pytest.raises(AttributeError):
        wrapper.last_grad_norm = 0


def test_every_public_name_is_there(wrap):
    wrapper, inner, _ = wrapped_and_bare(wrap)
    assert all(hasattr(wrapper, name) for name in dir(inner) if not name.startswith("_"))


def test_averages_norms_and_hooks_work(wrap):
    wrapper, inner, bare = wrapped_and_bare(wrap, ema=0.5)
    calls = []
    for optimizer in (wrapper, bare):
        optimizer.keep_grad_norms()
        optimizer.register_step_post_hook(lambda *_: calls.append("step"))
    assert_same_training(wrapper, bare)
    assert [*wrapper.grad_norms().values()] == [*bare.grad_norms().values()] and len(calls) == 6
    with wrapper.averaged_weights(), bare.averaged_weights():
        assert_equal(params_of(inner), params_of(bare))
        with pytest.raises(RuntimeError, match="within averaged_weights"):
            inner.step()


def test_loaded_state_and_assigned_groups_are_used(wrap):
    wrapper, inner, bare = wrapped_and_bare(wrap, moments="8bit")
    train([bare])
    wrapper.load_master_weights(bare.master_weights())
    wrapper.load_state_dict(copy.deepcopy(bare.state_dict()))
    assert_same_training(wrapper, bare)
    for optimizer in (wrapper, bare):
        optimizer.param_groups = [optimizer.param_groups[0] | {"max_tensor_norm": 0.1}]
    assert_same_training(wrapper, bare)
    assert inner.clipping_counts().clipped == 6


def test_it_steps_in_backward(wrap):
    wrapper, inner, _ = wrapped_and_bare(wrap)
    with wrapper.step_in_backward():
        params_of(inner)[1].sum().backward()
        assert len(inner.state) == 1
        wrapper.step()
        with pytest.raises(RuntimeError, match="max_grad_norm cannot"):
            wrapper.max_grad_norm = 1


def test_it_is_recorded(wrap, tmp_path):
    wrapper, _, bare = wrapped_and_bare(wrap)
    with ours.record(wrapper, tmp_path / "wrapped"), ours.record(bare, tmp_path / "bare"):
        train([wrapper, bare])
    assert (tmp_path / "wrapped").read_bytes() == (tmp_path / "bare").read_bytes()


@pytest.mark.parametrize("fused", [None, True])
def test_a_scaler_that_is_given_the_wrapper_unscales_and_skips(wrap, fused):
    params = parameters(5)
    inner, bare = (ours.AdamW(each, eps=0.1, fused=fused) for each in (params, copies(params)))
    for optimizer in (wrap(inner), bare):
        scaler = torch.amp.GradScaler("cpu")
        for factor in (1, math.inf, 2):
            optimizer.zero_grad()
            scaler.scale(factor * params_of(optimizer)[0].sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            assert optimizer.last_step_skipped == (factor == math.inf)
    assert_equal(params, params_of(bare))


def test_a_wrapper_round_another_optimizer_stays_as_it_was():
    ours.AdamW(parameters(1))
    wrapper = accelerated(inner := torch.optim.AdamW(parameters(3)))
    assert not hasattr(wrapper, "averaged_weights") and not hasattr(wrapper, "max_grad_norm")
    wrapper.max_grad_norm = 1
    assert wrapper.max_grad_norm == 1 and not hasattr(inner, "max_grad_norm")
    del wrapper.max_grad_norm
    give_gradients(params_of(inner))
    copy.deepcopy(wrapper).step()
    AcceleratorState._reset_state(reset_partial_state=True)


def test_accelerate_may_be_imported_after_the_optimizer_is_made():
    program = """if True:
        import sys, torch, liboptim.torch
        optimizer = liboptim.torch.AdamW([torch.ones(1, requires_grad=True)])
        assert "accelerate" not in sys.modules
        import accelerate
        accelerator = accelerate.Accelerator(cpu=True, device_placement=False)
        accelerator.prepare(optimizer).max_grad_norm = 2
        assert optimizer.max_grad_norm == 2
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_unknown_wrapper_that_would_keep_a_setting_says_what_to_do():
    class Wrapper(ours.AdamW):
        def __getattr__(self, name):
            return getattr(inner, name)

    inner, wrapper = ours.AdamW(parameters(2)), object.__new__(Wrapper)
    with pytest.raises(RuntimeError, match="the optimizer that this Wrapper wraps"):
        wrapper.step_in_backward()
    with pytest.raises(RuntimeError, match="the optimizer that this Wrapper wraps"):
        wrapper.max_grad_norm = 1
