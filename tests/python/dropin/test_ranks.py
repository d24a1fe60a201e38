import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def output_of(script, ranks, folder):
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    result = subprocess.run(
        [*torchrun, *loopback, Path(__file__).with_name(script), folder],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_ddp_zero_fsdp_and_a_sharded_scaler_on_two_ranks(tmp_path):
    output = output_of("ranks.py", 2, tmp_path)
    for client in ("ddp", "zero", "fsdp2", "fsdp1", "fsdp1_compact", "collectives", "scaler"):
        assert output.count(f"{client} passed") == 2
    for client in ("ddp_in_backward", "odd_times", "fsdp2_in_backward", "clips_whole_tensors"):
        assert output.count(f"{client} passed") == 2
    for client in ("waits_for_aliases", "lost_effects_are_errors"):
        assert output.count(f"{client} passed") == 2
    assert output.count("held_gradients passed") == 3 * 2


@pytest.mark.parametrize("ranks", [1, pytest.param(4, marks=pytest.mark.release)])
def test_every_format_under_fsdp2_and_hsdp(tmp_path, ranks):
    assert output_of("sharded_formats.py", ranks, tmp_path).count("7 passed") == ranks


@pytest.mark.release
def test_attach_under_the_trainers_fsdp2(tmp_path):
    output = output_of("sharded_trainer.py", 2, tmp_path)
    for client in ("like_stock", "in_backward", "resumes", "averages"):
        assert output.count(f"{client} passed") == 2
