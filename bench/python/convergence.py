"""`make bench-convergence`: what the examples learn in each compact format, against f32."""

import re
import shlex
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from tables import Row, print_table
from targets import TARGET_MISSED
from workloads import COMPACT, F32, Case

ALL_FORMATS = (F32, *COMPACT, Case(moments="8bit"))
EIGHT_BIT = [case for case in ALL_FORMATS if case.moments == "8bit"]


@dataclass(frozen=True)
class Study:
    title: str
    command: str
    formats: tuple[Case, ...] = ALL_FORMATS
    progress_unit: str = "epoch"
    metric: str = "test accuracy"  # as the example prints it
    tolerance: float = 0.003  # of the mean over the seeds, from that of f32
    is_relative: bool = False

    def show(self, difference: float, sign: str = "+") -> str:
        return format(difference, sign + (".2%" if self.is_relative else ".4f"))

    def words(self, case: Case, seed: int) -> list[str]:
        master = [] if case.master == "none" else ["--master", case.master]
        return [*self.command.split(), *master, "--moments", case.moments, "--seed", str(seed)]


STUDIES = (
    Study("Fashion-MNIST with AMSGrad", "fashion_mnist"),
    # AMSGrad keeps v in bf16, so only runs without it try an 8-bit v.
    Study("Fashion-MNIST without AMSGrad", "fashion_mnist --no-amsgrad", (F32, *EIGHT_BIT)),
    Study("Language model", "language_model", ALL_FORMATS, "step", "held-out loss", 0.01, True),
)


@dataclass(frozen=True)
class Outcome:
    score: float
    losses: dict[int, float]  # in training, by epoch or step
    state_bytes: float  # for each parameter


Results = dict[Case, list[Outcome]]  # the outcome of each seed


def label(case: Case) -> str:
    return case.name.replace("f32,", "f32 weights,")


def log_name(words: list[str]) -> str:
    return "-".join(word.lstrip("-") for word in words) + ".txt"


def train(programs: Path, words: list[str]) -> str:
    # One thread, so that BLAS rounds alike whatever the number of cores and jobs.
    command = [str(programs.absolute() / words[0]), *words[1:], "--threads", "1"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        failure = f"{shlex.join(command)} ended with status {process.returncode}"
        raise ChildProcessError(f"{failure}\n{process.stderr.strip()}")
    return process.stdout


def read_outcome(study: Study, output: str) -> Outcome:
    score = re.search(rf"^{study.metric}: ([\d.]+)$", output, re.MULTILINE)
    losses = re.findall(rf"^{study.progress_unit} (\d+)/\d+ +loss ([\d.]+)", output, re.MULTILINE)
    state_bytes = re.search(r"([\d.]+) bytes a parameter", output)
    if not (score and losses and state_bytes):
        raise ChildProcessError(f"expected state bytes, losses and {study.metric} in:\n{output}")
    curve = {int(position): float(loss) for position, loss in losses}
    return Outcome(float(score[1]), curve, float(state_bytes[1]))


def gather(options: Namespace) -> dict[Study, Results]:
    def outcome_of(study: Study, case: Case, seed: int) -> Outcome:
        log = options.output / log_name(study.words(case, seed))
        if not options.from_logs:
            log.write_text(train(options.programs, study.words(case, seed)))
        return read_outcome(study, log.read_text())

    runs = [(x, case, seed) for x in STUDIES for case in x.formats for seed in range(options.seeds)]
    studies: dict[Study, Results] = {study: {} for study in STUDIES}
    with ThreadPoolExecutor(options.jobs) as pool:
        for done, outcome in enumerate(pool.map(lambda run: outcome_of(*run), runs)):
            study, case, seed = runs[done]
            studies[study].setdefault(case, []).append(outcome)
            command = " ".join(study.words(case, seed))
            print(f"{done + 1}/{len(runs)} {command}: {outcome.score:.4f}", file=sys.stderr)
    return studies


def verdict_rows(study: Study, results: Results) -> Iterator[Row]:
    reference = fmean(outcome.score for outcome in results[F32])
    for case, outcomes in results.items():
        mean = fmean(scores := [outcome.score for outcome in outcomes])
        difference = mean / reference - 1 if study.is_relative else mean - reference
        # Rounded, so that binary fractions do not decide a difference of exactly the tolerance.
        met = round(abs(difference), 9) <= study.tolerance
        yield {
            "formats": label(case),
            "state bytes": outcomes[0].state_bytes,
            "mean": f"{mean:.4f}",
            "range": f"{min(scores):.4f} to {max(scores):.4f}",
            "from f32": "" if case == F32 else study.show(difference),
            "target": "" if case == F32 else "met" if met else "MISSED",
        }


def main(options: Namespace) -> int:
    from plots import convergence_figure  # all else works without matplotlib

    try:
        options.output.mkdir(parents=True, exist_ok=True)
        studies = gather(options)
    except OSError as error:
        sys.exit(f"error: {error}")
    tables = {study: list(verdict_rows(study, results)) for study, results in studies.items()}
    for study, rows in tables.items():
        limit = study.show(study.tolerance, sign="")
        print_table(f"{study.title}: {study.metric}, to be within {limit} of f32", rows)
    losses = {
        (study.title, study.progress_unit): {label(x): [y.losses for y in runs[x]] for x in runs}
        for study, runs in studies.items()
    }
    convergence_figure(losses).savefig(picture := options.output / "convergence.png")
    print(f"\nThe loss curves are in {picture}")
    missed = any(row["target"] == "MISSED" for rows in tables.values() for row in rows)
    return TARGET_MISSED if missed else 0
