"""Chooses the liboptim.so that the package uses."""

import os
from functools import cache
from pathlib import Path

from liboptim._C import Library


@cache
def packaged_library() -> Library:
    """The one in the package, unless the variable OPTIM_LIBRARY names another build."""
    return Library(os.environ.get("OPTIM_LIBRARY") or Path(__file__).with_name("liboptim.so"))
