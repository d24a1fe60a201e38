"""What holds the values of a StoredTensor: in another format, in host memory, or both."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from liboptim.torch._memory import (
    Order,
    as_flat,
    check_storage,
    empty_flat,
    is_flat,
    order_of,
    zeroed,
)
from liboptim.torch._state import formats, pinned
from liboptim.torch._state.blocks import BLOCK_ELEMENTS, Blocks, count_of, elements_in, places

# The moments that can be 8-bit, in the order of optim_tensor.factors.
FACTORED = ("exp_avg", "exp_avg_sq")


class Store(ABC):
    """Holds the values of a tensor and of all its views.

    If it is offloaded, `stored` is on the host, but the tensor still counts as on its GPU. So
    trainers that move state to its parameter's device leave it where it is.
    """

    stored: Tensor
    offloaded_from: torch.device | None
    steppable: Tensor | None  # what the library may be given now
    factors: Tensor | None = None

    @property
    @abstractmethod
    def shown(self) -> Tensor:
        """On the meta device: the shape, strides and dtype of the values."""

    @abstractmethod
    def values(self) -> Tensor:
        """On whichever device they come out on."""

    def saved_values(self) -> Tensor | None:
        """What a file gets, if that is not what is shown."""
        return None

    @abstractmethod
    def write(self, values: Tensor) -> None: ...

    @property
    def is_divisible(self) -> bool:
        """Whether the next two may be called."""
        return True

    @abstractmethod
    def read_blocks(self, blocks: Blocks) -> Tensor:
        """Their values, end to end, in a time that follows their number."""

    @abstractmethod
    def write_blocks(self, blocks: Blocks, values: Tensor) -> None: ...

    @property
    def device(self) -> torch.device:
        return self.offloaded_from or self.stored.device

    def read(self) -> Tensor:
        return self.values().to(self.device)

    def settled(self) -> Tensor:
        """`stored`, once it is safe to touch. No stream orders what the host does."""
        if self.offloaded_from and pinned.holds(self.stored):
            pinned.wait_for_steps(self.offloaded_from)
        check_storage(self.stored)
        return self.stored

    def flush(self) -> None:  # noqa: B027
        """Brings `stored` up to date with what has been written."""

    def move(self, offloads: bool) -> None:
        """Puts the bytes where a step wants them: in pinned host memory, or on the device."""
        device = self.device
        if offloads and not pinned.holds(self.stored):
            moved = pinned.zeros_like(self.stored, device).copy_(self.settled())
        elif self.offloaded_from and not offloads:
            moved = self.settled().to(device, copy=True)
        else:
            return
        self.stored = self.steppable = moved
        self.offloaded_from = device if offloads else None


class _Edits:
    """Values that have been written. Only the pages of their blocks are ever touched."""

    @torch.inference_mode(False)
    def __init__(self, count: int) -> None:
        self.values = torch.empty(count, dtype=torch.float32, device="cpu")
        marks = torch.empty(count_of(count), dtype=torch.bool, device="cpu")
        self.is_edited = zeroed(marks, spares_pages=True)
        self.span = range(0)  # from the first block to the last

    def add(self, blocks: Blocks, values: Tensor) -> None:
        self.values[places(blocks, BLOCK_ELEMENTS, len(self.values))] = values.cpu()
        self.is_edited[places(blocks, 1, len(self.is_edited))] = True
        ends = [int(x[end]) for x in (blocks, self.span) if len(x) for end in (0, -1)]
        self.span = range(min(ends), max(ends) + 1) if ends else self.span

    def blocks(self) -> Blocks:
        marks = self.is_edited[self.span.start : self.span.stop]
        return self.span if marks.all() else marks.nonzero()[:, 0] + self.span.start


class Packed(Store):
    """An 8-bit moment. Edits stay at full precision on the host until they are flushed.

    A checkpoint fills the values and the factors in any order, so they cannot be packed sooner.
    """

    def __init__(
        self,
        key: str,
        stored: Tensor,
        factors: Tensor | None,
        shape: torch.Size,
        order: Order,
        offloaded_from: torch.device | None = None,
    ) -> None:
        self.key, self.stored, self.factors, self.order = key, stored, factors, order
        self.steppable, self.offloaded_from = stored, offloaded_from
        self._shape, self._count = tuple(shape), shape.numel()
        self._edits: _Edits | None = None

    @property
    def shown(self) -> Tensor:
        return torch.empty_permuted(self._shape, self.order, dtype=torch.float32, device="meta")

    def _factor(self) -> float:
        return 1 if self.factors is None else float(self.factors[FACTORED.index(self.key)])

    def _coding(self, blocks: Blocks) -> tuple[Tensor, Order]:
        """Weights for the library's calls, which do not touch them, and their order."""
        count = elements_in(blocks, self._count)
        return torch.empty(count, dtype=torch.float32, device="cpu"), (0,)

    def values(self) -> Tensor:
        shown = self.shown
        return self.read_blocks(range(count_of(self._count))).as_strided(
            shown.shape, shown.stride()
        )

    def write(self, values: Tensor) -> None:
        flat = _end_to_end(as_flat(values.cpu(), self.order, torch.float32))
        self.write_blocks(range(count_of(self._count)), flat)

    def read_blocks(self, blocks: Blocks) -> Tensor:
        if not self._edits:
            return self._decoded(blocks)
        edited = self._edits.values[places(blocks, BLOCK_ELEMENTS, self._count)]
        marks = self._edits.is_edited[places(blocks, 1, count_of(self._count))]
        if marks.all():
            return edited.clone()
        marks = marks.repeat_interleave(BLOCK_ELEMENTS)[: len(edited)]
        return edited.where(marks, self._decoded(blocks))

    def _decoded(self, blocks: Blocks) -> Tensor:
        parts = formats.parts_of(self.settled(), self._count, blocks)
        gathered = torch.cat([part[where] for part, where in parts])
        return formats.decode(self.key, gathered, *self._coding(blocks), self._factor())

    def write_blocks(self, blocks: Blocks, values: Tensor) -> None:
        self._edits, self.steppable = self._edits or _Edits(self._count), None
        self._edits.add(blocks, values)

    def flush(self) -> None:
        if not self._edits:
            return
        stored, blocks = self.settled(), self._edits.blocks()
        values = self._edits.values[places(blocks, BLOCK_ELEMENTS, self._count)]
        coding = *self._coding(blocks), formats.PACKED, self._factor()
        encoded = formats.encode(self.key, values, *coding).to(stored.device)
        for part, where in formats.parts_of(stored, self._count, blocks):
            size = len(part[where] if isinstance(where, slice) else where)
            part[where], encoded = encoded[:size], encoded[size:]
        # A trainer that has freed it may have given it back the size of its values.
        storage = stored.untyped_storage()
        if storage.nbytes() == self.shown.nbytes and storage.resizable():
            storage.resize_(int(stored.storage_offset()) + stored.nbytes)
        self._edits, self.steppable = None, stored

    def copied_to(self, device: torch.device, offloads: bool = False) -> "Packed":
        self.flush()
        stored = self.settled().to("cpu" if offloads else device, copy=True)
        factors = None if self.factors is None else self.factors.to(device, copy=True)
        offloaded_from = device if offloads else None
        return Packed(self.key, stored, factors, self.shown.shape, self.order, offloaded_from)


class Plain(Store):
    """Ordinary values, which may be shown in another dtype."""

    def __init__(
        self, stored: Tensor, dtype: torch.dtype, offloaded_from: torch.device | None = None
    ) -> None:
        self.stored, self.offloaded_from = stored, offloaded_from
        self.steppable = stored if offloaded_from and dtype == stored.dtype else None
        self._order, self._dtype = order_of(stored), dtype

    @property
    def shown(self) -> Tensor:
        shape = self.stored.shape
        return torch.empty_permuted(shape, self._order, dtype=self._dtype, device="meta")

    def values(self) -> Tensor:
        return empty_flat(self.stored, self._order, self._dtype).copy_(self.settled())

    def write(self, values: Tensor) -> None:
        self.settled().copy_(values)

    @property
    def is_divisible(self) -> bool:
        return is_flat(self.stored, self._order)

    def read_blocks(self, blocks: Blocks) -> Tensor:
        flat = _end_to_end(self.settled())
        return flat[places(blocks, BLOCK_ELEMENTS, len(flat))].to(self._dtype, copy=True)

    def write_blocks(self, blocks: Blocks, values: Tensor) -> None:
        flat = _end_to_end(self.settled())
        flat[places(blocks, BLOCK_ELEMENTS, len(flat))] = values.to(flat)


def _end_to_end(flat: Tensor) -> Tensor:
    return flat.as_strided((flat.numel(),), (1,))
