"""Under step_in_backward, code between backward() and step() has its effect or raises."""

import copy
import gc
import math
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

import liboptim.torch as ours
from pairs import WIDTH, Pair, chain
from twins import assert_equal, gradients_held, parameters

REFUSED = "cannot be used with step_in_backward"


def after_backward(**keywords):
    pair = Pair(**keywords)
    batch = pair.batch()
    for model in pair.models:
        model(batch).backward()
    return pair


def finish(pair):
    for optimizer in pair.optimizers:
        optimizer.step()
    pair.check()
    pair.train()


def grads_of(params):
    return [param.grad for param in params]


USES = {
    "clip": lambda params: clip_grad_norm_(params, 1e-3),
    "a clip that is not yet reached": lambda params: clip_grad_norm_(params, 1e3),
    "foreach clip": lambda params: clip_grad_norm_(params, 1e3, foreach=True),
    "clip of the largest": lambda params: clip_grad_norm_(params, 1, math.inf),
    "clip by value": lambda params: clip_grad_value_(params, 1),
    "foreach clip by value": lambda params: clip_grad_value_(params, 1, foreach=True),
    "scale": lambda params: params[0].grad.mul_(0.5),
    "poison": lambda params: params[0].grad.mul_(math.nan),
    "divide": lambda params: params[0].grad.data.div_(2),
    "foreach scale": lambda params: torch._foreach_mul_(grads_of(params), 2),
    "mask": lambda params: params[0].grad.mul_(torch.ones(WIDTH)),
    "zero a row": lambda params: params[0].grad.__setitem__(0, 0),
    "zero a flat part": lambda params: params[0].grad.view(-1)[:3].zero_(),
    "noise": lambda params: params[0].grad.add_(torch.randn(WIDTH)),
    "nan_to_num": lambda params: params[0].grad.nan_to_num_(),
    "copy into": lambda params: params[0].grad.copy_(params[0].detach()),
    "assign data": lambda params: setattr(params[0].grad, "data", torch.zeros(WIDTH, WIDTH)),
    "round": lambda params: params[0].grad.half(),
    "clone": lambda params: params[0].grad.clone(),
    "read": lambda params: params[0].detach() - params[0].grad,
    "concatenate": lambda params: torch.cat([grad.flatten() for grad in grads_of(params)]),
    "isfinite": lambda params: params[0].grad.isfinite().all(),
    "1-norm": lambda params: params[0].grad.norm(1),
    "norms of rows": lambda params: params[0].grad.norm(dim=1),
    "list": lambda params: params[0].grad.tolist(),
    "numpy": lambda params: params[0].grad.numpy(),
    "address": lambda params: params[0].grad.data_ptr(),
    "pickle": lambda params: pickle.dumps(params[0].grad),
    "deepcopy": lambda params: copy.deepcopy(params[0].grad),
    "PyTorch's optimizer": lambda params: torch.optim.SGD(params).step(),
    "another of ours": lambda params: ours.AdamW(params).step(),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_any_use_of_a_freed_gradient_raises_and_spoils_nothing(use):
    pair = after_backward()
    with pytest.raises(RuntimeError, match=REFUSED):
        use(list(pair.model.parameters()))
    gc.collect()  # any other optimizer
    finish(pair)


NORMS = {
    "an infinite clip": lambda params: clip_grad_norm_(params, math.inf),
    "with foreach": lambda params: clip_grad_norm_(params, math.inf, foreach=True),
    "data": lambda params: sum(p.grad.data.norm(2).item() ** 2 for p in params) ** 0.5,
    "widened": lambda params: torch.stack([p.grad.detach().double().norm() for p in params]).norm(),
    "flattened": lambda params: torch.linalg.norm(params[0].grad.flatten()),
    "matrix": lambda params: torch.linalg.matrix_norm(params[0].grad),
    "foreach": lambda params: torch.stack(torch._foreach_norm(grads_of(params))).norm(),
}


@pytest.mark.parametrize("norm_of", NORMS.values(), ids=NORMS)
@pytest.mark.parametrize("keywords", [{}, {"max_tensor_norm": 1e-4, "gathered_bytes": 10**9}])
def test_the_norm_is_the_true_one_before_and_after_step(norm_of, keywords):
    pair = after_backward(**keywords)
    expected = float(norm_of(list(pair.models[1].parameters())))
    for has_stepped in (False, True):
        norm = norm_of(list(pair.model.parameters()))
        assert float(norm) == pytest.approx(expected, rel=1e-6) and expected > 0
        assert f"{norm:.3f}" == f"{expected:.3f}" and b"liboptim" not in pickle.dumps(norm)
        if not has_stepped:
            pair.optimizer.step()


@pytest.mark.parametrize(
    ("dtype", "size"),
    [(torch.bfloat16, 3), (torch.complex64, 3), (torch.float64, 1e200), (torch.float64, 1e-200)],
)
def test_a_norm_has_the_gradients_type_and_range(dtype, size):
    (param,) = parameters(4, dtype=dtype)
    optimizer = ours.AdamW([param])
    optimizer.step_in_backward()
    param.backward(torch.full_like(param, size))
    assert param.grad.norm().dtype == dtype.to_real()
    assert float(param.grad.norm()) == pytest.approx(2 * size, rel=1e-15, abs=0)
    assert param.grad.untyped_storage().nbytes() == 0 and "norm=" in repr(param.grad)


@pytest.mark.parametrize("kind", [torch.amp.GradScaler, ShardedGradScaler])
@pytest.mark.parametrize("gathered_bytes", [0, 10**9])
def test_a_scaler_is_refused_before_any_weight_changes(kind, gathered_bytes):
    pair = Pair(gathered_bytes=gathered_bytes)
    (loss,) = kind("cpu").scale([pair.model(pair.batch())])
    with pytest.raises(RuntimeError, match=f"A GradScaler {REFUSED}"):
        loss.backward()
    del loss  # whose graph has views of the weights
    pair.check()
    pair.train()


def test_a_scaler_that_is_off_or_is_another_models_changes_nothing():
    pair, (other,) = Pair(), parameters(3)
    batch = pair.batch()
    for model in pair.models:
        torch.amp.GradScaler("cpu", enabled=False).scale(model(batch)).backward()
    torch.amp.GradScaler("cpu").scale(other.sum()).backward()
    finish(pair)


@pytest.mark.parametrize("fused", [None, True])
def test_a_scaler_and_a_clip_work_on_gradients_that_are_held(fused):
    pair = Pair(fused=fused, eps=0.1)
    batch = pair.batch()
    for model, optimizer in zip(pair.models, pair.optimizers, strict=True):
        scaler = torch.amp.GradScaler("cpu")
        with pair.handle.accumulate():
            scaler.scale(model(batch)).backward()
        clip_grad_norm_(model.parameters(), 100)
        scaler.step(optimizer)
    pair.check()


def set_in_group(key, value):
    return lambda pair: pair.optimizer.param_groups[0].update({key: value})


def moment_of(pair):
    return pair.optimizer.state[pair.model.b.bias]["exp_avg"]


def set_gradient(value):
    return lambda pair: setattr(pair.model.b.bias, "grad", value)


CHANGES = {
    "freeze": (lambda pair: pair.model.a.zero_grad(), "dropped or replaced"),
    "zero_grad": (lambda pair: pair.optimizer.zero_grad(), "dropped or replaced"),
    "zeros": (lambda pair: pair.optimizer.zero_grad(set_to_none=False), "dropped or replaced"),
    "zero one": (lambda pair: pair.model.b.bias.grad.data.zero_(), "dropped or replaced"),
    "replace": (set_gradient(torch.ones(WIDTH)), "dropped or replaced"),
    "lr": (set_in_group("lr", 0.5), "'lr' of group 0 has changed"),
    "betas": (set_in_group("betas", (0.5, 0.5)), "'betas' of group 0 has changed"),
    "decay": (set_in_group("weight_decay", 0), "'weight_decay' of group 0 has changed"),
    "a limit": (set_in_group("max_tensor_norm", 1), "'max_tensor_norm' of group 0 has changed"),
    "removal": (lambda pair: pair.optimizer.param_groups[0]["params"].pop(), "has left group 0"),
    "weights": (lambda pair: pair.model.b.bias.detach().zero_(), "was written"),
    "state": (lambda pair: moment_of(pair).zero_(), "its state"),
    "weights' data": (lambda pair: pair.model.b.weight.data[0].clamp_(max=0), "was written"),
    "state's data": (lambda pair: moment_of(pair).data.zero_(), "its state"),
    "no state": (lambda pair: pair.optimizer.state.clear(), "its state was written"),
    "data": (lambda pair: setattr(pair.model.b.bias, "data", torch.ones(WIDTH)), "was written"),
}


@pytest.mark.parametrize(("change", "message"), CHANGES.values(), ids=CHANGES)
def test_a_change_that_comes_after_the_update_is_an_error_once(change, message):
    pair = after_backward(fused=True)
    change(pair)
    before = copy.deepcopy(pair.model)
    with pytest.raises(RuntimeError, match=message):
        pair.optimizer.step()
    assert_equal(list(pair.model.parameters()), list(before.parameters()))
    pair.model.zero_grad()
    pair.model(pair.batch()).backward()
    pair.optimizer.step()


def test_state_may_be_read_and_saved_before_step():
    pair = after_backward(dtype=torch.bfloat16, moments="8bit", ema=0.5, max_norm_ratio=2)
    optimizer = pair.optimizer
    pickle.dumps([optimizer, optimizer.state_dict(), optimizer.state_dict_for_torch()])
    optimizer.master_weights()
    assert optimizer.state[pair.model.a.weight]["exp_avg"].norm() > 0
    finish(pair)


def test_a_rate_in_a_tensor_is_compared_by_value():
    (param,), lr = parameters(3), torch.tensor(0.25)
    optimizer = ours.AdamW([param], lr)
    optimizer.step_in_backward()
    param.sum().backward()
    lr.fill_(0.25)
    optimizer.step()
    param.sum().backward()
    lr.data.fill_(0.5)
    with pytest.raises(RuntimeError, match="'lr' of group 0 has changed"):
        optimizer.step()


def test_a_group_may_be_added_and_changed_until_its_own_update():
    pair, extras = after_backward(), [torch.ones(3, requires_grad=True) for _ in range(2)]
    for optimizer, extra in zip(pair.optimizers, extras, strict=True):
        optimizer.add_param_group({"params": extra})
        extra.sum().backward()
        optimizer.param_groups[1]["lr"] = 0.5
    finish(pair)
    assert_equal(*extras)


def test_a_saliency_map_is_an_error_at_the_next_pass_unless_it_is_within_accumulate():
    pair = after_backward()
    pair.optimizers[1].step()
    pair.model.zero_grad()
    with pytest.raises(RuntimeError, match=r"dropped or replaced.*accumulate\(\)"):
        pair.model(pair.batch()).backward()
    pair.check()
    with pair.handle.accumulate():
        pair.model(pair.batch()).backward()
    pair.train()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("then_steps", [False, True])
@pytest.mark.parametrize("set_to_none", [False, True])
def test_a_batch_whose_loss_is_nan_changes_nothing(set_to_none, then_steps):
    pair = Pair()
    pair.train()
    pair.optimizer.zero_grad()
    (loss := pair.model(pair.batch() * math.nan)).backward()
    assert loss.isnan() and clip_grad_norm_(pair.model.parameters(), math.inf).isnan()
    pair.optimizer.zero_grad(set_to_none)
    if then_steps:
        pair.optimizer.step()
    pair.check()
    pair.train()


@pytest.mark.parametrize(
    "bad_loss",
    [
        lambda net, x: chain(net, x * math.nan).sum(),
        lambda net, x: nn.functional.cross_entropy(chain(net, x), torch.full((4,), -100)),
    ],
    ids=["a finite bias", "no labels"],
)
def test_a_bad_batch_with_finite_gradients_is_warned_of_and_the_loop_goes_on(bad_loss):
    pair = Pair()
    (loss := bad_loss(pair.model, pair.batch())).backward()
    assert loss.isnan()
    pair.optimizer.zero_grad()
    with pytest.warns(UserWarning, match="one step was partial"):
        pair.model(pair.batch()).backward()
    pair.optimizer.step()
    assert all(param.isfinite().all() for param in pair.model.parameters())


def test_a_gradient_that_was_skipped_may_be_replaced():
    pair = Pair()
    hook = pair.model.b.bias.register_hook(lambda grad: grad * math.nan)
    batch = pair.batch()
    for model in pair.models:
        model(batch).backward()
        model.b.bias.grad = torch.ones(WIDTH)
    hook.remove()
    finish(pair)


@pytest.mark.parametrize("zero_grad", [False, None])
def test_the_next_pass_takes_the_place_of_the_stand_ins(zero_grad):
    Pair(fused=True).train(zero_grad=zero_grad)


def test_a_second_step_for_one_pass_is_an_error():
    pair = Pair()
    pair.train()
    with pytest.raises(RuntimeError, match="again without a backward pass"):
        pair.optimizer.step()
    pair.train()


def test_data_may_be_read_before_step_and_is_pytorchs_own_after_it():
    pair = after_backward()
    weight = pair.model.a.weight
    assert weight.data.norm() > 0
    finish(pair)
    loss = weight.square().sum()
    weight.data.mul_(1)
    torch.autograd.grad(loss, weight)  # which raises if the write has been counted


@pytest.mark.parametrize("new", ["PyTorch's", "ours", "ours in backward"])
def test_an_optimizer_that_only_a_scheduler_keeps_alive_leaves_the_weights_to_a_new_one(new):
    pair = Pair()
    pair.train()
    scheduler = torch.optim.lr_scheduler.ConstantLR(pair.optimizer)
    kind = torch.optim.AdamW if new == "PyTorch's" else ours.AdamW
    pair.optimizers = [kind(model.parameters()) for model in pair.models]
    if new == "ours in backward":
        pair.optimizers[0].step_in_backward()
    pair.train(left_to_step=0 if new == "ours in backward" else 6)
    assert scheduler.optimizer.state[pair.model.a.bias]["step"] == 3


def test_the_first_optimizer_takes_ordinary_steps_while_a_second_one_lives():
    pair = Pair()
    second = torch.optim.SGD(pair.model.b.parameters())
    with pytest.warns(UserWarning, match="another optimizer has them too"):
        pair.train(left_to_step=2)
    del second
    gc.collect()
    pair.train(left_to_step=0)


def test_an_optimizer_that_is_dropped_takes_its_stand_ins_along():
    model = nn.Linear(3, 2)
    optimizer = ours.AdamW(model.parameters())
    optimizer.step_in_backward()
    model(torch.ones(3)).sum().backward()
    del optimizer
    gc.collect()
    assert model.weight.grad is None
    model(torch.ones(3)).sum().backward()
    assert gradients_held(model) == 2


def test_stand_ins_outlast_a_handle_that_is_removed_before_step():
    pair = after_backward()
    pair.handle.remove()
    with pytest.raises(RuntimeError, match=REFUSED):
        clip_grad_norm_(pair.model.parameters(), 1)
    for optimizer in pair.optimizers:
        optimizer.step()
    assert pair.model.a.weight.grad is None
    pair.train(left_to_step=6)


def test_stand_ins_keep_no_model_alive_and_let_it_be_converted_copied_and_compiled():
    pair = Pair()
    pair.train()
    batch = pair.batch()
    assert_equal(torch.compile(pair.model, backend="aot_eager")(batch), pair.model(batch))
    pickle.dumps([copy.deepcopy(pair.model).state_dict(), *pair.model.parameters()])
    pair.model.half().to("meta")
    torch.compiler.reset()

    pair = Pair()
    pair.train()
    weight = weakref.ref(pair.model.a.weight)
    del pair
    gc.collect()
    assert weight() is None


def held_as_a_gradient(grad):
    other = torch.zeros(4, requires_grad=True)
    other.grad = grad
    return other


@pytest.mark.parametrize("keep", [lambda x: x, torch.Tensor.detach, held_as_a_gradient])
def test_a_stand_in_that_is_kept_keeps_its_norm(keep):
    params = [nn.Parameter(torch.ones(4)) for _ in range(3)]
    (optimizer := ours.AdamW(params)).step_in_backward()
    for scale in range(1, 7):
        (scale * sum(params)).sum().backward()
        assert [float(param.grad.norm()) for param in params] == [2 * scale] * 3
        if scale == 3:
            kept = keep(params[1].grad)
        optimizer.step()
        optimizer.zero_grad()
    assert float((kept.grad if keep is held_as_a_gradient else kept).norm()) == 6
