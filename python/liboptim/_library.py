"""Chooses the liboptim.so that the package uses."""

import ctypes
import os
from ctypes.util import find_library
from functools import cache
from pathlib import Path

from liboptim._C import Library

OWN_LIBRARY = Path(__file__).with_name("liboptim.so")


def load_library(path: str | Path) -> Library:
    # The wheel's library names no OpenMP runtime, and takes the one that PyTorch has loaded.
    if not hasattr(ctypes.CDLL(None), "GOMP_parallel") and (runtime := find_library("gomp")):
        ctypes.CDLL(runtime, ctypes.RTLD_GLOBAL)
    try:
        return Library(path)
    except OSError as error:
        if "omp_" not in str(error).lower():
            raise
        remedy = "liboptim needs OpenMP: install libgomp (libgomp1 on Debian), or import PyTorch"
        raise OSError(f"{error}\n{remedy}") from None


@cache
def packaged_library() -> Library:
    """The one in the package, unless the variable OPTIM_LIBRARY names another build."""
    return load_library(os.environ.get("OPTIM_LIBRARY") or OWN_LIBRARY)
