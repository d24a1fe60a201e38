"""The smallest formats, each at its best of three learning rates.

Rounding noise can act as a higher rate, so at one rate a worse format could look better.
"""

from argparse import Namespace
from functools import partial

from tables import Row, print_table
from training_runs import Words, run_each_seed, scores_against

# The first of each list is what the others are held to.
FORMATS: list[dict[str, Words]] = [
    {
        "f32": [],
        "4-bit m, 8-bit v": ["--moments", "4bit,8bit"],
        "4-bit": ["--moments", "4bit"],
    },
    {
        "f32, AMSGrad": ["--amsgrad"],
        "8-bit, AMSGrad": ["--amsgrad", "--moments", "8bit"],
        "4-bit, AMSGrad": ["--amsgrad", "--moments", "4bit"],
    },
]


def run(program: str, rates: list[str], options: Namespace) -> list[Row]:
    rows = []
    for formats in FORMATS:
        scores, best_rates = {}, []
        for name, words in formats.items():
            commands = [[program, *words, "--lr", rate] for rate in rates]
            firsts = [outcome.score for (outcome,) in run_each_seed(options, commands, range(1))]
            best = firsts.index(min(firsts))
            (others,) = run_each_seed(options, [commands[best]], range(1, options.seeds))
            scores[name] = [firsts[best], *(outcome.score for outcome in others)]
            best_rates.append(rates[best])
        judged = zip(scores_against(scores, next(iter(formats))), best_rates, strict=True)
        rows += [row | {"best rate": rate} for row, rate in judged]
    print_table(f"{program} at each format's best rate: held-out loss, within f32's range", rows)
    return rows


on_transformer = partial(run, "transformer.py", ["6e-3", "1.2e-2", "2.4e-2"])
on_distilgpt2 = partial(run, "distilgpt2.py", ["4e-4", "8e-4", "1.6e-3"])
