"""The times of one race on the CPU, and what they mean for its targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tables import Row
from turns import Timing


@dataclass(frozen=True)
class Outcome:
    race: str
    ours: Mapping[str, Timing]
    rivals: Mapping[str, Timing]  # the first is the usual way to do the job

    # Targets for those of `ours` that have one, against the fastest rival.
    at_least: Mapping[str, float] = field(default_factory=dict)  # times its speed
    at_most: Mapping[str, float] = field(default_factory=dict)  # times its time

    @property
    def fastest_rival(self) -> str:
        return min(self.rivals, key=lambda name: self.rivals[name].median)

    def timing_rows(self) -> list[Row]:
        return [
            {
                "race": self.race,
                "contender": name,
                "ms_per_step": 1000 * timing.median,
                "spread_pct": 100 * timing.spread,
                "x_fastest_rival": timing.speed_against(self.rivals[self.fastest_rival]),
            }
            for name, timing in {**self.ours, **self.rivals}.items()
        ]

    def verdict_rows(self) -> list[Row]:
        return [self._verdict(name) for name in (*self.at_least, *self.at_most)]

    def _verdict(self, name: str) -> Row:
        ours, fastest = self.ours[name], self.rivals[self.fastest_rival]
        if name in self.at_least:
            measured = ours.speed_against(fastest)
            met = measured >= self.at_least[name]
            over_usual = ours.speed_against(next(iter(self.rivals.values())))
        else:
            measured = fastest.speed_against(ours)
            met = measured <= self.at_most[name]
            over_usual = None
        return {
            "race": self.race,
            "contender": name,
            "against": self.fastest_rival,
            "at_least": self.at_least.get(name),
            "at_most": self.at_most.get(name),
            "measured": measured,
            "result": "met" if met else "missed",
            "x_usual": over_usual,
        }
