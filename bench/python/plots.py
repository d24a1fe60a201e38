"""Draws speed.png and memory.png from measured JSON."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MultipleLocator
from PIL import Image

from palette import BLUE, GREEN, ORANGE, PINK, RED
from peers.events import (
    DEEPSPEED,
    DROP_IN,
    EIGHT_BIT_PEERS,
    FROM_C,
    PADDLE_FUSED,
    TORCH_DEFAULT,
    TORCH_FUSED,
)
from plot_data import Footprint, Json, format_footprints, peer_footprints, speed_curves

LINES = {
    FROM_C: (BLUE, "o-"),
    DROP_IN: (BLUE, "o--"),
    DEEPSPEED: (GREEN, "s-"),
    TORCH_FUSED: (RED, "^-"),
    TORCH_DEFAULT: (ORANGE, "v-"),
    PADDLE_FUSED: (PINK, "D-"),
}
STEP_BYTES = 16  # the weight, its gradient and two moments

PLOTTED_PEERS = [TORCH_FUSED, PADDLE_FUSED, DEEPSPEED, *(peer.name for peer in EIGHT_BIT_PEERS)]
MODEL_COLOUR, STATE_COLOURS = "0.82", {False: BLUE, True: ORANGE}
BAR_HEIGHT = 0.38


def binary_text(count: int, unit: str = "") -> str:
    power = (count.bit_length() - 1) // 10
    return f"{count / 1024**power:g} {('', 'Ki', 'Mi', 'Gi')[power]}{unit}"


def speed_figure(race: Json) -> Figure:
    figure = Figure(figsize=(9, 5), dpi=100, layout="constrained")
    axes, curves, facts = figure.subplots(), speed_curves(race), race["facts"]
    for name, (colour, style) in LINES.items():
        if name in curves:
            sizes = [point.parameters for point in curves[name]]
            speeds = [point.billions_a_second for point in curves[name]]
            face = "white" if name == DROP_IN else colour
            axes.plot(sizes, speeds, style, color=colour, markerfacecolor=face, ms=5, label=name)
    sizes = [point.parameters for point in curves[FROM_C]]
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


def draw_bars(axes: Axes, title: str, footprints: Mapping[str, Footprint]) -> None:
    for row, footprint in enumerate(footprints.values()):
        for amsgrad, colour in STATE_COLOURS.items():
            y = row + (BAR_HEIGHT if amsgrad else -BAR_HEIGHT) / 2
            total = footprint.totals.get(amsgrad)
            if total is None:
                note = f"did not run with AMSGrad {'on' if amsgrad else 'off'}"
                axes.text(0.2, y, note, va="center", fontsize=9, color="0.35")
                continue
            axes.barh(y, footprint.model, BAR_HEIGHT, color=MODEL_COLOUR)
            axes.barh(y, total - footprint.model, BAR_HEIGHT, footprint.model, color=colour)
            axes.text(total + 0.2, y, f"{total:.2f}", va="center", fontsize=9)
    axes.set_yticks(range(len(footprints)), list(footprints))
    axes.set_ylim(len(footprints) - 0.5, -0.5)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)


def memory_figure(memory: Json, race: Json) -> Figure:
    peers = peer_footprints(race)
    panels = {
        "liboptim, by format: resident memory on GPT-2": format_footprints(memory, "gpt2"),
        "Peers, with f32 weights: the size of their buffers": {
            name: peers[name] for name in PLOTTED_PEERS if name in peers
        },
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
    image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        path, optimize=True
    )
    print(f"wrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=Path, required=True, help="the race on single tensors")
    parser.add_argument("--peers", type=Path, required=True, help="the race, for bytes of state")
    parser.add_argument("--memory", type=Path, required=True, help="from bench-memory --json")
    parser.add_argument("--output", type=Path, required=True, help="the folder for the images")
    options = parser.parse_args()
    try:
        sizes, peers, memory = (
            json.loads(path.read_text()) for path in (options.sizes, options.peers, options.memory)
        )
    except (OSError, ValueError) as error:
        parser.error(str(error))
    options.output.mkdir(parents=True, exist_ok=True)
    save(speed_figure(sizes), options.output / "speed.png")
    save(memory_figure(memory, peers), options.output / "memory.png")


if __name__ == "__main__":
    main()
