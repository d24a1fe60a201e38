"""What reaches the library's context: the thread count, and a GPU's ordinal and stream."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

import liboptim.torch as ours
from liboptim import OptimError
from liboptim._C import Optimizer
from liboptim.torch._backend import context_for, follow_torch, library
from twins import Twins, parameters, train

has_gpu = torch.cuda.is_available()


def test_the_thread_count_follows_pytorchs():
    optimizer, before = ours.AdamW(parameters(3)), torch.get_num_threads()
    try:
        for threads in (2, 1):
            torch.set_num_threads(threads)
            train([optimizer], steps=1)
            assert optimizer._stepper.plans[0].handle.context_info()["threads"] == threads
    finally:
        torch.set_num_threads(before)


@pytest.fixture
def stream(monkeypatch):
    """The current stream of GPU 3, as PyTorch would give it."""
    current = SimpleNamespace(cuda_stream=2**40)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "current_stream", {3: current}.get)
    return current


@pytest.mark.skipif(has_gpu, reason="there is a GPU")
def test_a_missing_gpu_is_explained(stream):
    with pytest.raises(OptimError, match=r"NOT_BUILT|NO_DRIVER|NO_DEVICE"):
        library.create_plan(context_for(torch.device("cuda", 3)), [], [])


def test_a_gpus_ordinal_and_current_stream_are_passed_on(stream, monkeypatch):
    context = context_for(torch.device("cuda", 3))
    assert context == {"backend": "cuda", "device": 3, "stream": 2**40}
    stream.cuda_stream += 1
    follow_torch(handle := Mock(Optimizer), context)
    handle.set_stream.assert_called_once_with(2**40 + 1)

    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="CUDA graph"):
        follow_torch(handle, context)
    with pytest.raises(RuntimeError, match="CUDA graph"):
        context_for(torch.device("cuda", 3))


@pytest.mark.skipif(not has_gpu, reason="there is no GPU")
def test_cuda_tensors_on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()), torch.device("cuda"):
        Twins(foreach=False).train(10)
