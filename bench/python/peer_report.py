"""What the runs against the peers show."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from scenarios import ALL_OURS, DEEPSPEED, FOR_PADDLE, FROM_C, OURS, PADDLE, TORCH_FUSED
from tables import Row, print_table
from timing import Timing, quartiles

MLP_TARGETS = {DEEPSPEED: 1.5, TORCH_FUSED: 2.5}  # from C in f32, the least speed over each
PADDLE_TARGET = 2  # the least speed of liboptim.paddle over Paddle's AdamW


@dataclass(frozen=True)
class Run:
    scenario: str
    workload: str
    parameters: int
    timings: Mapping[str, Timing]  # of both ways to call liboptim, and of the peers
    state_bytes: Mapping[str, int]

    def row(self, **cells: object) -> Row:
        return {"scenario": self.scenario, "workload": self.workload, **cells}

    def verdict(self, ours: str, peer: str, at_least: float) -> Row:
        speed = self.timings[ours].speed_against(self.timings[peer])
        middle = quartiles(self.timings[ours].ratios(self.timings[peer]))
        row = self.row(implementation=ours, peer=peer, at_least=at_least)
        return row | {"speed": speed, "quartiles": middle, "met": speed >= at_least}


def closest_peer(ours: str, runs: Sequence[Run]) -> Row:
    """Whether no peer is ahead, judged against the one that comes closest."""
    verdicts = (run.verdict(ours, x, 1) for run in runs for x in run.timings if x not in ALL_OURS)
    return min(verdicts, key=lambda verdict: verdict["speed"])


def verdict_text(verdict: Row) -> str:
    (low, high), result = verdict["quartiles"], "met" if verdict["met"] else "missed"
    return f"{verdict['speed']:.2f} ({low:.2f} to {high:.2f}), {result}"


def time_rows(figures: Sequence[Row]) -> Iterator[Row]:
    """For one scenario. An implementation's state is that on the largest workload that it ran."""
    for name in dict.fromkeys(figure["implementation"] for figure in figures):
        row: Row = {
            figures[0]["scenario"]: name,
            **{figure["workload"]: None for figure in figures},
        }
        for figure in (own := [figure for figure in figures if figure["implementation"] == name]):
            ms = 1000 * figure["seconds"]
            three_digits = f"{ms:,.0f}" if ms >= 99.95 else f"{ms:#.3g}"
            row[figure["workload"]] = f"{three_digits} ({figure['spread']:.0%})"
        largest = max(own, key=lambda figure: figure["parameters"])
        yield row | {"State": largest["state_bytes"] / largest["parameters"]}


@dataclass(frozen=True)
class Report:
    facts: Mapping[str, str]
    runs: list[Run] = field(default_factory=list)
    absences: list[Row] = field(default_factory=list)

    def add_absence(self, scenario: str, workload: str | None, peer: str, reason: str) -> None:
        """A workload of None stands for all."""
        row = {"scenario": scenario, "workload": workload, "peer": peer, "reason": reason}
        self.absences.append(row)

    def benchmarks(self) -> list[list[Run]]:
        """The runs of each scenario and workload."""
        keys = dict.fromkeys((run.scenario, run.workload) for run in self.runs)
        return [[run for run in self.runs if (run.scenario, run.workload) == key] for key in keys]

    def figures(self) -> Iterator[Row]:
        """liboptim's samples from all runs of a benchmark are pooled."""
        for runs in self.benchmarks():
            for name in dict.fromkeys(name for run in runs for name in run.timings):
                first, *_ = own = [run for run in runs if name in run.timings]
                timing = Timing([seconds for run in own for seconds in run.timings[name].seconds])
                row = first.row(parameters=first.parameters, implementation=name)
                row |= {"seconds": timing.median, "spread": timing.spread}
                yield row | {"samples": len(timing.seconds), "state_bytes": first.state_bytes[name]}

    def mlp_verdicts(self) -> Iterator[Row]:
        for run in self.runs:
            if (run.scenario, run.workload) == ("f32", "mlp"):
                peers = (peer for peer in run.timings if peer in MLP_TARGETS)
                yield from (run.verdict(FROM_C, peer, MLP_TARGETS[peer]) for peer in peers)

    def paddle_verdicts(self) -> Iterator[Row]:
        """By their medians, since on a large model each has a run of its own."""
        for runs in self.benchmarks():
            seconds = {name: run.timings[name].median for run in runs for name in run.timings}
            if FOR_PADDLE in seconds and PADDLE in seconds:
                speed = seconds[PADDLE] / seconds[FOR_PADDLE]
                yield runs[0].row(speed=speed, result="met" if speed >= PADDLE_TARGET else "missed")

    def json(self) -> str:
        tables = {
            "figures": list(self.figures()),
            "no_peer_ahead": [closest_peer(x, runs) for runs in self.benchmarks() for x in OURS],
            "mlp_targets": list(self.mlp_verdicts()),
            "paddle_targets": list(self.paddle_verdicts()),
            "absences": self.absences,
            "runs": [asdict(run) for run in self.runs],
        }
        return json.dumps({"facts": self.facts, **tables}, indent=1)

    def print(self) -> None:
        print(*(f"- {name}: {value}" for name, value in self.facts.items()), sep="\n")
        caption = "Median ms a step (interquartile range), and bytes of state a parameter:"
        for scenario in dict.fromkeys(run.scenario for run in self.runs):
            rows = list(time_rows([x for x in self.figures() if x["scenario"] == scenario]))
            print_table(caption, rows)

        rows = []
        for runs in self.benchmarks():
            verdicts = {ours: closest_peer(ours, runs) for ours in OURS}
            closest = " / ".join(dict.fromkeys(verdict["peer"] for verdict in verdicts.values()))
            row = {"Benchmark": f"{runs[0].scenario}, {runs[0].workload}", "Closest peer": closest}
            rows.append(row | {ours: verdict_text(verdicts[ours]) for ours in OURS})
        print_table("Target: no peer ahead. Speed over the closest peer (quartiles):", rows)

        found = {verdict["peer"]: verdict_text(verdict) for verdict in self.mlp_verdicts()}
        rows = [
            {"Peer": peer, "At least": f"{least:g}", FROM_C: found.get(peer, "not measured")}
            for peer, least in MLP_TARGETS.items()
        ]
        print_table("Targets on the MLP in f32:", rows)
        caption = f"Target: {FOR_PADDLE} at least {PADDLE_TARGET} times as fast as {PADDLE}:"
        print_table(caption, list(self.paddle_verdicts()))
        print_table("Did not run:", self.absences)
