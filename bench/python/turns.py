"""Times contenders in turns, so that drift and noise fall on all of them alike."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

Work = Callable[[], object]

# The seconds that so many runs of some work take.
Stopwatch = Callable[[Work, int], float]

# Takes a sample, and gives the seconds of one run.
Sampler = Callable[[], float]

LEAST_ROUNDS = 3


def wall_clock(work: Work, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return time.perf_counter() - start


def quartiles(values: list[float]) -> tuple[float, float]:
    low, _, high = statistics.quantiles(values, n=4, method="inclusive")
    return low, high


@dataclass(frozen=True)
class Timing:
    seconds: list[float]  # of one run, in each round

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """The interquartile range over the median."""
        low, high = quartiles(self.seconds)
        return (high - low) / self.median

    def ratios(self, rival: "Timing") -> list[float]:
        """Within each round. Above 1, this one is the faster."""
        return [theirs / ours for ours, theirs in zip(self.seconds, rival.seconds, strict=True)]

    def speed_against(self, rival: "Timing") -> float:
        return statistics.median(self.ratios(rival))


def repeats_for(work: Work, stopwatch: Stopwatch, sample_seconds: float) -> int:
    """It takes two long samples in a row, since one may be a cold start or an interruption."""
    repeats = 1
    while not all(stopwatch(work, repeats) >= sample_seconds for _ in range(2)):
        repeats *= 2
    return repeats


def repeated_sampler(work: Work, stopwatch: Stopwatch, sample_seconds: float) -> Sampler:
    repeats = repeats_for(work, stopwatch, sample_seconds)

    def sample() -> float:
        if repeats > 1:
            # A short run must not pay for what the previous contender did to the caches.
            work()
        return stopwatch(work, repeats) / repeats

    return sample


def staged_sampler(prepare: Work, run: Work, stopwatch: Stopwatch) -> Sampler:
    """A sample is one run, without its preparation. A first run is not counted."""
    prepare()
    run()

    def sample() -> float:
        prepare()
        return stopwatch(run, 1)

    return sample


def sample_in_turns(
    samplers: Mapping[str, Sampler], rounds: int, enough_seconds: float = math.inf
) -> dict[str, Timing]:
    """Each round starts one contender further on. The race ends early, though not before
    LEAST_ROUNDS, once the samples of one contender add up to `enough_seconds`."""
    names = list(samplers)
    timings = {name: Timing([]) for name in names}
    for first in range(rounds):
        longest = max(sum(timing.seconds) for timing in timings.values())
        if first >= LEAST_ROUNDS and longest >= enough_seconds:
            break
        for turn in range(len(names)):
            name = names[(first + turn) % len(names)]
            timings[name].seconds.append(samplers[name]())
    return timings


def take_turns(
    contenders: Mapping[str, Work], stopwatch: Stopwatch, rounds: int, sample_seconds: float
) -> dict[str, Timing]:
    samplers = {
        name: repeated_sampler(work, stopwatch, sample_seconds) for name, work in contenders.items()
    }
    return sample_in_turns(samplers, rounds)


class Staged(Protocol):
    """Work that needs new input for every run."""

    def prepare(self) -> None: ...

    def run(self) -> None: ...


def take_staged_turns(
    contenders: Mapping[str, Staged], stopwatch: Stopwatch, rounds: int
) -> dict[str, Timing]:
    samplers = {
        name: staged_sampler(staged.prepare, staged.run, stopwatch)
        for name, staged in contenders.items()
    }
    return sample_in_turns(samplers, rounds)
