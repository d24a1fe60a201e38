"""The tensor that stands in `p.grad` while the optimizer holds the values, under `gradients=`.

What loops do in every step takes no decoding: a further pass is added to the sum, a norm is
measured there, and a multiplication only changes a factor, which the step applies. Any other
operation works on a decoded copy, as for compact state.
"""

import math
import operator
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from liboptim.torch import _internals, _shards
from liboptim.torch._gradients import stand_ins
from liboptim.torch._gradients.sums import Sum
from liboptim.torch._memory import as_flat, order_of
from liboptim.torch._state.stored import StoredTensor
from liboptim.torch._state.stores import Plain

aten = torch.ops.aten

Factor = float | Tensor  # a tensor is on a GPU, and is never written


class Holder(Protocol):
    def can_add(self, key: int, total: Sum) -> bool:
        """Whether the parameter with this id still has that sum. It then has a plan too."""

    def measure(self) -> None:
        """Gives a norm to each sum that it can."""

    lock: Any


class Held(Plain):
    """One gradient's values: a sum times a factor, or ordinary memory once it has let that go."""

    def __init__(self, total: Sum, dtype: torch.dtype, holder: Callable[[], Any], key: int) -> None:
        self.sum: Sum | None = total
        self.factor: Factor = 1.0
        self.stored, self.offloaded_from, self.steppable = total.buffer, None, None
        self._shown = total.shown if dtype == total.shown.dtype else total.shown.to(dtype)
        self._holder: Callable[[], Holder | None] = holder
        self._key, self._dtype, self._order = key, dtype, total.form.order
        total.gradient = weakref.ref(self)

    @property
    def shown(self) -> Tensor:
        return self._shown

    @property
    def device(self) -> torch.device:
        return self.sum.form.device if self.sum else self.stored.device

    @property
    def is_divisible(self) -> bool:
        return not self.sum

    def values(self) -> Tensor:
        if not self.sum:
            return super().values()
        values = self.sum.values(self._dtype)
        return values if is_one(self.factor) else values.mul_(self.factor)

    def write(self, values: Tensor) -> None:
        if not self._if_planned(self._restart_from, values):
            self.let_go()
            super().write(values)

    def _restart_from(self, values: Tensor) -> None:
        assert self.sum
        self.sum.replace(values)
        self.factor = 1.0

    def let_go(self) -> None:
        if total := self.sum:
            with torch.inference_mode(False):
                self.stored = self.values()
            self.sum, self.factor, total.gradient = None, 1.0, lambda: None

    def fold(self) -> None:
        """Multiplies the values themselves. The sum must have a plan."""
        if not is_one(self.factor):
            self._restart_from(self.values())

    def add(self, more: Tensor) -> bool:
        """False if it has no sum to add to."""
        return self._if_planned(self._add, more)

    def _add(self, more: Tensor) -> None:
        assert self.sum
        self.fold()
        self.sum.add(more)

    def _if_planned(self, change: Callable[[Tensor], None], values: Tensor) -> bool:
        if not (self.sum and (holder := self._holder())):
            return False
        with holder.lock:
            if not holder.can_add(self._key, self.sum):
                return False
            change(values)
        return True

    def clear(self) -> None:
        assert self.sum
        self.sum.passes, self.sum.norm, self.factor = 0, 0.0, 1.0

    def norm(self) -> Factor | None:
        """None if that would take decoding."""
        assert self.sum
        if self.sum.norm is None and (holder := self._holder()):
            holder.measure()
        norm, factor = self.sum.norm, self.factor
        if norm is None or is_one(factor):
            return norm
        return norm * (factor.abs() if isinstance(factor, Tensor) else abs(factor))


def is_one(factor: Factor) -> bool:
    return isinstance(factor, float) and factor == 1


class HeldGradient(StoredTensor):
    """A gradient that the optimizer holds, or a view of it."""

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        cls, func: Any, types: object, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _SHORTCUTS and (held := _covered_by(args[0])):
            if (result := _SHORTCUTS[func](held, *args, **kwargs)) is not None:
                return result
        elif func in stand_ins.OVER_LISTS:
            return stand_ins.one_by_one(func, args, kwargs)
        elif func is _internals.UNSCALE:
            return _unscale(*args)
        return super().__torch_dispatch__(func, types, args, kwargs)

    # -- What PyTorch does without its dispatcher.

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if not isinstance(values, HeldGradient):
            flat = as_flat(values.detach(), order_of(values), values.dtype)
            values = HeldGradient(Plain(flat, flat.dtype))
        Tensor.data.__set__(self, values)  # type: ignore[attr-defined]
        self.store, self._whole = values.store, values.whole

    def _in_memory(self) -> Tensor:
        """Whoever asks for its memory may write there at any time, so it must keep that."""
        if isinstance(self.store, Held):
            self.store.let_go()
        stored = self.store.stored
        return self.within(stored, -int(stored.storage_offset()) * stored.itemsize)

    def numpy(self, *, force: bool = False) -> Any:
        return self._in_memory().numpy(force=force)

    def data_ptr(self) -> int:
        return self._in_memory().data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        if _internals.is_tracing():
            return super().untyped_storage()
        return self._in_memory().untyped_storage()

    def lend_storage(self) -> None:
        Tensor.data.__set__(self, self._in_memory())  # type: ignore[attr-defined]

    def share_memory_(self) -> "HeldGradient":
        self._in_memory().share_memory_()  # type: ignore[no-untyped-call]
        return self

    def __dlpack__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._in_memory().__dlpack__(*arguments, **keywords)

    contiguous, nbytes = Tensor.contiguous, Tensor.nbytes

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"HeldGradient({self.plain()!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:  # type: ignore[override]
        return self.plain()


def held_in(grad: Tensor | None) -> Held | None:
    """None unless it is all of a gradient whose values are in a sum."""
    shard = None if grad is None else _shards.local(grad)
    store = shard.whole if type(shard) is HeldGradient else None
    return store if isinstance(store, Held) and store.sum else None


def _covered_by(tensor: object) -> Held | None:
    """The same for any view that has each of its values once."""
    if type(tensor) is not HeldGradient or not isinstance(store := tensor.store, Held):
        return None
    shown = store.shown
    is_all = tensor.whole or (
        tensor.is_contiguous() and (tensor.numel(), tensor.dtype) == (shown.numel(), shown.dtype)
    )
    return store if is_all and store.sum else None


# -- The operations that need no decoding. Each gives None for a case that does.


def _is_a_pass(grad: HeldGradient, more: object) -> bool:
    return (
        grad.whole is not None
        and isinstance(more, Tensor)
        and more.layout == torch.strided
        and (more.shape, more.dtype, more.device) == (grad.shape, grad.dtype, grad.device)
    )


def _apart(values: Tensor) -> Tensor:
    """The program's own may be weights or state, which the library refuses as a gradient."""
    return values if _internals.is_in_backward_pass() else values.clone()


def _add(held: Held, grad: HeldGradient, more: Any, alpha: float = 1) -> Tensor | None:
    return grad if alpha == 1 and _is_a_pass(grad, more) and held.add(_apart(more)) else None


def _copy(held: Held, grad: HeldGradient, values: Tensor, *_: object) -> Tensor | None:
    if not _is_a_pass(grad, values):
        return None
    held.write(_apart(values))
    return grad


def _zero(held: Held, grad: HeldGradient) -> Tensor:
    held.clear()
    return grad


def _norm(
    held: Held,
    grad: HeldGradient,
    order: float | None = 2,
    dim: list[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    power: int = 1,
) -> Tensor | None:
    if not stand_ins.is_whole_norm(grad, order, dim) or (norm := held.norm()) is None:
        return None
    norm, dtype = norm if power == 1 else norm * norm, (dtype or grad.dtype).to_real()
    if not isinstance(norm, Tensor):
        norm = torch.scalar_tensor(norm, dtype=torch.float64, device=grad.device)
    norm = norm.to(dtype, copy=True)
    return norm.view([1] * grad.dim()) if keepdim else norm


def _on_host(number: Tensor) -> Factor:
    """As a float, unless reading it would wait for a GPU."""
    return float(number) if number.is_cpu else number


def _number_in(operand: object, grad: Tensor) -> Factor | None:
    if type(operand) is Tensor and operand.numel() == 1 and operand.dim() <= grad.dim():
        return None if operand.is_complex() else _on_host(operand)
    return float(operand) if isinstance(operand, int | float) else None


def _multiply(held: Held, grad: HeldGradient, operand: object) -> Tensor | None:
    if (number := _number_in(operand, grad)) is None:
        return None
    held.factor = _combined(operator.mul, held.factor, number)
    return grad


def _divide(held: Held, grad: HeldGradient, operand: object) -> Tensor | None:
    """A sum that has lost nothing keeps the bits of a division, which its reciprocal lacks."""
    assert held.sum
    if (number := _number_in(operand, grad)) is None:
        return None
    is_exact = held.sum.is_exact
    if isinstance(number, float) and (not number or (is_exact and math.frexp(number)[0] != 0.5)):
        return None
    held.factor = _combined(operator.truediv, held.factor, number)
    return grad


# The last call's key, its arguments, whose ids are in that key, and its result.
_last_combined: list[tuple[object, object, Factor]] = [(None, None, 1.0)]


def _combined(operation: Callable[[Any, Any], Factor], factor: Factor, number: Factor) -> Factor:
    """Gradients that are treated alike get the same tensor, by which a step knows them as equal."""
    if isinstance(factor, float) and isinstance(number, float):
        return operation(factor, number)
    arguments = factor, number
    key = operation, *(x if isinstance(x, float) else _identity(x) for x in arguments)
    last_key, _, result = _last_combined[0]
    if key != last_key:
        with torch.inference_mode(False):
            result = operation(
                *(x if isinstance(x, float) else x.double().reshape(()) for x in arguments)
            )
        _last_combined[0] = key, arguments, result
    return result


def _identity(tensor: Tensor) -> object:
    """A tensor from inference mode does not count its writes."""
    return object() if tensor.is_inference() else (id(tensor), _internals.version_of(tensor))


def _unscale(grads: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    """A GradScaler's. A norm is finite only if all values are."""
    norms = [torch.linalg.vector_norm(x, dtype=torch.float64) for x in grads if _is_stand_in(x)]
    found_inf.masked_fill_(~torch.stack(norms).isfinite().all(), 1)
    if plain := [grad for grad in grads if not _is_stand_in(grad)]:
        _internals.UNSCALE(plain, found_inf, inverse_scale)
    # A view would be another tensor for each list, and so would seem another factor.
    number = inverse_scale.reshape(()) if inverse_scale.dim() else inverse_scale
    for grad in filter(_is_stand_in, grads):
        grad.mul_(number)


def _is_stand_in(grad: Tensor) -> bool:
    return isinstance(grad, HeldGradient)


_SHORTCUTS: dict[object, Callable[..., Tensor | None]] = {
    aten.add_.Tensor: _add,
    aten.copy_.default: _copy,
    aten.zero_.default: _zero,
    **dict.fromkeys(stand_ins.NORMS, _norm),
    **dict.fromkeys(_internals.POWER_SUMS, lambda *args, **kwargs: _norm(*args, **kwargs, power=2)),
    **dict.fromkeys((aten.mul_.Scalar, aten.mul_.Tensor), _multiply),
    **dict.fromkeys((aten.div_.Scalar, aten.div_.Tensor), _divide),
}
