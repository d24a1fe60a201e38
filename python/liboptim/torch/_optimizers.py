"""The public classes. Each extends PyTorch's, which checks the arguments that they share."""

from typing import Any

from torch import Tensor
from torch.optim import Adam as TorchAdam
from torch.optim import AdamW as TorchAdamW
from torch.optim import SparseAdam as TorchSparseAdam
from torch.optim.optimizer import ParamsT

from liboptim.torch._base import Base
from liboptim.torch._settings import (
    Group,
    Hyperparameters,
    Master,
    Moments,
    Structure,
    non_negative,
    scheduled,
)
from liboptim.torch._state.conform import State

# Since PyTorch 2.7. Before that, its Adam has no decoupled_weight_decay.
_ADAMW_IS_ADAM = issubclass(TorchAdamW, TorchAdam)


def _shared_hyperparameters(optimizer: Base, group: Group) -> tuple[Any, ...]:
    beta1, beta2 = group["betas"]
    numbers = scheduled(group["lr"]), scheduled(beta1), scheduled(beta2), non_negative(group["eps"])
    ours = ("seed", "max_tensor_norm", "max_norm_ratio", "norm_decay", "ema")
    return *numbers, bool(group.get("maximize")), *(optimizer._keyword(group, k) or 0 for k in ours)


def _shared_structure(optimizer: Base, group: Group) -> dict[str, Any]:
    limit, ratio = (optimizer._keyword(group, k) for k in ("max_tensor_norm", "max_norm_ratio"))
    return {
        **{key: optimizer._keyword(group, key) for key in ("moments", "master", "offload")},
        "clips": optimizer._max_grad_norm is not None,
        "clips_each": limit is not None or ratio is not None,
        "averages_norm": ratio is not None,
        "ema": bool(optimizer._keyword(group, "ema")),
    }


class _Dense(Base):
    _decouples_decay = False  # where a group does not say

    def _hyperparameters(self, group: Group) -> Hyperparameters:
        decoupled = bool(group.get("decoupled_weight_decay", self._decouples_decay))
        cautious = self._keyword(group, "cautious_decay")
        decay = non_negative(group["weight_decay"])
        return Hyperparameters._make(
            (*_shared_hyperparameters(self, group), decay, decoupled, False, cautious)
        )

    def _reason_for_pytorch(self, group: Group) -> str | None:
        if group.get("differentiable"):
            return "differentiable=True"
        inits = (getattr(each, "_init_group", None) for each in (type(self), self._pytorch_class))
        return "a subclass that overrides _init_group" if len(set(inits)) > 1 else None

    def _structure(self, group: Group) -> Structure:
        return Structure(
            **_shared_structure(self, group),
            lazy=self._keyword(group, "lazy"),
            is_cautious=self._keyword(group, "cautious_decay"),
            amsgrad=bool(group["amsgrad"]),
            fused=bool(group.get("fused") or self.defaults.get("fused")),
            capturable=bool(group.get("capturable")),
            needs_pytorch=self._reason_for_pytorch(group),
        )


class Adam(_Dense, TorchAdam):
    """torch.optim.Adam, with these keywords besides:

    max_grad_norm: clip the 2-norm of all gradients together, and skip a step with an Inf or a NaN.
    moments: "f32", "bf16" or "8bit".
    master: for 16-bit weights, "f32", "f32_stochastic", "split16", "split8", "stochastic" or
        "none". "auto" is "split16" for bf16, and "f32" for f16.
    lazy: take sparse gradients, and update only their rows (True) or all rows (False).
    seed: of the rounding noise. Give each of several optimizers its own.
    offload: keep the state of parameters on a GPU in pinned host memory.
    max_tensor_norm: clip the 2-norm of each gradient by itself, and skip one with an Inf or a NaN.
    max_norm_ratio: the same, to this multiple of the running average of its own clipped norm.
    norm_decay: of that average.
    ema: keep a moving average of the weights with this decay. See `averaged_weights`.
    cautious_decay: decay no element against its update. It needs decoupled weight decay.
    """

    _pytorch_class = TorchAdam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        max_grad_norm: float | None = None,
        moments: Moments = "f32",
        master: Master = "auto",
        lazy: bool | None = None,
        seed: int = 0,
        offload: bool = False,
        max_tensor_norm: float | None = None,
        max_norm_ratio: float | None = None,
        norm_decay: float = 0.98,
        ema: float | None = None,
        cautious_decay: bool = False,
    ) -> None:
        stock: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        stock |= {"amsgrad": amsgrad, "foreach": foreach, "maximize": maximize, "fused": fused}
        stock |= {"capturable": capturable, "differentiable": differentiable}
        if _ADAMW_IS_ADAM:
            stock["decoupled_weight_decay"] = decoupled_weight_decay
        keywords: Group = {"moments": moments, "master": master, "lazy": lazy, "seed": seed}
        keywords |= {"offload": offload, "max_tensor_norm": max_tensor_norm}
        keywords |= {"max_norm_ratio": max_norm_ratio, "norm_decay": norm_decay}
        keywords |= {"ema": ema, "cautious_decay": cautious_decay}
        self._initialize_drop_in(params, stock, keywords, max_grad_norm)
        if decoupled_weight_decay:
            for settings in (self.defaults, *self.param_groups):
                settings.setdefault("decoupled_weight_decay", True)
        if cautious_decay and not decoupled_weight_decay:
            raise ValueError("cautious_decay needs AdamW, or decoupled_weight_decay=True")


class AdamW(Adam if _ADAMW_IS_ADAM else _Dense, TorchAdamW):  # type: ignore[misc]
    """torch.optim.AdamW, with the extra keywords of liboptim.torch.Adam."""

    _pytorch_class = TorchAdamW
    _decouples_decay = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
        moments: Moments = "f32",
        master: Master = "auto",
        lazy: bool | None = None,
        seed: int = 0,
        offload: bool = False,
        max_tensor_norm: float | None = None,
        max_norm_ratio: float | None = None,
        norm_decay: float = 0.98,
        ema: float | None = None,
        cautious_decay: bool = False,
    ) -> None:
        stock: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        stock |= {"amsgrad": amsgrad, "foreach": foreach, "maximize": maximize, "fused": fused}
        stock |= {"capturable": capturable, "differentiable": differentiable}
        keywords: Group = {"moments": moments, "master": master, "lazy": lazy, "seed": seed}
        keywords |= {"offload": offload, "max_tensor_norm": max_tensor_norm}
        keywords |= {"max_norm_ratio": max_norm_ratio, "norm_decay": norm_decay}
        keywords |= {"ema": ema, "cautious_decay": cautious_decay}
        self._initialize_drop_in(params, stock, keywords, max_grad_norm)


class SparseAdam(Base, TorchSparseAdam):
    """torch.optim.SparseAdam, with the extra keywords of Adam but `lazy` and `cautious_decay`."""

    _pytorch_class = TorchSparseAdam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        *,
        max_grad_norm: float | None = None,
        moments: Moments = "f32",
        master: Master = "auto",
        seed: int = 0,
        offload: bool = False,
        max_tensor_norm: float | None = None,
        max_norm_ratio: float | None = None,
        norm_decay: float = 0.98,
        ema: float | None = None,
    ) -> None:
        stock = {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize}
        keywords: Group = {"moments": moments, "master": master, "seed": seed}
        keywords |= {"offload": offload, "max_tensor_norm": max_tensor_norm}
        keywords |= {"max_norm_ratio": max_norm_ratio, "norm_decay": norm_decay, "ema": ema}
        self._initialize_drop_in(params, stock, keywords, max_grad_norm)

    def _hyperparameters(self, group: Group) -> Hyperparameters:
        return Hyperparameters._make((*_shared_hyperparameters(self, group), 0, False, True, False))

    def _structure(self, group: Group) -> Structure:
        return Structure(**_shared_structure(self, group), lazy=True, sparse_only=True)

    def _portable(self, state: State) -> State:
        return state | {"step": int(state["step"])} if "step" in state else state
