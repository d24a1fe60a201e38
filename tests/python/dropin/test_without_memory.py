"""PyTorch takes a tensor's storage in some ways that its subclass is not asked about."""

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.dlpack import to_dlpack

import liboptim.torch as ours
from twins import parameters


@pytest.fixture(params=["held", "spent", "packed", "offloaded", "average"])
def stand_in(request, waits):
    kind, (param,) = request.param, parameters((64, 64))
    keywords = {"gradients": "8bit" if kind == "held" else None, "offload": kind == "offloaded"}
    optimizer = ours.AdamW([param], lr=0, ema=0.5, moments=("8bit", "f32"), **keywords)
    handle = kind == "spent" and optimizer.step_in_backward()
    param.sum().backward()
    optimizer.step()
    key = {"packed": "exp_avg", "offloaded": "exp_avg_sq", "average": "ema_weights"}.get(kind)
    yield optimizer.state[param][key] if key else param.grad
    if handle:
        handle.remove()


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize(
    "take",
    [
        lambda other, source: setattr(other, "data", source),
        lambda other, source: other.set_(source, 0, source.shape, source.stride()),
        lambda other, source: torch.nn.utils.vector_to_parameters(source.view(-1), [other]),
    ],
    ids=["data", "set_", "vector_to_parameters"],
)
def test_another_tensor_gets_its_values_or_stays_as_it_was(request, stand_in, take, inference):
    other = torch.zeros(64, 64)
    with torch.inference_mode(inference):
        if request.node.callspec.params["stand_in"] == "held":
            take(other, stand_in)
            assert (other == 1).all()
            return
        with pytest.raises(RuntimeError, match=r"clone\(\) it|step_in_backward"):
            take(other, stand_in)
    assert not other.any()


def test_what_cannot_work_raises(stand_in):
    with pytest.raises(RuntimeError, match=r"Cannot access data pointer|step_in_backward"):
        to_dlpack(stand_in)
    for use in (
        torch.Tensor.t_,
        torch.empty(0).set_,
        lambda x: x.set_(torch.ones(4), 0, (2,), (1,)),
    ):
        with pytest.raises(RuntimeError, match=r"(t|set)_ needs .* use a clone|step_in_backward"):
            use(stand_in)


def test_other_subclasses_are_left_alone(stand_in):
    pair, other = (TwoTensor(torch.ones(size), torch.ones(size)) for size in (2, 3))
    pair.data = other
    assert pair.shape == (3,)
    with pytest.raises(RuntimeError, match="incompatible tensor type"):
        pair.data = torch.ones(3).to_sparse()
