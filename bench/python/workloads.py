"""What is measured: a workload's tensors, and the kind of step that is taken on them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

STANDARD = ["gpt2", "resnet50", "mlp", "2000x512"]

# Standard deviations that are typical of training.
WEIGHT_SCALE, GRADIENT_SCALE = 0.02, 1e-3

WEIGHT_DECAY = 0.1  # ten times the default, so that a missing decay stands well clear of rounding
MAX_NORM = 0.1  # under the norm of the gradients that are timed, and amid those of the check
LISTED_ROWS, ROW_WIDTH = 16_384, 64  # of a sparse gradient


def tensor_sizes(name: str) -> list[int]:
    if match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", name):
        return int(match[1]) * [int(match[2])]
    table, sizes = Path(__file__).parents[1].joinpath("workloads.txt").read_text(), []
    for repeats, shapes in re.findall(rf"^{re.escape(name)} +(\d+) (.*)", table, re.MULTILINE):
        sizes += int(repeats) * [math.prod(map(int, shape.split("x"))) for shape in shapes.split()]
    if not sizes:
        raise ValueError(f"no workload '{name}': give one from workloads.txt or TENSORSxELEMENTS")
    return sizes


@dataclass(frozen=True)
class Case:
    """A step of AdamW, in the drop-in's words. A sparse one follows SparseAdam, on one table."""

    dtype: str = "f32"  # of the weights and gradients
    master: str = "none"
    moments: str = "f32"
    amsgrad: bool = False
    max_norm: float = 0  # 0: no clipping
    loss_scale: float = 1  # any other is removed, and the step is skipped on an overflow
    zero_grad: bool = False
    sparse: bool = False
    offload: bool = False
    ema: float = 0

    @property
    def name(self) -> str:
        weights = self.dtype if self.master == "none" else f"{self.dtype} {self.master}"
        options = ", AMSGrad" * self.amsgrad + ", clipped" * bool(self.max_norm)
        options += ", offloaded" * self.offload + ", EMA" * bool(self.ema)
        return f"{weights}, {self.moments} moments{options}"

    @property
    def state(self) -> list[str]:
        return ["moment1", "moment2", *["moment2_max"] * self.amsgrad]


F32, SPARSE = Case(), Case(sparse=True)
SEVEN_BYTES, SIX_BYTES = Case("bf16", "split8", "8bit"), Case("bf16", "stochastic", "8bit")
COMPACT = [Case("bf16", "split16"), Case("bf16", "stochastic", "bf16"), SEVEN_BYTES, SIX_BYTES]
ALL_FORMATS = (F32, *COMPACT, Case(moments="8bit"))
