"""Trains both examples in each compact format and in f32, and compares what they learn.

Exits with 1 if a run fails, and with 3 if a format misses its target.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from convergence_plot import plot
from convergence_runs import Outcome, Results, Run, RunError, read_outcome
from convergence_studies import STUDIES, Study
from convergence_table import misses, table

TARGET_MISSED = 3


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--programs", type=Path, default="build", help="folder of the built examples")
    add("--output", type=Path, default="build/convergence", help="folder for the logs and the plot")
    add("--jobs", type=positive, default=1, help="runs at a time, each on one thread")
    add("--seeds", type=positive, default=3, help="runs of each format")
    add("--from-logs", action="store_true", help="judge and plot the last runs, without training")
    return parser.parse_args()


def outcome_of(run: Run, options: argparse.Namespace) -> Outcome:
    log = options.output / run.log_name
    if not options.from_logs:
        log.write_text(run.train(options.programs))
    return read_outcome(run.study, log.read_text())


def gather(options: argparse.Namespace) -> dict[Study, Results]:
    runs = [
        Run(study, formats, seed)
        for study in STUDIES
        for formats in study.formats
        for seed in range(options.seeds)
    ]
    studies: dict[Study, Results] = {study: {} for study in STUDIES}
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(lambda run: outcome_of(run, options), runs)
        for done, (run, outcome) in enumerate(zip(runs, outcomes, strict=True), 1):
            studies[run.study].setdefault(run.formats, []).append(outcome)
            progress = f"{done}/{len(runs)} {' '.join(run.command)}: {outcome.score:.4f}"
            print(progress, file=sys.stderr)
    return studies


def main() -> int:
    options = parse_options()
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        studies = gather(options)
    except (RunError, OSError) as error:
        sys.exit(f"error: {error}")
    for study, results in studies.items():
        print(table(study, results), end="\n\n")
    picture = options.output / "convergence.png"
    plot(studies, picture)
    print(f"The loss curves are in {picture}")
    missed = any(misses(study.metric, results) for study, results in studies.items())
    return TARGET_MISSED if missed else 0


if __name__ == "__main__":
    sys.exit(main())
