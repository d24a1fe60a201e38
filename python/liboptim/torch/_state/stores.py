"""What holds the values of a StoredTensor: in another format, in host memory, or both."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from liboptim.torch._memory import Order, check_storage, empty_flat, order_of
from liboptim.torch._state import formats, pinned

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

    def values(self) -> Tensor:
        if self._edited is not None:
            return self._edited
        stored = self.settled()
        return formats.decode(self.key, stored, self._stand_in(), self.order, self._factor())

    def write(self, values: Tensor) -> None:
        self._edited, self.steppable = values.cpu(), None

    def flush(self) -> None:
        if self._edited is not None:
            stored = self.settled()
            arguments = self._stand_in(), self.order, formats.PACKED, self._factor()
            stored.copy_(formats.encode(self.key, self._edited, *arguments))
            # A trainer that has freed it may have given it back the size of its values.
            storage = stored.untyped_storage()
            if storage.nbytes() == self.shown.nbytes and storage.resizable():
                storage.resize_(int(stored.storage_offset()) + stored.nbytes)
            self._edited, self.steppable = None, stored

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
