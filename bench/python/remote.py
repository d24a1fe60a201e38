"""An object in a process of its own, so that a peer's threads, heap and crashes stay its own."""

import multiprocessing
import os
import signal
import textwrap
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

IDLE_PROBE_SECONDS = 0.002
IDLE_LIMIT_SECONDS = 10
EXIT_SECONDS = 5
REASON_CHARACTERS = 160


class RemoteError(RuntimeError):
    """A call raised an exception, or its process died. The message is one line."""

    def __init__(self, remote: "Remote", message: str) -> None:
        super().__init__(message)
        self.remote = remote


def other_threads_running() -> bool:
    """By the scheduler's state, which unlike their CPU time is never out of date."""
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def wait_until_idle() -> None:
    """OpenMP's threads spin after their work, which would take cores from the next peer."""
    deadline = time.monotonic() + IDLE_LIMIT_SECONDS
    while other_threads_running():
        if time.monotonic() > deadline:
            raise RuntimeError("its threads keep spinning: is OMP_WAIT_POLICY active?")
        time.sleep(IDLE_PROBE_SECONDS)


def summary(error: BaseException) -> str:
    """Of the first cause, since frameworks wrap it in vaguer ones."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    first_line = str(error).strip().partition("\n")[0]
    return textwrap.shorten(f"{type(error).__name__}: {first_line}", REASON_CHARACTERS)


def serve(make: Callable[[], object], connection: Connection, log: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    with log.open("a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    served = make()
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            result = getattr(served, method)(*arguments)
            wait_until_idle()
            connection.send((result, None))
        except Exception as error:
            traceback.print_exc()
            connection.send((None, summary(error)))


class Remote:
    """The first call starts the process, as does the first after a failure or `close`. A call
    returns once all of the process's threads sleep. What it prints is added to `log`."""

    def __init__(self, make: Callable[[], object], log: Path) -> None:
        self.make, self.log = make, log
        self.process: BaseProcess | None = None

    def call(self, method: str, *arguments: object) -> Any:
        if not self.process:
            context = multiprocessing.get_context("spawn")  # OpenMP does not survive a fork
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(self.make, theirs, self.log))
            self.process.start()
            theirs.close()
        try:
            self.connection.send((method, arguments))
            result, error = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode or 0
            cause = signal.Signals(-code).name if code < 0 else f"status {code}"
            result, error = None, f"its process ended with {cause}"
        if error:
            self.close()
            raise RemoteError(self, error)
        return result

    def close(self) -> None:
        if self.process:
            self.connection.close()
            self.process.join(EXIT_SECONDS)
            self.process.kill()
            self.process.join()
            self.process = None
