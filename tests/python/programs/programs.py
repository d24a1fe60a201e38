"""Runs the programs in the folder that OPTIM_PROGRAMS names."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
VERDICTS = {0: "parity", 1: "mismatch", 3: "inconclusive"}


def run(program, *arguments):
    path = Path(os.environ.get("OPTIM_PROGRAMS", ROOT / "build"), program)
    return subprocess.run([path, *map(str, arguments)], capture_output=True, text=True, check=False)


def refusal(program, *arguments):
    ended = run(program, *arguments)
    assert (ended.returncode, ended.stdout) == (2, "")
    return ended.stderr


def replay(path, *options):
    ended = run("optim-parity", "--json", *options, path)
    assert ended.returncode in VERDICTS, ended.stderr
    outcome = json.loads(ended.stdout)
    assert outcome["verdict"] == VERDICTS[ended.returncode]
    assert outcome["parity"] == (ended.returncode == 0)
    return outcome


def assert_no_mismatch(path):
    """For PyTorch's 16-bit state, which is too coarse to confirm a decay."""
    outcome = replay(path)
    assert outcome["verdict"] != "mismatch", outcome["results"]
    return outcome


def assert_parity(path):
    outcome = replay(path)
    bad = [row for row in outcome["results"] if row["first_bad_step"]]
    assert outcome["parity"], bad or outcome["blind_spots"]
    assert {"weights", "exp_avg", "exp_avg_sq"} <= {row["buffer"] for row in outcome["results"]}
    return outcome
