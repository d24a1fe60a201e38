"""The package's commands, against the programs that make builds."""

import json
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from programs import ROOT, run
from safetensors.numpy import load_file, save_file

TRACES = ROOT / "tests/data/traces"
MODEL = ROOT / "tests/data/checkpoints/v1_f32.safetensors"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def in_python(name, first=""):
    code = f"{first}\nfrom liboptim._programs import {name}\n{name}()"
    return [sys.executable, "-c", code]


@pytest.fixture(scope="module", params=["module", pytest.param("wheel", marks=pytest.mark.release)])
def command(request, tmp_path_factory):
    """The wheel goes into an environment that has nothing else."""
    if request.param == "module":
        return in_python
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, symlinks=True)
    [wheel] = Path(os.environ["OPTIM_PROGRAMS"], "python/dist").glob("*.whl")
    pip = ["env", "-i", sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", wheel], check=True)
    return lambda name: ["env", "-i", "PATH=", folder / "bin" / f"optim-{name}"]


@pytest.mark.parametrize(
    ("name", "arguments", "status"),
    [
        ("footprint", [MODEL], 0),
        ("footprint", ["--fit=1GB", MODEL], 0),
        ("footprint", [os.fsdecode(b"mod\xc3\xa8le-\xff.txt")], 2),
        ("parity", ["--on=portable", TRACES / "torch_sparse.safetensors"], 0),
        ("parity", [MODEL], 2),
        ("info", ["--help"], 0),
        ("info", ["--gpu=x"], 2),
    ],
)
def test_a_command_prints_and_ends_as_its_program_does(command, name, arguments, status):
    ended = subprocess.run([*command(name), *arguments], **PIPES)
    program = run(f"optim-{name}", *arguments)
    assert ended.returncode == program.returncode == status
    assert (ended.stdout, ended.stderr) == (program.stdout, program.stderr)


def test_a_mismatch_has_its_status(command, tmp_path):
    trace = load_file(TRACES / "keras_dense.safetensors")
    del trace["eps_before_correction"]
    save_file(trace, tmp_path / "trace")
    ended = subprocess.run([*command("parity"), "--on=portable", tmp_path / "trace"], **PIPES)
    assert ended.returncode == 1 and "would agree with eps_before_correction" in ended.stdout


def test_info_checks_the_cpu(command):
    assert "cpu self-check     passed\n" in subprocess.check_output(command("info"), text=True)


def test_footprint_measures_real_steps(command, tmp_path):
    (tmp_path / "model.txt").write_text("fc.weight 2048x2048\n")
    options = ["--measure", "--on=cpu", "--json", tmp_path / "model.txt"]
    plain, amsgrad = json.loads(subprocess.check_output([*command("footprint"), *options]))[
        "formats"
    ]
    assert (plain["measured"]["moment2_max"], amsgrad["measured"]["moment2_max"]) == (0, 2**24)
    assert amsgrad["measured"]["resident"] == pytest.approx(3 * 2**24, rel=0.1)


def test_a_closed_pipe_ends_a_command_in_silence(command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        ended = subprocess.run([*command("footprint"), MODEL], **PIPES | {"stdout": pipe})
    assert (ended.returncode, ended.stderr) == (-signal.SIGPIPE, "")


@pytest.mark.parametrize(
    ("inherited", "status"), [(signal.SIG_DFL, -signal.SIGINT), (signal.SIG_IGN, 0)]
)
def test_ctrl_c_ends_a_command_unless_it_is_in_the_background(command, inherited, status):
    """A shell starts a job in the background with the signal ignored."""
    with subprocess.Popen(
        [*command("info"), "--bench", "--quick"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, inherited),
        **PIPES,
    ) as process:
        assert process.stdout.readline().startswith("liboptim")
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("", status)


@pytest.mark.release
def test_without_the_systems_openmp_the_wheel_takes_pytorchs_or_names_the_remedy():
    no_openmp = "import ctypes.util, sys; ctypes.util.find_library = lambda name: None"
    assert subprocess.run(in_python("info", no_openmp), **PIPES).returncode == 0
    ended = subprocess.run(in_python("info", f"{no_openmp}; sys.modules['torch'] = None"), **PIPES)
    assert ended.returncode == 127 and "install libgomp" in ended.stderr
    assert "Traceback" not in ended.stderr
