"""In 4 bits, under AMSGrad, at a high beta1 and in lazy rows, a moment is coded with the next."""

import copy
import itertools
import pickle
import weakref

import pytest
import torch
from torch.nn import Parameter

import liboptim.torch as ours
from liboptim.torch._state.stored import StoredTensor, backing_of
from twins import assert_equal, copies, format_of, params_of, sparse_rows, through_a_file, train

M, V, MAXIMUM = KEYS = "exp_avg", "exp_avg_sq", "max_exp_avg_sq"
SLOW = 0.99, 0.999
SETTINGS = [
    {"moments": "4bit"},
    {"moments": "4bit", "amsgrad": True},
    {"moments": ("4bit", "8bit")},
    {"moments": ("4bit", "f32"), "amsgrad": True},
    {"moments": ("bf16", "8bit"), "amsgrad": True},
    {"moments": ("8bit", "bf16"), "betas": SLOW},
    {"moments": "8bit", "amsgrad": True, "betas": SLOW},
]


def spread(param):
    """Neighbours differ by orders of magnitude."""
    scales = torch.randn(param.shape, generator=torch.Generator().manual_seed(1)).exp()
    return torch.randn(param.shape) * scales


@pytest.fixture(params=SETTINGS, ids=str)
def optimizer(request):
    """With an odd number of elements, which are not row-major."""
    trained = ours.AdamW([Parameter(torch.randn(65, 71).t())], **request.param)
    train([trained], steps=5, draw=spread)
    return trained


def state_of(optimizer):
    return optimizer.state[params_of(optimizer)[0]]


def values_of(optimizer):
    return {key: x.clone() for key, x in state_of(optimizer).items() if key in KEYS}


def bytes_a_parameter(optimizer):
    stored = [backing_of(x) for key, x in state_of(optimizer).items() if key in KEYS]
    return sum(x.untyped_storage().nbytes() for x in stored) / params_of(optimizer)[0].numel()


def like(optimizer):
    (group,) = optimizer.param_groups
    return ours.AdamW(copies(group["params"]), moments=group["moments"], lazy=group.get("lazy"))


def assert_go_on_alike(*optimizers, draw=spread):
    train(optimizers, draw=draw)
    for other in optimizers[1:]:
        assert_equal(params_of(other), params_of(optimizers[0]))
        assert_equal(values_of(other), values_of(optimizers[0]))


def assert_within_a_rounding(found, expected):
    """Of 4 bits: half of one of m's 7 levels, and half an octave of a v that is within reach."""
    seen = expected[V] > expected[V].max() / 200
    m, v, root = expected[M].float(), expected[V].float(), expected[V].float().sqrt()
    assert ((found[M] - m).abs() <= root * (m / root).nan_to_num().abs().max() / 6)[seen].all()
    torch.testing.assert_close(found[V][seen].float(), v[seen], rtol=0.34, atol=0)


@pytest.mark.parametrize(
    ("keywords", "sixteenths"),
    [
        ({"moments": "4bit"}, 18),
        ({"moments": ["4bit", "8bit"]}, 26),
        ({"moments": "4bit", "betas": (0.95, 0.999)}, 18),
        ({"moments": "4bit", "betas": SLOW}, 26),
        ({"moments": "4bit", "betas": tuple(map(torch.tensor, SLOW))}, 26),
        ({"moments": "4bit", "amsgrad": True}, 42),
        ({"moments": "8bit", "amsgrad": True}, 50),
        ({"moments": ("8bit", "bf16"), "amsgrad": True}, 81),
    ],
    ids=str,
)
def test_the_state_of_a_group_takes_what_its_formats_say(keywords, sixteenths):
    large, other = Parameter(torch.randn(64, 64)), Parameter(torch.randn(64, 64))
    train([optimizer := ours.AdamW([{"params": [large], **keywords}, {"params": [other]}])])
    assert bytes_a_parameter(optimizer) == sixteenths / 16
    assert format_of(optimizer.state[other][M]) == "f32"


@pytest.mark.parametrize(
    "moments", ["2bit", "8bit_linear", ("4bit",), ("4bit", None), 4, ["f32"] * 3]
)
def test_other_moments_are_refused(moments):
    with pytest.raises(ValueError, match=r"Invalid moments value.*or a pair"):
        ours.AdamW([Parameter(torch.ones(1))], moments=moments)


def test_the_weights_go_where_pytorchs_do(optimizer):
    (group,), (start,) = optimizer.param_groups, copies(params_of(optimizer))
    judge = torch.optim.AdamW(copies(group["params"]))
    judge.load_state_dict(through_a_file(optimizer.state_dict_for_torch()))
    train([optimizer, judge], steps=30, draw=spread)
    ours_moved, theirs_moved = (params_of(x)[0] - start for x in (optimizer, judge))
    error = 0.3 if "4bit" in group["moments"] else 0.15
    assert (ours_moved - theirs_moved).norm() < error * theirs_moved.norm()


def test_every_way_to_save_resumes_bit_for_bit(optimizer):
    resumed = [copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))]
    for route in (through_a_file, copy.deepcopy):
        resumed.append(like(optimizer))
        resumed[-1].load_state_dict(route(optimizer.state_dict()))
    resumed.append(matched := copy.deepcopy(optimizer))
    matched.state.clear()
    assert matched.load_matching_state(through_a_file(optimizer.state_dict())) == []
    assert_go_on_alike(optimizer, *resumed)


def test_a_file_names_the_formats():
    params = [Parameter(torch.randn(64, 64))]
    train([optimizer := ours.AdamW(params, moments="4bit", amsgrad=True)])
    saved = through_a_file(optimizer.state_dict())["state"][0]
    names = [[*saved[key]][:2] for key in KEYS]
    assert names == [["4bit", "shape"], ["8bit_amsgrad", "shape"], ["8bit_amsgrad", "shape"]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x.update({V: torch.ones(64, 64)}), "exp_avg is coded together with exp_avg_sq"),
        (lambda x: x.pop(MAXIMUM), "is coded together with max_exp_avg_sq"),
        (lambda x: x[M].update({"2bit": x[M].pop("4bit")}), "'2bit', which is no format"),
        (lambda x: x.update({M: x[V]}), "'8bit_amsgrad', which is no format"),
        (lambda x: x[M].pop("shape"), "needs a format and a shape"),
        (lambda x: x[V].update(shape=(32, 128)), r"but exp_avg_sq \(32, 128\)"),
        (lambda x: x.update({M: x[M]["4bit"]}), r"exp_avg has shape \(2168,\)"),
    ],
)
def test_a_file_whose_moments_do_not_belong_together_is_refused(change, words):
    train([optimizer := ours.AdamW([Parameter(torch.randn(64, 64))], moments="4bit", amsgrad=True)])
    saved, twin = through_a_file(optimizer.state_dict()), copy.deepcopy(optimizer)
    change(saved["state"][0])
    with pytest.raises(RuntimeError, match=words):
        optimizer.load_state_dict(saved)
    assert_go_on_alike(optimizer, twin)


def test_any_moment_can_be_replaced_with_its_values(optimizer):
    twin = copy.deepcopy(optimizer)
    for key in [*values_of(twin)] * 4:
        state_of(twin)[key] = state_of(twin)[key].clone()
        (resumed := like(twin)).load_state_dict(through_a_file(twin.state_dict()))
        assert_go_on_alike(optimizer, twin, resumed)


def test_moments_can_be_moved_one_by_one(optimizer):
    """As `to` another device does it."""
    state = state_of(twin := copy.deepcopy(optimizer))
    for key, moment in state.items():
        if isinstance(moment, StoredTensor):
            state[key] = StoredTensor(moment.packed.copied_to(moment.device))
    assert_equal(values_of(twin), values_of(optimizer))
    assert_go_on_alike(optimizer, twin)
    assert bytes_a_parameter(twin) == bytes_a_parameter(optimizer)


def test_moments_can_be_written_in_any_order(optimizer):
    values, twins = values_of(optimizer), []
    for keys in itertools.permutations(values):
        twins.append(twin := copy.deepcopy(optimizer))
        for key in values:
            state_of(twin)[key].zero_()
        through_a_file(twin.state_dict())  # which packs the zeros
        for key in keys:
            state_of(twin)[key][:30] = values[key][:30]
            state_of(twin)[key][30:] += values[key][30:]
    assert_go_on_alike(optimizer, *twins)


@pytest.mark.parametrize("key", KEYS)
def test_a_write_to_one_moment_leaves_the_others_their_values(optimizer, key):
    expected = values_of(optimizer)
    for each in (expected, state_of(optimizer)):
        if key in each:
            each[key][5:9] *= 4
    assert_equal(values_of(optimizer), expected)
    optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    assert_within_a_rounding(found := values_of(optimizer), expected)
    assert_equal(*({key: x[30:50] for key, x in each.items()} for each in (found, expected)))


def edit_in_place(state, factors):
    state[V].mul_(factors)


def edit_by_replacing(state, factors):
    state[V] = state[V] * factors


def edit_data(state, factors):
    state[V].data = state[V] * factors


@pytest.mark.parametrize("edit", [edit_in_place, edit_by_replacing, edit_data])
@pytest.mark.parametrize("factor", [1e-2, 1e-4, 1e-12, 0])
@pytest.mark.parametrize(
    ("keywords", "levels"),
    [
        ({"moments": "4bit"}, 7),
        ({"moments": ("4bit", "f32")}, 7),
        ({"moments": "8bit", "betas": SLOW}, 63),
    ],
    ids=str,
)
def test_a_few_elements_of_v_fall_without_coarsening_m(keywords, levels, factor, edit):
    params = [Parameter(torch.randn(65, 71).t())]
    train([optimizer := ours.AdamW(params, max_grad_norm=1e9, **keywords)], steps=2)
    state = state_of(optimizer)
    state[V].fill_(1), state[M].uniform_(-0.5, 0.5)

    def packed_values():
        train([optimizer], steps=1, draw=lambda p: torch.full_like(p, torch.inf))  # it is skipped
        return values_of(optimizer)

    before, is_edited = packed_values(), torch.rand(71, 65) < 0.05
    edit(state, torch.where(is_edited, factor, 1.0))
    after = packed_values()
    assert (after[M] - before[M]).norm() < before[M].norm() / levels
    assert_equal(after[V][~is_edited], before[V][~is_edited])
    assert (after[V] < before[V] / 2)[is_edited].all()


def test_all_of_v_can_be_scaled_down():
    train([optimizer := ours.AdamW([Parameter(torch.randn(64, 64))], moments="4bit")])
    expected = values_of(optimizer)
    for each in (expected, state_of(optimizer)):
        each[V] *= 2**-4
    optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    assert_equal(values_of(optimizer), expected)


@pytest.mark.parametrize("view", [lambda x: x, torch.detach, lambda x: x.t()])
@pytest.mark.parametrize("keys", [[M], [V], [M, V]], ids=str)
@pytest.mark.parametrize("moments", ["8bit", "4bit"])
def test_a_moment_that_two_parameters_share_is_refused(moments, keys, view):
    train(
        [optimizer := ours.AdamW([Parameter(torch.randn(64, 64)) for _ in "ab"], moments=moments)]
    )
    twin, (first, second) = copy.deepcopy(optimizer), optimizer.state.values()
    own = dict(second)
    second.update({key: view(first[key]) for key in keys})
    with pytest.raises(RuntimeError, match=r"(?s)(?=.*parameter 0)(?=.*parameter 1).*overlap"):
        optimizer.step()
    second.update(own)
    assert_go_on_alike(optimizer, twin)


def test_moments_can_change_places():
    train([optimizer := ours.AdamW([Parameter(torch.randn(64, 64)) for _ in "ab"], moments="8bit")])
    twin = copy.deepcopy(optimizer)
    for each, take in ((optimizer, torch.detach), (twin, torch.clone)):
        first, second = each.state.values()
        first[M], second[M] = take(second[M]), take(first[M])
    assert_go_on_alike(optimizer, twin)


def test_a_trainer_can_free_them_and_fill_them_in_any_order(optimizer):
    state = state_of(twin := copy.deepcopy(optimizer))
    for keys in itertools.permutations(values_of(twin)):
        values, sizes = values_of(twin), {key: state[key].nbytes for key in keys}
        for key in keys:
            state[key].untyped_storage().resize_(0)
        assert bytes_a_parameter(twin) == 0
        for key in keys:
            state[key].untyped_storage().resize_(sizes[key])
            state[key].copy_(values[key])
        assert_go_on_alike(optimizer, twin)


def test_switching_amsgrad_keeps_the_values_and_frees_the_maximum(optimizer):
    (group,), size = optimizer.param_groups, bytes_a_parameter(optimizer)
    optimizer.max_grad_norm = 1  # so that a step can be skipped, and only converts the state
    for _ in range(2):
        before, group["amsgrad"] = values_of(optimizer), not group["amsgrad"]
        maximum = weakref.ref(backing_of(state_of(optimizer).get(MAXIMUM, torch.ones(1))))
        train([optimizer], steps=1, draw=lambda p: torch.full_like(p, torch.inf))
        assert_within_a_rounding(after := values_of(optimizer), before)
        assert maximum() is None and (MAXIMUM in after) == group["amsgrad"]
        if group["amsgrad"]:
            torch.testing.assert_close(
                after[MAXIMUM].float(), before[V].float(), rtol=0.125, atol=0
            )
    assert bytes_a_parameter(optimizer) == size


def test_beta1_may_rise_after_a_step_without_gradients():
    (optimizer := ours.AdamW([Parameter(torch.randn(64, 64))], moments="4bit")).step()
    optimizer.param_groups[0]["betas"] = SLOW
    train([optimizer])
    assert format_of(state_of(optimizer)[M]) == "8bit"


def test_one_cycle_may_take_beta1_to_and_fro_across_the_limit():
    def start(params):
        optimizer = ours.AdamW(params, moments="4bit")
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, 12, max_momentum=0.99)
        return optimizer, cycle

    (optimizer, cycle), seen = start([Parameter(torch.randn(64, 64))]), []
    for _ in range(11):
        resumed, _ = start(copies(params_of(optimizer)))
        resumed.load_state_dict(through_a_file(optimizer.state_dict()))
        train([optimizer, resumed], steps=1)
        assert_equal(params_of(resumed), params_of(optimizer))
        seen.append(
            (optimizer.param_groups[0]["betas"][0] > 0.95, format_of(state_of(optimizer)[M]))
        )
        cycle.step()
    assert [x for x, _ in itertools.groupby(seen)] == [
        (True, "8bit"),
        (False, "4bit"),
        (True, "8bit"),
    ]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("width", [64, 65])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_resize_takes_all_moments_along(settings, width, order):
    old, new = (Parameter(torch.empty_permuted((x, width), order).normal_()) for x in (70, 80))
    train([optimizer := ours.AdamW([old], **settings)], draw=spread)
    sources, size = (
        torch.cat([torch.randperm(70), torch.full((10,), -1)]),
        bytes_a_parameter(optimizer),
    )
    expected = {
        key: x[sources] * (sources >= 0)[:, None] for key, x in values_of(optimizer).items()
    }
    optimizer.resize_state(old, new, sources)
    assert_within_a_rounding(found := values_of(optimizer), expected)
    if (width, order) == (64, (0, 1)):
        assert_equal(found, expected)
    assert bytes_a_parameter(optimizer) == pytest.approx(size, abs=1e-3)
    (resumed := like(optimizer)).load_state_dict(through_a_file(optimizer.state_dict()))
    assert_go_on_alike(optimizer, resumed)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("lazy", [False, True])
def test_sparse_rows_follow_f32_and_resume(settings, lazy):
    start = torch.randn(64, 64)
    optimizer, judge = (
        ours.AdamW([Parameter(start.clone())], lazy=lazy, **settings | more)
        for more in ({}, {"moments": "f32"})
    )
    train([optimizer, judge], steps=20, draw=sparse_rows)
    ours_moved, theirs_moved = (params_of(x)[0] - start for x in (optimizer, judge))
    assert (ours_moved - theirs_moved).norm() < 0.3 * theirs_moved.norm()
    (resumed := like(optimizer)).load_state_dict(through_a_file(optimizer.state_dict()))
    state_of(replaced := copy.deepcopy(optimizer)).update(values_of(optimizer))
    assert_go_on_alike(optimizer, resumed, replaced, draw=sparse_rows)
