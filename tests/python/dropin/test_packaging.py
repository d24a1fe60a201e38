"""The wheel, which is built from the sdist, and an installation from the source."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest

from liboptim._library import packaged_library

ROOT = Path(__file__).parents[3]
SOURCES = ["Makefile", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py"]
FOLDERS = ["include", "mk", "packaging", "python", "src", "tools"]


@pytest.mark.release
def test_the_wheel_is_for_every_supported_python_on_one_platform():
    installed = distribution("liboptim")
    platform = "manylinux_2_17_x86_64" if shutil.which("micromamba") else "manylinux"
    assert f"Tag: cp310-abi3-{platform}" in installed.read_text("WHEEL")
    assert not [file for file in installed.files if "gomp" in file.name]
    dynamic = subprocess.check_output(["readelf", "--dynamic", packaged_library().path], text=True)
    assert "NEEDED" in dynamic and "PATH" not in dynamic and "gomp" not in dynamic
    assert {x.name for x in installed.files if x.suffix == ".so"} == {"liboptim.so", "_C.abi3.so"}
    assert installed.version == packaged_library().version


def test_the_package_checks_and_times_itself():
    command = [sys.executable, "-m", "liboptim", "--bench", "--quick"]
    output = subprocess.check_output(command, text=True)
    assert re.search(r"^cpu self-check +passed$", output, re.MULTILINE)
    assert re.search(r"^  bf16, 8-bit moments +[0-9.]+ ", output, re.MULTILINE)
    assert re.search(r"^gpus +[0-9n]", output, re.MULTILINE)
    assert subprocess.run([*command, "--fast"], capture_output=True).returncode == 2


@pytest.mark.release
def test_pip_installs_a_library_that_loads_with_no_tools(tmp_path):
    """From git, which covers a folder too: pip clones, and then installs the clone as one."""

    def run(*command, cwd, **environment):
        options = {"cwd": cwd, "env": os.environ | environment, "stdout": subprocess.PIPE}
        return subprocess.run(command, check=True, text=True, **options).stdout

    tree, site = tmp_path / "tree", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tree / folder, symlinks=True)
    for file in SOURCES:
        shutil.copy(ROOT / file, tree)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message=test"]):
        run("git", *command, cwd=tree)

    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index"]
    # The fast loops and the kernels would take most of the time, and the wheel has them.
    quick = {"CFLAGS": "-O0", "CUDA": "0", "PORTABLE_ONLY": "1"}
    run(*pip, "--target", site, f"git+{tree.as_uri()}", cwd=tmp_path, **quick)
    shutil.rmtree(tree)

    probe = "from liboptim._library import packaged_library; print(packaged_library().path)"
    loaded = run(sys.executable, "-c", probe, cwd=site, PYTHONPATH="", PATH="", OPTIM_LIBRARY="")
    assert Path(loaded.strip()) == site / "liboptim" / "liboptim.so"
    assert (site / "liboptim" / "_C.abi3.so").is_file()
    for command in ("optim-footprint", "optim-info", "optim-parity"):
        usage = run(site / "bin" / command, "--help", cwd=site, PYTHONPATH=str(site), PATH="")
        assert usage.startswith(f"usage: {command}")
