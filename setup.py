"""Builds liboptim.so, which has the programs inside, and the extension module beside it.

The Makefile's variables, such as CC, CUDA and DLPACK_INCLUDE, are taken from the environment. Its
CFLAGS lacks -g, which would make the wheel larger and slower to build.
"""

import os
import re
import shutil
import subprocess
from glob import glob
from importlib.metadata import distribution
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

LIBRARY = Extension("liboptim.liboptim", [])
# The module writes traces with the code that writes checkpoints.
FILE_SOURCES = ("error", "os/output_file", "os/access_rules", "os/failure")
MODULE = Extension(
    "liboptim._C",
    [*sorted(glob("python/extension/*.c")), *(f"src/base/{name}.c" for name in FILE_SOURCES)],
    depends=["include/optim.h", "src/fused/state.h", *glob("python/extension/*.h")],
    include_dirs=["include", "src"],
    define_macros=[("_GNU_SOURCE", "1")],
    extra_compile_args=["-fvisibility=hidden"],
    libraries=["dl"],
    py_limited_api=True,
)


def dlpack_include() -> str:
    if folder := os.environ.get("DLPACK_INCLUDE"):
        return folder
    return str(distribution("apache-tvm-ffi").locate_file("tvm_ffi/include/dlpack"))


class BuildLibraryAndModule(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        if fullname.rpartition(".")[2] == "liboptim":
            return os.path.join(*fullname.split(".")) + ".so"
        return super().get_ext_filename(fullname)

    def build_extension(self, ext: Extension) -> None:
        if ext is MODULE:
            ext.extra_compile_args += ["-isystem", dlpack_include()]
            super().build_extension(ext)
            return
        destination = Path(self.get_ext_fullpath(ext.name))
        built = Path(self.build_temp, "python", destination.name)
        # An outer make's options and variables are not meant for this build.
        environment = {"CFLAGS": "-O2", **os.environ, "MAKEFLAGS": ""}
        command = ["make", f"-j{os.cpu_count() or 1}", f"BUILD={self.build_temp}", str(built)]
        subprocess.run(command, env=environment, check=True)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, destination)


header = Path("include/optim.h").read_text()
setup(
    version=".".join(re.findall(r"#define OPTIM_VERSION_\w+ (\d+)", header)),
    ext_modules=[MODULE, LIBRARY],
    cmdclass={"build_ext": BuildLibraryAndModule},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
