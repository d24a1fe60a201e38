import gc
from unittest.mock import Mock

import pytest
import torch

from liboptim.torch._gradients.sums import Sum
from liboptim.torch._state import pinned


@pytest.fixture(autouse=True, scope="session")
def quick_garbage_collection():
    """Each one would take half a second to walk what the tests have imported."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def fresh_accelerator():
    from accelerate.state import AcceleratorState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture
def waits(monkeypatch):
    """The CPU stands in for a GPU that offloads. Gives the calls that would wait for it."""
    gc.collect()
    monkeypatch.setattr(pinned, "is_offloaded", lambda offload, _: offload)
    monkeypatch.setattr(pinned, "wait_for_steps", waits := Mock())
    return waits


@pytest.fixture
def decodes(monkeypatch):
    """Gives a list that grows whenever a held gradient is decoded."""
    calls, values = [], Sum.values
    monkeypatch.setattr(Sum, "values", lambda *call: calls.append(call) or values(*call))
    return calls
