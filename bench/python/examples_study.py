"""What the two examples learn in each compact format, against f32."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from tables import Row, print_table
from training_runs import Outcome, Words, format_words, label, run_each_seed
from workloads import ALL_FORMATS, F32, Case

EIGHT_BIT = [case for case in ALL_FORMATS if case.moments == "8bit"]


@dataclass(frozen=True)
class Study:
    title: str
    command: str
    formats: tuple[Case, ...] = ALL_FORMATS
    progress_unit: str = "epoch"
    metric: str = "test accuracy"  # as the example prints it
    tolerance: float = 0.003  # of the mean over the seeds, from that of f32
    is_relative: bool = False

    def show(self, difference: float, sign: str = "+") -> str:
        return format(difference, sign + (".2%" if self.is_relative else ".4f"))

    def words(self, case: Case) -> Words:
        return [*self.command.split(), *format_words(case)]


STUDIES = (
    Study("Fashion-MNIST with AMSGrad", "fashion_mnist"),
    # An 8-bit v has another format under AMSGrad.
    Study("Fashion-MNIST without AMSGrad", "fashion_mnist --no-amsgrad", (F32, *EIGHT_BIT)),
    Study("Language model", "language_model", ALL_FORMATS, "step", "held-out loss", 0.01, True),
)


Results = dict[Case, list[Outcome]]  # the outcome of each seed


def verdict_rows(study: Study, results: Results) -> Iterator[Row]:
    reference = fmean(outcome.score for outcome in results[F32])
    for case, outcomes in results.items():
        mean = fmean(scores := [outcome.score for outcome in outcomes])
        difference = mean / reference - 1 if study.is_relative else mean - reference
        # Rounded, so that binary fractions do not decide a difference of exactly the tolerance.
        met = round(abs(difference), 9) <= study.tolerance
        yield {
            "formats": label(case),
            "state bytes": outcomes[0].state_bytes,
            "mean": f"{mean:.4f}",
            "range": f"{min(scores):.4f} to {max(scores):.4f}",
            "from f32": "" if case == F32 else study.show(difference),
            "target": "" if case == F32 else "met" if met else "MISSED",
        }


def run(options: Namespace) -> list[Row]:
    from plots import convergence_figure  # all else works without matplotlib

    all_rows, losses = [], {}
    for study in STUDIES:
        outcomes = run_each_seed(options, [study.words(case) for case in study.formats])
        results = dict(zip(study.formats, outcomes, strict=True))
        rows, limit = list(verdict_rows(study, results)), study.show(study.tolerance, sign="")
        print_table(f"{study.title}: {study.metric}, to be within {limit} of f32", rows)
        all_rows += rows
        curves = {label(case): [seed.losses for seed in results[case]] for case in results}
        losses[study.title, study.progress_unit] = curves
    convergence_figure(losses).savefig(picture := options.output / "convergence.png")
    print(f"\nThe loss curves are in {picture}")
    return all_rows
