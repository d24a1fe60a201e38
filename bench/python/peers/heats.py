"""Runs the events. In a heat, liboptim and some peers take turns on one workload."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from peers.checks import check, row_lists
from peers.events import OURS, Entrant, Event
from peers.lane import Lane
from peers.remote import Remote, RemoteError
from peers.results import Absence, Heat
from peers.setups import Setup
from sparse_races import PATTERNS, ROW_WIDTH
from turns import sample_in_turns
from workloads import tensor_sizes

TABLE_ROWS = 1_000_000

# A peer that has been timed for this long is so far behind that more rounds would tell nothing.
ENOUGH_SECONDS = 3.0

# On a larger model, each peer has a heat of its own, so that 8 GB of memory will do.
MOST_PARAMETERS_TOGETHER = 2**26

Lanes = dict[Entrant, Remote]


@dataclass(frozen=True)
class Conditions:
    threads: int
    rounds: int
    log: Path


def setup_for(event: Event, workload: str, conditions: Conditions) -> Setup:
    if not event.sparse:
        return Setup(event, conditions.threads, [(size,) for size in tensor_sizes(workload)])
    torch.manual_seed(0)
    rows = row_lists(PATTERNS[workload](TABLE_ROWS), conditions.rounds + 1)
    return Setup(event, conditions.threads, [(TABLE_ROWS, ROW_WIDTH)], rows)


def enter(lane: Remote, entrants: Sequence[Entrant], setup: Setup) -> None:
    lane.call("enter", entrants, setup)
    for entrant in entrants:
        lane.call("warm_up", entrant.name)


def say(text: str) -> None:
    print(time.strftime("%X"), text, file=sys.stderr, flush=True)


class Meeting:
    """Gathers heats, and the reasons why peers did not run. An error of liboptim's own is no such
    reason, and ends the meeting."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions = conditions
        self.ours = Remote(Lane, conditions.log)
        self.heats: list[Heat] = []
        self.absences: list[Absence] = []

    def close(self) -> None:
        self.ours.close()

    @contextmanager
    def excusing(self, lanes: Lanes, event: Event, workload: str | None) -> Iterator[None]:
        """Takes a peer that fails out of `lanes`."""
        try:
            yield
        except RemoteError as error:
            if error.remote is self.ours:
                raise
            peer = next(peer for peer, lane in lanes.items() if lane is error.remote)
            del lanes[peer]
            self.absences.append(Absence(event.name, workload, peer.name, str(error)))
            say(f"{peer.name} does not run: {error}")

    def run(self, event: Event, workloads: Sequence[str], peers: Sequence[Entrant]) -> None:
        say(f"{event.name}: checking agreement")
        threads, log = self.conditions.threads, self.conditions.log
        for entrant in OURS:
            check(self.ours, entrant, event, threads)
        with ExitStack() as stack:
            lanes = {peer: stack.enter_context(closing(Remote(Lane, log))) for peer in peers}
            for peer in peers:
                with self.excusing(lanes, event, None):
                    check(lanes[peer], peer, event, threads)
            for workload in workloads if lanes else ():
                self.race(event, workload, lanes)

    def race(self, event: Event, workload: str, lanes: Lanes) -> None:
        say(f"{event.name}: {workload}")
        setup = setup_for(event, workload, self.conditions)
        enter(self.ours, OURS, setup)
        together = setup.parameters <= MOST_PARAMETERS_TOGETHER
        for field in [dict(lanes)] if together else [{peer: lanes[peer]} for peer in lanes]:
            while field:
                with self.excusing(field, event, workload):
                    self.heats.append(self.heat(workload, setup, field))
                    break
        self.ours.call("leave")

    def heat(self, workload: str, setup: Setup, field: Lanes) -> Heat:
        for peer, lane in field.items():
            enter(lane, [peer], setup)
        lanes = {x.name: lane for x, lane in (dict.fromkeys(OURS, self.ours) | field).items()}
        samplers = {name: partial(lane.call, "sample", name) for name, lane in lanes.items()}
        timings = sample_in_turns(samplers, self.conditions.rounds, ENOUGH_SECONDS)
        state_bytes = {name: lane.call("state_bytes", name) for name, lane in lanes.items()}
        for lane in field.values():
            lane.call("leave")
        return Heat(setup.event.name, workload, setup.parameters, timings, state_bytes)
