"""What holds the values of a StoredTensor: in another format, in host memory, or both."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from liboptim.torch._memory import check_storage, empty_flat, is_flat, order_of
from liboptim.torch._state import pinned
from liboptim.torch._state.blocks import BLOCK_ELEMENTS, Blocks, places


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
        return settled(self.stored, self.offloaded_from)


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
        flat = end_to_end(self.settled())
        return flat[places(blocks, BLOCK_ELEMENTS, len(flat))].to(self._dtype, copy=True)

    def write_blocks(self, blocks: Blocks, values: Tensor) -> None:
        flat = end_to_end(self.settled())
        flat[places(blocks, BLOCK_ELEMENTS, len(flat))] = values.to(flat)


def settled(stored: Tensor, offloaded_from: torch.device | None) -> Tensor:
    """The same, once it is safe to touch. No stream orders what the host does."""
    if offloaded_from and pinned.holds(stored):
        pinned.wait_for_steps(offloaded_from)
    check_storage(stored)
    return stored


def end_to_end(flat: Tensor) -> Tensor:
    return flat.as_strided((flat.numel(),), (1,))
