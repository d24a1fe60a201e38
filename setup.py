"""Builds liboptim.so and liboptim_scan.so with the Makefile, and puts them in the package.

The Makefile's variables, such as CC and CUDA, are taken from the environment. CFLAGS lacks its -g,
which would make the wheel larger and slower to build.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


class BuildWithMake(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        destination = Path(self.get_ext_fullpath(ext.name))
        built = Path(self.build_temp, destination.name)
        # An outer make's options and variables are not meant for this build.
        environment = {"CFLAGS": "-O2", **os.environ, "MAKEFLAGS": ""}
        command = ["make", f"-j{os.cpu_count() or 1}", f"BUILD={built.parent}", str(built)]
        subprocess.run(command, env=environment, check=True)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, destination)


class WheelForAnyPython(bdist_wheel):
    """Both are loaded through ctypes, so they depend on the platform alone."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


header = Path("include/optim.h").read_text()
setup(
    version=".".join(re.findall(r"#define OPTIM_VERSION_\w+ (\d+)", header)),
    ext_modules=[Extension(f"liboptim.{name}", []) for name in ("liboptim", "liboptim_scan")],
    cmdclass={"build_ext": BuildWithMake, "bdist_wheel": WheelForAnyPython},
)
