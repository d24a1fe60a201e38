"""What the extension module refuses, and the GIL. The tests of the drop-in cover its calls."""

import threading
import time
from array import array

import pytest

from liboptim import _C, OptimError
from liboptim._library import packaged_library

library = packaged_library()


def test_other_threads_run_during_a_step():
    weights, grad = (array("f", [1]) * 2**22 for _ in range(2))
    addresses = {"data": weights.buffer_info()[0], "grad": grad.buffer_info()[0]}
    optimizer = library.create_optimizer({"threads": 1}, {})
    optimizer.add(addresses | {"count": len(weights)})
    stop, seen_partly_done = threading.Event(), False

    def train():
        while not stop.is_set():
            optimizer.step()

    (thread := threading.Thread(target=train)).start()
    deadline = time.monotonic() + 60
    while not seen_partly_done and time.monotonic() < deadline:
        # One slice reads both ends, so no whole step can come between the two.
        first, last = weights[:: len(weights) - 1]
        seen_partly_done = first != last
    stop.set()
    thread.join()
    assert seen_partly_done


def test_a_closed_optimizer_is_refused():
    optimizer = library.create_optimizer({}, {})
    optimizer.close()
    optimizer.close()
    for method in (optimizer.step, optimizer.memory, optimizer.context_info):
        with pytest.raises(OptimError, match="OPTIM_ERROR_INVALID"):
            method()


@pytest.mark.parametrize(
    ("config", "tensor", "error", "words"),
    [
        ({"lr": -1}, {}, OptimError, "OPTIM_ERROR_INVALID: .*lr is -1"),
        ({"learning_rate": 1}, {}, AttributeError, "optim_config .*'learning_rate'"),
        ({}, {"weights": 0}, AttributeError, "optim_tensor .*'weights'"),
        ({}, {"dtype": "f8"}, ValueError, None),
        ({}, {"dtype": 1}, ValueError, None),
        ({}, {"count": 1.5}, TypeError, None),
        ({}, {"data": "here"}, TypeError, None),
        ({}, {"group": 2**31}, OverflowError, None),
    ],
)
def test_a_bad_field_is_refused(config, tensor, error, words):
    with pytest.raises(error, match=words):
        library.create_plan({}, [config], [tensor])


def test_a_file_that_is_not_the_library_is_refused():
    for path, cause in [
        (f"{library.path}.missing", "No such file"),
        (__file__, "ELF"),
        (_C.__file__, "undefined symbol: optim_"),
    ]:
        with pytest.raises(OSError, match=cause):
            _C.Library(path)
