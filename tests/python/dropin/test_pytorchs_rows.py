"""The rows that the installed PyTorch tests its own Adam, AdamW and SparseAdam with."""

import copy

import pytest
import torch
from torch.testing._internal.common_optimizers import (
    OptimizerErrorEnum,
    _get_optim_inputs_including_global_cliquey_kwargs,
    optim_db,
)

import liboptim.torch as ours
from twins import copies, give_gradients, parameters, params_of, sparse_rows

INFOS = [info for info in optim_db if info.name in ("Adam", "AdamW", "SparseAdam")]
DTYPES = [torch.float32, torch.float64, torch.complex64]


def test_the_rows_are_found():
    assert len(INFOS) == 3


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.name)
def test_every_configuration_steps_saves_and_loads_as_pytorchs(info, dtype):
    rows = _get_optim_inputs_including_global_cliquey_kwargs("cpu", dtype, info)
    draw = sparse_rows if info.only_supports_sparse_grads else torch.randn_like
    # PyTorch itself has no complex SparseAdam or fused step.
    if dtype.is_complex and info.only_supports_sparse_grads:
        with pytest.raises(ValueError, match="complex"):
            ours.SparseAdam(parameters(3, dtype=dtype))
        return
    rows = [row for row in rows if not (dtype.is_complex and row.kwargs.get("fused"))]
    assert len(rows) >= 3
    for row in rows:
        params = parameters((9, 4), 5, dtype=dtype)
        pair = [
            kind(copies(params), **copy.deepcopy(row.kwargs))
            for kind in (getattr(ours, info.name), info.optim_cls)
        ]
        for step in range(6):
            if step == 3:
                saved = [copy.deepcopy(optimizer.state_dict()) for optimizer in pair]
                for optimizer, others in zip(pair, reversed(saved), strict=True):
                    optimizer.load_state_dict(others)
            give_gradients(*map(params_of, pair), draw=draw)
            for optimizer in pair:
                with torch.no_grad():
                    step_without_autograd(optimizer)
        mine, theirs = ((params_of(each), each.state_dict()["state"]) for each in pair)
        torch.testing.assert_close(
            mine, theirs, rtol=1e-5, atol=1e-6, msg=lambda x, r=row: f"{r.desc}: {x}"
        )


def step_without_autograd(optimizer):
    """A differentiable step may not change a leaf that requires a gradient."""
    for param in params_of(optimizer):
        param.requires_grad_(False)
    optimizer.step()


@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.name)
def test_every_error_is_pytorchs(info):
    rows = info.optim_error_inputs_func(device="cpu", dtype=torch.float32)
    assert len(rows) >= 3
    for row in rows:
        given, kind = row.optimizer_error_input, getattr(ours, info.name)
        expect = pytest.warns if issubclass(row.error_type, Warning) else pytest.raises
        params = given.params if given.params is not None else parameters(3)
        with expect(row.error_type, match=row.error_regex):
            optimizer = kind(params, **given.kwargs)
            if row.error_on == OptimizerErrorEnum.STEP_ERROR:
                optimizer.step()
