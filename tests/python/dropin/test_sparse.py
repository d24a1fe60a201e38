import pytest
import torch
from torch.nn import Parameter

import liboptim.torch as ours
from twins import (
    Twins,
    assert_close,
    assert_equal,
    copies,
    format_of,
    parameters,
    params_of,
    sparse_rows,
    through_a_file,
    train,
)


def sparse_elements(param):
    return (torch.randn_like(param) * (torch.rand_like(param) < 0.3)).to_sparse()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("maximize", [False, True])
def test_sparse_adam_is_pytorchs(dtype, maximize):
    def tables():
        return [*parameters((20, 6), 9, dtype=dtype), Parameter(torch.randn(4, 8, dtype=dtype).t())]

    twins = Twins(tables, "SparseAdam", eps=0.01, maximize=maximize)
    for draw in (sparse_rows, sparse_elements, lambda p: torch.zeros_like(p).to_sparse(1)):
        twins.train(draw=draw)


def test_not_lazy_is_the_dense_step_for_either_kind_of_gradient():
    (table,) = parameters((20, 6))
    (dense,) = copies([table])
    optimizers = ours.AdamW([table], lazy=False), torch.optim.AdamW([dense])
    for draw in (sparse_rows, torch.randn_like, torch.randn_like, sparse_rows, sparse_rows):
        table.grad = draw(table)
        dense.grad = table.grad.to_dense()
        for optimizer in optimizers:
            optimizer.step()
    assert_close(table, dense)


@pytest.mark.parametrize(
    ("name", "draw"), [("Adam", sparse_rows), ("SparseAdam", torch.randn_like)]
)
def test_the_wrong_kind_of_gradient_gets_pytorchs_error(name, draw):
    twins = Twins(lambda: parameters((5, 2)), name)
    with pytest.raises(RuntimeError) as expected:
        train([twins.theirs], draw=draw)
    before = copies(params := twins.ours.param_groups[0]["params"])
    with pytest.raises(RuntimeError, match=str(expected.value)):
        train([twins.ours], draw=draw)
    assert_equal(params, before)


@pytest.mark.parametrize("width", [1, 10, 24])
@pytest.mark.parametrize(
    ("name", "keywords"), [("SparseAdam", {}), ("AdamW", {"lazy": True}), ("Adam", {"lazy": False})]
)
def test_rows_that_are_not_whole_8_bit_blocks_keep_f32_moments(width, name, keywords):
    def build(tables, moments):
        return getattr(ours, name)(tables, moments=moments, **keywords)

    narrow, wide = tables = parameters((5000, width), (5000, 16), dtype=torch.bfloat16)
    both = [build(tables, "8bit"), build(copies(tables), "f32")]
    train(both, draw=sparse_rows)
    assert [format_of(both[0].state[x]["exp_avg"]) for x in (narrow, wide)] == ["f32", "8bit"]
    saved, both[0] = through_a_file(both[0].state_dict()), build(tables, "8bit")
    both[0].load_state_dict(saved)
    both[0].load_master_weights(both[0].master_weights())
    train(both, draw=sparse_rows)
    assert_equal(*(each.master_weights()[0] for each in both))


def test_rows_may_lie_anyhow_from_step_to_step():
    twins = Twins(lambda: parameters((20, 6)), "SparseAdam")
    (mine,), (theirs,) = map(params_of, twins.both)
    usual = torch.arange(4)[None], torch.randn(4, 6)
    unusual = [
        (torch.arange(8)[None, ::2], usual[1]),
        (usual[0], torch.randn(6, 4).t()),
        (usual[0], torch.randn(6).expand(4, 6)),
        (usual[0][:, :0], usual[1][:0]),
        (usual[0][:, 1:], usual[1][1:]),
    ]
    for parts in (x for each in unusual for x in (usual, usual, each)):
        mine.grad = torch.sparse_coo_tensor(*parts, mine.shape, check_invariants=False)
        theirs.grad = mine.grad.clone()
        for optimizer in twins.both:
            optimizer.step()
        twins.check()
