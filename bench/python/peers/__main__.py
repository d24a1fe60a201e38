"""The command. options.py describes it."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

from liboptim._native import Library
from optimizer import Optimizer
from peers.events import PACKAGES
from peers.heats import Conditions, Meeting
from peers.options import parse_options
from peers.remote import RemoteError
from peers.report import Report
from turns import repeated_sampler, wall_clock

# Huge pages, which liboptim asks for by itself, and a heap that keeps freed temporaries mapped.
# That halves the time of PyTorch's default step on a large model.
MALLOC_TUNABLES = {"hugetlb": 1, "mmap_max": 0, "trim_threshold": 2**40}


def environment(library: Path, threads: int, builds: Path) -> dict[str, str]:
    """For every contender's process."""
    return {
        "OPTIM_LIBRARY": str(library.resolve()),
        "OMP_NUM_THREADS": str(threads),
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in MALLOC_TUNABLES.items()),
        # Paddle's OpenMP would spin for 200 ms after each turn. No gap within a turn is this long.
        "KMP_BLOCKTIME": "20",
        # DeepSpeed builds for the CPU even beside a GPU, with the ninja of this environment.
        "DS_ACCELERATOR": "cpu",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TORCH_EXTENSIONS_DIR": str(builds / "extensions"),
        "TORCHINDUCTOR_CACHE_DIR": str(builds / "inductor"),
        "TRITON_CACHE_DIR": str(builds / "triton"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of compilers in the background
    }


def caches() -> Iterator[str]:
    for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        with suppress(OSError):  # some kernels give no sizes
            level, size = ((cache / name).read_text().strip() for name in ("level", "size"))
            if level != "1":
                yield f"L{level} {size.removesuffix('K')} KiB"


def cpu_description() -> str:
    match = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return ", ".join([match[1] if match else platform.machine(), *caches()])


def versions(library: Library) -> str:
    found = {"liboptim": library.function("optim_version")().decode()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # it will be among those that do not run
            found[package] = metadata.version(package)
    return ", ".join(f"{name} {version}" for name, version in found.items())


def ctypes_microseconds(library: Library) -> float:
    """A step with no tensors, which bounds what Python adds to a call from C."""
    with closing(Optimizer(library, {}, {})) as empty:
        return 1e6 * repeated_sampler(empty.step, wall_clock, 0.01)()


def main() -> None:
    options = parse_options()
    library = Library(options.library)
    facts = {
        "cpu": cpu_description(),
        "threads": str(options.threads),
        "versions": versions(library),
        "ctypes call, included in liboptim's times": f"{ctypes_microseconds(library):.2f} µs",
    }
    output = options.output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    log = output.with_suffix(".log")
    log.write_text("")
    os.environ |= environment(options.library, options.threads, output.parent / "peers-cache")

    with closing(Meeting(Conditions(options.threads, options.rounds, log))) as meeting:
        try:
            for event, workloads, peers in options.program:
                meeting.run(event, workloads, peers)
        except RemoteError as error:
            sys.exit(f"liboptim failed: {error}. See {log}")
    report = Report(facts, meeting.heats, meeting.absences)
    output.write_text(report.json() + "\n")
    print(report.markdown())


if __name__ == "__main__":
    main()
