"""What a parameter group asks for, in the library's terms."""

from typing import Any, Literal, NamedTuple, get_args

from liboptim.torch._backend import Struct

Group = dict[str, Any]
Moments = Literal["f32", "bf16", "8bit"]
Master = Literal["auto", "f32", "split16", "split8", "stochastic", "none"]

_CHOICES = {"moments": get_args(Moments), "master": get_args(Master), "lazy": (None, False, True)}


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

    moments: Moments
    master: Master
    lazy: bool | None  # None refuses sparse gradients
    amsgrad: bool = False
    sparse_only: bool = False


def check_group(group: Group) -> None:
    if group.get("differentiable"):
        raise RuntimeError("liboptim does not support differentiable=True")
    if "max_grad_norm" in group:
        raise ValueError(
            "max_grad_norm covers all parameters, so it cannot be set for a group, nor through "
            "ZeroRedundancyOptimizer, which gives each rank only some of them"
        )
    for key, allowed in _CHOICES.items():
        if key in group and group[key] not in allowed:
            raise ValueError(f"Invalid {key} value: {group[key]!r}; it must be one of {allowed}")


def config_of(hyperparameters: Hyperparameters, structure: Structure) -> Struct:
    moments = "full" if structure.moments == "f32" else structure.moments
    master = "default" if structure.master == "auto" else structure.master
    return hyperparameters._asdict() | {
        "amsgrad": structure.amsgrad,
        "moment1_format": moments,
        "moment2_format": moments,
        "master_format": master,
    }
