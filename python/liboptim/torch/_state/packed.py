"""Moments that are stored as bytes. One may be coded in units of the next, so a parameter's are
kept together."""

import torch
from torch import Tensor

from liboptim.torch._memory import Order, as_flat, order_of, without_pages_of_zeros, zeroed
from liboptim.torch._state import formats, pinned
from liboptim.torch._state.blocks import (
    BLOCK_ELEMENTS,
    Blocks,
    count_of,
    elements_in,
    joined,
    places,
)
from liboptim.torch._state.formats import M, Names, V
from liboptim.torch._state.stores import Store, end_to_end, settled


class _Edits:
    """Values that have been written. Only the pages of their blocks are ever touched."""

    @torch.inference_mode(False)
    def __init__(self, count: int) -> None:
        self.values = torch.empty(count, dtype=torch.float32, device="cpu")
        marks = torch.empty(count_of(count), dtype=torch.bool, device="cpu")
        self.is_edited = zeroed(marks, spares_pages=True)
        self.written: list[Blocks] = []

    def add(self, blocks: Blocks, values: Tensor) -> None:
        self.values[places(blocks, BLOCK_ELEMENTS, len(self.values))] = values.cpu()
        self.is_edited[places(blocks, 1, len(self.is_edited))] = True
        self.written.append(blocks)


class Coded:
    """A parameter's packed moments. Edits stay in f32 on the host until they are flushed.

    A checkpoint fills the moments and the factors in any order, so they cannot be packed sooner.
    """

    def __init__(
        self,
        names: Names,
        stored: dict[str, Tensor],
        factors: Tensor | None,
        shape: torch.Size,
        order: Order,
        offloaded_from: torch.device | None = None,
    ) -> None:
        self.names, self.stored, self.factors = names, stored, factors
        self.shape, self.count, self.order = shape, shape.numel(), order
        self.offloaded_from = offloaded_from
        self.edits: dict[str, _Edits] = {}

    @property
    def device(self) -> torch.device:
        return self.offloaded_from or next(iter(self.stored.values())).device

    @property
    def is_freed(self) -> bool:
        """In part, by a trainer that is yet to fill it again."""
        return any(x.untyped_storage().nbytes() < x.nbytes for x in self.stored.values())

    def settled(self, key: str) -> Tensor:
        return settled(self.stored[key], self.offloaded_from)

    def _parts(self, key: str, blocks: Blocks) -> list[tuple[Tensor, slice | Tensor]]:
        return formats.parts_of(key, self.names[key], self.settled(key), self.count, blocks)

    def read(self, key: str, blocks: Blocks) -> Tensor:
        if not (edits := self.edits.get(key)):
            return self._decoded(key, blocks)
        edited = edits.values[places(blocks, BLOCK_ELEMENTS, self.count)]
        marks = self._edited(key, blocks)
        if marks.all():
            return edited.clone()
        marks = marks.repeat_interleave(BLOCK_ELEMENTS)[: len(edited)]
        return edited.where(marks, self._decoded(key, blocks))

    def _edited(self, key: str, blocks: Blocks) -> Tensor:
        if key not in self.edits:
            return torch.zeros(len(blocks), dtype=torch.bool, device="cpu")
        return self.edits[key].is_edited[places(blocks, 1, count_of(self.count))]

    def _decoded(self, key: str, blocks: Blocks) -> Tensor:
        gathered = {
            each: torch.cat([part[where] for part, where in self._parts(each, blocks)]).cpu()
            for each in formats.needed_for(self.names, key)
        }
        count = elements_in(blocks, self.count)
        return formats.decode(key, self.names, gathered, count, self.factors)

    def write(self, key: str, blocks: Blocks, values: Tensor) -> None:
        if key not in self.edits:
            self.edits[key] = _Edits(self.count)
        self.edits[key].add(blocks, values)

    def fitted_v(self, m: Tensor, v: Tensor) -> Tensor:
        """For its own m, and a v of that shape which takes the place of its own."""
        flat = _flat(m, self.order), _flat(v, self.order)
        raised = self._raised_v(*flat, range(count_of(self.count)))
        return raised.as_strided(self.shape, Packed(self, V).shown.stride())

    def _raised_v(self, m: Tensor, v: Tensor, blocks: Blocks) -> Tensor:
        """A block's m is coded in parts of its largest |m| / sqrt(v). So beside elements whose v
        has stayed, none may fall so far as to raise that, or to take it above 1 if it was less.

        It leaves blocks whose m is written too, since a checkpoint may equal old values by chance.
        """
        if not (has_old_m := ~self._edited(M, blocks)).any():
            return v
        count = len(v)
        m, v, old_v = (
            torch.nn.functional.pad(x, (0, -count % BLOCK_ELEMENTS)).view(-1, BLOCK_ELEMENTS)
            for x in (m, v, self._decoded(V, blocks))
        )
        has_neighbours = ((v == old_v) & (m != 0)).any(1) & has_old_m
        largest = (m.abs() / old_v.sqrt()).nan_to_num(0, 0).amax(1, keepdim=True).clamp(min=1)
        least = (m / largest).square().minimum(old_v)
        return least.where((v < least) & has_neighbours[:, None], v).view(-1)[:count]

    def flush(self) -> None:
        """Brings the bytes up to date with what has been written."""
        for keys in formats.coded_together(self.names):
            if edited := [x for key in keys if key in self.edits for x in self.edits[key].written]:
                self._encode(keys, joined(edited))
                self.edits = {key: x for key, x in self.edits.items() if key not in keys}

    def _encode(self, keys: list[str], blocks: Blocks) -> None:
        parts = {key: self._parts(key, blocks) for key in keys}
        values = {key: self.read(key, blocks) for key in keys}
        if M in keys and V in keys:
            values[V] = self._raised_v(values[M], values[V], blocks)
        for key, encoded in formats.encode(self.names, values, self.factors).items():
            stored = self.stored[key]
            rest = encoded.to(stored.device)
            for part, where in parts[key]:
                size = len(part[where] if isinstance(where, slice) else where)
                part[where], rest = rest[:size], rest[size:]
            # A trainer that has freed it may have given it back the size of its values.
            storage = stored.untyped_storage()
            if storage.nbytes() == self.count * torch.float32.itemsize and storage.resizable():
                storage.resize_(int(stored.storage_offset()) + stored.nbytes)

    def move(self, offloads: bool) -> None:
        """Puts the bytes where a step wants them: in pinned host memory, or on the device."""
        device, moved = self.device, {key: self.settled(key) for key in self.stored}
        for key, stored in moved.items():
            if offloads and not pinned.holds(stored):
                moved[key] = pinned.zeros_like(stored, device).copy_(stored)
            elif self.offloaded_from and not offloads:
                moved[key] = stored.to(device, copy=True)
        self.stored, self.offloaded_from = moved, device if offloads else None

    def spare_pages(self) -> None:
        """For a lazy table, most of whose rows may never have been listed."""
        if not self.offloaded_from:
            self.stored = {key: without_pages_of_zeros(x) for key, x in self.stored.items()}


def encoded(
    names: Names,
    values: dict[str, Tensor],
    factors: Tensor | None,
    order: Order,
    device: torch.device,
    offloads: bool,
) -> Coded:
    """With the factors that they were packed with, packing values again changes none of them."""
    stored: dict[str, Tensor] = {}
    for keys in formats.coded_together(names):
        stored |= formats.encode(names, {key: _flat(values[key], order) for key in keys}, factors)
    stored = stored if offloads else {key: x.to(device) for key, x in stored.items()}
    shape = next(iter(values.values())).shape
    return Coded(names, stored, factors, shape, order, device if offloads else None)


def _flat(values: Tensor, order: Order) -> Tensor:
    return end_to_end(as_flat(values.cpu(), order, torch.float32))


class Packed(Store):
    """One of those moments."""

    def __init__(self, coded: Coded, key: str) -> None:
        self.coded, self.key = coded, key

    @property
    def stored(self) -> Tensor:  # type: ignore[override]
        return self.coded.stored[self.key]

    @property
    def steppable(self) -> Tensor | None:  # type: ignore[override]
        return None if self.coded.edits else self.coded.stored[self.key]

    @property
    def offloaded_from(self) -> torch.device | None:  # type: ignore[override]
        return self.coded.offloaded_from

    @property
    def factors(self) -> Tensor | None:  # type: ignore[override]
        return self.coded.factors

    @property
    def shown(self) -> Tensor:
        coded = self.coded
        return torch.empty_permuted(coded.shape, coded.order, dtype=torch.float32, device="meta")

    def values(self) -> Tensor:
        shown, flat = self.shown, self.read_blocks(range(count_of(self.coded.count)))
        return flat.as_strided(shown.shape, shown.stride())

    def write(self, values: Tensor) -> None:
        self.write_blocks(range(count_of(self.coded.count)), _flat(values, self.coded.order))

    def read_blocks(self, blocks: Blocks) -> Tensor:
        return self.coded.read(self.key, blocks)

    def write_blocks(self, blocks: Blocks, values: Tensor) -> None:
        self.coded.write(self.key, blocks, values)

    def copied_to(self, device: torch.device, offloads: bool = False) -> "Packed":
        """With its own copy of those that it is coded with."""
        coded, home = self.coded, device if offloads else None
        coded.flush()
        names = {key: coded.names[key] for key in formats.needed_for(coded.names, self.key)}
        stored = {key: coded.settled(key).to("cpu" if home else device, copy=True) for key in names}
        factors = None if coded.factors is None else coded.factors.to(device, copy=True)
        return Packed(Coded(names, stored, factors, coded.shape, coded.order, home), self.key)

    def replaced_by(self, values: Tensor) -> "Packed":
        """As any edit, these are rounded only by the next step."""
        order = order_of(values)
        stored = end_to_end(as_flat(values.detach(), order, torch.float32)).view(formats.PACKED)
        coded = Coded({self.key: "full"}, {self.key: stored}, self.factors, values.shape, order)
        return Packed(coded, self.key)
