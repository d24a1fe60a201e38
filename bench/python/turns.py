"""Times contenders in turns, so that drift and noise fall on all of them alike."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

Work = Callable[[], object]

# The seconds that so many runs of some work take.
Stopwatch = Callable[[Work, int], float]


def wall_clock(work: Work, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return time.perf_counter() - start


@dataclass(frozen=True)
class Timing:
    seconds: list[float]  # of one run, in each round

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """The interquartile range over the median."""
        low, _, high = statistics.quantiles(self.seconds, n=4, method="inclusive")
        return (high - low) / self.median

    def speed_against(self, rival: "Timing") -> float:
        """The median of the ratios within rounds. Above 1, this one is the faster."""
        pairs = zip(self.seconds, rival.seconds, strict=True)
        return statistics.median(theirs / ours for ours, theirs in pairs)


def repeats_for(work: Work, stopwatch: Stopwatch, sample_seconds: float) -> int:
    """It takes two long samples in a row, since one may be a cold start or an interruption."""
    repeats = 1
    while not all(stopwatch(work, repeats) >= sample_seconds for _ in range(2)):
        repeats *= 2
    return repeats


def rotation(names: Sequence[str], rounds: int) -> Iterator[str]:
    """Each round starts one contender further on."""
    for first in range(rounds):
        for turn in range(len(names)):
            yield names[(first + turn) % len(names)]


def take_turns(
    contenders: Mapping[str, Work], stopwatch: Stopwatch, rounds: int, sample_seconds: float
) -> dict[str, Timing]:
    names = list(contenders)
    repeats = {name: repeats_for(contenders[name], stopwatch, sample_seconds) for name in names}
    timings = {name: Timing([]) for name in names}
    for name in rotation(names, rounds):
        if repeats[name] > 1:
            # A short run must not pay for what the previous contender did to the caches.
            contenders[name]()
        timings[name].seconds.append(stopwatch(contenders[name], repeats[name]) / repeats[name])
    return timings


class Staged(Protocol):
    """Work that needs new input for every run."""

    def prepare(self) -> None: ...

    def run(self) -> None: ...


def take_staged_turns(
    contenders: Mapping[str, Staged], stopwatch: Stopwatch, rounds: int
) -> dict[str, Timing]:
    """A sample is one run, without its preparation. A first run of each is not counted."""
    for contender in contenders.values():
        contender.prepare()
        contender.run()
    timings = {name: Timing([]) for name in contenders}
    for name in rotation(list(contenders), rounds):
        contenders[name].prepare()
        timings[name].seconds.append(stopwatch(contenders[name].run, 1))
    return timings
