"""The harm of one gradient that is 50 times too large, under each kind of clipping.

Harm is the rise in the training loss over the 100 steps from the spike on, against the same run
without it. Both see the same batches.
"""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from statistics import fmean

from tables import Row, print_table
from training_runs import Outcome, Words, run_each_seed

STEPS, SPIKE_AT, WINDOW_END = 1000, 301, 400
# Any change makes a run wander by about a thousandth of the harm without clipping, up or down.
RESOLUTION, CLEAR_HARM = 0.002, 0.1
GLOBAL, NONE = "all gradients to 1", "none"
CLIPS: dict[str, Words] = {
    GLOBAL: ["--clip", "1"],
    "each tensor to 0.4": ["--clip", "0", "--tensor-clip", "0.4"],
    "each to 1.05 of its average": ["--clip", "0", "--clip-ratio", "1.05"],
    NONE: ["--clip", "0"],
}

Pairs = list[tuple[Outcome, Outcome]]  # without the spike and with it, for each seed


def commands() -> list[Words]:
    spikes: list[Words] = [[], ["--spike-at", str(SPIKE_AT)]]
    start = ["language_model", "--steps", str(STEPS)]
    return [[*start, *clip, *spike] for clip in CLIPS.values() for spike in spikes]


def verdict_rows(results: Mapping[str, Pairs]) -> Iterator[Row]:
    harms = {
        name: [spiked.losses[WINDOW_END] - calm.losses[WINDOW_END] for calm, spiked in pairs]
        for name, pairs in results.items()
    }
    allowed = fmean(harms[GLOBAL]) + RESOLUTION * fmean(harms[NONE])
    for name, own in harms.items():
        verdict = "met" if fmean(own) <= allowed else "MISSED"
        if name == NONE:
            verdict = "harmed, as it should be" if min(own) >= CLEAR_HARM else "MISSED: no harm"
        calm, spiked = (fmean(x.score for x in runs) for runs in zip(*results[name], strict=True))
        yield {
            "clipping": name,
            "mean harm": f"{fmean(own):+.5f}",
            "range": f"{min(own):+.5f} to {max(own):+.5f}",
            "held-out loss": f"{calm:.4f}",
            "with the spike": f"{spiked:.4f}",
            "target": "" if name == GLOBAL else verdict,
        }


def run(options: Namespace) -> list[Row]:
    outcomes = iter(run_each_seed(options, commands()))
    results = {name: list(zip(next(outcomes), next(outcomes), strict=True)) for name in CLIPS}
    rows = list(verdict_rows(results))
    print_table(
        "A 50-fold spike in the language model: no more harm than under a global clip", rows
    )
    return rows
