"""Checks the includes of the library's source against docs/architecture.md.

None runs upward or sideways between layers, no files form a circle, a private header stays under
its folder, and the operating system's headers stay in base/os.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path, PurePosixPath

# What each part may include, besides itself.
BELOW_BACKENDS = {"base", "fused", "backend.h"}
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "fused": {"base"},
    "backend.h": {"base", "fused"},
    "cpu": BELOW_BACKENDS,
    "gpu": BELOW_BACKENDS,
    "core": BELOW_BACKENDS,
    "checkpoint": BELOW_BACKENDS | {"core"},
    "dist": BELOW_BACKENDS | {"core"},
    "api": BELOW_BACKENDS | {"core", "checkpoint", "dist"},
}

# The C standard's, the compilers' and the vendors'. Any other is taken for the system's.
PORTABLE = re.compile(
    r"(errno|fenv|float|inttypes|limits|math|std\w+|string|omp|cpuid|\w+intrin|arm_neon|cuda\w*)\.h"
    r"|mpi-ext\.h|type_traits"
)
# The adapter for NCCL is a library of its own, for Linux alone.
NEAR_THE_SYSTEM = ("base/os/", "dist/transport/nccl/")
INCLUDE = re.compile(r'^\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)', re.MULTILINE)


def module_of(file: PurePosixPath) -> str:
    """A source file and its headers are one module."""
    return str(file.with_suffix("")).removesuffix("_private")


def faults_of(file: PurePosixPath, included: PurePosixPath) -> Iterator[str]:
    part, other = file.parts[0], included.parts[0]
    if other != part and other not in MAY_INCLUDE.get(part, set()):
        yield f"{file} includes {included}, which is not below it"
    if included.stem.endswith("_private") and included.parent not in file.parents:
        yield f"{file} includes {included}, which is private to its folder"


def faults_in(source: Path) -> Iterator[str]:
    needs: dict[str, set[str]] = {}
    for path in sorted(filter(Path.is_file, source.rglob("*"))):
        file = PurePosixPath(path.relative_to(source))
        if file.parts[0] not in MAY_INCLUDE:
            yield f"{file} is in no layer"
        may_use_system = str(file).startswith(NEAR_THE_SYSTEM)
        for own, system in INCLUDE.findall(path.read_text()):
            if system and not PORTABLE.fullmatch(system) and not may_use_system:
                yield f"{file} includes <{system}>, which belongs in base/os"
            elif own and not own.startswith(".") and (source / own).exists():
                yield from faults_of(file, PurePosixPath(own))
                needs.setdefault(module_of(file), set()).add(module_of(PurePosixPath(own)))
            elif own and not own.startswith("optim"):
                yield f'{file} includes "{own}", which is no path from {source}'
    try:
        TopologicalSorter({module: needs[module] - {module} for module in needs}).prepare()
    except CycleError as error:
        yield "these include each other: " + " -> ".join(reversed(error.args[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder src")
    sys.exit("\n".join(faults_in(parser.parse_args().source)) or None)


if __name__ == "__main__":
    main()
