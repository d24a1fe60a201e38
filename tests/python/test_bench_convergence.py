"""The convergence benchmark's verdicts, and its reading of a real example's output."""

import io
import os
import sys
import tempfile
import unittest
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest import mock

import spike_study
import transformer_study
from driver import main
from examples_study import STUDIES, Study, verdict_rows
from training_runs import Outcome, label, log_name, read_outcome, train
from workloads import F32, SEVEN_BYTES

PROGRAMS = Path(os.environ["OPTIM_LIBRARY"]).parent
FASHION_MNIST, _, LANGUAGE_MODEL = STUDIES


def is_met(study: Study, f32: list[float], compact: list[float]) -> bool:
    scores = {F32: f32, SEVEN_BYTES: compact}
    results = {each: [Outcome(score, {}, 0) for score in scores[each]] for each in scores}
    _, row = verdict_rows(study, results)
    return {"met": True, "MISSED": False}[row["target"]]


def judge_made_up_logs(last_score: float) -> tuple[int, str]:
    """The exit status and the report, when every run but the last one scores 0.5."""
    runs = [(study, case) for study in STUDIES for case in study.formats]
    with tempfile.TemporaryDirectory() as folder:
        for study, case in runs:
            Path(folder, log_name(study.words(case), 0)).write_text(
                f"8.00 bytes a parameter\n{study.progress_unit} 1/1  loss 1.0\n"
                f"{study.metric}: {last_score if (study, case) == runs[-1] else 0.5}\n"
            )
        command = ["driver.py", "convergence", "--from-logs", "--seeds=1", "--output", folder]
        command += ["--studies", "examples"]
        with (
            mock.patch.dict(sys.modules, plots=mock.Mock()),  # it needs matplotlib
            mock.patch("sys.argv", command),
            mock.patch("sys.stderr"),
            redirect_stdout(io.StringIO()) as report,
        ):
            return main(), report.getvalue()


def train_briefly(data: str) -> Outcome:
    study = replace(LANGUAGE_MODEL, command=f"language_model --steps 20 --data {data}")
    return read_outcome(train(Namespace(programs=PROGRAMS), study.words(SEVEN_BYTES), 0))


class ConvergenceTest(unittest.TestCase):
    def test_accuracy_may_differ_by_the_tolerance_and_no_more(self) -> None:
        found = [
            is_met(FASHION_MNIST, [0.888], [score]) for score in (0.8849, 0.885, 0.891, 0.8911)
        ]
        self.assertEqual(found, [False, True, True, False])

    def test_the_tolerance_of_a_loss_is_relative(self) -> None:
        self.assertTrue(is_met(LANGUAGE_MODEL, [4], [4.03]))
        self.assertFalse(is_met(LANGUAGE_MODEL, [0.4], [0.405]))

    def test_the_mean_of_the_seeds_is_judged(self) -> None:
        self.assertTrue(is_met(FASHION_MNIST, [0.7, 0.8, 0.9], [0.9, 0.75, 0.75]))
        self.assertFalse(is_met(FASHION_MNIST, [0.8, 0.8, 0.8], [0.8, 0.8, 0.7]))

    def test_one_miss_fails_the_benchmark(self) -> None:
        status, report = judge_made_up_logs(0.504)
        self.assertEqual((status, report.count("MISSED")), (0, 0))
        status, report = judge_made_up_logs(0.506)
        self.assertEqual((status, report.count("MISSED")), (3, 1))
        self.assertRegex(report, r"\+1.20% +\| MISSED")

    def test_a_real_run_is_read_and_has_the_formats(self) -> None:
        outcome = train_briefly("tests/data/tokens/sample.txt")
        self.assertEqual(list(outcome.losses), list(range(2, 21, 2)))
        self.assertLess(outcome.losses[20], outcome.losses[2])
        self.assertAlmostEqual(outcome.state_bytes, 3.125, delta=0.1)

    def test_a_failed_run_is_reported_with_its_cause(self) -> None:
        with self.assertRaisesRegex(ChildProcessError, "status 1\nerror: .* is a folder"):
            train_briefly("tests")

    def test_output_that_stops_early_is_refused(self) -> None:
        with self.assertRaisesRegex(ChildProcessError, "expected .* held-out loss"):
            read_outcome("8.00 bytes a parameter\nstep 1/2  loss 1.0\n")


class HarderStudiesTest(unittest.TestCase):
    def test_the_transformer_holds_a_run_to_the_range_of_f32_and_its_control_must_fail(
        self,
    ) -> None:
        def verdicts(*others: float) -> list[str]:
            scores = {label(F32): [2.0, 2.02], "other": [others[0]] * 2}
            scores[transformer_study.CONTROL] = [others[1]] * 2
            results = {name: [Outcome(x, {}, 0) for x in scores[name]] for name in scores}
            return [row["target"].split(":")[0] for row in transformer_study.verdict_rows(results)]

        self.assertEqual(verdicts(2.03, 2.031), ["", "met", "fails, as it should"])
        self.assertEqual(verdicts(2.031, 2.03), ["", "MISSED", "MISSED"])

    def test_a_spike_may_harm_as_much_as_under_the_global_clip_and_must_without_any(self) -> None:
        def verdicts(*others: float) -> list[str]:
            harms = {spike_study.GLOBAL: [0.25, -0.25], "other": [others[0]] * 2}
            harms[spike_study.NONE] = [others[1]] * 2
            at = spike_study.WINDOW_END
            results = {
                name: [(Outcome(0, {at: 2}, 0), Outcome(0, {at: 2 + x}, 0)) for x in harms[name]]
                for name in harms
            }
            return [row["target"].split(":")[0] for row in spike_study.verdict_rows(results)]

        self.assertEqual(verdicts(0.0009, 0.5), ["", "met", "harmed, as it should be"])
        self.assertEqual(verdicts(0.0009, 0.09), ["", "MISSED", "MISSED"])
