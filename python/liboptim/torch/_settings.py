"""What a parameter group asks for, in the library's terms."""

import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

from torch import Tensor

from liboptim.torch._backend import Struct

Group = dict[str, Any]
Moments = Literal["f32", "bf16", "8bit"]
Master = Literal["auto", "f32", "f32_stochastic", "split16", "split8", "stochastic", "none"]

# The extra keywords that a group may set, and their defaults.
KEYWORDS: Group = {"moments": "f32", "master": "auto", "lazy": None, "seed": 0, "offload": False}
KEYWORDS |= {"max_tensor_norm": None, "max_norm_ratio": None, "norm_decay": 0.98}
KEYWORDS |= {"ema": None, "cautious_decay": False}
# If any keyword is set, groups get these too. They get the others only if those are set.
LISTED_KEYWORDS = ("moments", "master", "lazy")
_CHOICES = {
    "moments": get_args(Moments),
    "master": get_args(Master),
    "lazy": (None, False, True),
    "offload": (False, True),
    "cautious_decay": (False, True),
}
# What each number must satisfy, and that in words.
_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "max_tensor_norm": (lambda x: x > 0, "above 0, or None"),
    "max_norm_ratio": (lambda x: 1 < x <= sys.float_info.max, "finite and above 1, or None"),
    "norm_decay": (lambda x: 0 < x < 1, "above 0 and below 1"),
    "ema": (lambda x: 0 <= x < 1, "at least 0 and below 1, or None"),
}

# All that a step reads of a group, but for its parameters and its learning rate.
GROUP_KEYS = (
    *("betas", "eps", "weight_decay", "maximize", "amsgrad", "decoupled_weight_decay"),
    *("fused", "capturable", "differentiable", *KEYWORDS),
)


class PlainGroup(Group):
    """Has PyTorch's keys alone, and still answers for the extra keywords."""

    def __missing__(self, key: str) -> Any:
        return KEYWORDS[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


class Hyperparameters(NamedTuple):
    """Fields of optim_config that a plan can change from step to step. Tensors are on a GPU."""

    lr: float | Tensor
    beta1: float | Tensor
    beta2: float | Tensor
    eps: float
    maximize: bool
    seed: int
    max_tensor_norm: float
    max_norm_ratio: float
    norm_decay: float
    ema_decay: float
    weight_decay: float = 0
    decoupled_decay: bool = False
    eps_before_correction: bool = False
    cautious_decay: bool = False


class Structure(NamedTuple):
    """What decides a group's state and its kind of gradient. A change needs new entries."""

    moments: Moments
    master: Master
    lazy: bool | None  # None refuses sparse gradients
    amsgrad: bool = False
    sparse_only: bool = False
    fused: bool = False
    capturable: bool = False
    needs_pytorch: str | None = None  # the reason, if the library cannot step the group
    clips: bool = False  # all gradients together
    clips_each: bool = False
    averages_norm: bool = False
    offload: bool = False
    ema: bool = False
    is_cautious: bool = False
    in_backward: bool = False

    @property
    def skips_each(self) -> bool:
        """Whether each gradient is measured by itself, and skipped unless it is finite."""
        return self.clips_each or self.in_backward

    @property
    def is_stock(self) -> bool:
        """Whether PyTorch's own step could do the same."""
        return (
            (self.moments, self.master) == ("f32", "auto")
            and not (self.clips or self.clips_each or self.offload)
            and not (self.ema or self.is_cautious)
            and (self.sparse_only or self.lazy is None)
        )

    def formats(self) -> Struct:
        """As fields of optim_config."""
        moments = "full" if self.moments == "f32" else self.moments
        return {
            "amsgrad": self.amsgrad,
            "ema_decay": 0.5 * self.ema,  # any will do
            "moment1_format": moments,
            "moment2_format": moments,
            "master_format": "default" if self.master == "auto" else self.master,
        }


def scheduled(value: float | Tensor) -> float | Tensor:
    """Reading a number from a GPU would wait for it."""
    return value if isinstance(value, Tensor) and value.is_cuda else float(value)


def non_negative(value: float | Tensor) -> float:
    """A schedule that ends at 0 may miss it by a rounding error."""
    number = float(value)
    return 0 if -1e-12 < number < 0 else number


def check_group(group: Group) -> None:
    if "max_grad_norm" in group:
        raise ValueError(
            "max_grad_norm covers all parameters, so it cannot be set for a group, nor through "
            "ZeroRedundancyOptimizer, which gives each rank only some of them"
        )
    for key, allowed in _CHOICES.items():
        if key in group and group[key] not in allowed:
            raise ValueError(f"Invalid {key} value: {group[key]!r}; it must be one of {allowed}")
    for key, (is_in_range, wanted) in _RANGES.items():
        value = group.get(key, KEYWORDS[key])
        if value is not KEYWORDS[key] and not (
            isinstance(value, int | float) and is_in_range(value)
        ):
            raise ValueError(f"Invalid {key} value: {value!r}; it must be {wanted}")
    seed = group.get("seed") or 0
    if not (isinstance(seed, int) and 0 <= seed < 2**64):
        raise ValueError(f"Invalid seed value: {seed!r}; it must be an int from 0 to 2**64 - 1")


def checked_max_grad_norm(limit: float | None) -> float | None:
    if limit is not None and not limit > 0:
        raise ValueError(f"Invalid max_grad_norm value: {limit}; it must be above 0, or None")
    return None if limit is None else float(limit)
