"""The processes that keep the peers apart."""

import hashlib
import os
import signal
import sys
import tempfile
import threading
import unittest
from pathlib import Path

from peers.remote import Remote, RemoteError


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

    def spin_afterwards(self) -> None:
        """Hashing runs without Python's lock, as OpenMP's threads do."""
        self.spinning = True

        def spin() -> None:
            hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)
            self.spinning = False

        sys.setswitchinterval(60)  # so that this thread goes on only once the other is hashing
        threading.Thread(target=spin).start()

    def is_spinning(self) -> bool:
        return self.spinning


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
        self.remote.call("spin_afterwards")
        self.assertFalse(self.remote.call("is_spinning"))
