"""What all traces share. Each script named for a framework records some; see `make traces`.

docs/parity.md defines the format. Here the folder tensorT has a tensor's start and gradients, and
tensorT/caseC has the flags and the results of one run on them. While a script records, it holds:

    schedule     F64 [steps, 5]   lr, beta1, beta2, eps and weight decay at each step
    cases        I64 [cases, 4]   flags: decoupled decay, AMSGrad, decay on, maximize
    checkpoints  I64 [points]     after how many steps the results were taken
    start        F32 [...]        the weights before the first step; the state starts at zero
    C.R.p, C.R.m, C.R.v, C.R.vmax [points, ...]
                                  the results of case C (from 0) in run R (f32 or f64), in that
                                  precision, with the tensors end to end; vmax only with AMSGrad

Inputs are exact in f32, so that both runs see the same numbers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

Array = NDArray[Any]
Arrays = dict[str, Array]

FOLDER = Path(__file__).resolve().parent.parent / "data" / "traces"
PRECISIONS = {"f32": "float32", "f64": "float64"}
RESULT_NAMES = {"p": "weights", "m": "exp_avg", "v": "exp_avg_sq", "vmax": "max_exp_avg_sq"}


class Case(NamedTuple):
    decoupled: bool = False
    amsgrad: bool = False
    decay: bool = False
    maximize: bool = False


class Hyper(NamedTuple):
    lr: float
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    decay: float = 0.0


Run = Callable[[Arrays, Case, str], Iterable[Arrays]]  # given a dtype, the state after each step


def warm_cosine(steps: int, peak: float) -> list[float]:
    """Learning rates: a linear warm-up, then a cosine down to a tenth of the peak."""
    t = np.arange(1, steps + 1) / steps
    return [float(lr) for lr in peak * np.minimum(20 * t, 1) * (0.55 + 0.45 * np.cos(np.pi * t))]


def random_weights(rng: np.random.Generator, *shape: int) -> Array:
    """Far enough from zero that no trace crosses it, where a relative error means nothing."""
    return np.asarray(rng.choice([-1, 1], shape) * rng.uniform(0.5, 2, shape), np.float32)


def common_inputs(
    schedule: Sequence[Hyper], cases: Sequence[Case], checkpoints: Sequence[int], start: Array
) -> Arrays:
    return {
        "schedule": np.array(schedule, np.float64),
        "cases": np.array(cases, np.int64),
        "checkpoints": np.array(checkpoints, np.int64),
        "start": start,
    }


def hypers(inputs: Arrays, case: Case) -> Iterator[Hyper]:
    for row in inputs["schedule"].tolist():
        yield Hyper(*row) if case.decay else Hyper(*row)._replace(decay=0.0)


def stacked(states: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([state[name] for state in states]) for name in states[0]}


def prefixed(prefix: str, arrays: Arrays, separator: str = ".") -> Arrays:
    return {f"{prefix}{separator}{name}": values for name, values in arrays.items()}


def at_checkpoints(inputs: Arrays, states: Iterable[Arrays]) -> Arrays:
    """Of the states after each step, those that the trace keeps."""
    return stacked([state for t, state in enumerate(states, 1) if t in inputs["checkpoints"]])


def with_results(inputs: Arrays, run: Run, precisions: Iterable[str] = ("f64",)) -> Arrays:
    """The inputs, and what `run` makes of them for each case in each of these PRECISIONS."""
    recorded = dict(inputs)
    for (index, flags), name in product(enumerate(inputs["cases"]), precisions):
        states = run(inputs, Case(*map(bool, flags)), PRECISIONS[name])
        recorded |= prefixed(f"{index}.{name}", at_checkpoints(inputs, states))
    return recorded


def case_entries(recorded: Arrays, index: int, elements: slice) -> Arrays:
    case = Case(*recorded["cases"][index])
    flags = {"decoupled_decay": case.decoupled, "amsgrad": case.amsgrad, "maximize": case.maximize}
    entries = {name: np.array([value]) for name, value in flags.items()}
    if not case.decay:
        entries["weight_decay"] = np.zeros(1)
    for part, name in RESULT_NAMES.items():
        runs = [recorded[key] for run in PRECISIONS if (key := f"{index}.{run}.{part}") in recorded]
        for values, suffix in zip(runs, ("", ".f64"), strict=False):
            entries[name + suffix] = values.reshape(len(values), -1)[:, elements]
    return entries


def laid_out(recorded: Arrays, tensors: Sequence[Arrays]) -> Arrays:
    options = ("lr", "beta1", "beta2", "eps", "weight_decay")
    entries = dict(zip(options, recorded["schedule"].T, strict=True))
    entries["checkpoints"] = recorded["checkpoints"]
    end = 0
    for t, tensor in enumerate(tensors):
        entries |= prefixed(f"tensor{t}", tensor, "/")
        elements = slice(end, end := end + tensor["start"].size)
        for c in range(len(recorded["cases"])):
            entries |= prefixed(f"tensor{t}/case{c}", case_entries(recorded, c, elements), "/")
    return entries


def write(name: str, framework: str, entries: Arrays) -> None:
    # One key, because the writer puts several in a different order each time.
    versions = ", ".join(f"{package} {version(package)}" for package in (framework, "numpy"))
    FOLDER.mkdir(parents=True, exist_ok=True)
    contiguous = {key: np.ascontiguousarray(values) for key, values in entries.items()}
    size = (FOLDER / f"{name}.safetensors").write_bytes(save(contiguous, {"versions": versions}))
    print(f"{name}: {size} bytes, {versions}")
