"""Races liboptim on the CPU against PyTorch's fastest way to do the same job.

Exits with 1 if the contenders disagree. A missed target is only reported.
"""

import argparse
import json
import sys
from pathlib import Path

import torch

from dense_races import race_bf16_pipeline, race_clipping, race_formats
from devices import open_cpu
from dropin_races import race_dropin
from liboptim import OptimError
from liboptim._native import Library
from settings import Settings
from sparse_races import race_sparse_adam, race_table_sizes
from tables import Row, print_table
from workloads import tensor_sizes

SECTIONS = {
    "clip": race_clipping,
    "bf16": race_bf16_pipeline,
    "sparse": race_sparse_adam,
    "table-size": race_table_sizes,
    "formats": race_formats,
    "drop-in": race_dropin,
}

TARGETS_CAPTION = """\
targets: medians of the ratios within each round, against the fastest rival. at_least is of speed
and at_most of time. x_usual is the speed over the first rival of a race, which is the usual way."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--library", type=Path, default=Path("build/liboptim.so"), help="the library to time")
    add("--sections", default=",".join(SECTIONS), help="any of these")
    add("--workload", default="gpt2", help="or resnet50, mlp or TENSORSxELEMENTS")
    add("--table-rows", type=int, default=1_000_000, help="of the embedding table")
    add("--threads", type=int, default=torch.get_num_threads(), help="for every contender")
    add("--rounds", type=int, default=7, help="samples of each; five times as many when sparse")
    add("--no-compile", action="store_true", help="leave out torch.compile, which needs C++")
    add("--json", action="store_true", help="print JSON rather than tables")
    options = parser.parse_args()
    options.sections = options.sections.split(",")
    for section in options.sections:
        if section not in SECTIONS:
            parser.error(f"no section '{section}': there are {', '.join(SECTIONS)}")
    try:
        tensor_sizes(options.workload)
    except ValueError as error:
        parser.error(str(error))
    if options.rounds < 2:
        parser.error("--rounds must be at least 2, for there to be a spread")
    if min(options.table_rows, options.threads) < 1:
        parser.error("--table-rows and --threads must be at least 1")
    if not options.library.is_file():
        parser.error(f"there is no {options.library}: run make, or give --library")
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    settings = Settings(
        Library(options.library),
        open_cpu(),
        options.rounds,
        options.workload,
        options.table_rows,
        compile=not options.no_compile,
    )
    facts = {"torch": torch.__version__, "threads": options.threads, "rounds": options.rounds}
    if not options.json:
        print(*(f"{name:<14} {value}" for name, value in facts.items()), sep="\n", flush=True)

    timings: list[Row] = []
    targets: list[Row] = []
    for section in options.sections:
        outcomes = list(SECTIONS[section](settings))
        rows = [row for outcome in outcomes for row in outcome.timing_rows()]
        timings += rows
        targets += [row for outcome in outcomes for row in outcome.verdict_rows()]
        if not options.json:
            print_table(f"{section}: medians; the spread is the interquartile range", rows)
    if options.json:
        print(json.dumps(facts | {"timings": timings, "targets": targets}, indent=2))
    else:
        print_table(TARGETS_CAPTION, targets)


if __name__ == "__main__":
    try:
        main()
    except OptimError as error:
        sys.exit(str(error))
