"""The public classes. Each extends PyTorch's, which checks the arguments that they share."""

from torch import Tensor
from torch.optim import Adam as TorchAdam
from torch.optim import AdamW as TorchAdamW
from torch.optim import SparseAdam as TorchSparseAdam
from torch.optim.optimizer import ParamsT

from liboptim._keywords import Gradients, Lazy, Master, Moments
from liboptim.torch._base import Base
from liboptim.torch._state.conform import State

# Since PyTorch 2.7. Before that, its Adam has no decoupled_weight_decay.
_ADAMW_IS_ADAM = issubclass(TorchAdamW, TorchAdam)


class Adam(Base, TorchAdam):
    """torch.optim.Adam, with these keywords besides:

    max_grad_norm: clip the 2-norm of all gradients together, and skip a step with an Inf or a NaN.
    moments: "f32", "bf16", "8bit" or "4bit", or a pair of them for m and v.
    master: for 16-bit weights, "f32", "f32_stochastic", "split16", "split8", "stochastic" or
        "none". "auto" is "split16" for bf16, and "f32" for f16.
    lazy: take sparse gradients, and update only their rows (True) or all rows (False).
        "per_row" is True with a step count for each row, for its bias correction.
    seed: of the rounding noise. Give each of several optimizers its own.
    offload: keep the state of parameters on a GPU in pinned host memory.
    max_tensor_norm: clip the 2-norm of each gradient by itself, and skip one with an Inf or a NaN.
    max_norm_ratio: the same, to this multiple of the running average of its own clipped norm.
    norm_decay: of that average.
    ema: keep a moving average of the weights with this decay. See `averaged_weights`.
    cautious_decay: decay no element against its update. It needs decoupled weight decay.
    gradients: "f32", "bf16" or "8bit". Add each dense gradient to a sum in that format as soon as
        it is complete, and free it. `p.grad` goes on working.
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
        lazy: Lazy = None,
        seed: int = 0,
        offload: bool = False,
        max_tensor_norm: float | None = None,
        max_norm_ratio: float | None = None,
        norm_decay: float = 0.98,
        ema: float | None = None,
        cautious_decay: bool = False,
        gradients: Gradients | None = None,
    ) -> None:
        arguments = dict(locals())
        if not _ADAMW_IS_ADAM:
            del arguments["decoupled_weight_decay"]
        self._initialize_drop_in(arguments)
        if decoupled_weight_decay:
            for settings in (self.defaults, *self.param_groups):
                settings.setdefault("decoupled_weight_decay", True)
        if cautious_decay and not decoupled_weight_decay:
            raise ValueError("cautious_decay needs AdamW, or decoupled_weight_decay=True")


class AdamW(Adam if _ADAMW_IS_ADAM else Base, TorchAdamW):  # type: ignore[misc]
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
        lazy: Lazy = None,
        seed: int = 0,
        offload: bool = False,
        max_tensor_norm: float | None = None,
        max_norm_ratio: float | None = None,
        norm_decay: float = 0.98,
        ema: float | None = None,
        cautious_decay: bool = False,
        gradients: Gradients | None = None,
    ) -> None:
        self._initialize_drop_in(locals())


class SparseAdam(Base, TorchSparseAdam):
    """torch.optim.SparseAdam, with those extra keywords of Adam that suit sparse gradients."""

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
        self._initialize_drop_in(locals())

    def _portable(self, state: State) -> State:
        return state | {"step": int(state["step"])} if "step" in state else state
