"""Reads the kernels in a binary through cuobjdump, and finds the paths through their loops."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(@!?\w+ )?([\w.]+)([^;]*);", re.MULTILINE)
RESOURCES = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)")


@dataclass(frozen=True)
class Instruction:
    opcode: str
    is_conditional: bool
    target: int | None  # the index of the instruction that a branch goes to
    registers: tuple[int, ...]  # those that it names, with the result first


@dataclass(frozen=True)
class Resources:
    kernel: str
    registers: int
    shared_bytes: int
    local_bytes: int  # spills, and arrays that did not stay in registers


Code = Sequence[Instruction]


def cuobjdump(binary: Path, *options: str) -> str:
    return subprocess.check_output(["cuobjdump", *options, binary], text=True)


def kernel_name(mangled: str) -> str:
    return re.sub(r".*3gpuL?\d+(\w+?)_kernelE.*", r"\1", mangled)


def read_resources(binary: Path) -> dict[str, list[Resources]]:
    """By architecture."""
    found: dict[str, list[Resources]] = {}
    for part in cuobjdump(binary, "-res-usage").split("arch = ")[1:]:
        for name, registers, stack, shared, local in RESOURCES.findall(part):
            kernel = kernel_name(name)
            resources = Resources(kernel, int(registers), int(shared), int(stack) + int(local))
            found.setdefault(part.split()[0], []).append(resources)
    return found


def parse_code(listing: str) -> Code:
    lines = INSTRUCTION.findall(listing)
    index_of = {int(address, 16): index for index, (address, *_) in enumerate(lines)}
    code = []
    for _, predicate, opcode, operands in lines:
        # BRA.DIV is for a warp that has split, which the main path never has.
        jumps = opcode.startswith("BRA") and "DIV" not in opcode
        # For sm_80, the jump out of a long loop is a conditional call that never returns.
        jumps |= opcode.startswith("CALL.REL") and bool(predicate)
        target = index_of[int(operands.split()[-1], 16)] if jumps else None
        registers = tuple(map(int, re.findall(r"\bR(\d+)", operands)))
        code.append(Instruction(opcode, bool(predicate) or "," in operands, target, registers))
    return code


def read_code(binary: Path, architecture: str) -> dict[str, Code]:
    listings = cuobjdump(binary, "-sass", "-arch", architecture).split("Function : ")[1:]
    return {kernel_name(listing.split()[0]): parse_code(listing) for listing in listings}


def count(code: Code, *prefixes: str) -> int:
    return sum(instruction.opcode.startswith(prefixes) for instruction in code)


def following(code: Code, index: int) -> Iterator[int]:
    instruction = code[index]
    if instruction.target is not None and index < instruction.target < len(code):
        yield instruction.target
    if instruction.opcode == "BRX":  # a switch, whose cases each follow a jump
        jumps = (i for i in range(index + 1, len(code) - 1) if code[i].opcode == "BRA")
        yield from (i + 1 for i in jumps if not code[i].is_conditional)
    ends = instruction.target is not None or instruction.opcode.startswith(("EXIT", "RET"))
    if instruction.is_conditional or not ends:
        yield index + 1


def forward_paths(code: Code, start: int, wanted: tuple[str, ...] = ()) -> dict[int, Code]:
    """To each instruction, the shortest of the paths that have the most `wanted` opcodes."""
    best: dict[int, tuple[int, list[Instruction]]] = {start: (0, [code[start]])}
    for index in range(start, len(code) - 1):
        if index not in best:
            continue
        found, path = best[index]
        for after in following(code, index):
            more = found + code[after].opcode.startswith(wanted)
            if after not in best or (more, -len(path) - 1) > (best[after][0], -len(best[after][1])):
                best[after] = more, [*path, code[after]]
    return {index: path for index, (_, path) in best.items()}


def lengths_to_exit(code: Code, start: int) -> list[int]:
    return [len(path) for path in forward_paths(code, start).values() if path[-1].opcode == "EXIT"]


@dataclass(frozen=True)
class Loop:
    code: Code
    first: int
    last: int
    body: Code  # the path that skips no access to memory

    def waits(self) -> int:
        """How often a round stops for memory: each time that it needs a load of a new batch."""
        loading: set[int] = set()
        waits = []
        for instruction in [*self.body, *self.body]:  # a round may end with the next one's loads
            waits.append(bool(loading.intersection(instruction.registers)))
            if waits[-1]:
                loading.clear()
            if instruction.opcode.startswith("LDG"):
                width = (
                    4 if ".128" in instruction.opcode else 2 if ".64" in instruction.opcode else 1
                )
                loading.update(range(instruction.registers[0], instruction.registers[0] + width))
        return sum(waits[len(self.body) :])

    def outside(self) -> int:
        """The instructions that a thread runs before the loop and after it."""
        before = forward_paths(self.code[: self.first + 1], 0, ("LDG",))[self.first]
        # The last jump out of the loop may lead only to a retry, as for sm_75's uniform branches.
        after = (
            min(lengths)
            for index in range(self.last, self.first - 1, -1)
            if self.may_leave_at(index) and (lengths := lengths_to_exit(self.code, index))
        )
        return len(before) + next(after) - 2

    def may_leave_at(self, index: int) -> bool:
        leaves = any(after > self.last for after in following(self.code, index))
        return leaves or self.code[index].opcode == "EXIT"


def loops(code: Code) -> Iterator[Loop]:
    for last, instruction in enumerate(code):
        if (first := instruction.target) is not None and first < last:
            paths = forward_paths(code[: last + 1], first, ("LDG", "STG", "MUFU"))
            if last in paths:
                yield Loop(code, first, last, paths[last])
