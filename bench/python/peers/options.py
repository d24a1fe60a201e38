"""Races liboptim on the CPU against PyTorch, DeepSpeed, PaddlePaddle, bitsandbytes and torchao.

Prints Markdown. Exits with 1 if contenders disagree or liboptim fails. A missed target, or a peer
that does not run, is only reported.
"""

import argparse
import os
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from peers.events import EVENTS, PACKAGES, ROW_PATTERNS
from turns import LEAST_ROUNDS
from workloads import tensor_sizes


def names(text: str, known: Collection[str]) -> list[str]:
    for name in text.split(","):
        if name not in known:
            raise argparse.ArgumentTypeError(f"no '{name}': there are {', '.join(known)}")
    return list(dict.fromkeys(text.split(",")))


def workloads(text: str) -> list[str]:
    for name in set(text.split(",")) - set(ROW_PATTERNS):
        try:
            tensor_sizes(name)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{error}, or {', '.join(ROW_PATTERNS)}") from None
    return list(dict.fromkeys(text.split(",")))


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """Its `program` lists each event that has something to run, with its workloads and peers."""
    parser = argparse.ArgumentParser(
        "peers", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--library", type=Path, default="build/liboptim.so", help="the library to time")
    add("--output", type=Path, default="build/peers.json", help="the JSON; a log goes beside it")
    add(
        "--events", type=partial(names, known=EVENTS), default=",".join(EVENTS), help="any of these"
    )
    add("--peers", type=partial(names, known=PACKAGES), default=",".join(PACKAGES), help="likewise")
    add(
        "--workloads",
        type=workloads,
        help="gpt2, resnet50, mlp, TENSORSxELEMENTS, or when sparse uniform and Zipf; "
        "None: each event's usual ones",
    )
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for every contender")
    add("--rounds", type=int, default=15, help="in a heat; fewer if a step takes very long")
    options = parser.parse_args(arguments)

    if options.rounds < LEAST_ROUNDS or options.threads < 1:
        parser.error(f"--rounds must be at least {LEAST_ROUNDS}, and --threads at least 1")
    options.program = []
    for event in map(EVENTS.__getitem__, options.events):
        picked = event.pick_workloads(options.workloads)
        peers = [peer for peer in event.peers if peer.package in options.peers]
        if picked and peers:
            options.program.append((event, picked, peers))
    if not options.program:
        parser.error("none of these events has both one of the workloads and one of the peers")
    if not options.library.is_file():
        parser.error(f"there is no {options.library}: run make, or give --library")
    return options
