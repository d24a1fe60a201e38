"""Runs the training programs, keeps their logs, and reads them."""

import re
import shlex
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from tables import Row
from workloads import Case

Words = list[str]  # a command without its seed; a program in Python ends with .py


@dataclass(frozen=True)
class Outcome:
    score: float
    losses: dict[int, float]  # in training, by epoch or step
    state_bytes: float  # for each parameter


def format_words(case: Case) -> Words:
    master = [] if case.dtype == "f32" else ["--master", case.master]
    return [*master, "--moments", case.moments]


def label(case: Case) -> str:
    return case.name.replace("f32,", "f32 weights,")


def log_name(words: Words, seed: int) -> str:
    return "-".join(word.lstrip("-") for word in [*words, "seed", str(seed)]) + ".txt"


def train(options: Namespace, words: Words, seed: int) -> str:
    program = [str(options.programs.absolute() / words[0])]
    if words[0].endswith(".py"):
        program = [options.torch_python, str(Path(__file__).with_name(words[0]))]
    # One thread, so that BLAS rounds alike whatever the number of cores and jobs.
    command = [*program, *words[1:], "--seed", str(seed), "--threads", "1"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        failure = f"{shlex.join(command)} ended with status {process.returncode}"
        raise ChildProcessError(f"{failure}\n{process.stderr.strip()}")
    return process.stdout


def read_outcome(output: str) -> Outcome:
    score = re.search(r"^(?:test accuracy|held-out loss): ([\d.]+)$", output, re.MULTILINE)
    losses = re.findall(r"^(?:epoch|step) (\d+)/\d+ +loss ([\d.]+)", output, re.MULTILINE)
    state_bytes = re.search(r"([\d.]+) bytes a parameter", output)
    if not (score and losses and state_bytes):
        wanted = "state bytes, losses, and test accuracy or held-out loss"
        raise ChildProcessError(f"expected {wanted} in:\n{output}")
    curve = {int(position): float(loss) for position, loss in losses}
    return Outcome(float(score[1]), curve, float(state_bytes[1]))


def run_each_seed(
    options: Namespace, commands: list[Words], seeds: range | None = None
) -> list[list[Outcome]]:
    def outcome_of(run: tuple[Words, int]) -> Outcome:
        log = options.output / log_name(*run)
        if not options.from_logs:
            log.write_text(train(options, *run))
        outcome = read_outcome(log.read_text())
        print(f"{' '.join(run[0])} --seed {run[1]}: {outcome.score:.4f}", file=sys.stderr)
        return outcome

    with ThreadPoolExecutor(options.jobs) as pool:
        seeds = range(options.seeds) if seeds is None else seeds
        outcomes = pool.map(outcome_of, [(words, seed) for words in commands for seed in seeds])
        return [[next(outcomes) for _ in seeds] for _ in commands]


def scores_against(scores: Mapping[str, list[float]], baseline: str) -> Iterator[Row]:
    """A mean loss may exceed the baseline's by as much as the baseline's seeds differ."""
    f32 = scores[baseline]
    for name, own in scores.items():
        excess = fmean(own) - fmean(f32)
        is_close = round(excess - (max(f32) - min(f32)), 9) <= 0
        yield {
            "run": name,
            "mean": f"{fmean(own):.4f}",
            "range": f"{min(own):.4f} to {max(own):.4f}",
            "from f32": "" if own is f32 else f"{excess:+.4f}",
            "target": "" if own is f32 else "met" if is_close else "MISSED",
        }
