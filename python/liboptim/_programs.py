"""The package's commands. Its library has each program's `main` inside, as optim_NAME_main."""

import ctypes
import os
import signal
import subprocess
import sys
from ctypes.util import find_library
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import NoReturn

from liboptim._library import OWN_LIBRARY, load_library

_CANNOT_START = 127  # as from the system's loader; 1 to 3 are verdicts of the programs


def _become(name: str) -> NoReturn:
    # Python's handler would wait for the C code to return, and it ignores the other two signals.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if not find_library("gomp") and find_spec("torch"):
        import_module("torch")  # for its OpenMP runtime
    try:
        library = load_library(OWN_LIBRARY)
    except OSError as error:
        print(f"optim-{name}: {error}", file=sys.stderr)
        sys.exit(_CANNOT_START)
    arguments = [os.fsencode(x) for x in (f"optim-{name}", *sys.argv[1:])]
    argv = (ctypes.c_char_p * (len(arguments) + 1))(*arguments)
    sys.exit(ctypes.CDLL(library.path)[f"optim_{name}_main"](len(arguments), argv))


footprint = partial(_become, "footprint")
info = partial(_become, "info")
parity = partial(_become, "parity")


def run_apart(name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """A program ends its process on bad input, so it gets one of its own."""
    folders = [*map(str, sys.path), str(OWN_LIBRARY.parents[1])]
    code = f"import sys; sys.path = {folders!r}; from {__name__} import {name}; {name}()"
    command = [sys.executable, "-I", "-S", "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)
