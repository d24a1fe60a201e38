"""A benchmark's samples beside its targets, as rows of tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tables import Row
from timing import Timings


@dataclass(frozen=True)
class Comparison:
    """One benchmark, with its targets."""

    name: str
    timings: Timings
    baselines: Sequence[str]  # the first is the usual way to do the job; targets are of the fastest
    at_least: Mapping[str, float] = field(default_factory=dict)  # times its speed
    at_most: Mapping[str, float] = field(default_factory=dict)  # times its time
    column: tuple[str, float] = ("ms_per_step", 1000)  # a name for the samples, and their scale

    @property
    def fastest(self) -> str:
        return min(self.baselines, key=lambda name: self.timings[name].median)

    def timing_rows(self) -> Iterator[Row]:
        for name, timing in self.timings.items():
            row: Row = {"benchmark": self.name, "implementation": name}
            row[self.column[0]] = self.column[1] * timing.median
            speed = timing.speed_against(self.timings[self.fastest])
            yield row | {"spread_pct": 100 * timing.spread, "x_fastest": speed}

    def verdict_rows(self) -> Iterator[Row]:
        usual, fastest = self.timings[self.baselines[0]], self.timings[self.fastest]
        for name in (*self.at_least, *self.at_most):
            ours, least, most = self.timings[name], self.at_least.get(name), self.at_most.get(name)
            measured = ours.speed_against(fastest) if least else fastest.speed_against(ours)
            met = measured >= least if least else measured <= self.at_most[name]
            row: Row = {"benchmark": self.name, "implementation": name, "against": self.fastest}
            row |= {"at_least": least, "at_most": most, "measured": measured}
            over_usual = ours.speed_against(usual) if least else None
            yield row | {"result": "met" if met else "missed", "x_usual": over_usual}
