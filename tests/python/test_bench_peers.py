"""The options, verdicts and report of bench-peers, and what the plots take from it."""

import io
import json
import os
import unittest
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from driver import parse_options
from peer_report import Report, Run
from plot_data import format_footprints, peer_footprints, speed_curves
from scenarios import DEEPSPEED, FROM_C, TORCH_FUSED
from targets import DROP_IN
from timing import Timing


def run(
    peer: str,
    seconds: tuple[float, float, float],
    workload: str = "mlp",
    scenario: str = "f32",
    parameters: int = 1000,
    state_bytes: int = 8000,
) -> Run:
    """`seconds` are from C, through the drop-in and the peer's."""
    times = dict(zip((FROM_C, DROP_IN, peer), seconds, strict=True))
    timings = {name: Timing(3 * [time]) for name, time in times.items()}
    return Run(scenario, workload, parameters, timings, dict.fromkeys(times, state_bytes))


def plan(*arguments: str) -> Any:
    return parse_options(["peers", "--library", os.environ["OPTIM_LIBRARY"], *arguments]).plan


def as_json(runs: list[Run]) -> Any:
    return json.loads(Report({}, runs).json())


def cells(runs: list[Run], table: str, *keys: str) -> list[tuple[object, ...]]:
    return [tuple(row[key] for key in keys) for row in as_json(runs)[table]]


def printed_lines(report: Report) -> list[str]:
    """Without the spaces that align the columns."""
    with redirect_stdout(io.StringIO()) as output:
        report.print()
    return [" ".join(line.split()) for line in output.getvalue().splitlines()]


class OptionsTest(unittest.TestCase):
    def test_workloads_and_peers_go_to_the_scenarios_that_suit_them(self) -> None:
        self.assertEqual(
            plan("--events=f32,8bit,sparse", "--workloads=3x7,Zipf", "--peers=torch"),
            [
                ("f32", ["3x7"], ["PyTorch default", TORCH_FUSED]),
                ("sparse", ["Zipf"], ["PyTorch SparseAdam"]),
            ],
        )

    def test_bad_options_are_refused_with_the_cause(self) -> None:
        for arguments, cause in [
            (["--events=f64"], "no 'f64'"),
            (["--peers=torch,"], "no ''"),
            (["--workloads=gpt3"], "no workload 'gpt3'"),
            (["--rounds=2"], "at least 3"),
            (["--threads=0"], "at least 1"),
            (["--events=sparse", "--workloads=mlp"], "none of --events"),
            (["--library=absent.so"], "there is no absent.so"),
        ]:
            with redirect_stderr(io.StringIO()) as message, self.assertRaises(SystemExit):
                plan(*arguments)
            self.assertIn(cause, message.getvalue())


class VerdictTest(unittest.TestCase):
    def test_the_closest_peer_is_judged_within_its_own_run(self) -> None:
        """The machine was slow in the second run, whose peer has the longer time."""
        runs = [run(TORCH_FUSED, (1, 2, 3)), run(DEEPSPEED, (4, 8, 6))]
        found = cells(runs, "no_peer_ahead", "contender", "peer", "speed", "met")
        self.assertEqual(found, [(FROM_C, DEEPSPEED, 1.5, True), (DROP_IN, DEEPSPEED, 0.75, False)])

    def test_every_peer_of_a_run_is_judged(self) -> None:
        seconds = {FROM_C: 1, DROP_IN: 2, "a": 5, "b": 1.5, "c": 4}
        timings = {name: Timing([time, time]) for name, time in seconds.items()}
        found = cells(
            [Run("f32", "mlp", 1, timings, dict.fromkeys(seconds, 8))],
            "no_peer_ahead",
            "peer",
            "speed",
        )
        self.assertEqual(found, [("b", 1.5), ("b", 0.75)])

    def test_the_mlp_targets_are_from_c_in_f32(self) -> None:
        runs = [
            run(DEEPSPEED, (2, 9, 3)),
            run(TORCH_FUSED, (2, 1, 4.9)),
            run(TORCH_FUSED, (1, 1, 9), scenario="f32-amsgrad"),
            run(TORCH_FUSED, (1, 1, 9), workload="gpt2"),
        ]
        found = cells(runs, "mlp_targets", "peer", "speed", "met")
        self.assertEqual(found, [(DEEPSPEED, 1.5, True), (TORCH_FUSED, 2.45, False)])

    def test_our_samples_are_pooled_over_the_runs_of_one_benchmark(self) -> None:
        runs = [run("a", (1, 2, 7)), run("b", (3, 4, 8)), run("a", (9, 9, 9), "gpt2")]
        found = cells(runs, "figures", "contender", "seconds", "samples")[:4]
        self.assertEqual(found, [(FROM_C, 2, 6), (DROP_IN, 3, 6), ("a", 7, 3), ("b", 8, 3)])


class ReportTest(unittest.TestCase):
    def test_a_peer_that_did_not_run_is_listed_and_meets_no_target(self) -> None:
        runs = [run(TORCH_FUSED, (0.001, 0.004, 0.003))]
        report = Report({}, runs)
        report.add_absence("f32", None, DEEPSPEED, "no compiler")
        for line in [
            "| PyTorch fused | 3.00 (0%) | 8.00 |",
            "| f32, mlp | PyTorch fused | 3.00 (3.00 to 3.00), met | 0.75 (0.75 to 0.75), missed |",
            "| DeepSpeed CPUAdam | 1.5 | not measured |",
            "| f32 | - | DeepSpeed CPUAdam | no compiler |",
        ]:
            self.assertIn(line, printed_lines(report))
        self.assertEqual(json.loads(report.json())["absences"][0]["reason"], "no compiler")

    def test_a_peer_that_failed_on_one_workload_keeps_its_columns(self) -> None:
        runs = [run("a", (1, 1, 1), "gpt2"), run("a", (1, 1, 1)), run("b", (1, 1, 1.5))]
        self.assertIn("| b | - | 1,500 (0%) | 8.00 |", printed_lines(Report({}, runs)))

    def test_there_is_a_report_even_if_no_peer_ran(self) -> None:
        report = Report({})
        report.add_absence("f32", "gpt2", "a", "SIGKILL")
        self.assertIn("| f32 | gpt2 | a | SIGKILL |", printed_lines(report))


class PlotDataTest(unittest.TestCase):
    def test_curves_run_from_small_to_large(self) -> None:
        runs = [run("a", (1, 1, 2), f"1x{n}", parameters=n) for n in (4 * 10**9, 10**9)]
        curves = speed_curves(as_json(runs))
        self.assertEqual([*curves["a"].items()], [(10**9, 0.5), (4 * 10**9, 2)])

    def test_a_peers_footprint_is_of_its_largest_workload_with_weights_and_gradients(self) -> None:
        runs = [
            run("a", (1, 1, 1), "gpt2", "8bit", parameters=1000, state_bytes=2000),
            run("a", (1, 1, 1), "mlp", "8bit", parameters=10, state_bytes=80),
            run("a", (1, 1, 1), "mlp", "8bit-amsgrad", parameters=10, state_bytes=30),
            run("b", (1, 1, 1), "Zipf", "sparse"),
        ]
        self.assertEqual(peer_footprints(as_json(runs)), {"a": (8, {False: 10, True: 11})})

    def test_formats_come_from_one_workload(self) -> None:
        rows = [("gpt2", "off", 6), ("gpt2", "on", 9), ("resnet50", "on", 10)]
        formats = [
            {"workload": workload, "format": "bf16 x", "amsgrad": amsgrad, "resident": resident}
            for workload, amsgrad, resident in rows
        ]
        found = format_footprints({"formats": formats}, "gpt2")
        self.assertEqual(found, {"bf16 x": (4, {False: 6, True: 9})})
