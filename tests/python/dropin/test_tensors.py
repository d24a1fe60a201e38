"""The tensors that real models have, and what users do to them between steps."""

import copy
import weakref
from collections import defaultdict

import pytest
import torch
from torch.nn import Parameter

import liboptim.torch as ours
from liboptim.torch import _internals
from liboptim.torch._step import entry, planner, signatures
from twins import Twins, assert_equal, give_gradients, parameters, params_of, train


@pytest.fixture(autouse=True, params=[None, "EXCHANGE_API", "RECORD_LAYOUT"])
def each_way_to_read_a_tensor(request, monkeypatch):
    """An older PyTorch lacks the first, and a newer one might lack the second."""
    if request.param:
        monkeypatch.setattr(signatures, request.param, None)


needs_grad_dtype = pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="too old")


def misaligned(count):
    return torch.frombuffer(bytearray(4 * count + 1), dtype=torch.float32, offset=1).normal_()


LAYOUTS = {
    "misaligned": lambda: misaligned(7),
    "channels_last": lambda: torch.randn(4, 3, 2, 5).to(memory_format=torch.channels_last),
    "transposed": lambda: torch.randn(6, 9).t(),
    "strided": lambda: torch.randn(8, 10)[1::2, ::3],
    "offset": lambda: torch.randn(30)[3:20],
    "conjugate": lambda: torch.randn(7, dtype=torch.complex64).conj(),
}


def row_major_gradient(param):
    return torch.randn(param.shape, dtype=param.dtype)


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"conjugate"}))
def test_any_layout_of_weights_and_gradients(layout):
    twins = Twins(lambda: [Parameter(LAYOUTS[layout]())], amsgrad=True)
    for draw in (torch.randn_like, row_major_gradient, torch.randn_like):
        twins.train(draw=draw)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_gradient_may_change_its_layout(layout):
    twins = Twins(lambda: [Parameter(row_major_gradient(LAYOUTS[layout]()))])
    twins.train()
    (mine,), (theirs,) = map(params_of, twins.both)
    mine.grad = LAYOUTS[layout]()
    theirs.grad = torch.empty_like(theirs).copy_(mine.grad)
    for optimizer in twins.both:
        optimizer.step()
    twins.train()


def test_the_gaps_in_a_strided_weight_are_left_alone():
    whole = torch.ones(10)
    train([ours.AdamW([Parameter(whole[::2])])])
    assert (whole[1::2] == 1).all() and (whole[::2] != 1).all()


def test_parameters_that_share_memory_are_each_stepped():
    def tied():
        shared = torch.randn(4, 6)
        return [Parameter(shared), Parameter(shared), Parameter(shared.t())]

    Twins(tied, foreach=False).train()


def test_a_parameter_listed_twice_is_stepped_once():
    params = parameters(3)
    with pytest.warns(UserWarning, match="duplicate"):
        optimizer = ours.AdamW(params * 2)
    train([optimizer], steps=2)
    assert int(optimizer.state[params[0]]["step"]) == 2


def test_gradients_come_and_go():
    twins = Twins(lambda: parameters(3, 4, 5))
    for absent in [{0, 1, 2}, {0, 2}, {2}, {2}, {1, 2}, set(), set(), {0}, {0, 1, 2}, set()]:
        give_gradients(*map(params_of, twins.both))
        for optimizer in twins.both:
            for index in absent:
                params_of(optimizer)[index].grad = None
            optimizer.step()
        twins.check()


@needs_grad_dtype
def test_f32_gradients_for_bf16_weights():
    params = [Parameter(torch.ones(5, dtype=torch.bfloat16)) for _ in range(2)]
    params[0].grad_dtype = None
    optimizer = ours.AdamW(params, lr=0.1)
    for dtype in (torch.bfloat16, torch.bfloat16, torch.float32, torch.float64):
        params[1].grad = torch.randn(5, dtype=torch.bfloat16)
        params[0].grad = params[1].grad.to(dtype)
        optimizer.step()
    assert_equal(*params)


def replace_data(tensor):
    tensor.data = tensor.data * 0.5


def replace_parameter(optimizer, param):
    optimizer.param_groups[0]["params"][0] = Parameter(param.detach() + 1)
    del optimizer.state[param]


def move_to_next_group(optimizer, _):
    first, second = optimizer.param_groups
    second["params"].insert(0, first["params"].pop())


def reallocate(tensor):
    values, storage = tensor.detach().clone(), tensor.untyped_storage()
    storage.resize_(1 << 20)
    tensor.data.copy_(values)


MEDDLING = {
    "overwrite weights": lambda _, p: p.data.fill_(0.25),
    "replace weights": lambda _, p: replace_data(p),
    "transpose weights": lambda _, p: setattr(p, "data", p.data.t()),
    "reallocate weights": lambda _, p: reallocate(p),
    "share weights": lambda _, p: p.share_memory_(),
    "replace parameter": replace_parameter,
    "move to next group": move_to_next_group,
    "replace moment": lambda o, p: o.state[p].update(exp_avg=torch.ones(4, 4).tril().t()),
    "replace moment's data": lambda o, p: replace_data(o.state[p]["exp_avg_sq"]),
    "reallocate moment": lambda o, p: reallocate(o.state[p]["exp_avg"]),
    "transpose moment": lambda o, p: o.state[p]["exp_avg"].t_(),
    "replace state": lambda o, p: o.state.update({p: copy.deepcopy(o.state[p])}),
    "replace all state": lambda o, _: setattr(o, "state", defaultdict(dict)),
    "overwrite step": lambda o, p: o.state[p]["step"].fill_(50),
    "replace step": lambda o, p: o.state[p].update(step=torch.tensor(50.0)),
    "reallocate step": lambda o, p: reallocate(o.state[p]["step"]),
    "clear one state": lambda o, p: o.state[p].clear(),
    "clear all state": lambda o, _: o.state.clear(),
    "add a key": lambda o, _: o.state.update(epoch=3),
    "reload": lambda o, _: o.load_state_dict(copy.deepcopy(o.state_dict())),
}


@pytest.mark.parametrize("meddling", MEDDLING)
def test_changes_between_steps_are_noticed(meddling):
    twins = Twins(lambda: [{"params": parameters((4, 4), 2)}, {"params": parameters(3), "lr": 0.1}])
    twins.train(draw=row_major_gradient)
    for optimizer in twins.both:
        MEDDLING[meddling](optimizer, params_of(optimizer)[0])
    twins.train(draw=row_major_gradient)


@pytest.mark.parametrize(
    ("dtype", "view"),
    [
        (torch.float32, torch._neg_view),
        (torch.complex64, torch._neg_view),
        (torch.complex64, torch.conj),
        (torch.float32, lambda x: torch._efficientzerotensor(x.shape)),
    ],
)
def test_a_gradient_may_be_a_lazy_view_between_plain_ones(dtype, view):
    twins = Twins(lambda: parameters((5, 7), (), dtype=dtype))
    for form in (torch.clone, view, view, torch.clone, view):
        for mine, theirs in zip(*map(params_of, twins.both), strict=True):
            mine.grad = form(torch.randn_like(mine))
            theirs.grad = torch.zeros_like(theirs).copy_(mine.grad)
        for optimizer in twins.both:
            optimizer.step()
        twins.check()


def test_a_moment_may_become_its_negated_view():
    twins = Twins()
    twins.train()
    for optimizer, negated in zip(twins.both, (torch._neg_view, torch.neg), strict=True):
        for state in optimizer.state.values():
            state["exp_avg"] = negated(state["exp_avg"])
    twins.train()


def test_a_moment_may_be_negated_where_it_lies():
    twins = Twins()
    twins.train()
    for optimizer, negated in zip(twins.both, (torch._neg_view, torch.neg), strict=True):
        for state in optimizer.state.values():
            state["exp_avg"].data = negated(state["exp_avg"])
    twins.train()


def test_a_copy_on_write_keeps_its_values():
    twins = Twins(lambda: parameters(8, 8, 8))
    for _ in range(3):
        states = twins.ours.state.values()
        tensors = [*params_of(twins.ours), *(x for state in states for x in state.values())]
        expected = [x.detach().clone() for x in tensors]
        lazy = [torch._lazy_clone(x.detach()) for x in tensors]
        twins.train()
        assert_equal(lazy, expected)


@pytest.mark.parametrize("dims", [2, 5, 6])
def test_gradients_of_one_shape_may_lie_anywhere_and_in_any_order(dims):
    twins = Twins(lambda: parameters(*[(2,) * dims] * 2))
    for step in range(80):
        for mine, theirs in zip(*map(params_of, twins.both), strict=True):
            flat = torch.randn(2**dims + step // 3)[step // 3 :]
            mine.grad = flat.view(mine.shape).transpose(-1, -1 - (step % 3 == 2))
            theirs.grad = mine.grad.contiguous()
        for optimizer in twins.both:
            optimizer.step()
    twins.check()


def test_pytorch_is_asked_only_about_tensors_unlike_earlier_ones(monkeypatch):
    asked, describe = [], signatures.describe
    monkeypatch.setattr(signatures, "describe", lambda x: asked.append(x.shape) or describe(x))
    monkeypatch.setattr(signatures, "EXCHANGE_API", None)
    monkeypatch.setattr(signatures, "RECORD_LAYOUT", _internals.record_layout())
    train([ours.AdamW(parameters(*[8] * 20))], steps=50)
    assert 0 < len(asked) < 20 * 50


@pytest.mark.parametrize("victim", ["weights", "exp_avg"])
def test_a_lazy_copy_keeps_its_values(victim):
    train([optimizer := ours.AdamW(params := parameters(8))])
    tensor = ({"weights": params[0]} | optimizer.state[params[0]])[victim]
    for _ in range(3):
        lazy, before = tensor._lazy_clone(), tensor.clone()
        train([optimizer], steps=1)
        assert_equal(lazy, before)
        assert not tensor.equal(before)


@pytest.mark.parametrize("shape", [(8,), (2, 1, 2, 1, 2, 1)])
def test_a_new_gradient_that_reaches_past_its_storage_is_refused(shape):
    if not signatures.RECORD_LAYOUT:
        pytest.skip("DLPack does not tell the size of a storage")
    train([optimizer := ours.AdamW(params := parameters(shape))])
    params[0].grad = torch.ones(shape)
    params[0].grad.untyped_storage().resize_(4)
    with pytest.raises(RuntimeError, match="has 4 of its 32"):
        optimizer.step()


def test_weights_may_become_their_conjugate_view():
    twins = Twins(lambda: parameters(5, dtype=torch.complex64))
    twins.train()
    (mine,), (theirs,) = map(params_of, twins.both)
    mine.data, theirs.data = mine.data.conj(), theirs.data.conj_physical()
    twins.train()


@needs_grad_dtype
def test_weights_may_be_retyped_where_they_lie():
    param = Parameter(torch.ones(8, dtype=torch.bfloat16))
    param.grad_dtype, param.grad = None, torch.ones(8)
    optimizer = ours.Adam([param], lr=0.125, master="none")
    optimizer.step()
    param.data = param.data.view(torch.float16).fill_(1)
    optimizer.step()
    assert (param == 0.875).all()


def test_a_moment_may_be_retyped_where_it_lies():
    optimizer = ours.Adam(params := parameters(4096), betas=(0.5, 0.5), moments="bf16")
    train([optimizer])
    moment = optimizer.state[params[0]]["exp_avg"]
    moment.data = moment.view(torch.float16).fill_(1)
    train([optimizer], steps=1, draw=torch.zeros_like)
    assert (optimizer.state[params[0]]["exp_avg"] == 0.5).all()


@pytest.mark.parametrize("victim", ["weights", "gradient", "exp_avg", "exp_avg_sq"])
@pytest.mark.parametrize("shrink", ["shape", "storage"])
def test_a_tensor_that_shrinks_is_refused(victim, shrink):
    optimizer = ours.AdamW(params := parameters(8, 8))
    train([optimizer])
    tensors = {"weights": params[1], "gradient": params[1].grad} | optimizer.state[params[1]]
    if shrink == "shape":
        tensors[victim].data = tensors[victim].data[:4]
    else:
        tensors[victim].untyped_storage().resize_(0)
    before = params[0].detach().clone()
    with pytest.raises(RuntimeError, match=r"shape \(4,\)|0 of its 32 bytes"):
        optimizer.step()
    assert_equal(params[0], before)


def test_weights_may_change_dtype():
    twins = Twins()
    twins.train()
    for optimizer in twins.both:
        for param in params_of(optimizer):
            param.grad, param.data = None, param.data.double()
    train([twins.ours], steps=1, draw=torch.zeros_like)
    for mine, theirs in zip(*map(params_of, twins.both), strict=True):
        expected = twins.theirs.state[theirs]["exp_avg"].double() * 0.9
        torch.testing.assert_close(twins.ours.state[mine]["exp_avg"], expected, atol=2e-6, rtol=0)


def test_state_of_the_wrong_size_is_refused():
    optimizer = ours.AdamW(params := parameters(8))
    train([optimizer])
    optimizer.state[params[0]]["exp_avg"] = torch.zeros(4)
    with pytest.raises(RuntimeError, match=r"exp_avg has shape \(4,\).*\n.*parameter 0"):
        optimizer.step()


class OwnParameter(Parameter):
    pass


@pytest.mark.parametrize("kind", [Parameter, OwnParameter])
def test_autograd_notices_the_weights_that_changed(kind):
    stepped, untouched = kind(torch.ones(3)), kind(torch.ones(3))
    optimizer = ours.AdamW([stepped, untouched])
    for _ in range(4):
        stepped.grad = torch.ones(3)
        stale, sound = stepped.square().sum(), untouched.square().sum()
        optimizer.step()
        torch.autograd.grad(sound, untouched)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            stale.backward()


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("meta", torch.empty(3, device="meta")),
        ("float8", torch.zeros(3, dtype=torch.float8_e5m2)),
        ("sparse_coo", torch.ones(3).to_sparse()),
    ],
)
def test_other_tensors_are_refused_by_name(name, weights):
    with pytest.raises(RuntimeError, match=name):
        train([ours.AdamW([Parameter(weights)], moments="bf16")], draw=torch.Tensor.detach)


@pytest.mark.parametrize("victim", ["weights", "gradient", "exp_avg", "step"])
def test_memory_that_is_replaced_is_freed_at_once(victim):
    train([optimizer := ours.AdamW(params := parameters(8))])
    state = optimizer.state[params[0]]
    tensor = ({"weights": params[0], "gradient": params[0].grad} | state)[victim]
    storage = weakref.ref(tensor.untyped_storage())
    if victim in state:
        state[victim] = tensor.clone()
    else:
        tensor.data = tensor.data.clone()
    del tensor
    assert storage() is None
    train([optimizer])


def test_only_experts_that_are_new_are_planned(monkeypatch):
    made, name_of = [], entry.name_of
    for module in (entry, planner):
        monkeypatch.setattr(module, "name_of", lambda x: made.append(x) or name_of(x))
    twins = Twins(lambda: parameters(*[5] * 30))
    for _ in range(40):
        give_gradients(*map(params_of, twins.both))
        for index in torch.randperm(30)[3:]:
            for optimizer in twins.both:
                params_of(optimizer)[index].grad = None
        for optimizer in twins.both:
            optimizer.step()
    twins.check()
    assert len(made) == len(set(made)) > 20


def test_weights_that_come_to_share_memory_are_each_stepped():
    twins = Twins(lambda: parameters(4, 4, 4), foreach=False)
    twins.train()
    for first, second, _ in map(params_of, twins.both):
        second.data = first.data
    twins.train()


def free(tensor):
    tensor.untyped_storage().resize_(0)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda param: setattr(param.grad, "data", torch.ones(3)), "a gradient of shape"),
        (lambda param: setattr(param, "grad", param.grad.to_sparse()), "sparse gradients"),
        (lambda param: free(param.grad), "bytes of storage"),
        (free, "bytes of storage"),
    ],
)
@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("keywords", [{}, {"gradients": "f32"}], ids=str)
def test_an_error_names_the_parameter(spoil, words, steps, keywords):
    params = [torch.nn.Parameter(torch.ones(4, 4)) for _ in range(3)]
    groups = [{"params": params[:1]}, {"params": params[1:]}]
    optimizer = ours.AdamW(groups, **keywords)
    optimizer.param_groups[1]["param_names"] = ["up", "down"]
    for step in range(steps + 1):
        for param in params:
            param.grad = torch.ones(4, 4)
        if step < steps:
            optimizer.step()
    spoil(params[2])
    with pytest.raises(RuntimeError, match=rf"(?s){words}.*parameter 2 \(down\), in group 1"):
        optimizer.step()
