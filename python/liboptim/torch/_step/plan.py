"""Parameters on one device that the library steps in one call."""

import math
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from liboptim._C import MEASUREMENT_DOUBLES
from liboptim.torch import _backend, _internals, _shards
from liboptim.torch._backend import Struct, library, with_room
from liboptim.torch._gradients.stand_ins import norms_of
from liboptim.torch._settings import Hyperparameters, Structure

_LEAST_COUNTS_IN_BLOCK = 256
_SCHEDULED = ("lr", "beta1", "beta2")

NO_OPTIONS: tuple[float | None, bool, bool, bool] = (None, False, False, False)


class StepOptions(NamedTuple):
    max_grad_norm: float | None
    # These two are what GradScaler provides. With no gradients, `found_inf` is the int 0.
    grad_scale: Tensor | None
    found_inf: Any


class ClippingCounts(NamedTuple):
    """Of single tensors' updates."""

    clipped: int = 0
    skipped: int = 0


class Plan:
    def __init__(self, device: torch.device, process_groups: tuple[Any, ...], holds: bool) -> None:
        """`holds` is whether its tensors have sums of gradients. One factor multiplies them all."""
        self.device, self.process_groups = device, process_groups
        self.is_cuda = device.type == "cuda"
        self._context = _backend.context_for(device)
        self.handle = with_room(device, library.create_plan, self._context, [], [])
        self.is_captured = False  # by a CUDA graph, which then holds its tensors and its buffers
        # Passes add on streams that the program does not choose, so it cannot order them.
        self._last_stream = torch.cuda.current_stream(device) if holds and self.is_cuda else None
        self._holds, self._aside = holds, dict[int, Tensor]()
        self.has_clipped_each = False
        self.followed: set[int] = set()  # the ids whose `step` the table counts in

        self._configs: list[Struct] = []
        self._schedules: dict[int, tuple[Tensor, list[float | None]]] = {}
        # The library's step counts. Each tensor has the address of one.
        self._blocks: list[Tensor] = []
        self._counts: dict[int, int] = {}  # by id
        self._free_counts: list[int] = []

        # What a step passes to the library in the device's memory.
        self.measurement = torch.zeros(MEASUREMENT_DOUBLES, dtype=torch.float64, device=device)
        self._skip = torch.zeros((), dtype=torch.int32, device=device)
        self._loss_scale = torch.ones((), dtype=torch.float32, device=device)
        self._multiplier = torch.ones((), dtype=torch.float64, device=device)
        # NULL would mean no gradient, but an empty one must still advance the step count.
        self._stand_in_for_empty = torch.empty(1, device=device)
        # Its max_grad_norm, and whether the library reads `_loss_scale`, `_skip` and `_multiplier`.
        self.options = NO_OPTIONS

    def follow_torch(self) -> bool:
        """Takes PyTorch's threads or its current stream. True if that is being captured."""
        context = self._context
        if not self.is_cuda:
            if (threads := torch.get_num_threads()) != context["threads"]:
                self.handle.set_threads(threads)
                context["threads"] = threads
            return False
        if (stream := _internals.current_stream(context["device"])) != context["stream"]:
            self.handle.set_stream(stream)
            context["stream"] = stream
            if self._last_stream is not None:
                last, self._last_stream = self._last_stream, torch.cuda.current_stream(self.device)
                self._last_stream.wait_stream(last)
        return _backend.is_capturing()

    def report(self) -> Struct:
        """A graph is replayed on the current stream, not on the one that it was captured on."""
        self.follow_torch()
        return self.handle.report()

    def plus_counts(self, counts: ClippingCounts) -> ClippingCounts:
        if not self.has_clipped_each:
            return counts
        report = self.report()
        clipped, skipped = report["tensors_clipped"], report["tensors_skipped"]
        return ClippingCounts(counts.clipped + clipped, counts.skipped + skipped)

    def grad_norms(self, ids: list[int], shares: list[float]) -> list[float]:
        """Of whole tensors, so all ranks must ask. It is -1 for one that was not measured.

        A square counts with its share, which is less than 1 if it is summed over ranks already.
        """
        norms, is_absent = self._norms_set_aside(ids) if self._holds else self._last_norms(ids)
        if self.process_groups:
            squares = (norms.square() * norms.new_tensor(shares)).to(self.device)
            for process_group in self.process_groups:
                torch.distributed.all_reduce(squares, group=process_group)
            norms = squares.sqrt().cpu()
        return list(norms.masked_fill(is_absent, -1).tolist())

    def _last_norms(self, ids: list[int]) -> tuple[Tensor, Tensor]:
        norms = torch.empty(len(ids), dtype=torch.float64, device="cpu")
        overflowed = torch.empty(len(ids), dtype=torch.bool, device="cpu")
        self.follow_torch()
        listed = array("q", ids).tobytes()
        self.handle.get_grad_norms(listed, norms.data_ptr(), overflowed.data_ptr())
        is_absent = norms.isnan() & ~overflowed
        return norms.masked_fill_(overflowed & norms.isfinite(), math.inf), is_absent

    def set_norms_aside(self, measurements: dict[int, Tensor]) -> None:
        """By id, after a step. Sums are measured between steps too, which overwrites these."""
        norms = norms_of(torch.stack([*measurements.values()])).unbind() if measurements else ()
        self._aside = dict(zip(measurements, norms, strict=True))

    def _norms_set_aside(self, ids: list[int]) -> tuple[Tensor, Tensor]:
        absent = self.measurement.new_full((), -1)
        norms = torch.stack([self._aside.get(id_, absent) for id_ in ids]).cpu()
        return norms, norms == -1

    @property
    def size(self) -> int:
        return len(self._counts)

    def add(self, tensor: Struct, step: Tensor) -> int:
        """Completes the optim_tensor. The library counts in `step` if it can, and otherwise the
        table must follow it."""
        near_dtype, (count,) = step.dtype if step.device == self.device else None, self._take(1)
        tensor["step"] = step.data_ptr() if near_dtype is torch.int64 else count
        tensor["float_step"] = step.data_ptr() if near_dtype is torch.float32 else None
        id_ = with_room(self.device, self.handle.add, tensor)
        self._counts[id_] = count
        if near_dtype not in (torch.int64, torch.float32):
            self.follow(id_, step)
        return id_

    def add_many(self, number: int, add: Callable[[list[int], list[int]], None]) -> list[int]:
        """Gives their ids. `add` takes the last two arguments of `Table.add_alike`."""
        counts, ids = self._take(number), list[int]()
        with_room(self.device, add, counts, ids)
        self._counts.update(zip(ids, counts, strict=True))
        return ids

    def follow(self, id_: int, step: Tensor) -> None:
        """Starts the library's count at one that the table is to follow."""
        for block in reversed(self._blocks):
            if (
                0
                <= (index := (self._counts[id_] - block.data_ptr()) // block.itemsize)
                < len(block)
            ):
                block[index].fill_(int(step))
                break
        self.followed.add(id_)

    def _take(self, number: int) -> list[int]:
        """Addresses of counts."""
        if (lacking := number - len(self._free_counts)) > 0:
            size = max(lacking, _LEAST_COUNTS_IN_BLOCK)
            self._blocks.append(block := torch.zeros(size, dtype=torch.int64, device=self.device))
            self._free_counts += range(
                block.data_ptr(), block.data_ptr() + block.nbytes, block.itemsize
            )
        taken = self._free_counts[-number:]
        del self._free_counts[-number:]
        return taken

    def remove(self, id_: int) -> None:
        self.handle.remove(id_)
        self.followed.discard(id_)
        self._free_counts.append(self._counts.pop(id_))

    def check_tensors(self) -> None:
        """Fails if their buffers overlap. Unlike `prepare`, it looks at no gradient."""
        self.measure(b"")

    def measure(self, ids: bytes | None = None) -> None:
        with_room(self.device, self.handle.measure, self.measurement.data_ptr(), ids)

    def measure_as_stored(self, ids: list[int]) -> None:
        """Between steps, without the last one's scale and factor."""
        self.follow_torch()
        self.set_options(StepOptions(self.options[0], None, None))
        self.measure(array("q", ids).tobytes())

    def accumulate(self, id_: int, grad: Tensor, passes: int) -> None:
        self.follow_torch()
        address = self.address_of(grad)
        with_room(self.device, self.handle.accumulate, id_, address, passes)

    def address_of(self, grad: Tensor) -> int:
        if address := (grad if grad.numel() else self._stand_in_for_empty).data_ptr():
            return address
        raise RuntimeError(f"a gradient of shape {tuple(grad.shape)} has no memory")

    def apply(self, is_measured: bool, ids: bytes | None) -> None:
        measurement = self.measurement.data_ptr() if is_measured else None
        with_room(self.device, self.handle.apply, measurement, ids)

    def configure(self, group: int, wanted: Hyperparameters, structure: Structure) -> None:
        """Groups must come in order. No tensor of the group may be there if its state changes."""
        self.has_clipped_each |= structure.skips_each
        config = wanted._asdict()
        config["amsgrad"] = structure.amsgrad
        if structure.in_backward:
            # No later code could keep a gradient that is not finite from the weights.
            config["max_tensor_norm"] = wanted.max_tensor_norm or math.inf
        lr, beta1, beta2 = wanted[:3]
        are_floats = isinstance(lr, float) and isinstance(beta1, float) and isinstance(beta2, float)
        # Only on the device may lr be negative, as PyTorch lets it become.
        if not are_floats or lr < 0 or structure.capturable:
            config |= self._schedule(group, [config.pop(name) for name in _SCHEDULED])
        if group == len(self._configs):
            with_room(self.device, self.handle.add_group, config)
            self._configs.append(config)
        elif "lr" in config or config != self._configs[group]:  # the table may have set others
            with_room(self.device, self.handle.set_config, group, config)
            self._configs[group] = config

    @torch.inference_mode(False)
    @torch.no_grad()
    def _schedule(self, group: int, values: list[float | Tensor]) -> Struct:
        """Puts lr and the betas on the device, and gives the fields that point at them."""
        if group not in self._schedules:
            buffer = torch.zeros(len(values), dtype=torch.float64, device=self.device)
            self._schedules[group] = buffer, [None] * len(values)
        buffer, known = self._schedules[group]
        for index, (name, value) in enumerate(zip(_SCHEDULED, values, strict=True)):
            if isinstance(value, Tensor):
                buffer[index].copy_(_shards.local(value).reshape(()))
                known[index] = None
            elif value != known[index] or self.is_captured:
                # A GPU would find a bad number too late to raise.
                library.layout({name: abs(value) if name == "lr" else value}, {})
                buffer[index].fill_(value)
                known[index] = value
        fields: Struct = {"device_dtype": "f64"}
        for index, name in enumerate(_SCHEDULED):
            fields[f"device_{name}"] = buffer.data_ptr() + index * buffer.itemsize
        return fields

    def set_options(self, options: StepOptions, factor: float | Tensor | None = None) -> None:
        """`factor` multiplies all gradients."""
        max_norm, scale, found_inf = options
        has_flag = isinstance(found_inf, Tensor)
        if scale is not None:
            self._loss_scale.copy_(scale.reshape(()))
        if has_flag:
            self._skip.copy_(_shards.local(found_inf).reshape(()) != 0)
        if factor is not None:
            self._multiplier.fill_(factor)
        wanted = (max_norm, scale is not None, has_flag, factor is not None)
        if wanted != self.options:
            self.handle.set_step_options(
                {
                    "max_grad_norm": max_norm or 0,
                    "check_finite": max_norm is not None,
                    "loss_scale": None if scale is None else self._loss_scale.data_ptr(),
                    "skip": self._skip.data_ptr() if has_flag else None,
                    "grad_multiplier": None if factor is None else self._multiplier.data_ptr(),
                }
            )
            self.options = wanted
