"""Picks what the plots show out of the JSON from the race of the peers and from bench-memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from peers.events import DROP_IN, EVENTS, FROM_C

Json = Mapping[str, Any]

# Of a weight and its gradient.
MODEL_BYTES = {"f32": 8, "bf16": 4}


@dataclass(frozen=True)
class Point:
    parameters: int
    billions_a_second: float


@dataclass(frozen=True)
class Footprint:
    """In bytes a parameter."""

    model: float
    totals: dict[bool, float] = field(default_factory=dict)  # by whether AMSGrad is on


def speed_curves(race: Json) -> dict[str, list[Point]]:
    curves: dict[str, list[Point]] = {}
    for figure in sorted(race["figures"], key=lambda figure: figure["parameters"]):
        point = Point(figure["parameters"], figure["parameters"] / figure["seconds"] / 1e9)
        curves.setdefault(figure["contender"], []).append(point)
    return curves


def format_footprints(memory: Json, workload: str) -> dict[str, Footprint]:
    """A format's name begins with the type of its weights."""
    footprints: dict[str, Footprint] = {}
    for row in memory["formats"]:
        if row["workload"] == workload:
            empty = Footprint(MODEL_BYTES[row["format"].split()[0]])
            footprint = footprints.setdefault(row["format"], empty)
            footprint.totals[row["amsgrad"] == "on"] = row["resident"]
    return footprints


def peer_footprints(race: Json) -> dict[str, Footprint]:
    """On the largest workload of each dense event, whose weights are f32."""
    footprints: dict[str, Footprint] = {}
    for figure in sorted(race["figures"], key=lambda figure: figure["parameters"]):
        event = EVENTS[figure["event"]]
        if not event.sparse and figure["contender"] not in (FROM_C, DROP_IN):
            footprint = footprints.setdefault(figure["contender"], Footprint(MODEL_BYTES["f32"]))
            state = figure["state_bytes"] / figure["parameters"]
            footprint.totals[event.amsgrad] = footprint.model + state
    return footprints
