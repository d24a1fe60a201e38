"""examples/finetune.py, and the benchmarks that share its Llama."""

import importlib
import math
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[3]
SMALLEST = "--moments 8bit --master stochastic --offload"
TINY = "--random-llama tiny --steps 5 --length 16 --device cpu"


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")

    def output_of(arguments, *paths, script="examples/finetune.py"):
        monkeypatch.setattr(sys, "argv", [script, *arguments.split(), *map(str, paths)])
        threads = torch.get_num_threads()
        try:
            runpy.run_path(str(ROOT / script), run_name="__main__")
        finally:
            torch.set_num_threads(threads)
        return "".join(capsys.readouterr())

    return output_of


def losses(output):
    return [float(x) for x in re.search(r"loss: (\S+) at first, (\S+) at last", output).groups()]


@pytest.mark.release
def test_distilgpt2_learns_a_line_and_is_saved(run, tmp_path):
    from transformers import AutoModelForCausalLM

    (data := tmp_path / "line.txt").write_text("Seven purple walruses audit the moon. ")
    flags = "--dtype f32 --moments 8bit --gradients 8bit --checkpointing --offload --device cpu"
    arguments = f"--model distilbert/distilgpt2 --steps 4 --length 8 --lr 2e-4 {flags} --data"
    output = run(arguments, data, "--save", tmp_path / "tuned")
    first, last = losses(output)
    assert last < 0.7 * first and "4/4" in output
    assert re.search(r"peak host memory: [\d.]+ GB", output)
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "tuned").num_parameters() == 81_912_576


@pytest.mark.parametrize(
    "flags",
    [
        "",
        f"{SMALLEST} --gradients 8bit --passes 3 --checkpointing",
        f"{SMALLEST} --step-in-backward --checkpointing",
    ],
)
def test_a_random_llama_learns_with_no_download(run, flags):
    first, last = losses(run(f"{TINY} --lr 0.01 --batch 4 {flags}"))
    assert first == pytest.approx(math.log(256), abs=0.2) and last < first - 0.3


def test_the_sizes_are_llamas(run):
    from llama import SIZES, Llama

    with torch.device("meta"):
        counts = [sum(p.numel() for p in Llama(SIZES[x]).parameters()) for x in ("1b", "7b")]
    assert counts == [1_235_814_400, 6_738_415_616]


def test_a_text_from_windows_gives_the_same_losses(run, tmp_path):
    text, found = "caf\u00e9 au lait,\nand more of it\n" * 3, []
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n")]:
        (data := tmp_path / encoding).write_text(text, encoding, newline=newline)
        found.append(losses(run(f"{TINY} --data", data)))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("text".encode("utf-16"), "is not in UTF-8"),
        ("text".encode("utf-16-le"), "NUL bytes"),
        (b"", "has 0 tokens"),
        (None, "No such file"),
    ],
)
def test_a_text_that_cannot_be_used_is_explained(run, tmp_path, content, words):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit, match=words):
        run(f"{TINY} --data", tmp_path / "text")


def test_nothing_is_saved_over(run, tmp_path):
    (tmp_path / "weights").touch()
    with pytest.raises(SystemExit, match="is not empty"):
        run(f"{TINY} --save", tmp_path)


@pytest.mark.parametrize("offload", [False, True])
def test_the_benchmarks_count_all_of_the_drop_ins_state(monkeypatch, waits, offload):
    monkeypatch.syspath_prepend(ROOT / "bench" / "python")
    with_torch = importlib.import_module("with_torch")
    case = with_torch.Case(moments="8bit", offload=offload)
    ours = with_torch.drop_in(with_torch.Model(case, *torch.ones(2, 3, 8192)))
    ours.step()
    assert ours.state_bytes() == pytest.approx(3 * 8192 * 2.125, abs=64)
