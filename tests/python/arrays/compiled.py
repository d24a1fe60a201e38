"""Builds the C files of this folder against the library that the package uses."""

import subprocess
from pathlib import Path

from liboptim._library import packaged_library

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[2]


def shared_object(name, into):
    command = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}/include", FOLDER / f"{name}.c"]
    libraries = ["-Wl,--no-as-needed", packaged_library().path, "-ldl"]
    subprocess.run([*command, *libraries, "-o", into / f"{name}.so"], check=True)
    return str(into / f"{name}.so")
