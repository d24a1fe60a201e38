"""Runs an example, and reads its results from what it prints."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from convergence_studies import Formats, Study


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    score: float
    losses: dict[int, float]  # in training, by epoch or step
    state_bytes: float  # for each parameter


# The outcome of each seed.
Results = dict[Formats, list[Outcome]]


def read_outcome(study: Study, output: str) -> Outcome:
    score = re.search(rf"^{study.metric.name}: ([\d.]+)$", output, re.MULTILINE)
    losses = re.findall(rf"^{study.progress_unit} (\d+)/\d+ +loss ([\d.]+)", output, re.MULTILINE)
    state_bytes = re.search(r"([\d.]+) bytes a parameter", output)
    if not (score and losses and state_bytes):
        raise RunError(f"expected bytes a parameter, losses and {study.metric.name} in:\n{output}")
    curve = {int(position): float(loss) for position, loss in losses}
    return Outcome(float(score[1]), curve, float(state_bytes[1]))


@dataclass(frozen=True)
class Run:
    study: Study
    formats: Formats
    seed: int

    @property
    def command(self) -> list[str]:
        return [*self.study.command, *self.formats.options, "--seed", str(self.seed)]

    @property
    def log_name(self) -> str:
        return "-".join(word.lstrip("-") for word in self.command) + ".txt"

    def train(self, programs: Path) -> str:
        program, *options = self.command
        # One thread, so that BLAS rounds alike whatever the number of cores and jobs.
        command = [str(programs.absolute() / program), *options, "--threads", "1"]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode != 0:
            failure = f"{shlex.join(command)} ended with status {process.returncode}"
            raise RunError(f"{failure}\n{process.stderr.strip()}")
        return process.stdout
