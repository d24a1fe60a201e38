"""The public classes. Each extends PyTorch's, which checks the arguments that they share."""

import torch
from torch import Tensor
from torch.optim import Adam as TorchAdam
from torch.optim import AdamW as TorchAdamW
from torch.optim import SparseAdam as TorchSparseAdam
from torch.optim.optimizer import ParamsT

from liboptim.torch._base import Base
from liboptim.torch._settings import Group, Hyperparameters, Master, Moments, Structure, check_group

_LARGEST_EXACT_F32 = 2**24


def _shared_hyperparameters(group: Group) -> tuple[float, float, float, float, bool]:
    beta1, beta2 = group["betas"]
    maximize = bool(group.get("maximize"))
    return float(group["lr"]), float(beta1), float(beta2), float(group["eps"]), maximize


class Adam(Base, TorchAdam):
    """torch.optim.Adam, with these keywords besides:

    max_grad_norm: clip the 2-norm of all gradients together, and skip a step with an Inf or a NaN.
    moments: "f32", "bf16" or "8bit".
    master: for 16-bit weights, "f32", "split16", "split8", "stochastic" or "none". "auto" is
        "split16" for bf16, and "f32" for f16.
    lazy: take sparse gradients, and update only their rows (True) or all rows (False).
    """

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
    ) -> None:
        # By name, since for an AdamW the next in line is PyTorch's AdamW.
        TorchAdam.__init__(
            self,
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )
        self._add_keywords(max_grad_norm, moments=moments, master=master, lazy=lazy)

    def _hyperparameters(self, group: Group) -> Hyperparameters:
        decay, decoupled = float(group["weight_decay"]), bool(group["decoupled_weight_decay"])
        return Hyperparameters(*_shared_hyperparameters(group), decay, decoupled)

    def _structure(self, group: Group) -> Structure:
        if group["differentiable"]:
            check_group(group)
        moments, master = self._keyword(group, "moments"), self._keyword(group, "master")
        return Structure(moments, master, self._keyword(group, "lazy"), bool(group["amsgrad"]))

    def _portable_step(self, count: int) -> Tensor:
        dtype = torch.float32 if count <= _LARGEST_EXACT_F32 else torch.float64
        return torch.tensor(count, dtype=dtype, device="cpu")


class AdamW(Adam, TorchAdamW):
    """torch.optim.AdamW, with the extra keywords of liboptim.torch.Adam."""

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
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
            max_grad_norm=max_grad_norm,
            moments=moments,
            master=master,
            lazy=lazy,
        )


class SparseAdam(Base, TorchSparseAdam):
    """torch.optim.SparseAdam, with the extra keywords of liboptim.torch.Adam but for `lazy`."""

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
    ) -> None:
        TorchSparseAdam.__init__(self, params, lr, betas, eps, maximize)
        self._add_keywords(max_grad_norm, moments=moments, master=master)

    def _hyperparameters(self, group: Group) -> Hyperparameters:
        return Hyperparameters(*_shared_hyperparameters(group), eps_before_correction=True)

    def _structure(self, group: Group) -> Structure:
        moments, master = self._keyword(group, "moments"), self._keyword(group, "master")
        return Structure(moments, master, lazy=True, sparse_only=True)

    def _portable_step(self, count: int) -> int:
        return count
