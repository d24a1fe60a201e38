"""DLPack's rules for streams, with mock arrays and a mock of the library's GPU."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, c_char_p, c_int, c_void_p, py_object

import numpy as np
import pytest

import liboptim
from compiled import shared_object
from liboptim import _binding
from liboptim._C import Library

CUDA, ROCM = 2, 10
DELETER, DEVICE = 16, 40  # offsets in DLManagedTensorVersioned
pointer_in = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
calls, lent = [], []


@CFUNCTYPE(None, c_char_p, ctypes.c_int64)
def on_call(what, value):
    calls.append(f"{what.decode()} {value}" if what in (b"cuda", b"stream") else what.decode())


@pytest.fixture(scope="module")
def mock_library(tmp_path_factory):
    path = shared_object("mock_gpu", tmp_path_factory.mktemp("mock"))
    c_void_p.in_dll(ctypes.CDLL(path), "on_call").value = ctypes.cast(on_call, c_void_p).value
    return Library(path)


@pytest.fixture(autouse=True)
def gpu(mock_library, monkeypatch):
    monkeypatch.setattr(_binding, "packaged_library", lambda: mock_library)
    Exchanging.stream = 0
    calls.clear()


class Lender:
    """Like CuPy's arrays, it has only the two Python methods."""

    def __init__(self, name, device=(CUDA, 1)):
        self.name, self.device, self.values = name, device, np.ones(4, np.float32)

    def capsule(self):
        capsule = self.values.__dlpack__(max_version=(1, 0))
        (c_int * 2).from_address(pointer_in(capsule, b"dltensor_versioned") + DEVICE)[:] = (
            self.device
        )
        return capsule

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, max_version=None):
        calls.append(f"{self.name} for {stream}")
        return self.capsule()


@CFUNCTYPE(None, c_void_p)
def given_back(_):
    calls.append("given back")


@PYFUNCTYPE(c_int, py_object, POINTER(c_void_p))
def export(array, out):
    lent.append(capsule := array.capsule())
    managed = ctypes.create_string_buffer(
        ctypes.string_at(pointer_in(capsule, b"dltensor_versioned"), 80)
    )
    c_void_p.from_buffer(managed, DELETER).value = ctypes.cast(given_back, c_void_p).value
    lent.append(managed)
    out[0] = ctypes.addressof(managed)
    return 0


@PYFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))
def current_stream(device_type, ordinal, out):
    out[0] = Exchanging.stream if (device_type, ordinal) == (CUDA, 1) else 99
    return 0


class Exchanging(Lender):
    """Like PyTorch's and Paddle's tensors, it has the exchange API too."""

    stream, _NAME = 0, b"dlpack_exchange_api"
    _FUNCTIONS = (None, None, export, None, export, current_stream)
    _TABLE = (c_void_p * 7)(3 << 32 | 1, *(ctypes.cast(each, c_void_p) for each in _FUNCTIONS))
    __dlpack_c_exchange_api__ = new_capsule(_TABLE, _NAME, None)


def calls_of_a_step(optimizer, gradient):
    calls.clear()
    optimizer.step([gradient])
    return calls


def test_a_lender_is_told_the_stream_and_the_step_has_ended_before_it_goes_on():
    optimizer = liboptim.Adam([weights := Lender("w")], lr=0.5)
    assert "cuda 1" in calls
    for _ in range(2):
        assert calls_of_a_step(optimizer, Lender("g")) == ["w for 1", "g for 1", "step", "wait"]
    np.testing.assert_allclose(weights.values, 0, atol=1e-5)


def test_a_step_joins_the_frameworks_stream_and_waits_only_when_that_changes():
    optimizer, end = liboptim.Adam([Exchanging("w")]), ["step", "given back", "given back"]
    assert calls_of_a_step(optimizer, Exchanging("g")) == end
    Exchanging.stream = 4096
    assert calls_of_a_step(optimizer, Exchanging("g")) == ["wait", "stream 4096", *end]
    assert calls_of_a_step(optimizer, Exchanging("g")) == end


def test_another_frameworks_gradient_is_ordered_with_that_stream():
    Exchanging.stream = 4096
    optimizer = liboptim.Adam([Exchanging("w")])
    assert calls_of_a_step(optimizer, Lender("g")) == ["g for 4096", "step", "wait", "given back"]

    optimizer = liboptim.Adam([Lender("w")])
    assert calls_of_a_step(optimizer, Exchanging("g")) == ["w for 1", "g for 1", "step", "wait"]


def test_a_save_is_ordered_too(tmp_path):
    optimizer = liboptim.Adam([Lender("w")])
    calls.clear()
    optimizer.save(tmp_path / "run")
    assert calls == ["w for 1", "wait"]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (np.ones(4, np.float32), "'b' is on cpu:0, but the optimizer is on cuda:1"),
        (Lender("b", (CUDA, 0)), "'b' is on cuda:0, but the optimizer is on cuda:1"),
        (Lender("b", (ROCM, 0)), "'b' is on a device of DLPack's type 10"),
    ],
)
def test_an_array_on_another_device_is_named(other, words):
    with pytest.raises(ValueError, match=f"the array {words}"):
        liboptim.Adam({"a": Lender("a"), "b": other})
    with pytest.raises(ValueError, match=f"the gradient of {words}"):
        liboptim.Adam({"b": Lender("b")}).step({"b": other})
    assert "step" not in calls
