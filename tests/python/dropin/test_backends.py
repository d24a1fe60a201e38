"""What reaches the library's context: the thread count, and a GPU's ordinal and stream."""

from unittest.mock import Mock

import pytest
import torch

import liboptim.torch as ours
from liboptim import OptimError
from liboptim._C import Optimizer
from liboptim.torch import _backend, _internals
from liboptim.torch._step import plan
from liboptim.torch._step.plan import Plan
from twins import Twins, parameters, params_of, train

has_gpu = torch.cuda.is_available()


def test_the_thread_count_follows_pytorchs():
    optimizer, before = ours.AdamW(parameters(3)), torch.get_num_threads()
    try:
        for threads in (2, 1):
            torch.set_num_threads(threads)
            train([optimizer], steps=1)
            assert optimizer._stepper.planner.plans[0].handle.context_info()["threads"] == threads
    finally:
        torch.set_num_threads(before)


@pytest.mark.skipif(has_gpu, reason="there is a GPU")
def test_a_gpu_that_cannot_be_used_is_explained_at_construction():
    class OnGpu(torch.nn.Parameter):
        is_cuda, device = True, torch.device("cuda", 3)

    with pytest.raises(OptimError, match=r"(?s)NOT_BUILT.*Install the|NO_DRIVER.*Update NVIDIA"):
        ours.AdamW([OnGpu(torch.ones(3))])


def test_a_gpus_ordinal_and_current_stream_are_passed_on(monkeypatch):
    streams = {3: 2**40}
    monkeypatch.setattr(_internals, "current_stream", streams.get)
    monkeypatch.setattr(_backend, "is_capturing", lambda: True)
    context = _backend.context_for(torch.device("cuda", 3))
    assert context == {"backend": "cuda", "device": 3, "stream": 2**40}

    plan = Plan(torch.device("cpu"), (), holds=False)
    plan.is_cuda, plan._context, plan.handle = True, context, Mock(Optimizer)
    streams[3] += 1
    assert plan.follow_torch() and plan.follow_torch()
    plan.handle.set_stream.assert_called_once_with(2**40 + 1)


@pytest.mark.parametrize("call", ["add", "add_group", "measure", "apply"])
@pytest.mark.parametrize("failures", [1, 2])
def test_a_full_gpu_is_tried_again_once_pytorchs_cache_is_empty(call, failures, monkeypatch):
    """The CPU stands in for a GPU, on which one of the library's calls lacks memory."""
    log, with_room = [], _backend.with_room

    def failing(_, function, *arguments):
        def attempt(*arguments):
            if function.__name__ == call and log.count("fails") < failures:
                log.append("fails")
                raise OptimError("OPTIM_ERROR_OUT_OF_MEMORY: could not allocate 8 bytes")
            return function(*arguments)

        return with_room(torch.device("cuda", 0), attempt, *arguments)

    monkeypatch.setattr(plan, "with_room", failing)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: log.append("empties"))
    twins = Twins()
    if failures == 2:
        with pytest.raises(
            torch.OutOfMemoryError, match=r"CUDA out of memory\..* 8 bytes"
        ) as error:
            train([twins.ours], steps=1)
        assert isinstance(error.value, OptimError)
    twins.train()
    assert log == ["fails", "empties", "fails"][: failures + 1]


def test_a_capture_needs_a_plan_which_then_outlives_changes(monkeypatch):
    """The CPU stands in for a GPU whose stream is being captured."""
    twins = Twins()
    twins.train()
    monkeypatch.setattr(Plan, "follow_torch", lambda _: True)
    with pytest.raises(RuntimeError, match="capturable is False"):
        twins.ours.step()
    monkeypatch.undo()
    twins.ours.param_groups[0]["capturable"] = True
    twins.train()

    (captured,) = twins.ours._stepper.planner.plans
    monkeypatch.setattr(Plan, "follow_torch", lambda _: True)
    twins.train()
    for optimizer in twins.both:
        params_of(optimizer)[0].data = params_of(optimizer)[0].data.clone()
    with pytest.raises(RuntimeError, match="take an ordinary step"):
        twins.ours.step()
    monkeypatch.undo()
    twins.train()
    assert captured.size == 3 and captured not in twins.ours._stepper.planner.plans
