"""`python -m liboptim` is optim-info, on the library that the package uses."""

import ctypes
import importlib
import os
import signal
import sys
from ctypes.util import find_library
from pathlib import Path

from liboptim._library import packaged_library


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the C code.
    if not find_library("gomp"):
        importlib.import_module("torch")  # for its OpenMP runtime
    ctypes.CDLL(os.fspath(packaged_library().path), ctypes.RTLD_GLOBAL)
    arguments = [b"python -m liboptim", *map(os.fsencode, sys.argv[1:])]
    argv = (ctypes.c_char_p * (len(arguments) + 1))(*arguments)
    return int(ctypes.CDLL(str(Path(__file__).with_name("_info.so"))).main(len(arguments), argv))


sys.exit(main())
