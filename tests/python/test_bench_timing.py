"""The benchmarks' workloads, timing, tables and verdicts: the parts that need no PyTorch."""

import io
import unittest
from contextlib import redirect_stdout

from tables import print_table
from targets import COPY, IN_GRAPH, LIBOPTIM, Comparison, gpu_verdicts
from timing import Timing, Work, repeated_sampler, staged_sampler, time_rounds
from workloads import STANDARD, tensor_sizes


def met_on_gpu(benchmark: str, seconds: dict[str, float]) -> dict[str, bool]:
    timings = {name: Timing([time]) for name, time in seconds.items()}
    return {claim: met for claim, _, met in gpu_verdicts(benchmark, timings)}


class TimingTest(unittest.TestCase):
    def test_workloads_have_the_sizes_of_the_models(self) -> None:
        found = [(len(sizes), sum(sizes)) for sizes in map(tensor_sizes, STANDARD)]
        self.assertEqual(
            found, [(148, 124_439_808), (161, 25_557_032), (6, 235_146), (2000, 1_024_000)]
        )
        llama = tensor_sizes("llama-1b")
        self.assertEqual((len(llama), sum(llama)), (146, 1_235_814_400))

    def test_an_unknown_workload_is_refused(self) -> None:
        for name in ["gpt3", "0x5", "5x", ""]:
            with self.assertRaisesRegex(ValueError, "no workload"):
                tensor_sizes(name)

    def test_short_work_is_repeated_and_the_order_rotates(self) -> None:
        samples = []

        def stopwatch(work: Work, repeats: int) -> float:
            seconds = work()
            assert isinstance(seconds, float)
            samples.append((seconds, repeats))
            return seconds * repeats

        quick = repeated_sampler(lambda: 0.25, 1, stopwatch)
        timings = time_rounds(
            {"quick": quick, "slow": repeated_sampler(lambda: 2.0, 1, stopwatch)}, 2
        )
        self.assertEqual(samples[-4:], [(0.25, 4), (2, 1), (2, 1), (0.25, 4)])
        self.assertEqual(timings, {"quick": Timing([0.25, 0.25]), "slow": Timing([2, 2])})

    def test_every_staged_run_is_prepared_off_the_clock(self) -> None:
        calls = []

        def stopwatch(work: Work, repeats: int) -> float:
            calls.append("start")
            work()
            return len(calls)

        sampler = staged_sampler(
            lambda: calls.append("prepare"), lambda: calls.append("run"), stopwatch
        )
        self.assertEqual(time_rounds({"a": sampler}, 2), {"a": Timing([6, 9])})
        self.assertEqual(calls, 3 * ["prepare", "start", "run"])

    def test_a_slow_implementation_shortens_the_run_to_no_less_than_three_rounds(self) -> None:
        for enough_seconds, rounds in [(0, 3), (9, 5), (100, 8)]:
            timings = time_rounds({"quick": lambda: 0.5, "slow": lambda: 2}, 8, enough_seconds)
            self.assertEqual(
                timings, {"quick": Timing(rounds * [0.5]), "slow": Timing(rounds * [2.0])}
            )

    def test_markdown_keeps_cells_in_their_columns(self) -> None:
        with redirect_stdout(io.StringIO()) as output:
            print_table("caption", [{"a": "x | y", "b": None}, {"b": 1.5, "a": "z"}])
        table = [
            "| a      |    b |",
            "| ------ | ---- |",
            "| x \\| y |    - |",
            "| z      | 1.50 |",
        ]
        self.assertEqual(output.getvalue().splitlines(), ["", "caption", "", *table])

    def test_a_verdict_is_against_the_fastest_baseline(self) -> None:
        timings = {"ours": Timing([1]), "usual": Timing([4]), "tuned": Timing([1.4])}
        (verdict,) = Comparison("clip", timings, ["usual", "tuned"], {"ours": 1.5}).verdict_rows()
        self.assertEqual((verdict["against"], verdict["result"]), ("tuned", "missed"))
        self.assertEqual((verdict["measured"], verdict["x_usual"]), (1.4, 4))

    def test_a_limit_on_time_is_missed_by_being_slower(self) -> None:
        for seconds, result in [(1.4, "met"), (1.6, "missed")]:
            timings = {"large": Timing([seconds]), "small": Timing([1])}
            (verdict,) = Comparison(
                "rows", timings, ["small"], at_most={"large": 1.5}
            ).verdict_rows()
            self.assertEqual((verdict["measured"], verdict["result"]), (seconds, result))

    def test_an_outlier_moves_neither_median_nor_spread(self) -> None:
        timing = Timing([3, 4, 1000, 5, 2])
        self.assertEqual((timing.median, timing.spread), (4, 0.5))

    def test_a_target_is_missed_by_being_slower(self) -> None:
        for seconds, met in [(1.17, True), (1.18, False)]:
            found = met_on_gpu("gpt2, norm of f32", {LIBOPTIM: seconds, COPY: 1})
            self.assertEqual(found, {"liboptim at least 0.85 x copy": met})

    def test_a_deadline_is_missed_by_being_later(self) -> None:
        found = met_on_gpu("mlp, f32, f32 moments", {LIBOPTIM: 8.1e-6, IN_GRAPH: 7.9e-6})
        self.assertEqual(found, {"liboptim within 8 us": False, "liboptim graph within 8 us": True})

    def test_a_target_without_its_baseline_is_neither_met_nor_missed(self) -> None:
        self.assertEqual(met_on_gpu("gpt2, f32, f32 moments", {LIBOPTIM: 1}), {})
