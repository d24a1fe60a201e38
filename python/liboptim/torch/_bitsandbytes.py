"""Classes that take the arguments of bitsandbytes' 8-bit optimizers."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from liboptim.torch._optimizers import AdamW

# bitsandbytes keeps no master, so a model that fits it may have room for none.
KEYWORDS_FOR_8BIT: dict[str, Any] = {"moments": "8bit", "master": "stochastic"}
_LEAST_COMPACT = 4096  # the library keeps full moments for fewer elements


class AdamW8bit(AdamW):
    """bitsandbytes.optim.AdamW8bit. It also takes the keywords of liboptim.torch.AdamW.

    min_8bit_size: parameters with fewer elements keep f32 moments.
    is_paged: the same as `offload`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] | str = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        optim_bits: int = 32,
        args: None = None,
        min_8bit_size: int = _LEAST_COMPACT,
        is_paged: bool = False,
        **keywords: Any,
    ) -> None:
        if optim_bits not in (8, 32):  # there too, 32 means 8
            raise ValueError(f"Invalid optim_bits value: {optim_bits!r}; choose with `moments`")
        if args is not None:
            raise ValueError("Invalid args value: it must be None; give its settings as keywords")
        if not min_8bit_size >= _LEAST_COMPACT:
            raise ValueError(
                f"Invalid min_8bit_size value: {min_8bit_size}; it must be {_LEAST_COMPACT} or more"
            )
        pair: Any = (
            [float(x) for x in betas.strip("() ").split(",")] if type(betas) is str else betas
        )
        keywords = KEYWORDS_FOR_8BIT | {"offload": is_paged} | keywords
        super().__init__(params, lr, tuple(pair), eps, weight_decay, amsgrad, **keywords)
        self.defaults["min_8bit_size"] = min_8bit_size


class Adam8bit(AdamW8bit):
    """bitsandbytes.optim.Adam8bit, whose weight decay is decoupled too, but 0 by default."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] | str = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *arguments: Any,
        **keywords: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, *arguments, **keywords)


class PagedAdamW8bit(AdamW8bit):
    """bitsandbytes.optim.PagedAdamW8bit: AdamW8bit with `offload=True` by default."""

    def __init__(self, params: ParamsT, *arguments: Any, **keywords: Any) -> None:
        keywords.setdefault("is_paged", True)
        super().__init__(params, *arguments, **keywords)
