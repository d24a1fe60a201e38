"""Prints the registers of each CUDA kernel in a build, and its instructions for each element.

Exits with 1 if a kernel uses local memory on any architecture, which is how a spill shows, or if
one that starts early has a load that could miss the previous kernel's writes.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sass import Code, count, loops, read_code, read_resources

# An H200 issues 132 x 4 x 32 x 1.98e9 instructions a second, counted for each thread, and copies
# 4.25e12 bytes.
INSTRUCTIONS_FOR_A_BYTE = 7.9

# In a large model: LONGEST_SPAN over UPDATE_THREADS, and CHUNK_ELEMENTS over a warp.
ELEMENTS_OF_UPDATE_THREAD, ELEMENTS_OF_NORM_THREAD = 32, 256

VARIANT = re.compile(
    r"update_(f32|b?f16)(_[a-z_]+\d*)?_(?:moments|linear)(\d+)(?:_(\d+))?"
    r"(_grad32)?(_amsgrad)?(?:_anywhere)?"
)
MASTER_BYTES = {"_master": 4, "_master_stochastic": 4, "_split16": 2, "_split8": 1}

CAPTION = """\
Instructions are for each element, on the main path, with a thread's setup shared among its
elements. "branching" is the same with all of the rule's options. The ceiling is what an H200 can
issue while it moves the element's bytes. Waits are the times that a thread stops for memory in a
round. The kernels without a count have no fixed main path."""
RESOURCE_COLUMNS = "kernel", "registers", "shared", "local"
COST_COLUMNS = "instructions", "branching", "bytes", "ceiling", "waits"
ROW = "{:<58} {:>9} {:>7} {:>6} {:>13} {:>10} {:>6} {:>8} {:>6}"


@dataclass(frozen=True)
class Cost:
    name: str
    bytes_moved: float
    instructions: float
    waits: int
    branching: float | None = None


def bytes_moved(kernel: str) -> float | None:
    if not (match := VARIANT.fullmatch(kernel)):
        return None
    dtype, master, moment1, moment2, wide_grad, amsgrad = match.groups()
    weights = 4 if dtype == "f32" else 2
    bits1, bits2 = int(moment1), int(moment2 or moment1)
    codes = (bits1 + bits2 * (2 if amsgrad else 1)) / 8
    bases = sum(bits <= 8 for bits in (bits1, bits2)) / 16
    written = weights + MASTER_BYTES.get(master, 0) + codes + bases
    return 2 * written + (4 if wide_grad else weights)


def update_costs(kernel: str, code: Code) -> Iterator[Cost]:
    """An element takes one square root. A loop that takes only one is the slow one."""
    if moved := bytes_moved(kernel):
        costs = [
            (len(loop.body) / roots + loop.outside() / ELEMENTS_OF_UPDATE_THREAD, loop.waits())
            for loop in loops(code)
            if (roots := count(loop.body, "MUFU.RSQ")) > 1
        ]
        yield Cost(kernel, moved, *min(costs), branching=max(costs)[0])


def norm_costs(kernel: str, code: Code) -> Iterator[Cost]:
    """An f32 element takes one product in double, and a 16-bit one a product in f32."""
    for loop in loops(code) if kernel == "measure" else ():
        words, narrow = count(loop.body, "LDG.E.128"), count(loop.body, "FMUL.FTZ.RZ")
        elements = narrow or count(loop.body, "DFMA")
        if words and elements == words * (8 if narrow else 4) and not count(loop.body, "SHFL"):
            dtype = "f32" if not narrow else "f16" if count(loop.body, "HADD2") else "bf16"
            instructions = len(loop.body) / elements + loop.outside() / ELEMENTS_OF_NORM_THREAD
            yield Cost(f"measure, {dtype}", 16 * words / elements, instructions, loop.waits())


def cost_cells(cost: Cost) -> tuple[str, ...]:
    branching = f"{cost.branching:.1f}" if cost.branching else "-"
    ceiling = INSTRUCTIONS_FOR_A_BYTE * cost.bytes_moved
    return (
        f"{cost.instructions:.1f}",
        branching,
        f"{cost.bytes_moved:g}",
        f"{ceiling:.0f}",
        str(cost.waits),
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a library or an object with CUDA code")
    parser.add_argument("--arch", help="as in CUDA_ARCHS; by default 90, or else the last")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    resources = read_resources(options.binary)
    default = "sm_90" if "sm_90" in resources else list(resources)[-1]
    architecture = f"sm_{options.arch}" if options.arch else default
    if architecture not in resources:
        sys.exit(f"{options.binary} has no {architecture}, only {', '.join(resources)}")

    print(f"{architecture}. {CAPTION}\n")
    print(ROW.format(*RESOURCE_COLUMNS, *COST_COLUMNS))
    code = read_code(options.binary, architecture)
    for used in sorted(resources[architecture], key=lambda used: used.kernel):
        kernel, figures = used.kernel, (used.registers, used.shared_bytes, used.local_bytes)
        costs = [*update_costs(kernel, code[kernel]), *norm_costs(kernel, code[kernel])]
        for cost in costs:
            print(ROW.format(cost.name, *figures, *cost_cells(cost)))
        if not costs:
            print(ROW.format(kernel, *figures, *"-----"))

    spills = [
        f"{used.kernel} uses {used.local_bytes} bytes of local memory on {name}"
        for name, kernels in resources.items()
        for used in kernels
        if used.local_bytes
    ]
    # Such a load may be moved ahead of the wait for the previous kernel.
    hoistable = [
        f"{kernel} may start early, but has a load through the read-only cache"
        for kernel, its_code in code.items()
        if count(its_code, "ACQBULK") and any("CONSTANT" in line.opcode for line in its_code)
    ]
    if spills or hoistable:
        sys.exit("\n".join(spills + hoistable))
    print(f"\nNo kernel spills on {', '.join(resources)}.")


if __name__ == "__main__":
    main()
