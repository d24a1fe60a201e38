"""What reaches the library's context: the thread count, and a GPU's ordinal and stream."""

import ctypes
from types import SimpleNamespace

import pytest
import torch

import liboptim.torch as ours
from liboptim import OptimError
from liboptim.torch._handle import Handle, library
from twins import Twins, parameters, train

has_gpu = torch.cuda.is_available()


def test_the_thread_count_follows_pytorchs():
    optimizer, before = ours.AdamW(parameters(3)), torch.get_num_threads()
    try:
        for threads in (2, 1):
            torch.set_num_threads(threads)
            train([optimizer], steps=1)
            info = library.struct("optim_context_info")
            context = optimizer._stepper.plans[0].handle._context
            library.call("optim_context_get_info", context, info)
            assert info.threads == threads
    finally:
        torch.set_num_threads(before)


@pytest.mark.skipif(has_gpu, reason="there is a GPU")
def test_a_missing_gpu_is_explained():
    with pytest.raises(OptimError, match=r"NOT_BUILT|NO_DRIVER|NO_DEVICE"):
        Handle(torch.device("cuda", 0), [], [])


def test_a_gpus_ordinal_and_current_stream_are_passed_on(monkeypatch):
    calls, stream = {}, SimpleNamespace(cuda_stream=2**40)
    monkeypatch.setattr(library, "call", lambda name, *rest: calls.update({name: rest}))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "current_stream", {torch.device("cuda", 3): stream}.get)
    plan = Handle(torch.device("cuda", 3), [], [])
    options = calls["optim_context_create"][0]
    assert (options.backend, options.device) == (library.constant("backend_cuda"), 3)
    stream.cuda_stream += 1
    plan.follow_torch()
    assert calls["optim_context_set_stream"][1] == 2**40 + 1
    assert library.function("optim_context_set_stream").argtypes[1] is ctypes.c_void_p

    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="CUDA graph"):
        plan.follow_torch()


@pytest.mark.skipif(not has_gpu, reason="there is no GPU")
def test_cuda_tensors_on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()), torch.device("cuda"):
        Twins(foreach=False).train(10)
