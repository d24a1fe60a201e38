"""Times liboptim on a GPU, from C and through the drop-in, beside PyTorch and a plain copy.

Exits with 1 if the optimizers disagree, and with 3 if a GPU misses a target.
"""

import argparse
import gc
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from devices import open_cpu, open_cuda
from gpu_races import SECTIONS, PeerFailure, Result
from liboptim import OptimError
from liboptim._native import Library
from settings import Settings
from tables import Row, print_table
from targets import COPY, H100_TARGETS
from workloads import STANDARD, tensor_sizes

TARGET_MISSED = 3


def run(name: str, race: Callable[[], Result]) -> Result | None:
    """A card that is too small for one race, or a peer that fails, does not stop the others."""
    gc.collect()
    torch.cuda.empty_cache()
    try:
        return race()
    except (torch.OutOfMemoryError, OptimError) as error:
        if isinstance(error, OptimError) and "OUT_OF_MEMORY" not in str(error):
            raise
        reason = "too little memory"
    except PeerFailure as error:
        reason = str(error)
    print(f"\nnot measured: {name}: {reason}", flush=True)
    return None


def print_result(name: str, result: Result) -> None:
    timings = result.timings
    rival = next(timing for contender, timing in timings.items() if contender.startswith("torch"))
    rows: list[Row] = [
        {
            "contender": contender,
            "us/step": 1e6 * timing.median,
            "spread %": 100 * timing.spread,
            "x torch": timing.speed_against(rival),
            "x copy": timing.speed_against(timings[COPY]) if COPY in timings else None,
        }
        for contender, timing in timings.items()
    ]
    if COPY in timings:
        rate = result.traffic / timings[COPY].median / 1e9
        name += f": liboptim moves {result.traffic / 1e6:,.1f} MB, and the copy {rate:,.0f} GB/s"
    print_table(name, rows)


def print_verdicts(name: str, result: Result) -> bool:
    """Returns whether no target of this race was missed."""
    verdicts = [target.verdict(result.timings) for target in H100_TARGETS if target.race == name]
    for verdict in verdicts:
        if verdict.is_met is not None:
            outcome = "met" if verdict.is_met else "missed"
            print(f"target: {verdict.claim}: {verdict.measured:.3f} {outcome}", flush=True)
    return all(verdict.is_met is not False for verdict in verdicts)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    workloads = ",".join([*STANDARD, "llama-1b"])
    add("--library", type=Path, default=Path("build/liboptim.so"), help="the library to time")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="where to race")
    add("--sections", default=",".join(SECTIONS), help="any of these")
    add("--workloads", default=workloads, help="any of these, or TENSORSxELEMENTS")
    add("--table-rows", type=int, default=1_000_000, help="of the embedding table")
    add("--rounds", type=int, default=15, help="samples of each contender")
    add("--sample-ms", type=int, default=20, help="repeat a step until a sample lasts this long")
    options = parser.parse_args()
    options.sections = options.sections.split(",")
    for section in options.sections:
        if section not in SECTIONS:
            parser.error(f"no section '{section}': there are {', '.join(SECTIONS)}")
    options.workloads = options.workloads.split(",")
    try:
        for workload in options.workloads:
            tensor_sizes(workload)
    except ValueError as error:
        parser.error(str(error))
    if options.rounds < 2:
        parser.error("--rounds must be at least 2, for there to be a spread")
    if options.table_rows < 1:
        parser.error("--table-rows must be at least 1")
    if not options.library.is_file():
        parser.error(f"there is no {options.library}: run make, or give --library")
    return options


def main() -> int:
    options = parse_options()
    library = Library(options.library)
    device = open_cuda(library) if options.device == "cuda" else open_cpu()
    torch.manual_seed(0)
    print(f"{device.description}; PyTorch {torch.__version__}")
    print(f"medians of {options.rounds} rounds; the spread is the interquartile range")
    print("the targets are set for an H100 or an H200")

    rest = options.table_rows, False, options.sample_ms / 1000
    workloads = [Settings(library, device, options.rounds, w, *rest) for w in options.workloads]
    all_met = True
    for section in options.sections:
        for name, race in SECTIONS[section](workloads):
            if result := run(name, race):
                print_result(name, result)
                all_met &= device.kind == "cpu" or print_verdicts(name, result)
    return 0 if all_met else TARGET_MISSED


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OptimError as error:
        sys.exit(str(error))
