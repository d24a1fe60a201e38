"""Runs the benchmarks that need Python. Each command is the module of that name."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from scenarios import PACKAGES, ROW_PATTERNS, SCENARIOS, plan_runs
from timing import LEAST_ROUNDS
from workloads import STANDARD, tensor_sizes

COMMANDS = {
    "cpu": "Times liboptim against PyTorch's fastest way to do the same job. "
    "Exits with 1 if they disagree. A missed target is only reported.",
    "gpu": "Times liboptim, from C and through the drop-in, beside PyTorch and a plain copy. "
    "Exits with 1 if they disagree, and with 3 if a GPU misses a target.",
    "peers": "Times liboptim against PyTorch, DeepSpeed, Paddle, bitsandbytes and torchao. "
    "Exits with 1 if they disagree or liboptim fails, but not for a missed target or absent peer.",
    "tracking": "Measures how closely small moments follow f32 ones, beside torchao's and "
    "bitsandbytes'.",
    "plots": "Draws speed.png and memory.png from measured JSON.",
    "convergence": "Trains both examples, a transformer and distilgpt2 in each format, "
    "and with each kind of clipping. Exits with 1 if a run fails, and with 3 if one misses.",
    "training_memory": "Measures the peak of memory over whole training steps of a Llama, beside "
    "PyTorch's AdamW. Exits with 1 if a run fails, and with 3 if a target is missed.",
}
CPU_SECTIONS = (
    "clip,bf16,sparse,table-size,formats,any-array,"
    "drop-in,new-gradients,drop-in-8bit,first-step,backward,row-edit,lazy-memory,features"
)
GPU_SECTIONS = "usual,norm,clip,sparse,ema,offload,amsgrad,formats,peers"  # the most telling first


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer


def workload(name: str) -> str:
    try:
        tensor_sizes(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return name


def any_of(*known: str, or_workloads: bool = False) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known and not (or_workloads and workload(name)):
                raise argparse.ArgumentTypeError(f"no '{name}': there are {', '.join(known)}")
        return list(dict.fromkeys(text.split(",")))

    return names


def existing(path: str) -> Path:
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"there is no {path}")
    return Path(path)


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    style = argparse.ArgumentDefaultsHelpFormatter
    commands = {
        name: subparsers.add_parser(name, help=text, description=text, formatter_class=style)
        for name, text in COMMANDS.items()
    }

    def option(takers: str, flag: str, kind: Any, default: object, text: str) -> None:
        parsing: Any = {"action": "store_true"} if kind is bool else {"type": kind}
        for name in takers.split():
            commands[name].add_argument(flag, default=default, help=text, **parsing)

    def subset(command: str, flag: str, names: str) -> None:
        option(command, flag, any_of(*names.split(",")), names, "any of these")

    option(
        "cpu gpu peers tracking training_memory",
        "--library",
        existing,
        "build/liboptim.so",
        "the library to time",
    )
    option("cpu gpu", "--table-rows", at_least(1), 1_000_000, "of the embedding table")
    option("cpu peers", "--threads", at_least(1), None, "None: PyTorch's number, or for peers all")
    subset("cpu", "--sections", CPU_SECTIONS)
    option("cpu", "--workload", workload, "gpt2", "or resnet50, mlp or TENSORSxELEMENTS")
    option("cpu", "--rounds", at_least(2), 7, "samples of each; five times as many when sparse")
    option("cpu", "--no-compile", bool, False, "leave out torch.compile, which needs C++")
    option("cpu", "--json", bool, False, "print JSON rather than tables")
    subset("gpu", "--sections", GPU_SECTIONS)
    commands["gpu"].add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="to use")
    usual = ",".join([*STANDARD, "llama-1b"])
    option("gpu", "--workloads", any_of(or_workloads=True), usual, "any, or TENSORSxELEMENTS")
    option("gpu", "--rounds", at_least(2), 15, "samples of each implementation")
    option("gpu", "--sample-ms", at_least(0), 20, "repeat a step until a sample lasts this long")
    subset("peers", "--scenarios", ",".join(SCENARIOS))
    subset("peers", "--peers", ",".join(PACKAGES))
    either = any_of(*ROW_PATTERNS, or_workloads=True)
    option("peers", "--workloads", either, None, "when sparse, uniform and Zipf; None: the usual")
    option("peers", "--rounds", at_least(LEAST_ROUNDS), 15, "fewer if a step takes very long")
    option("peers", "--output", Path, "build/peers.json", "the JSON; a log goes beside it")
    option("plots", "--sizes", existing, "build/sizes.json", "the peers on single tensors")
    option("plots", "--peers", existing, "build/peers.json", "the peers, for bytes of state")
    option("plots", "--memory", existing, "build/memory.json", "from bench-memory --json")
    option("plots", "--output", Path, "docs/images", "folder for the images")
    option("convergence", "--programs", Path, "build", "folder of the built examples")
    option("convergence", "--output", Path, "build/convergence", "folder for the logs and the plot")
    option("convergence", "--jobs", at_least(1), 1, "runs at a time, each on one thread")
    option("convergence", "--seeds", at_least(2), 3, "runs of each format")
    option("convergence", "--from-logs", bool, False, "judge the last runs, without training")
    subset(
        "convergence",
        "--studies",
        "examples,spike,transformer,held,transformer-rates,distilgpt2-rates",
    )
    option("convergence", "--torch-python", str, sys.executable, "one that has PyTorch")
    memory = commands["training_memory"].add_argument
    memory("--device", choices=["cuda", "cpu"], default=None, help="None: a GPU if there is one")
    memory("--size", choices=["tiny", "1b", "7b"], default="1b", help="of the Llama")
    memory("--only", default="", metavar="WORDS", help="leave out the rows whose names lack them")

    options = parser.parse_args(arguments)
    if options.command == "peers":
        options.plan = list(plan_runs(options.scenarios, options.workloads, options.peers))
        if not options.plan:
            parser.error("none of --scenarios has both one of the workloads and one of the peers")
    return options


def main() -> int:
    options = parse_options()
    if "library" in options:  # before any import that loads it
        os.environ["OPTIM_LIBRARY"] = str(options.library.resolve())
    command: Callable[[argparse.Namespace], int] = import_module(options.command).main
    if "library" not in options:
        return command(options)
    from liboptim import OptimError  # the other commands run without the package

    try:
        return command(options)
    except OptimError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
