"""What a parameter group asks for, in the library's terms."""

from typing import Any, NamedTuple, NoReturn

from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer, SparseAdam
from torch.utils.weak import WeakIdKeyDictionary

from liboptim._C import SLOW_BETA1
from liboptim._keywords import KEYWORDS as KEYWORDS
from liboptim._keywords import (
    Format,
    Gradients,
    Lazy,
    Master,
    check_keywords,
    format_fields,
    pair_of,
    sparsity_of,
)
from liboptim._keywords import Group as Group
from liboptim._keywords import non_negative as non_negative
from liboptim.torch import _internals
from liboptim.torch._backend import Struct

_IN_BLOCKS = ("8bit", "4bit")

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
        return sparsity_of(self.lazy)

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
        return {
            "amsgrad": self.amsgrad,
            "ema_decay": 0.5 * self.ema,  # any will do
            "beta1": (1 + SLOW_BETA1) / 2 if self.is_slow else SLOW_BETA1,
        } | format_fields(self.moments, self.master)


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
    moments = pair_of(ours["moments"])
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


def check_group(group: Group) -> None:
    if "max_grad_norm" in group:
        raise ValueError(
            "max_grad_norm covers all parameters, so it cannot be set for a group, nor through "
            "ZeroRedundancyOptimizer, which gives each rank only some of them"
        )
    check_keywords(group)
    if group.get("gradients") and group.get("capturable"):
        raise ValueError(
            "gradients= cannot be used with capturable=True, since a CUDA graph's replay would not "
            "count the passes in a sum"
        )
