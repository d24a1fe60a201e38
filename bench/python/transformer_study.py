"""A small transformer, trained until bf16 weights with no master have clearly fallen behind."""

import subprocess
from argparse import Namespace
from collections.abc import Iterator, Mapping
from statistics import fmean

from tables import Row, print_table
from training_runs import Outcome, Words, format_words, label, run_each_seed
from workloads import ALL_FORMATS, F32, SIX_BYTES, Case

FIXED, RELATIVE = ["--clip", "0", "--tensor-clip", "0.25"], ["--clip", "0", "--clip-ratio", "1.05"]
CONTROL = "bf16 with no master, f32 moments"  # which must fail, or the study can tell nothing
RUNS: dict[str, Words] = {
    **{label(case): format_words(case) for case in ALL_FORMATS},
    f"{label(F32)}, each tensor clipped to 0.25": FIXED,
    f"{label(F32)}, each clipped to 1.05 of its average": RELATIVE,
    f"{label(SIX_BYTES)}, the same": format_words(SIX_BYTES) + RELATIVE,
    CONTROL: format_words(Case("bf16")),
}


def commands() -> list[Words]:
    return [["transformer.py", *words] for words in RUNS.values()]


def verdict_rows(results: Mapping[str, list[Outcome]]) -> Iterator[Row]:
    scores = {name: [outcome.score for outcome in results[name]] for name in results}
    f32 = scores[label(F32)]
    for name, own in scores.items():
        excess = fmean(own) - fmean(f32)
        is_close = round(excess - (max(f32) - min(f32)), 9) <= 0
        verdict = "met" if is_close else "MISSED"
        if name == CONTROL:
            verdict = "MISSED: it should fail" if is_close else "fails, as it should"
        yield {
            "run": name,
            "mean": f"{fmean(own):.4f}",
            "range": f"{min(own):.4f} to {max(own):.4f}",
            "from f32": "" if own is f32 else f"{excess:+.4f}",
            "target": "" if own is f32 else verdict,
        }


def run(options: Namespace) -> list[Row]:
    if options.seeds < 2:
        print("\nnot measured: the transformer, since a spread takes two seeds")
        return []
    probe = [options.torch_python, "-c", "import torch"]
    if not options.from_logs and subprocess.run(probe, capture_output=True, check=False).returncode:
        print(f"\nnot measured: the transformer, since {options.torch_python} has no PyTorch")
        return []
    rows = list(verdict_rows(dict(zip(RUNS, run_each_seed(options, commands()), strict=True))))
    print_table("Transformer: held-out loss, to exceed f32's by no more than f32's range", rows)
    return rows
