"""What the heats show: each contender's figures, and the verdicts on the targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from peers.events import DEEPSPEED, DROP_IN, FROM_C, TORCH_FUSED
from turns import Timing, quartiles

# From C, on the MLP in f32: the least speed over each of these.
MLP_TARGETS = {DEEPSPEED: 1.5, TORCH_FUSED: 2.5}


@dataclass(frozen=True)
class Heat:
    event: str
    workload: str
    parameters: int
    timings: Mapping[str, Timing]  # of both ways to call liboptim, and of the peers
    state_bytes: Mapping[str, int]

    @property
    def peers(self) -> list[str]:
        return [name for name in self.timings if name not in (FROM_C, DROP_IN)]


@dataclass(frozen=True)
class Absence:
    event: str
    workload: str | None  # None: all of them
    peer: str
    reason: str


@dataclass(frozen=True)
class Figure:
    event: str
    workload: str
    parameters: int
    contender: str
    seconds: float
    spread: float
    samples: int
    state_bytes: int


@dataclass(frozen=True)
class Verdict:
    event: str
    workload: str
    contender: str
    peer: str
    at_least: float
    speed: float
    quartiles: tuple[float, float]
    met: bool


def races(heats: Sequence[Heat]) -> list[list[Heat]]:
    """The heats of each event and workload."""
    grouped: dict[tuple[str, str], list[Heat]] = {}
    for heat in heats:
        grouped.setdefault((heat.event, heat.workload), []).append(heat)
    return list(grouped.values())


def figure(name: str, race: Sequence[Heat]) -> Figure:
    """liboptim's samples from all heats are pooled."""
    own = [heat for heat in race if name in heat.timings]
    timing = Timing([seconds for heat in own for seconds in heat.timings[name].seconds])
    heat, times = own[0], (timing.median, timing.spread, len(timing.seconds))
    return Figure(heat.event, heat.workload, heat.parameters, name, *times, heat.state_bytes[name])


def figures(heats: Sequence[Heat]) -> list[Figure]:
    return [
        figure(name, race)
        for race in races(heats)
        for name in dict.fromkeys(name for heat in race for name in heat.timings)
    ]


def verdict(heat: Heat, ours: str, peer: str, at_least: float) -> Verdict:
    speed = heat.timings[ours].speed_against(heat.timings[peer])
    middle = quartiles(heat.timings[ours].ratios(heat.timings[peer]))
    return Verdict(
        heat.event, heat.workload, ours, peer, at_least, speed, middle, speed >= at_least
    )


def lead(ours: str, race: Sequence[Heat]) -> Verdict:
    """Whether no peer is ahead, judged against the one that comes closest."""
    verdicts = (verdict(heat, ours, peer, 1) for heat in race for peer in heat.peers)
    return min(verdicts, key=lambda verdict: verdict.speed)


def leads(heats: Sequence[Heat]) -> list[Verdict]:
    return [lead(ours, race) for race in races(heats) for ours in (FROM_C, DROP_IN)]


def mlp_verdicts(heats: Sequence[Heat]) -> list[Verdict]:
    return [
        verdict(heat, FROM_C, peer, MLP_TARGETS[peer])
        for heat in heats
        for peer in heat.peers
        if (heat.event, heat.workload) == ("f32", "mlp") and peer in MLP_TARGETS
    ]
