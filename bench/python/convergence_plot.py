"""Draws the training losses. They all but coincide, so a second row magnifies their differences."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from convergence_runs import Outcome, Results
from convergence_studies import ALL_FORMATS, F32, Study
from palette import PALETTE

COLOURS = dict(zip(ALL_FORMATS, PALETTE, strict=True))


def losses_across_seeds(outcomes: list[Outcome]) -> list[list[float]]:
    return [[outcome.losses[at] for outcome in outcomes] for at in outcomes[0].losses]


def percent_above(losses: list[float], references: list[float]) -> list[float]:
    return [
        100 * (loss / reference - 1) for loss, reference in zip(losses, references, strict=True)
    ]


def draw_study(study: Study, results: Results, curves: Axes, differences: Axes) -> None:
    positions = list(results[F32][0].losses)
    f32_losses = losses_across_seeds(results[F32])
    f32_means = [fmean(losses) for losses in f32_losses]
    for formats, outcomes in results.items():
        means = [fmean(losses) for losses in losses_across_seeds(outcomes)]
        curves.plot(positions, means, color=COLOURS[formats], linewidth=1.2)
        differences.plot(
            positions, percent_above(means, f32_means), color=COLOURS[formats], label=formats.name
        )
    differences.fill_between(
        positions,
        percent_above([min(losses) for losses in f32_losses], f32_means),
        percent_above([max(losses) for losses in f32_losses], f32_means),
        color="0.9",
        label="range of f32 over the seeds",
    )
    curves.set_title(study.title)
    differences.set_xlabel(study.progress_unit)


def plot(studies: Mapping[Study, Results], path: Path) -> None:
    figure = Figure(figsize=(12, 6.5), dpi=90, layout="constrained")
    curves, differences = figure.subplots(2, len(studies), sharex="col", squeeze=False)
    for column, (study, results) in enumerate(studies.items()):
        draw_study(study, results, curves[column], differences[column])
    curves[0].set_ylabel("training loss, mean of the seeds")
    differences[0].set_ylabel("difference from f32, %")
    handles, labels = differences[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path)
