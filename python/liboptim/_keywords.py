"""The keywords that all of the package's optimizers share, and the library's terms for them."""

import sys
from collections.abc import Callable
from numbers import Real
from typing import Any, Literal, get_args

Group = dict[str, Any]
Format = Literal["f32", "bf16", "8bit", "4bit"]
Moments = Format | tuple[Format, Format]  # of both, or of m and of v
Lazy = bool | Literal["per_row"] | None
Gradients = Literal["f32", "bf16", "8bit"]
Master = Literal["auto", "f32", "f32_stochastic", "split16", "split8", "stochastic", "none"]

# The extra keywords that a group may set, and their defaults.
KEYWORDS: Group = {"moments": "f32", "master": "auto", "lazy": None, "seed": 0, "offload": False}
KEYWORDS |= {"max_tensor_norm": None, "max_norm_ratio": None, "norm_decay": 0.98}
KEYWORDS |= {"ema": None, "cautious_decay": False, "gradients": None}
_FORMATS = get_args(Format)
_CHOICES = {
    "master": get_args(Master),
    "gradients": (None, *get_args(Gradients)),
    "lazy": (None, False, True, "per_row"),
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


def check_keywords(group: Group) -> None:
    pair_of(group.get("moments", KEYWORDS["moments"]))
    for key, allowed in _CHOICES.items():
        if key in group and group[key] not in allowed:
            raise ValueError(f"Invalid {key} value: {group[key]!r}; it must be one of {allowed}")
    for key, (is_in_range, wanted) in _RANGES.items():
        value = group.get(key, KEYWORDS[key])
        if value is not KEYWORDS[key] and not (
            isinstance(value, Real) and is_in_range(float(value))
        ):
            raise ValueError(f"Invalid {key} value: {value!r}; it must be {wanted}")
    seed = group.get("seed") or 0
    if not (isinstance(seed, int) and 0 <= seed < 2**64):
        raise ValueError(f"Invalid seed value: {seed!r}; it must be an int from 0 to 2**64 - 1")


def checked_max_grad_norm(limit: float | None) -> float | None:
    if limit is not None and not limit > 0:
        raise ValueError(f"Invalid max_grad_norm value: {limit}; it must be above 0, or None")
    return None if limit is None else float(limit)


def pair_of(moments: Any) -> tuple[Format, Format]:
    pair = tuple(moments) if isinstance(moments, tuple | list) else (moments, moments)
    if len(pair) != 2 or pair[0] not in _FORMATS or pair[1] not in _FORMATS:
        raise ValueError(
            f"Invalid moments value: {moments!r}; it must be one of {_FORMATS}, or a pair of them"
        )
    return pair[0], pair[1]


def non_negative(value: Any) -> float:
    """A schedule that ends at 0 may miss it by a rounding error."""
    number = float(value)
    return 0 if -1e-12 < number < 0 else number


def format_name(name: str) -> str:
    return "full" if name == "f32" else name


def format_fields(moments: Moments, master: Master) -> dict[str, Any]:
    """Of optim_config."""
    first, second = map(format_name, pair_of(moments))
    master_format = "default" if master == "auto" else master
    return {"moment1_format": first, "moment2_format": second, "master_format": master_format}


def sparsity_of(lazy: Lazy) -> str:
    """That of a tensor whose gradient is sparse."""
    return {True: "sparse_lazy", "per_row": "sparse_lazy_per_row"}.get(lazy or False, "sparse")
