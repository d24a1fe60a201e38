"""liboptim.AdamW over CuPy's and PyTorch's arrays on a GPU. `make gpu-check` runs it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from liboptim import AdamW, Rows

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

SETTINGS = {"lr": 0.1, "amsgrad": True, "max_grad_norm": 1, "moments": "8bit", "ema": 0.5}


@pytest.fixture(params=["cupy", "torch"])
def framework(request):
    """`side_stream()` is not ordered with the default one."""
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy")
        return SimpleNamespace(
            to_gpu=cupy.asarray,
            to_host=cupy.asnumpy,
            side_stream=lambda: cupy.cuda.Stream(non_blocking=True),
            stream=lambda: torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr),
        )
    return SimpleNamespace(
        to_gpu=lambda array: torch.from_numpy(array).cuda(),
        to_host=lambda tensor: tensor.cpu().numpy(),
        side_stream=lambda: torch.cuda.stream(torch.cuda.Stream()),
        stream=torch.cuda.current_stream,
    )


def drawn(seed):
    return np.random.default_rng(seed).standard_normal((300, 64), np.float32)


def test_a_run_has_the_cpus_bits_and_moves_there(framework, tmp_path):
    weights, expected, loaded = framework.to_gpu(drawn(0)), drawn(0), drawn(1)
    optimizer, on_cpu, resumed = (AdamW([x], **SETTINGS) for x in (weights, expected, loaded))
    for seed in range(1, 4):
        optimizer.step([framework.to_gpu(drawn(seed))])
        on_cpu.step([drawn(seed)])
    assert optimizer.report() == on_cpu.report()
    with optimizer.averaged_weights(), on_cpu.averaged_weights():
        assert_array_equal(framework.to_host(weights), expected)
    optimizer.save(tmp_path / "run")
    resumed.load(tmp_path / "run")
    for each in (on_cpu, resumed):
        each.step([drawn(4)])
    assert_array_equal(loaded, expected)


def test_listed_rows_have_the_cpus_bits(framework):
    weights, expected = framework.to_gpu(drawn(0)), drawn(0)
    rows = Rows(np.array([7, 299, 7]), drawn(1)[:3])
    AdamW([weights], lazy=True).step([Rows(*map(framework.to_gpu, rows))])
    AdamW([expected], lazy=True).step([rows])
    assert_array_equal(framework.to_host(weights), expected)


def test_a_step_is_ordered_with_a_busy_side_stream(framework):
    """Were the step early it would see the gradient's old sign, and were it late, zeros."""
    weights, grad, expected = framework.to_gpu(drawn(0)), framework.to_gpu(drawn(1)), drawn(0)
    optimizer, on_cpu = AdamW([weights], lr=0.1), AdamW([expected], lr=0.1)
    for seed in (1, 2, 3):  # the first loads the framework's kernels, which waits
        grad[:] = framework.to_gpu(-drawn(seed))
        torch.cuda.synchronize()
        with framework.side_stream():
            with torch.cuda.stream(framework.stream()):
                torch.cuda._sleep(200_000_000)  # cycles, so about a tenth of a second
            grad *= -1
            optimizer.step([grad])
            grad *= 0
            found = framework.to_host(weights)
        on_cpu.step([drawn(seed)])
        assert_array_equal(found, expected)


def test_a_gradient_on_the_host_is_named(framework):
    with pytest.raises(ValueError, match="'w' is on cpu:0, but the optimizer is on cuda:0"):
        AdamW({"w": framework.to_gpu(drawn(0))}).step({"w": drawn(1)})
