"""offload=True. The CPU stands in for a GPU, so its state goes to the library's host memory."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch

import liboptim.torch as ours
from liboptim import OptimError
from liboptim.torch._state import pinned
from liboptim.torch._state.stored import backing_of, widened
from liboptim.torch._state.stores import Store
from twins import assert_equal, copies, parameters, params_of, sparse_rows, through_a_file, train

FORMATS = [
    {"amsgrad": True},
    {"moments": "bf16", "master": "f32"},
    {"moments": "8bit", "master": "split8"},
    {"moments": "8bit", "master": "stochastic", "max_grad_norm": 1},
    {"moments": "4bit", "amsgrad": True},
]
each_format = pytest.mark.parametrize("keywords", FORMATS, ids=str)


def twins(**keywords):
    params = parameters((70, 65), (3,), (0, 2), (), dtype=torch.bfloat16)
    params.append(torch.nn.Parameter(torch.randn(66, 70).bfloat16().t()))
    return ours.AdamW(params, offload=True, **keywords), ours.AdamW(copies(params), **keywords)


def buffers(optimizer):
    states = optimizer.state.values()
    return [x for state in states for key, x in state.items() if key != "step"]


def assert_same(offloaded, resident):
    assert all(pinned.holds(backing_of(x)) for x in buffers(offloaded))
    assert not any(pinned.holds(backing_of(x)) for x in buffers(resident))
    assert_equal(offloaded.master_weights(), resident.master_weights())
    for save in (lambda x: through_a_file(x.state_dict()), lambda x: x.state_dict_for_torch()):
        assert_equal(save(offloaded)["state"], save(resident)["state"])


def test_on_the_cpu_it_changes_nothing():
    train(both := twins())
    assert_equal(*(each.state_dict()["state"] for each in both))
    assert {type(x) for x in buffers(both[0])} == {torch.Tensor}


@each_format
def test_it_has_the_bits_and_the_size_of_resident_state(waits, keywords):
    train(both := twins(**keywords))
    assert_same(*both)
    gc.collect()
    wanted = sum(max(x.nbytes, backing_of(x).itemsize) for x in buffers(both[0]))
    assert sum(pinned._sizes.values()) == wanted
    assert [x.nbytes for x in buffers(both[0])] == [x.nbytes for x in buffers(both[1])]
    del both
    gc.collect()
    assert not pinned._sizes


@each_format
def test_a_step_does_not_wait_but_whatever_touches_the_state_does(waits, keywords):
    offloaded, _ = both = twins(**keywords)
    train(both)
    gc.collect()
    waits.reset_mock()
    train(both)
    offloaded.state_dict()
    assert not waits.called
    moment = offloaded.state[params_of(offloaded)[0]]["exp_avg"]
    for touch in (
        moment.sum,
        moment.tolist,
        lambda: copy.deepcopy(moment),
        lambda: pickle.dumps(moment),
        lambda: through_a_file(offloaded.state_dict()),
        offloaded.state_dict_for_torch,
        lambda: moment.new_empty(moment.shape, device="cpu"),  # as a save in the background does
        moment.zero_,
    ):
        waits.reset_mock()
        touch()
        assert waits.called


def test_other_threads_wait_neither_for_a_copy_nor_to_free_state(waits):
    """They cannot tell that a graph is being captured, which a wait would break."""
    train(kept := [twins()[0]])
    staged = copy.deepcopy(buffers(kept[0])[0])
    gc.collect()
    waits.reset_mock()
    with ThreadPoolExecutor(1) as other:
        for work in (staged.sum, kept.clear, gc.collect):
            other.submit(work).result()
    assert not waits.called and pinned._sizes
    pinned.zeros_like(staged, staged.device)
    gc.collect()
    assert not pinned._sizes


@pytest.mark.parametrize("moments", ["f32", "bf16", "8bit", "4bit"])
def test_a_load_takes_no_state_through_the_gpu(waits, moments, monkeypatch):
    def only_if_resident(store):
        assert not store.offloaded_from
        return store.values()

    train(both := twins(master="split16", moments=moments))
    for source in both:
        saved = copy.deepcopy(source.state_dict())
        for state in saved["state"].values():
            state["master"] = widened(state["master"], torch.int32)  # as FSDP2 has it
        with monkeypatch.context() as patch:
            patch.setattr(Store, "read", only_if_resident)
            both[0].load_state_dict(saved)
        assert all(x.store.offloaded_from for x in buffers(both[0]))
        train(both)
        assert_same(*both)


@each_format
def test_checkpoints_load_with_it_and_without(waits, keywords):
    train(both := twins(**keywords))
    for save in (through_a_file, copy.deepcopy):
        saved = [save(each.state_dict()) for each in both]
        for optimizer, others in zip(both, reversed(saved), strict=True):
            optimizer.load_state_dict(others)
        train(both)
        assert_same(*both)
    train(copied := [pickle.loads(pickle.dumps(each)) for each in both])
    assert_same(*copied)


@each_format
def test_state_can_be_edited_and_can_change_its_format_and_its_place(waits, keywords):
    train(both := twins(**keywords))
    for optimizer in both:
        state = optimizer.state[params_of(optimizer)[0]]
        state["exp_avg"][3:9] = 0
        state["exp_avg_sq"] = state["exp_avg_sq"] * 2
        state["exp_avg"].data = state["exp_avg"].data / 2
        optimizer.load_master_weights([x + 1 for x in optimizer.master_weights()])
    train(both)
    assert_same(*both)
    for optimizer in both:
        optimizer.param_groups[0].update(moments="8bit", master="split16", amsgrad=False)
    train(both)
    assert_same(*both)
    for optimizer, offload in zip(both, (False, True), strict=True):
        optimizer.param_groups[0]["offload"] = offload
    train(both)
    assert_same(*reversed(both))


def test_a_group_of_sparse_tables_can_be_offloaded(waits):
    tables = parameters((40, 128), (40, 128))
    groups = [{"params": tables[:1], "offload": True}, {"params": tables[1:]}]
    both = ours.SparseAdam(groups, moments="8bit"), ours.SparseAdam(copies(tables), moments="8bit")
    train(both, draw=sparse_rows)
    assert_equal(*map(params_of, both))
    assert [pinned.holds(backing_of(x)) for x in buffers(both[0])] == [True] * 2 + [False] * 2


@each_format
def test_a_failure_to_pin_says_what_to_do_and_loses_nothing(waits, keywords, monkeypatch):
    _, resident = twins(**keywords)
    train(both := (ours.AdamW(copies(params_of(resident)), **keywords), resident))
    both[0].param_groups[0]["offload"] = True
    real = pinned._allocator(torch.device("cpu"))
    for allowed in range(4):
        outcomes = [real.allocate_pinned] * allowed + [Mock(side_effect=OptimError("no memory"))]
        failing = Mock(wraps=real, allocate_pinned=lambda size, left=outcomes: left.pop(0)(size))
        with monkeypatch.context() as patch, pytest.raises(OptimError, match="Free some host"):
            patch.setattr(pinned, "_allocator", lambda _, failing=failing: failing)
            both[0].step()
    train(both)
    assert_same(*both)
