"""A small transformer, trained until bf16 weights with no master have clearly fallen behind."""

from argparse import Namespace

from tables import Row, print_table
from training_runs import Words, format_words, label, run_each_seed, scores_against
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


def run(options: Namespace) -> list[Row]:
    outcomes = run_each_seed(options, [["transformer.py", *words] for words in RUNS.values()])
    scores = {name: [x.score for x in own] for name, own in zip(RUNS, outcomes, strict=True)}
    rows = list(scores_against(scores, label(F32)))
    control = rows[list(RUNS).index(CONTROL)]
    is_close = control["target"] == "met"
    control["target"] = "MISSED: it should fail" if is_close else "fails, as it should"
    print_table("Transformer: held-out loss, to exceed f32's by no more than f32's range", rows)
    return rows


def run_with_held_gradients(options: Namespace) -> list[Row]:
    rows: list[Row] = []
    for passes, batch, steps in ((4, 16, 1000), (32, 64, 250)):
        words = (
            f"transformer.py --lr 6e-3 --passes {passes} --batch {batch} --steps {steps}".split()
        )
        names = [f"{passes} passes, summed in {sums}" for sums in ("f32", "8 bits")]
        outcomes = run_each_seed(options, [words, [*words, "--gradients", "8bit"]])
        scores = {name: [x.score for x in own] for name, own in zip(names, outcomes, strict=True)}
        rows += scores_against(scores, names[0])
    print_table("Held gradients: held-out loss, to exceed f32's by no more than f32's range", rows)
    return rows
