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
    factors: Tensor | None

    @property
    def shown(self) -> Tensor:
        """On the meta device: the shape, strides and dtype of the values."""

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
        self._shape = tuple(shape)
        self._edited: Tensor | None = None

    @property
    def shown(self) -> Tensor:
        return torch.empty_permuted(self._shape, self.order, dtype=torch.float32, device="meta")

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


class Cast:
    """Shows plain values in another dtype."""

    steppable: Tensor | None = None
    factors: Tensor | None = None

    def __init__(self, stored: Tensor, dtype: torch.dtype) -> None:
        self.stored, self._order, self._dtype = stored, order_of(stored), dtype

    @property
    def shown(self) -> Tensor:
        shape = self.stored.shape
        return torch.empty_permuted(shape, self._order, dtype=self._dtype, device="meta")

    def read(self) -> Tensor:
        return empty_flat(self.stored, self._order, self._dtype).copy_(self.stored)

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
        shown = store.shown
        view = shown if view is None else view
        self: StoredTensor = Tensor._make_wrapper_subclass(
            cls,
            view.shape,
            view.stride(),
            view.storage_offset(),
            dtype=view.dtype,
            device=store.stored.device,
        )
        is_whole = view.shape == shown.shape and (
            view.numel() == 0
            or all(
                size == 1 or ours == theirs
                for size, ours, theirs in zip(
                    view.shape, view.stride(), shown.stride(), strict=True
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
        if func is aten.new_empty.default and _is_for_staging(args[0], args[1], kwargs):
            blank = torch.empty_like(args[0].store.shown, device="cpu")
            return StoredTensor(Cast(blank, blank.dtype))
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
        """It is a copy, so a write to it would be lost."""
        array = self.plain().numpy(force=force)
        array.flags.writeable = False
        return array

    def share_memory_(self) -> "StoredTensor":
        if isinstance(self.store, Packed) and self.store.factors is not None:
            self.store.factors.share_memory_()  # type: ignore[no-untyped-call]
        self.store.stored.share_memory_()  # type: ignore[no-untyped-call]
        return self

    def is_shared(self) -> bool:
        return bool(self.store.stored.is_shared())  # type: ignore[no-untyped-call]

    def __copy__(self) -> Tensor:
        return self.detach()

    def contiguous(self, memory_format: Any = torch.contiguous_format) -> Tensor:
        """Always a copy, since whoever asks is about to read its memory."""
        return self.plain().contiguous(memory_format=memory_format)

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


def as_plain(tensor: Tensor) -> Tensor:
    """The values that a tensor stands for, in an ordinary tensor."""
    return tensor.plain() if isinstance(tensor, StoredTensor) else tensor


def backing_of(tensor: Tensor) -> Tensor:
    """The ordinary tensor whose memory holds this one."""
    return tensor.store.stored if isinstance(tensor, StoredTensor) else tensor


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
    with torch.inference_mode(args[0].is_inference()):
        return tree_map_only(Tensor, lambda view: StoredTensor(store, view), views)


def _moved(tensor: StoredTensor, options: dict[str, Any]) -> StoredTensor | None:
    """Trainers move state between devices, and that must not unpack it."""
    device = options.get("device") or tensor.device
    keeps_dtype = options.get("dtype") in (None, tensor.dtype)
    if not tensor.packed or not keeps_dtype or device == tensor.device or device.type == "meta":
        return None
    return StoredTensor(tensor.packed.copied_to(device), None, tensor._pickles_as_stored)


def _is_for_staging(tensor: StoredTensor, shape: list[int], options: dict[str, Any]) -> bool:
    """A save in the background makes such a tensor, and then copies only attributes into it."""
    is_alike = tuple(shape) == tensor.shape and options.get("dtype") in (None, tensor.dtype)
    return is_alike and tensor._whole is not None and options.get("device") == torch.device("cpu")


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
    for store in _written_stores(func, args, kwargs, result):
        store.write(
            torch.ops._c10d_functional.wait_tensor(values[store])
            if func.namespace == "_c10d_functional"
            else values[store]
        )
    return tree_map_only(Tensor, lambda x: originals.get(id(x), x), result)


def _written_stores(
    func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
) -> set[Store]:
    written: list[Any] = []
    if func.namespace == "c10d":
        # A collective's schema does not say what it writes, and it runs until it is waited for.
        written = [args, kwargs]
        for work in tree_leaves(result):
            if isinstance(work, torch.ScriptObject):
                torch.distributed.Work.unbox(work).wait()
    for index, argument in enumerate(func._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            written.append(args[index] if index < len(args) else kwargs.get(argument.name))
    return {each.store for each in tree_leaves(written) if isinstance(each, StoredTensor)}
