"""What a parameter group asks for, in the library's terms."""

import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, NoReturn, get_args

from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer, SparseAdam
from torch.utils.weak import WeakIdKeyDictionary

from liboptim._C import SLOW_BETA1
from liboptim.torch import _internals
from liboptim.torch._backend import Struct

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
_FORMATS, _IN_BLOCKS = get_args(Format), ("8bit", "4bit")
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

# All that a step reads of a group, but for its parameters and its learning rate.
GROUP_KEYS = (
    *("betas", "eps", "weight_decay", "maximize", "amsgrad", "decoupled_weight_decay"),
    *("fused", "capturable", "differentiable", *KEYWORDS),
)

_first_values = WeakIdKeyDictionary()  # of the beta1s that are on a GPU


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
    weight_decay: float
    decoupled_decay: bool
    eps_before_correction: bool
    cautious_decay: bool


class Structure(NamedTuple):
    """What decides a group's state and its kind of gradient. A change needs new entries."""

    moments: tuple[Format, Format]
    min_8bit_size: int  # a parameter with fewer elements keeps full moments
    is_slow: bool  # beta1 is so high that m takes another format
    master: Master
    gradients: Gradients | None  # the format in which they are held
    lazy: Lazy  # None refuses sparse gradients
    amsgrad: bool
    sparse_only: bool
    fused: bool
    capturable: bool
    needs_pytorch: str | None  # the reason, if the library cannot step the group
    clips: bool  # all gradients together
    clips_each: bool
    averages_norm: bool
    offload: bool
    ema: bool
    is_cautious: bool
    in_backward: bool

    @property
    def skips_each(self) -> bool:
        """Whether each gradient is measured by itself, and skipped unless it is finite."""
        return self.clips_each or self.in_backward

    @property
    def has_blocks(self) -> bool:
        return any(name in _IN_BLOCKS for name in self.moments)

    @property
    def sparsity(self) -> str:
        """That of a tensor whose gradient is sparse."""
        return {True: "sparse_lazy", "per_row": "sparse_lazy_per_row"}.get(self.lazy, "sparse")

    @property
    def is_stock(self) -> bool:
        """Whether PyTorch's own step could do the same."""
        return (
            (*self.moments, self.master) == ("f32", "f32", "auto")
            and not (self.clips or self.clips_each or self.offload)
            and not (self.ema or self.is_cautious or self.gradients)
            and (self.sparse_only or self.lazy is None)
        )

    def check_for_pytorch(self, reason: str | None) -> None:
        """`reason` is why PyTorch's own step must do the work, if it must."""
        if reason and not self.is_stock:
            raise RuntimeError(f"liboptim's extra keywords do not work with {reason}")

    def formats(self) -> Struct:
        """As fields of optim_config."""
        first, second = ("full" if name == "f32" else name for name in self.moments)
        return {
            "amsgrad": self.amsgrad,
            "ema_decay": 0.5 * self.ema,  # any will do
            "beta1": (1 + SLOW_BETA1) / 2 if self.is_slow else SLOW_BETA1,
            "moment1_format": first,
            "moment2_format": second,
            "master_format": "default" if self.master == "auto" else self.master,
        }


def all_params(groups: list[Group]) -> list[Tensor]:
    """A parameter's place in this list is its slot."""
    return [param for group in groups for param in group["params"]]


def stock_class_of(optimizer: Optimizer) -> type[Optimizer]:
    if isinstance(optimizer, SparseAdam):
        return SparseAdam
    return AdamW if isinstance(optimizer, AdamW) else Adam


def keyword(optimizer: Optimizer, group: Group, key: str) -> Any:
    return group[key] if key in group else optimizer.defaults.get(key, KEYWORDS[key])


def hyperparameters_of(optimizer: Optimizer, group: Group) -> Hyperparameters:
    (beta1, beta2), stock = group["betas"], stock_class_of(optimizer)
    ours = KEYWORDS | optimizer.defaults | group
    is_dense = stock is not SparseAdam
    return Hyperparameters(
        lr=_scheduled(group["lr"]),
        beta1=_scheduled(beta1),
        beta2=_scheduled(beta2),
        eps=non_negative(group["eps"]),
        maximize=bool(group.get("maximize")),
        seed=ours["seed"] or 0,
        max_tensor_norm=ours["max_tensor_norm"] or 0,
        max_norm_ratio=ours["max_norm_ratio"] or 0,
        norm_decay=ours["norm_decay"] or 0,
        ema_decay=ours["ema"] or 0,
        weight_decay=non_negative(group["weight_decay"]) if is_dense else 0,
        decoupled_decay=is_dense and bool(group.get("decoupled_weight_decay", stock is AdamW)),
        eps_before_correction=not is_dense,
        cautious_decay=is_dense and ours["cautious_decay"],
    )


def structure_of(optimizer: Optimizer, group: Group, in_backward: bool = False) -> Structure:
    ours, stock = KEYWORDS | optimizer.defaults | group, stock_class_of(optimizer)
    is_dense, needs_pytorch = stock is not SparseAdam, None
    if is_dense and group.get("differentiable"):
        needs_pytorch = "differentiable=True"
    elif is_dense and _internals.overrides_init_group(type(optimizer), stock):
        needs_pytorch = "a subclass that overrides _init_group"
    moments = _pair_of(ours["moments"])
    return Structure(
        moments=moments,
        min_8bit_size=optimizer.defaults.get("min_8bit_size", 0),
        is_slow=moments[0] in _IN_BLOCKS and _is_slow(group["betas"][0]),
        master=ours["master"],
        gradients=ours["gradients"] if is_dense else None,
        lazy=ours["lazy"] if is_dense else True,
        amsgrad=is_dense and bool(group["amsgrad"]),
        sparse_only=not is_dense,
        fused=is_dense and bool(group.get("fused") or optimizer.defaults.get("fused")),
        capturable=is_dense and bool(group.get("capturable")),
        needs_pytorch=needs_pytorch,
        clips=getattr(optimizer, "max_grad_norm", None) is not None,
        clips_each=ours["max_tensor_norm"] is not None or ours["max_norm_ratio"] is not None,
        averages_norm=ours["max_norm_ratio"] is not None,
        offload=ours["offload"],
        ema=bool(ours["ema"]),
        is_cautious=is_dense and ours["cautious_decay"],
        in_backward=in_backward,
    )


def _pair_of(moments: Any) -> tuple[Format, Format]:
    pair = tuple(moments) if isinstance(moments, tuple | list) else (moments, moments)
    if len(pair) != 2 or pair[0] not in _FORMATS or pair[1] not in _FORMATS:
        raise ValueError(
            f"Invalid moments value: {moments!r}; it must be one of {_FORMATS}, or a pair of them"
        )
    return pair[0], pair[1]


def _is_slow(beta1: float | Tensor) -> bool:
    """A tensor on a GPU is read only once, since that waits for the GPU."""
    if not (isinstance(beta1, Tensor) and beta1.is_cuda):
        return float(beta1) > SLOW_BETA1
    if beta1 not in _first_values:
        _first_values[beta1] = float(beta1)
    return bool(_first_values[beta1] > SLOW_BETA1)


def checked_structure(optimizer: Optimizer, group: Group, in_backward: bool = False) -> Structure:
    structure = structure_of(optimizer, group, in_backward)
    if not structure.is_stock or group.keys() & {"seed", "norm_decay", "max_grad_norm"}:
        check_group(group)
    structure.check_for_pytorch(structure.needs_pytorch)
    if structure.gradients and in_backward:
        refuse_held_in_backward()
    return structure


def refuse_held_in_backward() -> NoReturn:
    raise RuntimeError(
        "gradients= cannot be used with step_in_backward, which leaves no gradient to hold; use "
        "one of the two"
    )


def _scheduled(value: float | Tensor) -> float | Tensor:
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
    _pair_of(group.get("moments", KEYWORDS["moments"]))
    for key, allowed in _CHOICES.items():
        if key in group and group[key] not in allowed:
            raise ValueError(f"Invalid {key} value: {group[key]!r}; it must be one of {allowed}")
    if group.get("gradients") and group.get("capturable"):
        raise ValueError(
            "gradients= cannot be used with capturable=True, since a CUDA graph's replay would not "
            "count the passes in a sum"
        )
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
