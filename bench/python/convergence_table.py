"""Judges each format's mean over the seeds against that of f32."""

from statistics import fmean

from convergence_runs import Results
from convergence_studies import F32, Formats, Metric, Study

ROW = "{:<30} {:>11} {:>7} {:>17} {:>9}  {}"


def mean_score(results: Results, formats: Formats) -> float:
    return fmean(outcome.score for outcome in results[formats])


def difference_from_f32(metric: Metric, results: Results, formats: Formats) -> float:
    return metric.difference(mean_score(results, formats), mean_score(results, F32))


def misses(metric: Metric, results: Results) -> list[Formats]:
    return [
        each for each in results if not metric.allows(difference_from_f32(metric, results, each))
    ]


def table(study: Study, results: Results) -> str:
    metric = study.metric
    missed = misses(metric, results)
    lines = [
        f"{study.title}: {metric.name}, to be within {metric.show(metric.tolerance, '')} of f32",
        ROW.format("formats", "state bytes", "mean", "range", "from f32", "target"),
    ]
    for formats, outcomes in results.items():
        scores = [outcome.score for outcome in outcomes]
        difference = metric.show(difference_from_f32(metric, results, formats))
        verdict = "MISSED" if formats in missed else "met"
        row = ROW.format(
            formats.name,
            f"{outcomes[0].state_bytes:.2f}",
            f"{mean_score(results, formats):.4f}",
            f"{min(scores):.4f} to {max(scores):.4f}",
            *(("", "") if formats == F32 else (difference, verdict)),
        )
        lines.append(row.rstrip())
    return "\n".join(lines)
