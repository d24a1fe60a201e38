"""liboptim.Adam and AdamW over NumPy's and PyTorch's arrays."""

import copy
import gc
import pickle
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import liboptim
import liboptim.torch
from liboptim import Adam, AdamW, OptimError, Rows
from liboptim._library import packaged_library

SHAPES = [(128, 64), (7,), (), (0, 3), (1,) * 9]


def drawn(seed, dtype=torch.float32, shapes=SHAPES):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def step_in_pytorch(optimizer, params, grads):
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    optimizer.step()


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def test_importing_needs_no_framework_and_loads_no_openmp():
    """PyTorch, which may come later, must be the one to choose the OpenMP runtime."""
    script = (
        "import sys, liboptim; print(liboptim.__version__, *sys.modules, *open('/proc/self/maps'))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split()[0] == packaged_library().version
    assert not {"numpy", "torch", "paddle"} & {*output.split()} and "libgomp" not in output


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"amsgrad": True, "weight_decay": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "maximize": True},
    ],
)
def test_numpy_follows_pytorchs_own_optimizer(name, settings):
    params, arrays = drawn(0, torch.float64), [x.numpy() for x in drawn(0, torch.float64)]
    theirs = getattr(torch.optim, name)(params, **settings)
    ours = getattr(liboptim, name)(arrays, **settings)
    for step in range(30):
        step_in_pytorch(theirs, params, grads := drawn(step + 1, torch.float64))
        ours.step([grad.numpy() for grad in grads])
    for array, param in zip(arrays, params, strict=True):
        assert_allclose(array, param.numpy(), rtol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (torch.float32, {"max_grad_norm": 0.5, "cautious_decay": True, "weight_decay": 0.3}),
        (torch.float32, {"max_tensor_norm": 2.0, "max_norm_ratio": 1.01, "norm_decay": 0.5}),
        (torch.float32, {"ema": 0.9, "offload": True}),
        (torch.float16, {}),
        (torch.bfloat16, {}),
        (torch.bfloat16, {"master": "none"}),
        (torch.bfloat16, {"master": "f32"}),
    ],
)
def test_the_keywords_give_the_drop_ins_bits(dtype, settings):
    params, tensors = drawn(0, dtype), drawn(0, dtype)
    theirs, ours = liboptim.torch.AdamW(params, **settings), AdamW(tensors, **settings)
    for step in range(8):
        ours.step(drawn(step + 1, dtype))
        step_in_pytorch(theirs, params, drawn(step + 1, dtype))
    if "ema" in settings:
        with ours.averaged_weights(), theirs.averaged_weights():
            torch.testing.assert_close(tensors, params, rtol=0, atol=0)
            averaged = tensors[0].clone()
        assert not averaged.equal(tensors[0])
    torch.testing.assert_close(tensors, params, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("moments", "bits"), [("bf16", (16, 16)), ("8bit", (8.5, 8.5)), (("4bit", "8bit"), (4.5, 8.5))]
)
def test_compact_moments_take_their_bytes_and_stay_close(moments, bits):
    def run(**settings):
        optimizer = Adam([weights := np.zeros(8192, np.float32)], **settings)
        for step in range(20):
            optimizer.step([drawn(step, shapes=[8192])[0] + 2])
        return weights, optimizer.memory()

    (exact, _), (weights, memory) = run(), run(moments=moments)
    assert (memory["moment1"], memory["moment2"]) == (1024 * bits[0], 1024 * bits[1])
    assert memory["moment2_max"] == 0 and 0 < np.linalg.norm(
        weights - exact
    ) < 0.1 * np.linalg.norm(exact)
    assert_array_equal(run(moments=moments)[0], weights)
    assert (run(moments=moments, seed=1)[0] != weights).any()


def test_groups_have_their_own_settings_which_can_change():
    a, b, c = ones(2), ones(2), ones(2)
    optimizer = Adam([{"params": {"a": a}}, {"params": [b, c], "lr": 0.25}], lr=0.5, betas=(0, 0))
    optimizer.step({"a": ones(2), 2: ones(2)})
    assert [*map(optimizer.step_count, ["a", 1, 2])] == [1, 0, 1]
    optimizer.lr_multiplier = 0.5
    optimizer.configure(1, lr=1.0, amsgrad=True)
    optimizer.step(iter([ones(2), ones(2), None]))
    assert_allclose([a[0], b[0], c[0]], [0.25, 0.5, 0.75])
    assert optimizer.memory()["moment2_max"] == 16
    optimizer.configure(amsgrad=False, eps=0.5)
    assert optimizer.memory()["moment2_max"] == 0
    assert [(x["lr"], x["eps"]) for x in map(optimizer.settings, (0, 1))] == [(0.5, 0.5), (1, 0.5)]
    assert Adam([ones(1)], **optimizer.settings(1)).settings() == optimizer.settings(1)
    optimizer.configure(0, **optimizer.settings(1))
    assert optimizer.settings(0) == optimizer.settings(1)


def test_a_refused_setting_changes_no_group():
    groups = [{"params": [ones(2)]}, {"params": [ones(2)], "decoupled_weight_decay": False}]
    optimizer = AdamW(groups)
    before = optimizer.settings(0)
    for error, words, settings in [
        (OptimError, "cautious_decay", {"cautious_decay": True}),
        (OptimError, "lr is -1", {"lr": -1}),
        (ValueError, "moments cannot change", {"moments": "8bit"}),
        (ValueError, "Invalid ema", {"ema": 2}),
        (TypeError, "no setting 'learning_rate'", {"learning_rate": 1}),
    ]:
        with pytest.raises(error, match=words):
            optimizer.configure(**settings)
    with pytest.raises(AttributeError, match=r"configure\(lr="):
        optimizer.lr = 0.1
    assert optimizer.settings(0) == before


def test_the_report_tells_of_clipping_and_of_a_skipped_step():
    optimizer = Adam([weights := ones(4)], max_grad_norm=0.5)
    optimizer.step([ones(4)])
    assert optimizer.report() == (2, pytest.approx(0.25), False, 1, 0, 0)
    before = weights.copy()
    optimizer.step([ones(4) * np.float32("nan")])
    assert optimizer.report().skipped and optimizer.step_count(0) == 1
    assert_array_equal(weights, before)


@pytest.mark.parametrize("lazy", [False, True, "per_row"])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_sparse_rows_give_the_drop_ins_bits(lazy, index_type):
    (param,), table = drawn(0, shapes=[(9, 2, 3)]), drawn(0, shapes=[(9, 2, 3)])[0].numpy()
    theirs, ours = liboptim.torch.AdamW([param], lazy=lazy), AdamW({"table": table}, lazy=lazy)
    for step, rows in enumerate([[4, 1, 4], [], [8, 1]]):
        values, indices = drawn(step, shapes=[(len(rows), 2, 3)])[0], np.array(rows, index_type)
        ours.step({"table": Rows(indices, values.numpy())})
        grad = torch.sparse_coo_tensor(indices[None], values, param.shape, check_invariants=True)
        step_in_pytorch(theirs, [param], [grad])
    assert_array_equal(table, param.numpy())
    for error, words, rows in [
        (OptimError, "table.*9", Rows(np.array([9]), ones(1, 2, 3))),
        (TypeError, "indices for 'table' must hold int32", Rows(ones(1), ones(1, 2, 3))),
        (ValueError, r"'table' has the shape \(2, 2, 3\)", Rows(np.array([0]), ones(2, 2, 3))),
    ]:
        with pytest.raises(error, match=words):
            ours.step([rows])
    assert_array_equal(table, param.numpy())


def test_held_gradients_are_summed():
    held, plain, other = ones(4), ones(4), ones(4)
    optimizer = Adam([{"params": {"w": held}, "gradients": "f32"}, {"params": {"b": other}}], eps=1)
    for _ in range(3):
        optimizer.accumulate({"w": ones(4)})
    with pytest.raises(ValueError, match="'w' is held"):
        optimizer.step({"w": ones(4)})
    with pytest.raises(ValueError, match="'b' is not held"):
        optimizer.accumulate([ones(4), ones(4)])
    optimizer.step({"b": 3 * ones(4)})
    Adam([plain], eps=1).step([3 * ones(4)])
    assert plain[0] < 1
    assert_array_equal([held, other], [plain, plain])


def test_gradients_may_be_read_only_or_of_the_type_that_grad_dtype_names():
    (grad := ones(3)).flags.writeable = False
    Adam([weights := ones(3, dtype=np.float16)], lr=0.5, grad_dtype="f32").step([grad])
    assert_array_equal(weights, 0.5)


def read_only(array):
    array.flags.writeable = False
    return array


UNFIT = [
    (ones(2, 6)[:, ::2], ValueError, "has gaps"),
    (ones(3, 2).T, ValueError, "has gaps or is transposed"),
    (torch.ones(1, 3).expand(2, 3), ValueError, "has gaps"),
    (ones(2, 3, dtype=np.int32), TypeError, "holds no f64"),
    (ones(2, 3, dtype=">f4"), ValueError, "cannot be shared"),
    (torch.ones(2, 3).to_sparse(), ValueError, "is not a dense array.*Rows"),
    (torch.ones(2, 3, device="meta"), ValueError, r"cannot be shared[^\n]*\Z"),
    (torch._neg_view(torch.ones(2, 3)), ValueError, "is a negated view"),
    ([[1.0] * 3] * 2, TypeError, "is of <class 'list'>"),
]


@pytest.mark.parametrize(
    ("array", "error", "words"), [*UNFIT, (read_only(ones(2, 3)), ValueError, "is read-only")]
)
def test_an_unfit_array_is_named(array, error, words):
    with pytest.raises(error, match=f"the array 'b' {words}"):
        Adam({"a": ones(1), "b": array})


@pytest.mark.parametrize(
    ("gradient", "error", "words"),
    [
        *UNFIT,
        (ones(2, 3, dtype=np.float64), TypeError, "holds f64, but must hold f32"),
        (ones(3, 2), ValueError, r"has the shape \(3, 2\), but must have \(2, 3\)"),
        (Rows(np.array([0]), ones(1, 3)), ValueError, "lists rows.*lazy="),
    ],
)
def test_an_unfit_gradient_is_named_and_nothing_changes(gradient, error, words):
    optimizer = Adam({"a": (first := ones(1)), "b": ones(2, 3)})
    with pytest.raises(error, match=f"the gradient of 'b' {words}"):
        optimizer.step([ones(1), gradient])
    optimizer.step({"b": ones(2, 3)})
    assert (first[0], optimizer.step_count("a"), optimizer.step_count("b")) == (1, 0, 1)


def test_other_mistakes_are_refused():
    array, optimizer = ones(2, 2), Adam([ones(2), ones(2)])
    for error, words, mistake in [
        (TypeError, "in a list or a dict", lambda: Adam(array)),
        (ValueError, "no arrays", lambda: Adam([])),
        (OptimError, "OVERLAP", lambda: Adam([array, array[1]])),
        (ValueError, "name 'a'", lambda: Adam([{"params": {"a": ones(1)}}] * 2)),
        (TypeError, "'params'", lambda: Adam([{"lr": 1}])),
        (TypeError, "no setting 'beta1'", lambda: Adam([array], beta1=0.5)),
        (ValueError, "Invalid moments", lambda: Adam([array], moments="2bit")),
        (ValueError, "Invalid threads", lambda: Adam([array], threads=0)),
        (ValueError, "all arrays", lambda: Adam([{"params": [array], "max_grad_norm": 1}])),
        (TypeError, "in a list or a dict", lambda: optimizer.step(array)),
        (TypeError, "needs the gradients", optimizer.step),
        (TypeError, r"save\(\) it", lambda: pickle.dumps(optimizer)),
        (TypeError, r"save\(\) it", lambda: copy.copy(optimizer)),
        (ValueError, "is an attribute", lambda: optimizer.configure(max_grad_norm=1)),
        (ValueError, "2 arrays, but 1 gradients", lambda: optimizer.step([ones(2)])),
        (KeyError, "no array 'x'", lambda: optimizer.step({"x": ones(2)})),
    ]:
        with pytest.raises(error, match=words):
            mistake()


def test_an_array_lives_as_long_as_the_optimizer_and_a_gradient_only_for_its_step():
    weights, grad = ones(2**18), ones(2**18)
    optimizer, references = Adam([weights]), [weakref.ref(weights), weakref.ref(grad)]
    optimizer.step([grad])
    del weights, grad
    gc.collect()
    assert references[1]() is None
    optimizer.step([None])
    optimizer.step([ones(2**18)])
    assert_allclose(references[0](), 0.998)
    del optimizer
    assert references[0]() is None


def test_an_array_is_followed_when_its_memory_moves(tmp_path):
    optimizer = Adam({"w": (tensor := torch.ones(2**18))}, lr=0.25)
    old = tensor.data
    tensor.data = old.clone()
    optimizer.step([torch.ones(2**18)])
    tensor.share_memory_()
    optimizer.save(tmp_path / "run")
    tensor.data = torch.zeros(2**18)
    optimizer.load(tmp_path / "run")
    assert (old == 1).all() and torch.allclose(tensor, torch.tensor(0.75))

    for data, words in [
        (torch._neg_view(tensor.data), "is a negated view"),
        (torch.ones(3), "has 3 elements"),
        (old.half(), "holds f16"),
    ]:
        tensor.data = data
        with pytest.raises((TypeError, ValueError), match=f"'w' {words}"):
            optimizer.step([data.clone()])


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("role", ["array", "gradient of"])
def test_a_tensor_whose_storage_was_freed_is_refused(role, offset):
    tensors = {each: torch.ones(2000)[offset:][:1000] for each in ("array", "gradient of")}
    optimizer = Adam([tensors["array"]])
    tensors[role].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=f"the {role} '0' (has no memory|.*storage of size 0)"):
        optimizer.step([tensors["gradient of"]])


def test_autograd_refuses_a_graph_from_before_the_weights_changed(tmp_path):
    stepped, other = (torch.ones(2, requires_grad=True) for _ in range(2))
    optimizer = Adam([stepped, other], ema=0.5)
    optimizer.save(tmp_path / "run")
    valid = other.square().sum()
    optimizer.step([ones(2), None])
    valid.backward()
    for write in [
        lambda: optimizer.step([ones(2), None]),
        lambda: optimizer.load(tmp_path / "run"),
        lambda: optimizer.averaged_weights().__enter__(),
    ]:
        stale = stepped.square().sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            stale.backward()


def test_named_parameters_and_numpys_scalars_serve():
    model = torch.nn.Linear(2, 1)
    optimizer = Adam(model.named_parameters(), ema=np.float32(0.5))
    optimizer.step({"bias": ones(1)})
    assert (optimizer.step_count("weight"), optimizer.step_count("bias")) == (0, 1)
    assert optimizer.settings()["ema"] == 0.5
    scalars = [np.array((-1.0) ** i) for i in range(8)]
    Adam(scalars, lr=0.25, eps=0).step([-2 * x for x in scalars])
    assert_allclose(scalars, [1.25, -1.25] * 4)


def averaging():
    optimizer = Adam([tensor := torch.ones(4)], lr=0.25, betas=(0, 0), eps=0, ema=0.5)
    optimizer.step([ones(4)])
    optimizer.step([ones(4)])
    with optimizer.averaged_weights():
        average = tensor[0].item()
    assert tensor[0] == 0.5 < average < 1
    return optimizer, tensor, average


def test_the_averages_stay_for_the_whole_block(tmp_path):
    optimizer, tensor, average = averaging()
    optimizer.save(path := tmp_path / "run")
    with optimizer.averaged_weights():
        for call in [
            lambda: optimizer.step([ones(4)]),
            lambda: optimizer.save(path),
            lambda: optimizer.load(path),
            lambda: optimizer.averaged_weights().__enter__(),
        ]:
            with pytest.raises(RuntimeError, match=r"within averaged_weights\(\)"):
                call()
            assert (tensor == average).all()
    assert (tensor == 0.5).all()


def test_the_trained_weights_follow_a_tensor_that_moves_within_the_block():
    optimizer, tensor, average = averaging()
    with optimizer.averaged_weights():
        old = tensor.data
        tensor.data = old.clone()
    assert (tensor == 0.5).all() and (old == average).all()


def test_the_trained_weights_wait_for_a_tensor_that_was_converted_within_the_block():
    optimizer, tensor, _ = averaging()
    with pytest.raises(TypeError, match=r"holds f16.*still hold"), optimizer.averaged_weights():
        tensor.data = tensor.half()
    tensor.data = tensor.float()
    optimizer.step([ones(4)])
    assert (tensor == 0.25).all()


def test_an_array_that_has_become_read_only_is_not_written():
    optimizer = Adam([weights := ones(2)])
    read_only(weights)
    with pytest.raises(ValueError, match="'0' is read-only"):
        optimizer.step([ones(2)])


def test_a_lender_from_before_versions_serves():
    class Older:
        def __dlpack__(self, stream=None):
            return weights.__dlpack__()

    weights = ones(2)
    Adam([Older()], lr=0.5).step([ones(2)])
    assert_allclose(weights, 0.5, rtol=1e-5)


def test_memory_that_only_a_loan_holds_lasts_for_the_step():
    class Computed:
        def __dlpack__(self, **keywords):
            return ones(2**20).__dlpack__(**keywords)

    Adam([weights := ones(2**20)], lr=0.5).step([Computed()])
    assert_allclose(weights, 0.5, rtol=1e-5)


def test_threads_that_share_an_optimizer_take_turns():
    def train():
        for _ in range(50):
            optimizer.step([ones(2**14)])

    optimizer = Adam([weights := ones(2**14)], betas=(0, 0), lr=2**-10, threads=1)
    threads = [threading.Thread(target=train) for _ in range(4)]
    for method in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            method(thread)
    assert_array_equal(weights, 1 - 200 * 2**-10)
