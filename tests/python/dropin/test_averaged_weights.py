"""No save, load or interrupt round averaged_weights() loses the trained weights."""

import copy
import itertools
import pickle
import signal
import sys

import pytest
import torch
from torch.nn import Module

import liboptim.torch as ours
from twins import assert_equal, sparse_rows, through_a_file, train


class Run:
    def __init__(self, dtype=torch.float32, **keywords):
        layers = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)
        self.model = torch.nn.Sequential(*layers).to(dtype)
        self.model[2].weight = self.model[0].weight
        self.optimizer = ours.AdamW(self.model.parameters(), lr=0.1, ema=0.5, **keywords)
        train([self.optimizer])
        self.optimizer.zero_grad()
        self.trained = copy.deepcopy(self.model.state_dict())
        self.unguarded = dict(vars(Module))

    def check_is_as_trained(self):
        assert_equal(self.model.state_dict(), self.trained)
        assert dict(vars(Module)) == self.unguarded
        through_a_file(self.optimizer.state_dict())


@pytest.fixture(params=[{}, {"dtype": torch.bfloat16, "offload": True}], ids=["f32", "offloaded"])
def run(request, waits):
    return Run(**request.param)


SAVES = {
    "state_dict": lambda optimizer: optimizer.state_dict(),
    "for torch": lambda optimizer: optimizer.state_dict_for_torch(),
    "pickle": pickle.dumps,
    "copy": copy.deepcopy,
    "bare state": lambda optimizer: pickle.dumps(optimizer.state),
}


@pytest.mark.parametrize("save", SAVES)
def test_a_save_of_the_optimizer_is_refused(run, save):
    with run.optimizer.averaged_weights(), pytest.raises(RuntimeError, match="lose the trained"):
        SAVES[save](run.optimizer)
    SAVES[save](run.optimizer)
    run.check_is_as_trained()


CALLS = {
    "step": lambda optimizer, _: optimizer.step(),
    "masters": lambda optimizer, _: optimizer.master_weights(),
    "restart": lambda optimizer, _: optimizer.restart_ema(),
    "another block": lambda optimizer, _: optimizer.averaged_weights().__enter__(),
    "load": ours.AdamW.load_state_dict,
    "partial load": ours.AdamW.load_matching_state,
}


@pytest.mark.parametrize("call", CALLS)
def test_what_would_mix_the_averages_with_trained_state_is_refused(run, call):
    saved = run.optimizer.state_dict()
    with (
        run.optimizer.averaged_weights(),
        pytest.raises(RuntimeError, match="within averaged_weights"),
    ):
        CALLS[call](run.optimizer, saved)
    run.check_is_as_trained()


@pytest.mark.parametrize("write", [through_a_file, copy.deepcopy])
def test_a_checkpoint_that_was_put_together_before_cannot_be_written_within(run, write):
    checkpoint = {"model": run.model.state_dict(), "optimizer": run.optimizer.state_dict()}
    with run.optimizer.averaged_weights(), pytest.raises(RuntimeError, match="lose the trained"):
        write(checkpoint)
    assert_equal(write(checkpoint)["model"], run.trained)


def test_a_models_state_dict_keeps_the_averages_after_the_block(run):
    view = run.model[0].weight.detach()[1]
    with run.optimizer.averaged_weights():
        kept, averages = run.model.state_dict(), copy.deepcopy(run.model.state_dict())
        assert_equal(view, averages["0.weight"][1])
    assert_equal(kept, averages)
    assert not torch.equal(kept["0.weight"], run.trained["0.weight"])
    assert kept["0.weight"].data_ptr() == kept["2.weight"].data_ptr()
    assert_equal(view, run.trained["0.weight"][1])
    run.check_is_as_trained()


@pytest.mark.parametrize("assign", [False, True])
def test_a_load_into_the_model_is_refused_before_it_changes_anything(run, assign):
    other = copy.deepcopy(run.model)
    ones = {key: torch.ones_like(value) for key, value in run.trained.items()}
    with run.optimizer.averaged_weights():
        for model in (run.model, torch.nn.ModuleList([run.model[2]])):
            with pytest.raises(RuntimeError, match=r"load_state_dict\(\) cannot be called within"):
                model.load_state_dict(ones, assign=assign)
        other.load_state_dict(run.model.state_dict())
        assert_equal(other.state_dict(), run.model.state_dict())
    run.check_is_as_trained()


WRITES = {
    "init": lambda layer: layer.reset_parameters(),
    "data": lambda layer: layer.weight.data[1, 2].neg_(),
    "new data": lambda layer: setattr(layer.bias, "data", layer.bias.data + 1),
    "other shape": lambda layer: setattr(layer.bias, "data", layer.bias.data[:2]),
    "half": lambda layer: layer.half(),
    "another optimizer": lambda layer: train([torch.optim.SGD(layer.parameters(), 1)]),
}


@pytest.mark.parametrize("write", WRITES)
def test_any_other_write_is_an_error_and_the_trained_weights_come_back(run, write):
    with pytest.raises(RuntimeError, match="were changed within"), run.optimizer.averaged_weights():
        WRITES[write](run.model[0])
    run.check_is_as_trained()
    with pytest.raises(ZeroDivisionError), run.optimizer.averaged_weights():
        WRITES[write](run.model[0])
        raise ZeroDivisionError
    run.check_is_as_trained()


def test_the_block_may_begin_and_end_in_inference_mode(run):
    block = run.optimizer.averaged_weights()
    for first, second in itertools.product((False, True), repeat=2):
        with torch.inference_mode(first):
            block.__enter__()
        with torch.inference_mode(second):
            block.__exit__(None, None, None)
        run.check_is_as_trained()


def test_a_block_that_is_dropped_ends(run):
    run.optimizer.averaged_weights().__enter__()
    run.check_is_as_trained()


def test_two_optimizers_blocks_may_overlap_unless_they_share_parameters(run):
    other = Run()
    blocks = [each.optimizer.averaged_weights() for each in (run, other)]
    for block in blocks:
        block.__enter__()
    with pytest.raises(RuntimeError, match="another optimizer's averages"):
        ours.AdamW(run.model.parameters(), ema=0.5).averaged_weights().__enter__()
    blocks[0].__exit__(None, None, None)
    with pytest.raises(RuntimeError, match="within averaged_weights"):
        other.model.load_state_dict(other.trained)
    blocks[1].__exit__(None, None, None)
    run.check_is_as_trained()
    other.check_is_as_trained()


def test_a_lazy_tables_average_reads_the_same_within():
    table = torch.nn.Parameter(torch.randn(40, 3).bfloat16())
    train([optimizer := ours.SparseAdam([table], lr=0.1, ema=0.5)], draw=sparse_rows)
    average = optimizer.state[table]["ema_weights"]
    before = average.clone()
    with optimizer.averaged_weights():
        assert_equal(average.clone(), before)
        assert_equal(table.detach(), before.bfloat16())
    assert_equal(average.clone(), before)


def interrupted_at(line, optimizer):
    """Sends Ctrl-C's signal at that line of the package's. False if there are not so many."""
    lines = itertools.count()

    def trace(frame, event, _):
        if "liboptim/torch/" not in frame.f_code.co_filename:
            return None
        if event in ("call", "line") and next(lines) == line:
            signal.raise_signal(signal.SIGINT)
        return trace

    block, earlier = optimizer.averaged_weights(), sys.gettrace()
    try:
        sys.settrace(trace)
        with block:
            pass
    except KeyboardInterrupt as interrupt:
        return interrupt, block  # held, so that nothing is left to the garbage collector
    finally:
        sys.settrace(earlier)
    assert next(lines) <= line
    return False


def test_ctrl_c_at_any_line_leaves_the_trained_weights():
    run, earlier = Run(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for line in itertools.count():
            if not (held := interrupted_at(line, run.optimizer)):
                break
            run.check_is_as_trained()
            del held
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert line > 100
