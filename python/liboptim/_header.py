"""Reads the structs, constants and functions of include/optim.h as ctypes.

Nothing is copied by hand, so a binding follows the header as it grows. This knows only the plain C
that the header uses, and raises on anything else.
"""

import ctypes
import re
from pathlib import Path
from typing import Any

HEADER = Path(__file__).with_name("optim.h")

SCALARS: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "size_t": ctypes.c_size_t,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "uint32_t": ctypes.c_uint32,
    "uint64_t": ctypes.c_uint64,
}


class Header:
    def __init__(self, path: Path = HEADER) -> None:
        self._text = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        self._types = dict(SCALARS)
        self.constants: dict[str, int] = {}
        self.structs: dict[str, type[ctypes.Structure]] = {}

        for name in re.findall(r"typedef [^;{]*?\(\*(\w+)\)", self._text):
            self._types[name] = ctypes.c_void_p
        for name, body in re.findall(r"typedef enum (\w+) \{(.*?)\}", self._text, re.DOTALL):
            self._types[name] = ctypes.c_int
            self.constants |= {k: int(v) for k, v in re.findall(r"(\w+) = (-?\d+)", body)}
        for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", self._text, re.DOTALL):
            fields = [self._declared(field) for field in body.split(";")[:-1]]
            # Without slots, ctypes would take a misspelt field as a new attribute.
            struct = type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
            self._types[name] = self.structs[name] = struct

    def signature(self, function: str) -> tuple[Any, list[Any]]:
        """The type of the result, and those of the arguments."""
        match = re.search(rf"OPTIM_API ([^;(]*\b{function})\(([^;]*)\);", self._text)
        if not match:
            raise KeyError(f"optim.h has no function {function}")
        arguments = [] if match[2] == "void" else match[2].split(",")
        return self._declared(match[1])[1], [self._declared(a)[1] for a in arguments]

    def _declared(self, declaration: str) -> tuple[str, Any]:
        if callback := re.search(r"\(\*(\w+)\)", declaration):
            return callback[1], ctypes.c_void_p
        match = re.fullmatch(r"\s*(?:const )?(\w+) ((?:\*const )?\**)(\w+)\s*", declaration)
        if not match:
            raise ValueError(f"cannot read '{declaration.strip()}' in optim.h")
        base, stars, name = match.groups()
        if stars:
            return name, ctypes.c_char_p if (base, stars) == ("char", "*") else ctypes.c_void_p
        return name, self._types[base]
