"""`make bench-peers`. In a run, liboptim and some peers are timed on one workload."""

import os
import platform
import re
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path

import torch

import with_torch
from agreement import CHECKED_SIZES, CHECKED_TABLE, require_agreement
from implementation import Array, Implementation, Rows, Shapes
from inputs import draw_rows
from liboptim._library import packaged_library
from peer_report import Report, Run
from remote import Remote, RemoteError
from scenarios import OURS, PACKAGES, SCENARIOS
from timing import repeated_sampler, time_rounds
from worker import Worker, build_model
from workloads import ROW_WIDTH, tensor_sizes

TABLE_ROWS = 1_000_000
ENOUGH_SECONDS = 3.0  # a peer that has been timed this long is too far behind to need more rounds
MOST_PARAMETERS_TOGETHER = 2**26  # above this each peer has a run of its own, so that 8 GB will do

# Huge pages, which liboptim asks for by itself, and a heap that keeps freed temporaries mapped.
# That halves the time of PyTorch's default step on a large model.
MALLOC_TUNABLES = {"hugetlb": 1, "mmap_max": 0, "trim_threshold": 2**40}


def worker_environment(threads: int, builds: Path) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": str(threads),
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in MALLOC_TUNABLES.items()),
        # Paddle's OpenMP would spin for 200 ms after each sample. No gap within one is this long.
        "KMP_BLOCKTIME": "20",
        # DeepSpeed builds for the CPU even beside a GPU, with the ninja of this environment.
        "DS_ACCELERATOR": "cpu",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TORCH_EXTENSIONS_DIR": str(builds / "extensions"),
        "TORCHINDUCTOR_CACHE_DIR": str(builds / "inductor"),
        "TRITON_CACHE_DIR": str(builds / "triton"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of compilers in the background
    }


def gather_facts(threads: int) -> dict[str, str]:
    match = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpu, versions = match[1] if match else platform.machine(), packaged_library().version
    for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        with suppress(OSError):  # some kernels give no sizes
            level, size = ((cache / name).read_text().strip() for name in ("level", "size"))
            cpu += f", L{level} {size.removesuffix('K')} KiB" if level != "1" else ""
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # it will be among those that do not run
            versions += f", {package} {metadata.version(package)}"
    # A step with no tensors bounds what Python adds to a call from C.
    overhead = repeated_sampler(packaged_library().create_optimizer({}, {}).step, 0.01)()
    facts = {"cpu": cpu, "threads": str(threads), "versions": f"liboptim {versions}"}
    return facts | {"call from Python, included in liboptim's times": f"{1e6 * overhead:.2f} µs"}


def say(text: str) -> None:
    print(time.strftime("%X"), text, file=sys.stderr, flush=True)


class InWorker(Implementation):
    def __init__(self, worker: Remote, name: str) -> None:
        self.worker, self.name = worker, name

    def step_on(self, grads: Sequence[Array], rows: Rows | None) -> None:
        self.worker.call("step_on", self.name, [grad.numpy() for grad in grads], rows)

    def read(self, buffer: str, tensor: int) -> Array:
        return torch.from_numpy(self.worker.call("read", self.name, buffer, tensor))


class Benchmark:
    """Adds one scenario's runs to the report, and the reasons why peers did not run."""

    def __init__(self, scenario: str, options: Namespace, ours: Remote, report: Report) -> None:
        self.scenario, (self.case, *_) = scenario, SCENARIOS[scenario]
        self.options, self.ours, self.report = options, ours, report

    @contextmanager
    def excusing(self, workers: dict[str, Remote], workload: str | None) -> Iterator[None]:
        """Takes a peer that fails out of `workers`. An error of liboptim's own has no excuse."""
        try:
            yield
        except RemoteError as error:
            if error.remote is self.ours:
                sys.exit(f"liboptim failed: {error}. See {self.ours.log}")
            peer = next(peer for peer, worker in workers.items() if worker is error.remote)
            del workers[peer]
            self.report.add_absence(self.scenario, workload, peer, str(error))
            say(f"{peer} does not run: {error}")

    def check(self, name: str, worker: Remote) -> None:
        """Holds an implementation in another process to the results of PyTorch in this one."""
        torch.manual_seed(0)
        shapes: Shapes = CHECKED_TABLE if self.case.sparse else CHECKED_SIZES
        source = build_model(with_torch, replace(self.case, moments="f32"), shapes)
        reference = with_torch.pytorch_best(source.copy(source.case))
        worker.call("start", [name], self.case, shapes, self.options.threads)
        pair = {name: InWorker(worker, name), "PyTorch": reference}
        require_agreement(pair, source, is_exact=self.case.moments == "f32")
        worker.call("finish")

    def run(self, workloads: Sequence[str], peers: Sequence[str]) -> None:
        say(f"{self.scenario}: checking agreement")
        workers = {peer: Remote(Worker, self.ours.log) for peer in peers}
        with ExitStack() as stack:
            for worker in workers.values():
                stack.callback(worker.close)
            for name in (*OURS, *peers):
                with self.excusing(workers, None):
                    self.check(name, workers.get(name, self.ours))
            for workload in workloads if workers else ():
                say(f"{self.scenario}: {workload}")
                with self.excusing({}, workload):
                    self.time_workload(workload, workers)

    def time_workload(self, workload: str, workers: dict[str, Remote]) -> None:
        sparse, rounds = self.case.sparse, self.options.rounds
        shapes: Shapes = [(TABLE_ROWS, ROW_WIDTH)] if sparse else tensor_sizes(workload)
        parameters = TABLE_ROWS * ROW_WIDTH if sparse else sum(tensor_sizes(workload))
        row_lists = draw_rows(workload, TABLE_ROWS, rounds + 1) if sparse else []

        def start(worker: Remote, names: Sequence[str]) -> None:
            worker.call("start", names, self.case, shapes, self.options.threads)
            worker.call("warm_up", row_lists)

        def run_with(peers: dict[str, Remote]) -> Run:
            for peer, worker in peers.items():
                start(worker, [peer])
            timed = dict.fromkeys(OURS, self.ours) | peers
            samplers = {name: partial(timed[name].call, "sample", name) for name in timed}
            timings = time_rounds(samplers, rounds, ENOUGH_SECONDS)
            state_bytes = {name: timed[name].call("state_bytes", name) for name in timed}
            for worker in peers.values():
                worker.call("finish")
            return Run(self.scenario, workload, parameters, timings, state_bytes)

        start(self.ours, OURS)
        together = parameters <= MOST_PARAMETERS_TOGETHER
        for peers in [dict(workers)] if together else [{x: workers[x]} for x in workers]:
            while peers:
                with self.excusing(peers, workload):
                    self.report.runs.append(run_with(peers))
                    break
        self.ours.call("finish")


def main(options: Namespace) -> int:
    options.threads = options.threads or len(os.sched_getaffinity(0))
    report, output = Report(gather_facts(options.threads)), options.output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    output.with_suffix(".log").write_text("")
    os.environ |= worker_environment(options.threads, output.parent / "peers-cache")
    with closing(Remote(Worker, output.with_suffix(".log"))) as ours:
        for scenario, workloads, peers in options.plan:
            Benchmark(scenario, options, ours, report).run(workloads, peers)
    output.write_text(report.json() + "\n")
    report.print()
    return 0
