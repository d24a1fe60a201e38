"""The parts of a race that need no PyTorch."""

import unittest

from outcomes import Outcome
from tables import markdown_table
from targets import COPY, IN_GRAPH, LIBOPTIM, TORCH, Deadline, Target
from turns import Timing, Work, sample_in_turns, take_staged_turns, take_turns
from workloads import STANDARD, tensor_sizes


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

        timings = take_turns({"quick": lambda: 0.25, "slow": lambda: 2.0}, stopwatch, 2, 1)
        self.assertEqual(samples[-4:], [(0.25, 4), (2, 1), (2, 1), (0.25, 4)])
        self.assertEqual(timings, {"quick": Timing([0.25, 0.25]), "slow": Timing([2, 2])})

    def test_every_staged_run_is_prepared_off_the_clock(self) -> None:
        events = []

        class Contender:
            def prepare(self) -> None:
                events.append("prepare")

            def run(self) -> None:
                events.append("run")

        def stopwatch(work: Work, repeats: int) -> float:
            events.append("start")
            work()
            return 1

        self.assertEqual(take_staged_turns({"a": Contender()}, stopwatch, 2), {"a": Timing([1, 1])})
        self.assertEqual(events, ["prepare", "run", *2 * ["prepare", "start", "run"]])

    def test_a_slow_contender_shortens_the_race_to_no_less_than_three_rounds(self) -> None:
        for enough_seconds, rounds in [(0, 3), (9, 5), (100, 8)]:
            timings = sample_in_turns({"quick": lambda: 0.5, "slow": lambda: 2}, 8, enough_seconds)
            self.assertEqual(
                timings, {"quick": Timing(rounds * [0.5]), "slow": Timing(rounds * [2.0])}
            )

    def test_markdown_keeps_cells_in_their_columns(self) -> None:
        table = markdown_table([{"a": "x | y", "b": None}, {"b": 1.5, "a": "z"}])
        self.assertEqual(table, "| a | b |\n|---|---|\n| x \\| y | - |\n| z | 1.50 |")

    def test_a_verdict_is_against_the_fastest_rival(self) -> None:
        rivals = {"usual": Timing([4]), "tuned": Timing([1.4])}
        outcome = Outcome("race", {"ours": Timing([1])}, rivals, at_least={"ours": 1.5})
        (verdict,) = outcome.verdict_rows()
        self.assertEqual((verdict["against"], verdict["result"]), ("tuned", "missed"))
        self.assertEqual((verdict["measured"], verdict["x_usual"]), (1.4, 4))

    def test_a_limit_on_time_is_missed_by_being_slower(self) -> None:
        for seconds, result in [(1.4, "met"), (1.6, "missed")]:
            ours, rivals = {"large": Timing([seconds])}, {"small": Timing([1])}
            (verdict,) = Outcome("race", ours, rivals, at_most={"large": 1.5}).verdict_rows()
            self.assertEqual((verdict["measured"], verdict["result"]), (seconds, result))

    def test_an_outlier_moves_neither_median_nor_spread(self) -> None:
        timing = Timing([3, 4, 1000, 5, 2])
        self.assertEqual((timing.median, timing.spread), (4, 0.5))

    def test_a_target_is_missed_by_being_slower(self) -> None:
        target = Target("gpt2, f32", COPY, 0.95)
        self.assertIs(target.verdict({LIBOPTIM: Timing([1.05]), COPY: Timing([1])}).is_met, True)
        self.assertIs(target.verdict({LIBOPTIM: Timing([1.06]), COPY: Timing([1])}).is_met, False)

    def test_a_deadline_is_missed_by_being_later(self) -> None:
        deadline = Deadline("mlp, f32", IN_GRAPH, 8)
        self.assertIs(deadline.verdict({IN_GRAPH: Timing([7.9e-6])}).is_met, True)
        self.assertIs(deadline.verdict({IN_GRAPH: Timing([8.1e-6])}).is_met, False)

    def test_a_target_without_its_rival_is_neither_met_nor_missed(self) -> None:
        verdict = Target("gpt2, f32", TORCH, 1).verdict({LIBOPTIM: Timing([1])})
        self.assertIsNone(verdict.is_met)
