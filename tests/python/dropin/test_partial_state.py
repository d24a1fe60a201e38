"""What is done to a part of the state costs what that part does."""

import copy
import ctypes
import mmap

import pytest
import torch
from torch.nn import Parameter

import liboptim.torch as ours
from liboptim.torch._state import formats
from liboptim.torch._state.stored import backing_of
from twins import assert_equal, parameters, params_of, through_a_file, train

SHAPE = 701, 603
ROWS, COLUMNS = torch.tensor([700, 3, -2, 3]), torch.tensor([602, 0, 17, 5])
MASK = torch.arange(701) % 350 == 0

USES = {
    "read a row": lambda x: x[5].clone(),
    "read an element": lambda x: torch.tensor(x[-1, -1].item()),
    "read a list": lambda x: torch.tensor(x[9:11].tolist()),
    "read rows": lambda x: x[ROWS],
    "read no rows": lambda x: x[ROWS[:0]] + x[5:5],
    "read a grid": lambda x: x[ROWS[:, None], COLUMNS],
    "read a mask": lambda x: x[MASK, 1::2],
    "select": lambda x: x.index_select(-1, COLUMNS),
    "gather": lambda x: x.gather(0, ROWS[:2].expand(3, 2)),
    "zero a row": lambda x: x[5].zero_(),
    "zero a column": lambda x: x[:, 5].zero_(),
    "double distant rows": lambda x: x[::350].mul_(2),
    "copy a row": lambda x: x[1].copy_(x[-1]),
    "zero rows": lambda x: x.__setitem__(ROWS, 0),
    "zero elements": lambda x: x.__setitem__((ROWS, COLUMNS), 0),
    "zero a mask": lambda x: x.__setitem__(MASK, 0),
    "zero a full mask": lambda x: x.__setitem__(MASK[:, None] & MASK[:603], 0),
    "zero columns of a view": lambda x: x[3:].__setitem__((..., COLUMNS), 0),
    "fill a mask": lambda x: x.masked_fill_(MASK[:603], 0)[3] + 0,
    "fill": lambda x: x.index_fill_(0, ROWS, 0)[3] + 0,
    "copy": lambda x: x.index_copy_(0, ROWS[:2], x[7:9] + 0)[3] + 0,
    "add": lambda x: x.index_add_(0, ROWS[:2], x[ROWS[:2]])[3] + 0,
    "scatter": lambda x: x.scatter_(1, COLUMNS[None], 0)[0] + 0,
    "bits": lambda x: x.view(torch.int32)[8:10].bitwise_and_(-1 << 23),
    "undeclared view": lambda x: x[20:24].unsafe_chunk(2)[1].zero_(),
}


@pytest.fixture(params=["row-major", "transposed"])
def weights(request):
    return torch.randn(SHAPE) if request.param == "row-major" else torch.randn(SHAPE[::-1]).t()


def moment_of(optimizer):
    return optimizer.state[params_of(optimizer)[0]]["exp_avg"]


@pytest.mark.parametrize("use", USES)
def test_only_the_blocks_in_use_are_decoded_and_encoded(weights, use, monkeypatch):
    train([optimizer := ours.AdamW([Parameter(weights)], moments="8bit")], steps=2)
    twin, coded, codec = copy.deepcopy(optimizer), [], formats._Codec
    expected = USES[use](values := moment_of(twin).clone())
    moment_of(twin).copy_(values)
    with monkeypatch.context() as patch:
        patch.setattr(formats, "_Codec", lambda *x: coded.append(x[2]) or codec(*x))
        assert_equal(USES[use](moment_of(optimizer)), expected)
        optimizer.step()
    assert sum(coded) < weights.numel() / 2
    params_of(twin)[0].grad = params_of(optimizer)[0].grad
    twin.step()
    assert_equal(moment_of(optimizer), moment_of(twin))


@pytest.mark.parametrize("keywords", [{"moments": "8bit"}, {"offload": True}], ids=str)
def test_edits_add_up_unrounded(waits, weights, keywords):
    train([optimizer := ours.AdamW([Parameter(weights)], **keywords)], steps=1)
    values = (moment := moment_of(optimizer)).clone()
    for use in USES.values():
        for each in (moment, values):
            each[4:6, 9:30] += 0.001
        assert_equal(use(moment), use(values))
    assert_equal(moment, values)
    beyond = [torch.as_strided_copy(x[0], (9,), (900,), 7000) for x in (moment, values)]
    assert_equal(*beyond)


@pytest.mark.parametrize("index", [ROWS + 1, MASK[1:], (ROWS, COLUMNS[1:]), (ROWS,) * 3])
def test_an_index_that_does_not_fit_gets_pytorchs_error(weights, index):
    train([optimizer := ours.AdamW([Parameter(weights)], moments="8bit")], steps=1)
    before = moment_of(optimizer).clone()
    with pytest.raises(IndexError):
        moment_of(optimizer)[index] = 0
    assert_equal(moment_of(optimizer), before)


def resident_share(tensor):
    """Of the pages that this process has to itself, which the system's page of zeros is not."""
    first, count = tensor.data_ptr() // mmap.PAGESIZE, tensor.nbytes // mmap.PAGESIZE
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        pagemap.seek(8 * first)
        entries = (ctypes.c_uint64 * count).from_buffer_copy(pagemap.read(8 * count))
    return sum(entry >> 56 & 1 for entry in entries) / count


@pytest.mark.parametrize("keywords", [{"amsgrad": True}, {"moments": "8bit"}], ids=str)
def test_a_lazy_tables_state_takes_only_the_pages_in_use(keywords):
    def first_rows(table):
        values = torch.randn(200, 64, dtype=table.dtype)
        rows = torch.arange(200)[None]
        return torch.sparse_coo_tensor(rows, values, table.shape, check_invariants=True)

    def train_and_check():
        train([optimizer], steps=1, draw=first_rows)
        state = optimizer.state[table]
        for buffer in (backing_of(state[key]) for key in state.keys() - {"step"}):
            assert 0 < resident_share(buffer) < 0.03
        assert state["exp_avg"][:200].any(1).all() and not state["exp_avg"][200:].any()

    (table,) = parameters((20_000, 64), dtype=torch.bfloat16)
    optimizer = ours.AdamW([table], lazy=True, **keywords)
    train_and_check()
    optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    train_and_check()
    table.grad, table.data = None, table.data.repeat(2, 1)
    optimizer.resize_state(table)
    train_and_check()
    optimizer.param_groups[0].update(moments="bf16", amsgrad=True)
    train_and_check()
