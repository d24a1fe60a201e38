"""Tensors that show state as other values than those which are stored."""

import copy
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from liboptim.torch import _formats
from liboptim.torch._memory import Order, empty_flat, order_of

aten = torch.ops.aten

# The moments that can be 8-bit, in the order of optim_tensor.factors.
FACTORED = ("exp_avg", "exp_avg_sq")


class Store(Protocol):
    """Holds the values of a tensor and of all its views."""

    stored: Tensor
    steppable: Tensor | None  # what the library may be given now
    shown: Tensor  # on the meta device: the shape, strides and dtype of the values

    def read(self) -> Tensor:
        """The values, on the device of `stored`."""

    def write(self, values: Tensor) -> None: ...


class Packed:
    """An 8-bit moment. Edits stay at full precision on the host until they are flushed.

    A checkpoint fills the values and the factors in any order, so they cannot be packed sooner.
    """

    def __init__(
        self, key: str, stored: Tensor, factors: Tensor | None, shape: torch.Size, order: Order
    ) -> None:
        self.key, self.stored, self.factors, self.order = key, stored, factors, order
        self.steppable: Tensor | None = stored
        self.shown = torch.empty_permuted(shape, order, dtype=torch.float32, device="meta")
        self._edited: Tensor | None = None

    def _factor(self) -> float:
        return 1 if self.factors is None else float(self.factors[FACTORED.index(self.key)])

    def _stand_in(self) -> Tensor:
        """Weights for the library's calls, which do not touch them."""
        return torch.empty_like(self.shown, device="cpu")

    def read(self) -> Tensor:
        values = self._edited
        if values is None:
            weights = self._stand_in()
            values = _formats.decode(self.key, self.stored, weights, self.order, self._factor())
        return values.to(self.stored.device)

    def write(self, values: Tensor) -> None:
        self._edited, self.steppable = values.cpu(), None

    def flush(self) -> None:
        if self._edited is not None:
            arguments = self._stand_in(), self.order, _formats.PACKED, self._factor()
            self.stored.copy_(_formats.encode(self.key, self._edited, *arguments))
            self._edited, self.steppable = None, self.stored

    def copied_to(self, device: torch.device) -> "Packed":
        self.flush()
        factors = None if self.factors is None else self.factors.to(device, copy=True)
        stored = self.stored.to(device, copy=True)
        return Packed(self.key, stored, factors, self.shown.shape, self.order)


class Widened:
    """An int16 remainder as int32, since collectives have no int16."""

    steppable: Tensor | None = None

    def __init__(self, stored: Tensor) -> None:
        self.stored, self._order = stored, order_of(stored)
        self.shown = empty_flat(torch.empty_like(stored, device="meta"), self._order, torch.int32)

    def read(self) -> Tensor:
        return empty_flat(self.stored, self._order, torch.int32).copy_(self.stored)

    def write(self, values: Tensor) -> None:
        self.stored.copy_(values)


class StoredTensor(Tensor):
    """A store's values, or a view of them. Any operation but a view works on a decoded copy."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    store: Store
    _whole: Store | None  # the store, unless this is only a part or a rearrangement of it
    _pickles_as_stored: bool

    @staticmethod
    def __new__(
        cls: type["StoredTensor"],
        store: Store,
        view: Tensor | None = None,
        pickles_as_stored: bool = False,
    ) -> "StoredTensor":
        view = store.shown if view is None else view
        self: StoredTensor = Tensor._make_wrapper_subclass(
            cls,
            view.shape,
            view.stride(),
            view.storage_offset(),
            dtype=view.dtype,
            device=store.stored.device,
        )
        is_whole = view.shape == store.shown.shape and (
            view.numel() == 0
            or all(
                size == 1 or ours == theirs
                for size, ours, theirs in zip(
                    view.shape, view.stride(), store.shown.stride(), strict=True
                )
            )
        )
        self.store, self._whole = store, store if is_whole else None
        self._pickles_as_stored = pickles_as_stored
        return self

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    @property
    def packed(self) -> Packed | None:
        """The 8-bit moment that this is all of."""
        return self._whole if isinstance(self._whole, Packed) else None

    @property
    def steppable(self) -> Tensor | None:
        return self._whole.steppable if self._whole else None

    def within(self, values: Tensor) -> Tensor:
        """This view of all the store's values."""
        return values.as_strided(self.shape, self.stride(), self.storage_offset())

    def plain(self) -> Tensor:
        return self.within(self.store.read()).clone()

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: object, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.inplace_view in func.tags:
            raise RuntimeError(f"compact state does not support {func}; assign a new tensor")
        if func.is_view and func is not aten.view.dtype:
            return _view(func, args, kwargs)
        if func is aten._to_copy.default and (moved := _moved(args[0], kwargs)) is not None:
            return moved
        return _on_values(func, args, kwargs)

    # -- What PyTorch does without its dispatcher.

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if not (isinstance(values, StoredTensor) and values.packed):
            key = self.store.key if isinstance(self.store, Packed) else FACTORED[0]
            values = pack(key, values, None, order_of(values))
        Tensor.data.__set__(self, values)  # type: ignore[attr-defined]
        self.store = self._whole = values.store

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self._whole.stored.nbytes if self._whole else super().nbytes

    def numpy(self, *, force: bool = False) -> Any:
        return self.plain().numpy(force=force)

    def tolist(self) -> Any:
        return self.plain().tolist()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"StoredTensor({self.plain()!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "StoredTensor":
        view = self.within(self.store.shown)
        return StoredTensor(copy.deepcopy(self.store, memo), view, self._pickles_as_stored)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As a plain tensor, so that a file loads with `weights_only` and without this package."""
        if self._pickles_as_stored and self.packed:
            self.packed.flush()
            return self.packed.stored.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]
        return self.plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def pack(key: str, values: Tensor, factors: Tensor | None, order: Order) -> StoredTensor:
    stored = _formats.zeros(values, order, _formats.PACKED)
    store = Packed(key, stored, factors, values.shape, order)
    store.write(values)
    store.flush()
    return StoredTensor(store)


def _view(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # In inference mode, operations that only may give a view, such as `to`, arrive whole.
    if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
        return result
    store = args[0].store
    views = func(args[0].within(store.shown), *args[1:], **kwargs)
    return tree_map_only(Tensor, lambda view: StoredTensor(store, view), views)


def _moved(tensor: StoredTensor, options: dict[str, Any]) -> StoredTensor | None:
    """Trainers move state between devices, and that must not unpack it."""
    device = options.get("device") or tensor.device
    keeps_dtype = options.get("dtype") in (None, tensor.dtype)
    if not tensor.packed or not keeps_dtype or device == tensor.device or device.type == "meta":
        return None
    return StoredTensor(tensor.packed.copied_to(device), None, tensor._pickles_as_stored)


def _on_values(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    values: dict[Store, Tensor] = {}
    originals: dict[int, StoredTensor] = {}

    def unwrap(tensor: StoredTensor) -> Tensor:
        if tensor.store not in values:
            values[tensor.store] = tensor.store.read()
        view = tensor.within(values[tensor.store])
        originals[id(view)] = tensor
        return view

    plain_args, plain_kwargs = tree_map_only(StoredTensor, unwrap, (args, kwargs))
    result = func(*plain_args, **plain_kwargs)
    for index, argument in enumerate(func._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            written = args[index] if index < len(args) else kwargs.get(argument.name)
            for tensor in tree_leaves(written):
                if isinstance(tensor, StoredTensor):
                    tensor.store.write(values[tensor.store])
    return tree_map_only(Tensor, lambda x: originals.get(id(x), x), result)
