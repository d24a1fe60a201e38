"""liboptim.so through ctypes. Buffers are plain addresses, so this needs no framework.

It serves liboptim.torch and the benchmarks, and is not public.
"""

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Any

from liboptim import OptimError
from liboptim._header import Header


class Library:
    def __init__(self, path: Path) -> None:
        self.path, self.header = path, Header()
        self._library = ctypes.CDLL(str(path.resolve()))
        self._functions: dict[str, Any] = {}

    def function(self, name: str) -> Any:
        if name not in self._functions:
            function = self._library[name]
            function.restype, function.argtypes = self.header.signature(name)
            self._functions[name] = function
        return self._functions[name]

    def check(self, status: int) -> None:
        if status != 0:
            name = self.function("optim_status_name")(status).decode()
            raise OptimError(f"{name}: {self.function('optim_last_error')().decode()}")

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function that gives a status. Structs are passed by address."""
        passed = [ctypes.byref(a) if isinstance(a, ctypes.Structure) else a for a in arguments]
        self.check(self.function(name)(*passed))

    def struct(self, struct_name: str, /, **fields: object) -> ctypes.Structure:
        """What the struct's _INIT macro gives, with these fields set."""
        kind = self.header.structs[struct_name]
        return kind(size=ctypes.sizeof(kind), **fields)

    def constant(self, name: str) -> int:
        """The value of an enum's member, named without its OPTIM_ and in either case."""
        return self.header.constants[f"OPTIM_{name.upper()}"]


@cache
def packaged_library() -> Library:
    """The one in the package, unless the variable OPTIM_LIBRARY names another build."""
    return Library(Path(os.environ.get("OPTIM_LIBRARY") or Path(__file__).with_name("liboptim.so")))
