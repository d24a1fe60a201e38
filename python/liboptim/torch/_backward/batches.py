"""The gradients of one device that wait for a launch, and the stream that updates run on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from liboptim.torch import _internals, _shards


class Batches:
    """On the CPU an update is over when it returns, so there is nothing to order."""

    notes_streams = False

    def __init__(self) -> None:
        self._gathered: dict[int, Tensor] = {}
        self.gathered_bytes = 0

    def gather(self, param: Tensor) -> None:
        """Call it on the stream that has made the gradient."""
        if id(param) not in self._gathered:
            self._gathered[id(param)] = param
            self.gathered_bytes += bytes_of_gradient(param)

    def gather_known(self, params: list[Tensor], sizes: dict[int, int]) -> None:
        """Only if `notes_streams` is false. `sizes` has their bytes, by their ids."""
        self._gathered.update(zip(map(id, params), params, strict=True))
        self.gathered_bytes += sum(map(sizes.__getitem__, map(id, params)))

    def take(self) -> list[Tensor]:
        params, self._gathered, self.gathered_bytes = list(self._gathered.values()), {}, 0
        return params

    def follow(self) -> None:
        """Puts later updates after the work that the current stream has now."""

    def made_current(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def launching(self, params: list[Tensor]) -> Iterator[None]:
        """Surrounds the update of what `take` has given."""
        yield

    def join(self) -> None:
        """Puts the current stream's later work after all updates."""


class StreamBatches(Batches):
    """Updates run on a second stream, beside the backward pass.

    A gradient is held until the next batch has been queued, and the stream that made it then waits
    for its update. So a slow link holds the backward pass back, gradients cannot pile up as they
    would under `record_stream`, and the host need not wait.
    """

    notes_streams = True

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        # The highest priority, or updates would queue behind the backward pass's matrix products.
        self._stream = torch.cuda.Stream(device, priority=-100)  # type: ignore[no-untyped-call]
        self._makers: set[torch.cuda.Stream] = set()
        self._in_flight: tuple[torch.Event, set[torch.cuda.Stream], list[Tensor]] | None = None
        self._has_work = False

    def gather(self, param: Tensor) -> None:
        super().gather(param)
        self._makers.add(torch.cuda.current_stream(self._device))

    def follow(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        self._has_work = True

    def made_current(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._stream)

    @contextmanager
    def launching(self, params: list[Tensor]) -> Iterator[None]:
        makers, self._makers, self._has_work = self._makers, set(), True
        grads = [param.grad for param in params if param.grad is not None]
        for maker in makers:
            self._stream.wait_stream(maker)
        for grad in grads:
            # FSDP2 may have allocated it on yet another stream.
            if _shards.is_distributed(grad):
                _shards.local(grad).record_stream(self._stream)
        try:
            yield
        finally:
            self._let_go()
            self._in_flight = self._stream.record_event(), makers, grads

    def _let_go(self) -> None:
        if self._in_flight:
            done, makers, _ = self._in_flight
            for maker in makers:
                maker.wait_event(done)
            self._in_flight = None

    def join(self) -> None:
        if self._has_work:
            self._let_go()
            torch.cuda.current_stream(self._device).wait_stream(self._stream)
        self._makers, self._has_work = set(), False


def batches_for(device: torch.device) -> Batches:
    return StreamBatches(device) if device.type == "cuda" else Batches()


def bytes_of_gradient(param: Tensor) -> int:
    """The same on every rank, since their batches must be, even if their shards differ."""
    grad = param.grad
    if grad is None:
        return 0
    shards = 1
    for process_group in _shards.process_groups_of(param):
        shards *= process_group.size()
    values = _internals.sparse_parts(grad)[1] if grad.is_sparse else grad
    return values.numel() * grad.itemsize // shards
