"""Times liboptim's AdamW beside torch.optim.AdamW(fused=True) and a plain copy.

Exits with 1 if the optimizers disagree, and with 3 if a GPU misses a target.
"""

import argparse
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import torch

from agreement import require_agreement
from contenders import Liboptim, LiboptimInGraph, Model, TorchFused, Trainer, copy_of_equal_traffic
from devices import Device, open_cpu, open_cuda
from liboptim import OptimError
from liboptim._native import Library
from targets import COPY, H100_TARGETS, IN_GRAPH, LIBOPTIM, TORCH
from turns import Timing, Work, take_turns
from workloads import STANDARD, tensor_sizes

TARGET_MISSED = 3
ROW = "{:<10} {:<8} {:<15} {:>11} {:>7} {:>8} {:>9} {:>8}"


@dataclass(frozen=True)
class Result:
    workload: str
    amsgrad: str
    traffic: int
    timings: dict[str, Timing]


def race(
    library: Library, device: Device, workload: str, amsgrad: bool, options: argparse.Namespace
) -> Result:
    model = Model.create(tensor_sizes(workload), amsgrad, device)
    with ExitStack() as stack:
        trainers: dict[str, Trainer] = {}
        trainers[LIBOPTIM] = stack.enter_context(closing(Liboptim(library, device, model)))
        if device.kind == "cuda":
            in_graph = LiboptimInGraph(library, device, model)
            trainers[IN_GRAPH] = stack.enter_context(closing(in_graph))
        trainers[TORCH] = TorchFused(model)
        require_agreement(trainers, TORCH, model)

        contenders: dict[str, Work] = {name: trainer.step for name, trainer in trainers.items()}
        contenders[COPY] = copy_of_equal_traffic(model, device)
        timings = take_turns(contenders, device.stopwatch, options.rounds, options.sample_ms / 1000)
    return Result(workload, "on" if amsgrad else "off", model.traffic, timings)


def print_result(result: Result) -> None:
    for name, timing in result.timings.items():
        figures = (
            f"{timing.median * 1e6:.1f}",
            f"{timing.spread:.1%}",
            f"{result.traffic / timing.median / 1e9:.1f}",
            f"{timing.speed_against(result.timings[TORCH]):.2f}",
            f"{timing.speed_against(result.timings[COPY]):.2f}",
        )
        print(ROW.format(result.workload, result.amsgrad, name, *figures), flush=True)


def print_targets(results: list[Result]) -> bool:
    print("\ntargets, which are set for an H100")
    all_met = True
    for target in H100_TARGETS:
        claim = f"{target.workload}: at least {target.least_speed:g} x {target.rival}"
        measured = [result for result in results if result.workload == target.workload]
        if not measured:
            print(f"{claim:<36} not measured")
        for result in measured:
            met, speed = target.is_met(result.timings), target.speed(result.timings)
            verdict = "met" if met else "missed"
            print(f"{claim:<36} amsgrad {result.amsgrad:<3} {speed:7.3f}  {verdict}")
            all_met &= met
    return all_met


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--library", type=Path, default=Path("build/liboptim.so"), help="the library to time")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="where to race")
    add("--workloads", default=",".join(STANDARD), help="any of these, or TENSORSxELEMENTS")
    add("--rounds", type=int, default=15, help="samples of each contender")
    add("--sample-ms", type=int, default=20, help="repeat a step until a sample lasts this long")
    options = parser.parse_args()
    options.workloads = options.workloads.split(",")
    try:
        for workload in options.workloads:
            tensor_sizes(workload)
    except ValueError as error:
        parser.error(str(error))
    if options.rounds < 2:
        parser.error("--rounds must be at least 2, for there to be a spread")
    if not options.library.is_file():
        parser.error(f"there is no {options.library}: run make, or give --library")
    return options


def main() -> int:
    options = parse_options()
    library = Library(options.library)
    device = open_cuda(library) if options.device == "cuda" else open_cpu()
    torch.manual_seed(0)
    print(f"{device.description}; PyTorch {torch.__version__}")
    print(f"medians of {options.rounds} rounds; the spread is the interquartile range\n")
    speeds = "x torch", "x copy"
    print(ROW.format("workload", "amsgrad", "contender", "us/step", "spread", "GB/s", *speeds))

    results = []
    for workload in options.workloads:
        for amsgrad in (False, True):
            results.append(race(library, device, workload, amsgrad, options))
            print_result(results[-1])
    return 0 if device.kind == "cpu" or print_targets(results) else TARGET_MISSED


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OptimError as error:
        sys.exit(str(error))
