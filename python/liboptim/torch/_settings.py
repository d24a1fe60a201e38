"""What a parameter group asks for, in the library's terms."""

import ctypes
from typing import Any, NamedTuple

from liboptim.torch._handle import library

MOMENT_FORMATS = {"f32": "format_full", "bf16": "format_bf16", "8bit": "format_8bit"}
MASTER_FORMATS = (None, "f32", "split16", "split8", "stochastic", "none")


class Hyperparameters(NamedTuple):
    """Fields of optim_config that a plan can change from step to step."""

    lr: float
    beta1: float
    beta2: float
    eps: float
    maximize: bool
    weight_decay: float = 0
    decoupled_decay: bool = False
    eps_before_correction: bool = False


class Structure(NamedTuple):
    """What decides a group's state and its kind of gradient. A change needs a new plan."""

    moments: str
    master: str | None
    lazy: bool | None  # None refuses sparse gradients
    amsgrad: bool = False
    sparse_only: bool = False


def check_group(group: dict[str, Any]) -> None:
    if group.get("differentiable"):
        raise RuntimeError("liboptim does not support differentiable=True")
    if "max_grad_norm" in group:
        raise ValueError(
            "max_grad_norm covers all parameters, so it cannot be set for a group, nor through "
            "ZeroRedundancyOptimizer, which gives each rank only some of them"
        )
    choices = {
        "moments": tuple(MOMENT_FORMATS),
        "master": MASTER_FORMATS,
        "lazy": (None, False, True),
    }
    for key, allowed in choices.items():
        if key in group and group[key] not in allowed:
            raise ValueError(f"Invalid {key} value: {group[key]!r}; it must be one of {allowed}")


def config_of(hyperparameters: Hyperparameters, structure: Structure) -> ctypes.Structure:
    moments = library.constant(MOMENT_FORMATS[structure.moments])
    return library.struct(
        "optim_config",
        **hyperparameters._asdict(),
        amsgrad=structure.amsgrad,
        moment1_format=moments,
        moment2_format=moments,
        master_format=library.constant(f"master_{structure.master or 'default'}"),
    )
