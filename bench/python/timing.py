"""Times implementations in interleaved rounds, so that drift and noise fall on all alike."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Work = Callable[[], object]
Stopwatch = Callable[[Work, int], float]  # the seconds that so many runs of some work take
Sampler = Callable[[], float]  # takes a sample, and gives the seconds of one run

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

    def ratios(self, other: "Timing") -> list[float]:
        """Within each round. Above 1, this one is the faster."""
        return [theirs / ours for ours, theirs in zip(self.seconds, other.seconds, strict=True)]

    def speed_against(self, other: "Timing") -> float:
        return statistics.median(self.ratios(other))


Timings = dict[str, Timing]


def repeated_sampler(work: Work, sample_seconds: float, clock: Stopwatch = wall_clock) -> Sampler:
    """Short work is repeated until a sample lasts `sample_seconds`."""
    repeats = 1
    # It takes two long samples in a row, since one may be a cold start or an interruption.
    while not all(clock(work, repeats) >= sample_seconds for _ in range(2)):
        repeats *= 2

    def sample() -> float:
        if repeats > 1:
            work()  # it must not pay for what the previous implementation did to the caches
        return clock(work, repeats) / repeats

    return sample


def staged_sampler(prepare: Work, work: Work, clock: Stopwatch = wall_clock) -> Sampler:
    """A sample is one run, without its preparation. A first run is not counted."""

    def sample() -> float:
        prepare()
        return clock(work, 1)

    sample()
    return sample


def time_rounds(samplers: Mapping[str, Sampler], rounds: int, enough: float = math.inf) -> Timings:
    """Each round starts one implementation further on. It ends early, though not before
    LEAST_ROUNDS, once the samples of one implementation add up to `enough` seconds."""
    names, timings = list(samplers), {name: Timing([]) for name in samplers}
    for done in range(rounds):
        if done >= LEAST_ROUNDS and any(sum(x.seconds) >= enough for x in timings.values()):
            break
        first = done % len(names)
        for name in names[first:] + names[:first]:
            timings[name].seconds.append(samplers[name]())
    return timings
