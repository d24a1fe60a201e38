"""The results as Markdown and as JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

from peers.events import DROP_IN, FROM_C
from peers.results import (
    MLP_TARGETS,
    Absence,
    Figure,
    Heat,
    Verdict,
    figures,
    lead,
    leads,
    mlp_verdicts,
    races,
)
from tables import Row, markdown_table


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def time_rows(of_event: Sequence[Figure]) -> list[Row]:
    """A row for each contender, with its state on the largest workload that it ran."""
    workloads = dict.fromkeys(figure.workload for figure in of_event)
    rows: list[Row] = []
    for name in dict.fromkeys(figure.contender for figure in of_event):
        own = [figure for figure in of_event if figure.contender == name]
        times = {x.workload: f"{three_digits(1000 * x.seconds)} ({x.spread:.0%})" for x in own}
        largest = max(own, key=lambda figure: figure.parameters)
        state = largest.state_bytes / largest.parameters
        rows.append({largest.event: name, **workloads, **times, "State": state})
    return rows


def speed_text(verdict: Verdict) -> str:
    low, high = verdict.quartiles
    return f"{verdict.speed:.2f} ({low:.2f} to {high:.2f})"


def result_text(verdict: Verdict) -> str:
    return f"{speed_text(verdict)}, {'met' if verdict.met else 'missed'}"


def lead_row(race: Sequence[Heat]) -> Row:
    verdicts = {ours: lead(ours, race) for ours in (FROM_C, DROP_IN)}
    closest = " / ".join(dict.fromkeys(verdict.peer for verdict in verdicts.values()))
    results = {ours: result_text(verdict) for ours, verdict in verdicts.items()}
    return {"Race": f"{race[0].event}, {race[0].workload}", "Closest peer": closest, **results}


def mlp_rows(heats: Sequence[Heat]) -> list[Row]:
    results = {verdict.peer: result_text(verdict) for verdict in mlp_verdicts(heats)}
    return [
        {"Peer": peer, "At least": f"{least:g}", FROM_C: results.get(peer, "not measured")}
        for peer, least in MLP_TARGETS.items()
    ]


def absence_row(absence: Absence) -> Row:
    race = ", ".join(filter(None, (absence.event, absence.workload)))
    return {"Peer": absence.peer, "Race": race, "Reason": absence.reason}


@dataclass(frozen=True)
class Report:
    facts: Mapping[str, str]
    heats: Sequence[Heat]
    absences: Sequence[Absence]

    def paragraphs(self) -> Iterator[str]:
        yield "\n".join(f"- {name}: {value}" for name, value in self.facts.items())
        if self.heats:
            yield "Median ms a step (interquartile range), and bytes of state a parameter:"
            measured = figures(self.heats)
            for event in dict.fromkeys(figure.event for figure in measured):
                yield markdown_table(time_rows([x for x in measured if x.event == event]))
            yield "Target: no peer ahead. Speed over the closest peer (quartiles of the rounds):"
            yield markdown_table([lead_row(race) for race in races(self.heats)])
        yield "Targets on the MLP in f32:"
        yield markdown_table(mlp_rows(self.heats))
        if self.absences:
            yield "Did not run:"
            yield markdown_table([absence_row(absence) for absence in self.absences])

    def markdown(self) -> str:
        return "\n\n".join(self.paragraphs())

    def json(self) -> str:
        lists = {
            "figures": [*map(asdict, figures(self.heats))],
            "no_peer_ahead": [*map(asdict, leads(self.heats))],
            "mlp_targets": [*map(asdict, mlp_verdicts(self.heats))],
            "absences": [*map(asdict, self.absences)],
            "heats": [*map(asdict, self.heats)],
        }
        return json.dumps({"facts": self.facts, **lists}, indent=1)
