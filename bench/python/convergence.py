"""`make bench-convergence`: whether formats and clipping change what a model learns."""

import sys
from argparse import Namespace
from collections.abc import Callable

import examples_study
import rates_study
import spike_study
import transformer_study
from tables import Row
from targets import TARGET_MISSED

STUDIES: dict[str, Callable[[Namespace], list[Row]]] = {
    "examples": examples_study.run,
    "spike": spike_study.run,
    "transformer": transformer_study.run,
    "held": transformer_study.run_with_held_gradients,
    "transformer-rates": rates_study.on_transformer,
    "distilgpt2-rates": rates_study.on_distilgpt2,
}


def main(options: Namespace) -> int:
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        rows = [row for name in options.studies for row in STUDIES[name](options)]
    except OSError as error:
        sys.exit(f"error: {error}")
    return TARGET_MISSED if any(row["target"].startswith("MISSED") for row in rows) else 0
