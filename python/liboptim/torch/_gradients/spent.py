"""The tensor that stands in `p.grad` once a backward pass has stepped `p` and freed its gradient.

Code that finds None there does nothing, and says nothing. This one answers for its norm, and raises
at any use that could only have an effect before the update.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import torch
from torch import Tensor

from liboptim.torch import _internals, _shards
from liboptim.torch._gradients import stand_ins
from liboptim.torch._internals import tree_leaves, tree_map_only
from liboptim.torch._state import without_memory

aten = torch.ops.aten


class Source(Protocol):
    """The gradient that a stand-in and all of its views stand for."""

    def norm(self) -> Tensor: ...

    def awaits_step(self) -> bool:
        """Whether its pass has come to an end, and `step()` has yet to follow."""

    def replace(self, grad: Tensor | None) -> bool:
        """Puts this in the stand-in's place. False if that is no longer the parameter's."""


class SpentGradient(without_memory.WithoutMemory):
    source: Source

    @staticmethod
    def __new__(
        cls, source: Source, shape: torch.Size, dtype: torch.dtype, device: torch.device
    ) -> "SpentGradient":
        self = without_memory.new(cls, shape, dtype=dtype, device=device, storage_size=0)
        self.source = source
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"SpentGradient(size={tuple(self.shape)}, norm={float(self.source.norm()):.5g})"

    def _export(self, *_: object, **__: object) -> NoReturn:
        refuse("Exporting a gradient's values")

    # No operator sees these.
    numpy = tolist = data_ptr = lend_storage = __dlpack__ = __reduce_ex__ = _export

    def untyped_storage(self) -> torch.UntypedStorage:
        """One that no tensor with values can be set to."""
        return torch.UntypedStorage(device="meta")  # type: ignore[no-untyped-call]

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        """Module.to() uses it to put a converted gradient back."""
        if source_of(values) is not self.source:
            refuse("Assigning to p.grad.data")
        Tensor.data.__set__(self, values)  # type: ignore[attr-defined]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in stand_ins.OVER_LISTS:
            return stand_ins.one_by_one(func, args, kwargs or {})
        if func in _ANSWERS and isinstance(args[0], cls):
            return _ANSWERS[func](*args, **(kwargs or {}))
        if func is _internals.UNSCALE:
            refuse_scaler()
        refuse(f"The operation {func.overloadpacket}")


def source_of(grad: Tensor | None) -> Source | None:
    """None unless it is a stand-in."""
    shard = None if grad is None else _shards.local(grad)
    return shard.source if isinstance(shard, SpentGradient) else None


def unspent_gradient(param: Tensor) -> Tensor | None:
    return None if source_of(param.grad) else param.grad


def refuse(what: str, remedy: str = "") -> NoReturn:
    remedy = remedy or (
        "Only its 2-norm is left. To read or change it before the update, use p.register_hook(); "
        "or list p in `defer`, which keeps its gradient until step(). If another optimizer is to "
        "step p, remove() the handle of the one that steps in backward."
    )
    raise RuntimeError(
        f"{what} cannot be used with step_in_backward, which has updated the parameter during "
        f"backward() and freed its gradient. {remedy}"
    )


def refuse_scaler() -> NoReturn:
    raise RuntimeError(
        "A GradScaler cannot be used with step_in_backward, since it must see all gradients before "
        "the first update. Train in bf16 or f32, which need none."
    )


def refuse_further_gradient(like: Tensor) -> NoReturn:
    raise RuntimeError(
        f"a parameter of shape {tuple(like.shape)} has got more gradient after step_in_backward "
        "had stepped it. Call step() after each backward pass, run those that only accumulate "
        "within the handle's accumulate(), or if one pass reaches it twice, list it in `defer`."
    )


def _refuse_scaling() -> NoReturn:
    refuse(
        "Clipping or scaling a gradient, as clip_grad_norm_ and clip_grad_value_ do,",
        "Turn off the trainer's clipping (for the Hugging Face Trainer, max_grad_norm=0), and give "
        "the optimizer max_tensor_norm or max_norm_ratio, which clip each tensor in time.",
    )


class MeasuredNorm(Tensor):
    """A stand-in's norm, which stays in this class on clip_grad_norm_'s way to its factor.

    So a clip is refused in the first step, and not hours later, when a norm first exceeds its
    limit. An infinite limit, with which trainers only ask for the norm, gives a plain factor.
    """

    _ON_THE_WAY = frozenset(
        {Tensor.to, torch.stack, torch.linalg.vector_norm, Tensor.add, Tensor.__rdiv__, torch.clamp}
    )

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in cls._ON_THE_WAY and not (func is Tensor.__rdiv__ and args[1] == math.inf):
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if any(isinstance(each, SpentGradient) for each in tree_leaves(args)):
            _refuse_scaling()
        with _internals.subclasses_disabled():
            args, kwargs = tree_map_only(cls, lambda x: x.as_subclass(Tensor), (args, kwargs or {}))
        return func(*args, **kwargs)


# -- The operations that a stand-in answers.


def _norm(
    grad: SpentGradient,
    order: float | None = 2,
    dim: list[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    if not stand_ins.is_whole_norm(grad, order, dim):
        refuse("A norm other than the 2-norm of a whole gradient")
    norm = grad.source.norm().to((dtype or grad.dtype).to_real(), copy=True)
    return norm.view([1] * grad.dim() * keepdim).as_subclass(MeasuredNorm)


def _view(grad: SpentGradient, shape: list[int] | None = None) -> Tensor:
    size = grad.shape if shape is None else torch.empty(grad.shape, device="meta").view(shape).shape
    with torch.inference_mode(grad.is_inference()):
        return SpentGradient(grad.source, size, grad.dtype, grad.device)


def _convert(
    grad: SpentGradient,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    **_: object,
) -> Tensor:
    """Logging code widens a gradient first, and Module.to() converts whatever a step has left."""
    dtype = dtype or grad.dtype
    if torch.promote_types(grad.dtype, dtype) != dtype and grad.source.awaits_step():
        refuse(f"Rounding a gradient to {dtype}")
    return SpentGradient(grad.source, grad.shape, dtype, device or grad.device)


def _scale(grad: SpentGradient, factor: float | Tensor) -> Tensor:
    """A clip without a limit multiplies by 1, or by NaN if the norm is not finite."""
    if isinstance(factor, Tensor):
        is_harmless = factor.numel() == 1 and (factor.item() == 1 or bool(factor.isnan()))
    else:
        is_harmless = factor == 1
    if not is_harmless:
        _refuse_scaling()
    return grad


def _zero(grad: SpentGradient) -> Tensor:
    grad.source.replace(None)
    return grad


def _accumulate(grad: SpentGradient, more: Tensor, alpha: float = 1) -> Tensor:
    """After `step()` nothing is left to add to, so a loop needs no `zero_grad()`."""
    if not _internals.is_in_backward_pass():
        refuse("Adding to a gradient")
    if grad.source.awaits_step() or not grad.source.replace(more * alpha):
        refuse_further_gradient(grad)
    return grad


_ANSWERS: dict[object, Callable[..., Tensor]] = {
    **dict.fromkeys(stand_ins.NORMS, _norm),
    aten.alias.default: _view,
    aten.detach.default: _view,
    aten.view.default: _view,
    _internals.TO_COPY: _convert,
    aten.empty_like.default: _convert,
    aten.mul_.Scalar: _scale,
    aten.mul_.Tensor: _scale,
    aten.div_.Scalar: _scale,
    aten.div_.Tensor: _scale,
    aten.clamp_.default: lambda *_, **__: _refuse_scaling(),
    aten.zero_.default: _zero,
    aten.add_.Tensor: _accumulate,
}
