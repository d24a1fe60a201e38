"""8-bit moments act as f32 tensors of the weights' shape."""

import copy

import pytest
import torch
from safetensors.torch import load, save
from torch.nn import Parameter

import liboptim.torch as ours
from liboptim.torch._state.stored import backing_of
from twins import assert_equal, format_of, params_of, through_a_file, train

ROWS = torch.tensor([3, 40, 41])


@pytest.fixture(params=["row-major", "transposed"])
def optimizer(request):
    weights = torch.randn(70, 65) if request.param == "row-major" else torch.randn(65, 70).t()
    train([trained := ours.AdamW([Parameter(weights)], moments="8bit")])
    return trained


def state_of(optimizer):
    return optimizer.state[params_of(optimizer)[0]]


def values_of(optimizer):
    return optimizer.state_dict_for_torch()["state"][0]


READS = {
    "index": lambda x: x[ROWS],
    "mask": lambda x: x[x > 0],
    "slice of a slice": lambda x: x[5:][::2, 7].clone(),
    "concatenate": lambda x: torch.cat([x, torch.zeros_like(x[:2])]),
    "reshape": lambda x: x.reshape(-1)[100:] * 2,
    "split": lambda x: x.t().split(9)[1].sum(),
    "item": lambda x: torch.tensor(x[4, 5].item()),
    "list": lambda x: torch.tensor(x.tolist()),
    "numpy": lambda x: torch.from_numpy(x.numpy().copy()),
    "cast": lambda x: x.double(),
    "foreach": lambda x: torch._foreach_norm([x])[0],
    "file": through_a_file,
    "bits": lambda x: x.view(-1 if x.is_contiguous() else x.shape).view(torch.int32) + 0,
    "contiguous": lambda x: x.contiguous()[2:].mul(2).add_(1),
    "file of contiguous": lambda x: through_a_file([copy.deepcopy(x.contiguous()), x.contiguous()]),
    "sparse": lambda x: x.to_sparse().to_dense() + x.contiguous().to_sparse().to_dense(),
    "safetensors": lambda x: load(save({"x": x.contiguous()}))["x"],
    "inference": torch.inference_mode()(lambda x: x[1:].to(torch.float64).flatten()),
}


@pytest.mark.parametrize("read", READS)
def test_reading_gives_the_values(optimizer, read):
    moment, values = state_of(optimizer)["exp_avg"], values_of(optimizer)["exp_avg"]
    assert type(values) is torch.Tensor and moment.shape == values.shape
    assert_equal(READS[read](moment), READS[read](values))


WRITES = {
    "rows": lambda x: x.__setitem__(ROWS, 0),
    "slice": lambda x: x[10:20, 3:].zero_(),
    "mask": lambda x: x.mul_(torch.arange(65) % 2),
    "data": lambda x: x.data.masked_fill_(x > x[0, 0], 0),
    "new data": lambda x: setattr(x, "data", x.data.sign()),
    "shallow copy": lambda x: copy.copy(x).zero_(),
    "shared": lambda x: x.share_memory_().mul_(2),
    "same dtype": lambda x: x.view(torch.float32).zero_(),
    "bits": lambda x: x.view(torch.int32)[3:].bitwise_and_(-1 << 23),
    "bytes": lambda x: x.as_strided((4550,), (1,)).view(torch.uint8)[400:800].zero_(),
    "pairs": lambda x: torch.view_as_complex(x.as_strided((2275, 2), (2, 1)))[7:].mul_(2),
    "undeclared view": lambda x: x.unsafe_chunk(2)[1].zero_(),
    "apply": lambda x: x[2].apply_(abs),
    "map": lambda x: x[2].map_(x[3], max),
    "out": lambda x: torch.mul(x, 2, out=x),
    "foreach": lambda x: torch._foreach_mul_([x], 0.5),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("key", ["exp_avg", "exp_avg_sq"])
def test_writing_acts_on_the_values_and_reaches_the_next_step(optimizer, write, key):
    judge = torch.optim.AdamW(copy.deepcopy(params_of(optimizer)))
    judge.load_state_dict(copy.deepcopy(optimizer.state_dict_for_torch()))
    for each in (optimizer, judge):
        WRITES[write](state_of(each)[key])
    assert_equal(state_of(optimizer)[key], state_of(judge)[key])
    train([optimizer, judge], steps=1, draw=torch.zeros_like)
    assert format_of(state_of(optimizer)[key]) == "8bit"
    torch.testing.assert_close(
        state_of(optimizer)[key], state_of(judge)[key], rtol=2**-4, atol=1e-5
    )


def test_replacing_moments_with_their_values_in_every_step_changes_no_bit(optimizer):
    twin = copy.deepcopy(optimizer)
    for _ in range(20):
        train([optimizer, twin], steps=1)
        state_of(twin).update({key: value.clone() for key, value in state_of(twin).items()})
    assert_equal(params_of(twin), params_of(optimizer))


def test_all_of_the_state_can_be_pruned_and_grown_as_splatting_code_does(optimizer):
    def resized(tensor):
        return torch.cat([tensor[torch.arange(70) % 7 != 0], torch.zeros(20, 65)])

    optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    expected = resized(values_of(optimizer)["exp_avg"]) * 0.9
    (old,) = params_of(optimizer)
    new, state = Parameter(resized(old.detach())), optimizer.state.pop(old)
    optimizer.state[new] = {key: x if key == "step" else resized(x) for key, x in state.items()}
    optimizer.param_groups[0]["params"] = [new]
    train([optimizer], steps=1, draw=torch.zeros_like)
    assert format_of(optimizer.state[new]["exp_avg"]) == "8bit"
    torch.testing.assert_close(optimizer.state[new]["exp_avg"], expected, rtol=1e-6, atol=1e-5)


def test_a_file_has_the_bytes_with_any_edits(optimizer):
    state_of(optimizer)["exp_avg"][ROWS] = 0
    saved = through_a_file(optimizer.state_dict())
    assert saved["state"][0]["exp_avg"]["8bit"].nbytes == state_of(optimizer)["exp_avg"].nbytes
    optimizer.load_state_dict(saved)
    assert (state_of(optimizer)["exp_avg"] == 0).all(1).nonzero().flatten().equal(ROWS)


def test_a_change_of_its_shape_in_place_is_refused(optimizer):
    with pytest.raises(RuntimeError, match="use a clone"):
        state_of(optimizer)["exp_avg"].t_()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.zero_(),
        lambda x: x.data.view(torch.int32)[3:].zero_(),
        lambda x: x.__setitem__(0, 1),
        lambda x: torch.mul(x, 2, out=x),
        lambda x: torch._foreach_zero_([x.detach()]),
    ],
)
@pytest.mark.parametrize("inference", [False, True])
def test_a_write_through_contiguous_is_refused(optimizer, write, inference):
    moment = state_of(optimizer)["exp_avg"]
    moment = moment if moment.is_contiguous() else moment.t()
    with torch.inference_mode(inference), pytest.raises(RuntimeError, match="write would be lost"):
        write(moment.contiguous())


def test_a_contiguous_copy_can_take_the_place_of_a_moment(optimizer):
    state = state_of(optimizer)
    state["exp_avg"] = state["exp_avg"].contiguous()
    optimizer.param_groups[0]["moments"] = "f32"
    train([optimizer])
    assert not state["exp_avg"].zero_().any()


def test_a_view_that_would_lose_its_sign_is_refused(optimizer):
    with pytest.raises(RuntimeError, match="no conjugated or negated views"):
        torch._neg_view(state_of(optimizer)["exp_avg"])


def test_a_moment_that_is_replaced_keeps_its_values_and_the_other_stays_live(optimizer):
    state = state_of(optimizer)
    old, other, before = state["exp_avg"], state["exp_avg_sq"], state["exp_avg"].clone()
    state["exp_avg"] = torch.zeros_like(old)
    train([optimizer])
    assert_equal(old, before)
    assert state["exp_avg_sq"] is other


def test_a_write_through_numpy_is_refused(optimizer):
    with pytest.raises(ValueError, match="read-only"):
        state_of(optimizer)["exp_avg"].numpy()[0] = 0


@pytest.mark.parametrize("ask", [torch.Tensor.__dlpack__, torch.Tensor.data_ptr])
def test_its_address_is_refused(optimizer, ask):
    with pytest.raises((RuntimeError, BufferError), match="not in memory as they are shown"):
        getattr(state_of(optimizer)["exp_avg"], ask.__name__)()


def free_the_storage(moment, size=None):
    storage = moment.data.untyped_storage()
    size = size or storage.nbytes()
    storage.resize_(0)
    return lambda values: (moment.untyped_storage().resize_(size), moment.copy_(values))


def free_the_data(moment):
    moment.data = torch.empty(0)
    return lambda values: setattr(moment, "data", values)


FREES = [free_the_storage, lambda x: free_the_storage(x, x.numel() * x.itemsize), free_the_data]


@pytest.mark.parametrize("free", FREES, ids=["storage", "storage by its shape", "data"])
def test_a_trainer_can_free_it_for_a_time(optimizer, free):
    twin = copy.deepcopy(optimizer)
    moments = [state_of(twin)[key] for key in ("exp_avg", "exp_avg_sq")]
    for _ in range(2):
        kept, refills = [x.clone() for x in moments], list(map(free, moments))
        assert [backing_of(x).untyped_storage().nbytes() for x in moments] == [0, 0]
        with pytest.raises(RuntimeError, match=r"bytes of storage|has shape \(0,\)"):
            train([twin], steps=1)
        for refill, values in zip(refills, kept, strict=True):
            refill(values)
        train([optimizer, twin])
        assert [backing_of(x).untyped_storage().nbytes() for x in moments] == [4835, 4835]
    assert_equal(params_of(twin), params_of(optimizer))


def test_reading_it_while_it_is_freed_is_an_error(optimizer):
    free_the_storage(moment := state_of(optimizer)["exp_avg"])
    for read in (moment.sum, moment.zero_, lambda: through_a_file(optimizer.state_dict())):
        with pytest.raises(RuntimeError, match="has 0 of its 4835 bytes"):
            read()


def test_moments_that_come_back_to_the_same_address_bring_their_own_factors(optimizer):
    """As after a trip to the host, when a GPU's allocator hands out the same blocks again."""
    twin = copy.deepcopy(optimizer)
    train([optimizer, twin])
    coded = state_of(twin)["exp_avg"].store.coded
    coded.factors = coded.factors.clone()
    train([optimizer, twin])
    assert_equal(values_of(twin), values_of(optimizer))


def test_a_saved_moment_keeps_its_meaning_without_the_keys_beside_it_or_in_a_later_file(optimizer):
    earlier, values = through_a_file(optimizer.state_dict()), copy.deepcopy(values_of(optimizer))
    train([optimizer])
    saved = through_a_file(optimizer.state_dict())
    wanted = values_of(optimizer) | {"exp_avg": values["exp_avg"]}
    saved["state"][0]["exp_avg"] = earlier["state"][0]["exp_avg"]
    optimizer.load_state_dict(saved)
    assert_equal(values_of(optimizer), wanted)

    earlier["state"][0] = {key: earlier["state"][0][key] for key in values}
    optimizer.load_state_dict(earlier)
    assert_equal(values_of(optimizer), values)
