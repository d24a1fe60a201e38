"""Draws the pictures of docs/benchmarks.md."""

import json
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MultipleLocator
from PIL import Image

from plot_data import Footprints, format_footprints, peer_footprints, speed_curves
from scenarios import DEEPSPEED, EIGHT_BIT_PEERS, FROM_C, PADDLE_FUSED, TORCH_DEFAULT, TORCH_FUSED
from tables import Row
from targets import DROP_IN

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ["#000000", "#0072b2", "#009e73", "#e69f00", "#d55e00", "#cc79a7"]
_, BLUE, GREEN, ORANGE, RED, PINK = PALETTE

LINES = {
    FROM_C: (BLUE, "o-"),
    DROP_IN: (BLUE, "o--"),
    DEEPSPEED: (GREEN, "s-"),
    TORCH_FUSED: (RED, "^-"),
    TORCH_DEFAULT: (ORANGE, "v-"),
    PADDLE_FUSED: (PINK, "D-"),
}
STEP_BYTES = 16  # the weight, its gradient and two moments

PLOTTED_PEERS = [TORCH_FUSED, PADDLE_FUSED, DEEPSPEED, *EIGHT_BIT_PEERS]
MODEL_COLOUR, STATE_COLOURS = "0.82", {False: BLUE, True: ORANGE}
BAR_HEIGHT = 0.38

Losses = dict[str, list[dict[int, float]]]  # by format, with f32 first, and then by seed and time


def binary_text(count: int, unit: str = "") -> str:
    power = (count.bit_length() - 1) // 10
    return f"{count / 1024**power:g} {('', 'Ki', 'Mi', 'Gi')[power]}{unit}"


def speed_figure(peers: Row) -> Figure:
    figure = Figure(figsize=(9, 5), dpi=100, layout="constrained")
    axes, curves, facts = figure.subplots(), speed_curves(peers), peers["facts"]
    for name, (colour, style) in LINES.items():
        if name in curves:
            sizes, speeds = list(curves[name]), list(curves[name].values())
            face = "white" if name == DROP_IN else colour
            axes.plot(sizes, speeds, style, color=colour, markerfacecolor=face, ms=5, label=name)
    sizes = list(curves[FROM_C])
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [f"{binary_text(n)}\n{binary_text(STEP_BYTES * n, 'B')}" for n in sizes])
    axes.set_xlabel("parameters in one tensor, and the memory that a step touches")
    axes.set_ylabel("billions of parameters a second")
    axes.set_ylim(bottom=0)
    axes.set_title(f"AdamW in f32 on {facts['threads']} threads: {facts['cpu']}")
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    return figure


def draw_bars(axes: Axes, title: str, footprints: Footprints) -> None:
    for row, (model, totals) in enumerate(footprints.values()):
        for amsgrad, colour in STATE_COLOURS.items():
            y = row + (BAR_HEIGHT if amsgrad else -BAR_HEIGHT) / 2
            total = totals.get(amsgrad)
            if total is None:
                note = f"did not run with AMSGrad {'on' if amsgrad else 'off'}"
                axes.text(0.2, y, note, va="center", fontsize=9, color="0.35")
                continue
            axes.barh(y, model, BAR_HEIGHT, color=MODEL_COLOUR)
            axes.barh(y, total - model, BAR_HEIGHT, model, color=colour)
            axes.text(total + 0.2, y, f"{total:.2f}", va="center", fontsize=9)
    axes.set_yticks(range(len(footprints)), list(footprints))
    axes.set_ylim(len(footprints) - 0.5, -0.5)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)


def memory_figure(memory: Row, peers: Row) -> Figure:
    found = peer_footprints(peers)
    theirs = {name: found[name] for name in PLOTTED_PEERS if name in found}
    panels = {
        "liboptim, by format: resident memory on GPT-2": format_footprints(memory, "gpt2"),
        "Peers, with f32 weights: the size of their buffers": theirs,
    }
    panels = {title: footprints for title, footprints in panels.items() if footprints}
    rows = [len(footprints) for footprints in panels.values()]
    figure = Figure(figsize=(9, 1.6 + 0.45 * sum(rows)), dpi=100, layout="constrained")
    column = figure.subplots(len(rows), sharex=True, squeeze=False, height_ratios=rows)[:, 0]
    for axes, (title, footprints) in zip(column, panels.items(), strict=True):
        draw_bars(axes, title, footprints)
    column[-1].set_xlim(0, 1.03 * column[-1].get_xlim()[1])
    column[-1].xaxis.set_major_locator(MultipleLocator(4))
    column[-1].set_xlabel("bytes a parameter")
    keys = [
        Patch(color=MODEL_COLOUR, label="weights and gradients"),
        Patch(color=STATE_COLOURS[False], label="state, AMSGrad off"),
        Patch(color=STATE_COLOURS[True], label="state, AMSGrad on"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def save(figure: Figure, path: Path) -> None:
    """With a palette, which takes a third of the bytes."""
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    image = image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    image.save(path, optimize=True)
    print(f"wrote {path}")


def convergence_figure(studies: Mapping[tuple[str, str], Losses]) -> Figure:
    """By title and unit. The losses all but coincide, so a second row magnifies the differences."""
    figure = Figure(figsize=(12, 6.5), dpi=90, layout="constrained")
    top, bottom = figure.subplots(2, len(studies), sharex="col", squeeze=False)
    colours = dict(zip(next(iter(studies.values())), PALETTE, strict=True))
    for (title, unit), curves, differences in zip(studies, top, bottom, strict=True):
        study = studies[title, unit]
        losses = {name: np.array([[*seed.values()] for seed in study[name]]) for name in study}
        positions, f32 = list(next(iter(study.values()))[0]), next(iter(losses.values()))
        for name, of_seeds in losses.items():
            curves.plot(positions, of_seeds.mean(0), color=colours[name], linewidth=1.2)
            percent = 100 * (of_seeds.mean(0) / f32.mean(0) - 1)
            differences.plot(positions, percent, color=colours[name], label=name)
        band = (100 * (edge / f32.mean(0) - 1) for edge in (f32.min(0), f32.max(0)))
        differences.fill_between(positions, *band, color="0.9", label="range of f32 over the seeds")
        curves.set_title(title)
        differences.set_xlabel(unit)
    top[0].set_ylabel("training loss, mean of the seeds")
    bottom[0].set_ylabel("difference from f32, %")
    handles, labels = bottom[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure


def main(options: Namespace) -> int:
    paths = options.sizes, options.peers, options.memory
    try:
        sizes, peers, memory = (json.loads(path.read_text()) for path in paths)
    except ValueError as error:
        raise SystemExit(f"error: an input is not JSON: {error}") from None
    options.output.mkdir(parents=True, exist_ok=True)
    save(speed_figure(sizes), options.output / "speed.png")
    save(memory_figure(memory, peers), options.output / "memory.png")
    return 0
