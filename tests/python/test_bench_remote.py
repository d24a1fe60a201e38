"""The processes that keep the peers apart."""

import hashlib
import os
import signal
import tempfile
import threading
import unittest
from pathlib import Path
from unittest import mock

from remote import Remote, RemoteError, other_threads_running, wait_until_idle


class Served:
    def __init__(self) -> None:
        self.total = 0

    def add(self, amount: int) -> int:
        print("adding", flush=True)
        self.total += amount
        return self.total

    def refuse(self) -> None:
        raise RuntimeError("vague") from ValueError("no AMSGrad\nand a long story")

    def crash(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    def seem_busy_for(self, probes: int) -> None:
        self.answers = [False] + [True] * probes
        mock.patch("remote.other_threads_running", self.answer).start()

    def answer(self) -> bool:
        return bool(self.answers) and self.answers.pop()

    def answers_left(self) -> int:
        return len(self.answers)


class RemoteTest(unittest.TestCase):
    def setUp(self) -> None:
        self.log = Path(self.enterContext(tempfile.TemporaryDirectory())) / "log"
        self.remote = Remote(Served, self.log)
        self.addCleanup(self.remote.close)

    def test_the_object_lasts_between_calls_and_prints_to_the_log(self) -> None:
        self.assertEqual([self.remote.call("add", 2), self.remote.call("add", 3)], [2, 5])
        self.assertEqual(self.log.read_text(), "adding\nadding\n")

    def test_a_failure_gives_its_reason_and_the_next_call_starts_afresh(self) -> None:
        reasons = {"refuse": "ValueError: no AMSGrad", "crash": "its process ended with SIGKILL"}
        for method, reason in reasons.items():
            self.assertEqual(self.remote.call("add", 1), 1)
            with self.assertRaises(RemoteError) as caught:
                self.remote.call(method)
            self.assertEqual(
                (str(caught.exception), caught.exception.remote), (reason, self.remote)
            )
        self.assertEqual(self.remote.call("add", 1), 1)
        self.assertIn("and a long story", self.log.read_text())

    def test_a_call_returns_only_when_no_thread_runs(self) -> None:
        self.remote.call("seem_busy_for", 3)
        self.assertEqual(self.remote.call("answers_left"), 0)

    def test_a_thread_that_spins_is_seen_until_it_ends(self) -> None:
        stop = threading.Event()

        def spin() -> None:
            """Hashing runs without Python's lock, as OpenMP's threads do."""
            while not stop.is_set():
                hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)

        thread = threading.Thread(target=spin)
        thread.start()
        seen = any(other_threads_running() for _ in range(100_000))
        stop.set()
        thread.join()
        self.assertTrue(seen)
        wait_until_idle()
