"""Tensors that show state as other values, or on another device, than it is stored."""

import copy
from collections import OrderedDict, defaultdict
from typing import Any

import torch
from torch import Tensor

from liboptim.torch import _internals
from liboptim.torch._internals import shares_storage, tree_leaves, tree_map_only
from liboptim.torch._memory import as_flat, order_of, without_pages_of_zeros
from liboptim.torch._state import blocks, without_memory
from liboptim.torch._state.blocks import BLOCK_ELEMENTS, Indices
from liboptim.torch._state.formats import MAXIMUM, M
from liboptim.torch._state.packed import Coded, Packed
from liboptim.torch._state.read_only import ReadOnlyCopy, writable
from liboptim.torch._state.stores import Plain, Store
from liboptim.torch._state.without_memory import WithoutMemory

aten = torch.ops.aten

# In a file, a packed moment is a dict of its bytes, under their format's name, and of this key.
# PyTorch's optimizers would take a tensor of bytes for values, and the bytes alone tell neither
# their format nor a shape from its transpose.
SAVED_SHAPE, SAVED_ORDER, SAVED_FACTOR = "shape", "order", "factor"

_NO_MEMORY = (
    "the values of this tensor are not in memory as they are shown; clone() it to read them"
)


class StoredTensor(WithoutMemory):
    """A store's values, or a view of them. Any operation but a view works on a decoded copy."""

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
        if view.is_conj() or view.is_neg():
            raise RuntimeError("compact state has no conjugated or negated views; clone() it first")
        self = without_memory.new(
            cls,
            view.shape,
            view.stride(),
            view.storage_offset(),
            dtype=view.dtype,
            device=store.device,
        )
        self.store, self._whole = store, store if view is shown or _is_all_of(view, shown) else None
        self._pickles_as_stored = pickles_as_stored
        return self

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    @property
    def whole(self) -> Store | None:
        return self._whole

    @property
    def packed(self) -> Packed | None:
        """The packed moment that this is all of."""
        return self._whole if isinstance(self._whole, Packed) else None

    @property
    def steppable(self) -> Tensor | None:
        return self._whole.steppable if self._whole else None

    def within(self, values: Tensor, skipped_bytes: int = 0) -> Tensor:
        """This view of the store's values, of which the first may be left out."""
        offset = max(0, self.storage_offset() - skipped_bytes // self.itemsize)
        view = values.new_empty(0, dtype=self.dtype)
        return view.set_(values.untyped_storage(), offset, self.shape, self.stride())

    def plain(self) -> Tensor:
        return _Window([(self, None)]).view(self).clone()

    def nearest(self) -> Tensor:
        """The values, on the host if they are offloaded. They may share the store's memory."""
        if not self.store.offloaded_from:
            return self.plain()
        if self.steppable is not None and type(self.store) is Plain:
            return self.store.settled()
        return _Window([(self, None)], on_host=True).view(self).clone()

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: object, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.inplace_view in func.tags:
            raise RuntimeError(
                f"{func.overloadpacket.__name__} needs a tensor with memory of its own, which "
                "compact state and held gradients lack; use a clone() in this one's place"
            )
        if func.is_view:
            return _view(func, args, kwargs)
        if func is _internals.TO_COPY and (moved := _moved(args[0], kwargs)) is not None:
            return moved
        if func is aten.new_empty.default and _is_for_staging(args[0], args[1], kwargs):
            args[0].store.settled()
            blank = torch.empty_like(args[0].store.shown, device="cpu")
            return StoredTensor(Plain(blank, blank.dtype))
        if func is aten.copy_.default and getattr(args[0], "packed", None):
            return _overwritten(*args[:2])
        return _on_values(func, args, kwargs)

    # -- What PyTorch does without its dispatcher.

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        store = self.store
        if isinstance(store, Packed):
            if not (isinstance(values, StoredTensor) and values.packed):
                values = StoredTensor(store.replaced_by(writable(values)))
        elif store.offloaded_from:
            values = offloaded(nearest(values).to("cpu", copy=True), values.device)
        else:
            values = widened(as_plain(values), values.dtype)
        Tensor.data.__set__(self, values)  # type: ignore[attr-defined]
        self.store = self._whole = values.store

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self._whole.stored.nbytes if self._whole else super().nbytes

    def numpy(self, *, force: bool = False) -> Any:
        return self.plain().as_subclass(ReadOnlyCopy).numpy(force=force)

    def share_memory_(self) -> "StoredTensor":
        if self.store.offloaded_from:
            return self  # as any tensor on a GPU does
        if isinstance(self.store, Packed) and self.store.factors is not None:
            self.store.factors.share_memory_()  # type: ignore[no-untyped-call]
        self.store.stored.share_memory_()  # type: ignore[no-untyped-call]
        return self

    def is_shared(self) -> bool:
        return bool(self.store.stored.is_shared())  # type: ignore[no-untyped-call]

    def __copy__(self) -> Tensor:
        return self.detach()

    def contiguous(self, memory_format: Any = torch.contiguous_format) -> Tensor:
        """Always a copy, since whoever asks may be about to read its memory."""
        with torch.inference_mode(False):
            values = self.plain().contiguous(memory_format=memory_format)
        is_expected = not self.is_contiguous(memory_format=memory_format)
        return values if is_expected else values.as_subclass(ReadOnlyCopy)

    def data_ptr(self) -> int:
        raise RuntimeError(_NO_MEMORY)

    def lend_storage(self) -> None:
        raise RuntimeError(_NO_MEMORY)

    def __dlpack__(self, *_: object, **__: object) -> Any:
        raise BufferError(_NO_MEMORY)

    def untyped_storage(self) -> torch.UntypedStorage:
        """That of the stored bytes, which a trainer may free for a time with `resize_`."""
        if isinstance(self.store, Packed) and not self.store.coded.is_freed:
            self.store.coded.flush()
        return self.store.stored.untyped_storage()

    def apply_(self, function: Any) -> Tensor:
        return self.copy_(self.plain().apply_(function))

    def map_(self, other: Tensor, function: Any) -> Tensor:
        return self.copy_(self.plain().map_(as_plain(other), function))

    def tolist(self) -> Any:
        return self.plain().tolist()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"StoredTensor({self.plain()!r})"

    def __format__(self, spec: str) -> str:
        return format(self.plain(), spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> "StoredTensor":
        view = self.within(self.store.shown)
        self.store.settled()
        return StoredTensor(copy.deepcopy(self.store, memo), view, self._pickles_as_stored)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """In plain types, so that a file loads with `weights_only` and without this package."""
        if self._pickles_as_stored and (store := self.packed):
            coded, key = store.coded, store.key
            coded.flush()
            saved = {coded.names[key]: store.settled(), SAVED_SHAPE: tuple(self.shape)}
            # So that it means the same if a script drops the keys beside it, or moves it.
            saved[SAVED_ORDER] = coded.order
            if coded.factors is not None and key != MAXIMUM:
                saved[SAVED_FACTOR] = float(coded.factors[int(key != M)])
            return OrderedDict, (list(saved.items()),)
        values = self._whole.saved_values() if self._whole else None
        values = self.nearest() if values is None else values
        return values.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def as_plain(tensor: Tensor) -> Tensor:
    """The values that a tensor stands for, in an ordinary tensor."""
    return tensor.plain() if isinstance(tensor, StoredTensor) else tensor


def nearest(tensor: Tensor) -> Tensor:
    """as_plain, without bringing offloaded values to their GPU."""
    return tensor.nearest() if isinstance(tensor, StoredTensor) else tensor


def offloaded(on_host: Tensor, device: torch.device) -> StoredTensor:
    """Shows host memory as on the device. The next step pins it, if it is not pinned yet."""
    flat = as_flat(on_host, order_of(on_host), on_host.dtype)
    return StoredTensor(Plain(flat, flat.dtype, device))


def kept_on_host(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> StoredTensor | None:
    """`tensor.to(device, dtype)` as offloaded state, or None if it is not in host memory."""
    if not backing_of(tensor).is_cpu:
        return None
    if isinstance(tensor, StoredTensor) and tensor.dtype == dtype:
        if tensor.store.offloaded_from == device:
            return tensor
        if tensor.packed:
            return StoredTensor(tensor.packed.copied_to(device, offloads=True))
    return offloaded(nearest(tensor).to(dtype), device)


def widened(tensor: Tensor, dtype: torch.dtype) -> StoredTensor:
    """Shows the same memory in another dtype."""
    offloaded_from = tensor.store.offloaded_from if isinstance(tensor, StoredTensor) else None
    return StoredTensor(Plain(backing_of(tensor), dtype, offloaded_from))


def spared(tensor: Tensor) -> Tensor:
    """For a lazy table's buffer, most of whose rows may never have been listed."""
    if not isinstance(tensor, StoredTensor):
        return without_pages_of_zeros(tensor)
    if (store := tensor.packed) and store.key == next(iter(store.coded.names)):
        store.coded.spare_pages()
    return tensor


def backing_of(tensor: Tensor) -> Tensor:
    """The ordinary tensor whose memory holds this one."""
    return tensor.store.stored if isinstance(tensor, StoredTensor) else tensor


def moments_in(coded: Coded) -> dict[str, StoredTensor]:
    return {key: StoredTensor(Packed(coded, key)) for key in coded.names}


def _is_all_of(view: Tensor, shown: Tensor) -> bool:
    if (view.shape, view.dtype) != (shown.shape, shown.dtype):
        return False
    dimensions = zip(view.shape, view.stride(), shown.stride(), strict=True)
    return not view.numel() or all(size == 1 or ours == theirs for size, ours, theirs in dimensions)


def _view(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # In inference mode, operations that only may give a view, such as `to`, arrive whole.
    if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
        return result
    store = args[0].store
    views = func(args[0].within(store.shown), *args[1:], **kwargs)
    with torch.inference_mode(args[0].is_inference()):
        return tree_map_only(Tensor, lambda view: type(args[0])(store, view), views)


def _moved(tensor: StoredTensor, options: dict[str, Any]) -> Tensor | None:
    """Trainers move state between devices, which must not unpack it or take it through a GPU."""
    device = options.get("device") or tensor.device
    keeps_dtype = options.get("dtype") in (None, tensor.dtype)
    if not keeps_dtype or device == tensor.device or device.type == "meta":
        return None
    if tensor.packed:
        return StoredTensor(tensor.packed.copied_to(device), None, tensor._pickles_as_stored)
    return tensor.nearest().to(device, copy=True) if tensor.store.offloaded_from else None


def _overwritten(tensor: StoredTensor, values: Tensor) -> StoredTensor:
    """Without decoding it, since what it is coded with may have been freed."""
    store = tensor.store
    store.settled()
    store.write(torch.empty_like(store.shown, device="cpu").copy_(nearest(values)))
    return tensor


def _is_for_staging(tensor: StoredTensor, shape: list[int], options: dict[str, Any]) -> bool:
    """A save in the background makes such a tensor, and then copies only attributes into it."""
    is_alike = tuple(shape) == tensor.shape and options.get("dtype") in (None, tensor.dtype)
    return is_alike and tensor.whole is not None and options.get("device") == torch.device("cpu")


class _Window:
    """A copy of the stretch of a store that some views lie in. It has values only where they, or
    what their indices pick, do."""

    def __init__(
        self, uses: list[tuple[StoredTensor, Indices | None]], on_host: bool = False
    ) -> None:
        self.store = store = uses[0][0].store
        self._blocks: blocks.Blocks | None = None  # all of them
        self._skipped_bytes = 0
        if not store.is_divisible or any(x.whole and not indices for x, indices in uses):
            self.values = store.values() if on_host else store.read()
            return
        shown, device = store.shown, torch.device("cpu") if on_host else store.device
        self._blocks = blocks.joined([blocks.touched(x, shown.itemsize, at) for x, at in uses])
        spans = [span for x, _ in uses if (span := blocks.span_of(x, shown.itemsize))] or [range(0)]
        span = range(min(x.start for x in spans), max(x.stop for x in spans))
        first, count = span.start * BLOCK_ELEMENTS, blocks.elements_in(span, shown.numel())
        self._skipped_bytes = first * shown.itemsize
        self._places = blocks.places(blocks.less(self._blocks, span.start), BLOCK_ELEMENTS, count)
        self.values = torch.empty(count, dtype=shown.dtype, device=device)
        self.values[self._places] = store.read_blocks(self._blocks).to(device)

    def view(self, tensor: StoredTensor) -> Tensor:
        return tensor.within(self.values, self._skipped_bytes)

    def shown(self, view: Tensor) -> StoredTensor:
        """The reverse."""
        offset = view.storage_offset() + self._skipped_bytes // view.itemsize
        meta = torch.empty(0, dtype=view.dtype, device="meta")
        meta.set_(self.store.shown.untyped_storage(), offset, view.shape, view.stride())
        return StoredTensor(self.store, meta)

    def write(self, values: Tensor) -> None:
        if self._blocks is None:
            self.store.write(values)
        else:
            self.store.write_blocks(self._blocks, values[self._places])


def _on_values(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_first = bool(args) and isinstance(args[0], StoredTensor)
    indices, func, args = blocks.picking(func, args) if is_first else (None, func, args)
    uses: defaultdict[Store, list[tuple[StoredTensor, Indices | None]]] = defaultdict(list)
    for each in tree_leaves((args, kwargs)):
        if isinstance(each, StoredTensor):
            uses[each.store].append((each, indices))
            indices = None
    if "as_strided" in func.__name__:  # these reach beyond their arguments
        uses.update({store: [(StoredTensor(store), None)] for store in uses})
    windows = {store: _Window(uses[store]) for store in uses}
    originals: dict[int, StoredTensor] = {}

    def unwrap(tensor: StoredTensor) -> Tensor:
        view = windows[tensor.store].view(tensor)
        originals[id(view)] = tensor
        return view

    def wrap(tensor: Tensor) -> Tensor:
        if id(tensor) in originals:
            return originals[id(tensor)]
        # Some operations give views without declaring it, such as `unsafe_chunk`.
        for window in windows.values():
            if shares_storage(tensor, window.values):
                return window.shown(tensor)
        return tensor

    plain_args, plain_kwargs = tree_map_only(StoredTensor, unwrap, (args, kwargs))
    result = func(*plain_args, **plain_kwargs)
    for store in _written_stores(func, args, kwargs, result):
        windows[store].write(_internals.once_written(func, windows[store].values))
    return tree_map_only(Tensor, wrap, result)


def _written_stores(
    func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
) -> set[Store]:
    written = _internals.written_arguments(func, args, kwargs)
    if func.namespace == "c10d":
        # A collective's schema does not say what it writes, and it runs until it is waited for.
        written = [args, kwargs]
        for work in tree_leaves(result):
            if isinstance(work, torch.ScriptObject):
                torch.distributed.Work.unbox(work).wait()
    return {each.store for each in tree_leaves(written) if isinstance(each, StoredTensor)}
