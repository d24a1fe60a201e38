"""One parameter's part of a trace. docs/parity.md defines the entries."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from liboptim.torch import _memory, _shards
from liboptim.torch._gradients.kinds import rows_of
from liboptim.torch._record.spool import Entry, Piece, Spool
from liboptim.torch._state.conform import (
    EMA,
    ROW_STEPS,
    State,
    factors_of,
    full_weights,
    has_master,
    row_steps_for,
    values_of,
)
from liboptim.torch._state.formats import IN_BLOCKS, MAXIMUM, V
from liboptim.torch._state.hidden import NORM_AVERAGE, has_norm_average

Options = dict[str, float]
FORMATS = ("default", "full", "bf16", "8bit", "none", "4bit")  # by their values in optim_format
SPARSITIES = ("dense", "sparse", "sparse_lazy", "sparse_lazy_per_row")  # and in optim_sparsity
FORMAT_KEYS = ("moment1_format", "moment2_format")


class Gradient(NamedTuple):
    values: Piece | None  # None in a step that moves only the average
    rows: Piece | None  # None for a dense one
    options: Options


def series(spool: Spool, values: list[float]) -> Entry:
    """One value for each step, or one for all."""
    values = values[:1] if len(set(values)) == 1 else values
    return spool.entry_of(torch.tensor(values, dtype=torch.float64, device="cpu"))


def _word(spool: Spool, value: int) -> Entry:
    """64 bits, as an I64."""
    return spool.entry_of(torch.tensor([value - (value >> 63 << 64)], device="cpu"))


def _real(values: Tensor) -> Tensor:
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values


def _buffers(state: State, param: Tensor, options: Options) -> dict[str, Tensor]:
    """The state that the options call for."""
    keys = ["exp_avg", "exp_avg_sq"]
    keys += ["max_exp_avg_sq"] * bool(options["amsgrad"]) + [EMA] * bool(options.get("ema_decay"))
    return {key: values_of(state, key, param) for key in keys if key in state}


class TraceWriter:
    """It begins before the first step that changes the parameter's weights or its average."""

    def __init__(
        self,
        spool: Spool,
        param: Tensor,
        state: State,
        options: Options,
        formats: Options,
        noise: dict[str, int],
    ) -> None:
        self._spool, self._param = spool, param
        self._kind = self._kind_now()
        weights = _shards.local(param).detach()
        # The blocks of packed moments follow the weights' memory, so the trace must too.
        has_blocks = any(FORMATS[int(formats.get(key, 0))] in IN_BLOCKS for key in FORMAT_KEYS)
        order = _memory.step_order(weights, int(formats.pop("row_width", 0)))
        self._order = order if has_blocks else _memory.row_major(weights)
        self._weights = self._arranged(weights).to("meta")
        self._grad_dtype = (param if param.grad is None else param.grad).dtype
        self._gradients: dict[int, Gradient] = {}  # by step
        self._results: dict[int, dict[str, Entry]] = {}  # by checkpoint, where they have changed
        self._checksum = self._checksum_now()
        self._has_moved = False

        first = _buffers(state, param, options)
        if options["amsgrad"] and V in first:
            first.setdefault(MAXIMUM, first[V])
        if has_master(state, param):
            first["master"] = full_weights(state, param)
        first = {key: self._arranged(x) for key, x in first.items()}
        if has_norm_average(state):
            first[NORM_AVERAGE] = state[NORM_AVERAGE]
        if (factors := factors_of(state)) is not None:
            first["factors"] = factors
        self._start = {f"start.{key}": spool.entry_of(x) for key, x in first.items()}
        self._start["start"] = spool.entry_of(self._arranged(weights))
        numbers = formats | {"start.step": float(state.get("step", 0))}
        sparsity = int(numbers.pop("sparsity"))
        self._if_sparse = {"sparsity": series(spool, [sparsity])}
        if SPARSITIES[sparsity] == "sparse_lazy_per_row" and V in state and weights.numel():
            width = weights.shape[1:].numel() * _memory.reals_per_element(weights)
            counts = row_steps_for(state, param, width)
            self._if_sparse[f"start.{ROW_STEPS}"] = spool.entry_of(counts)
        self._start |= {key: series(spool, [x]) for key, x in numbers.items() if x}
        self._start |= {key: _word(spool, x) for key, x in noise.items() if x}

    def _arranged(self, values: Tensor) -> Tensor:
        return _real(values.permute(self._order))

    def _kind_now(self) -> tuple[torch.Size, torch.dtype]:
        return _shards.local(self._param).shape, self._param.dtype

    def _checksum_now(self) -> int:
        weights = _real(_shards.local(self._param).detach())
        integers = {2: torch.int16, 4: torch.int32, 8: torch.int64}[weights.itemsize]
        return int(weights.view(integers).sum(dtype=integers))

    def was_changed_elsewhere(self) -> bool:
        if self._kind_now() != self._kind:
            raise RuntimeError("a trace cannot follow a parameter whose shape or dtype changes")
        return self._checksum_now() != self._checksum

    def take_gradient(self, options: Options, held: Tensor | None) -> Gradient:
        """`held` is what the step will take in its place."""
        if self._param.grad is None:
            return Gradient(None, None, options)
        grad = _shards.local_like(self._param.grad, self._param) if held is None else held
        if held is not None and not any(each.values for each in self._gradients.values()):
            self._grad_dtype = held.dtype
        if not grad.is_sparse:
            return Gradient(
                self._spool.add(self._arranged(grad.to(self._grad_dtype))), None, options
            )
        if grad.sparse_dim() != 1:
            raise RuntimeError("a trace takes sparse gradients only if they list whole rows")
        rows, values = rows_of(grad, self._grad_dtype)
        return Gradient(self._spool.add(_real(values)), self._spool.add(rows), options)

    def note_update(self, step: int, gradient: Gradient) -> None:
        self._gradients[step] = gradient
        self._checksum, self._has_moved = self._checksum_now(), True

    def note_results(self, checkpoint: int, state: State) -> None:
        if not self._has_moved:
            return
        options = next(reversed(self._gradients.values())).options
        results = _buffers(state, self._param, options)
        results["weights"] = full_weights(state, self._param)
        self._results[checkpoint] = {
            key: self._spool.entry_of(self._arranged(x)) for key, x in results.items()
        }
        self._has_moved = False

    def entries(self, steps: int, checkpoints: int) -> dict[str, Entry]:
        if not self._results:
            return {}
        gradients = [self._gradients.get(step) for step in range(steps)]
        return (
            self._start
            | self._option_entries(gradients)
            | self._gradient_entries([x if x and x.values else None for x in gradients])
            | self._result_entries(checkpoints)
        )

    def _option_entries(self, gradients: list[Gradient | None]) -> dict[str, Entry]:
        first = next(iter(self._gradients.values())).options
        options = [each.options if each else first for each in gradients]
        numbers = {key: [each[key] for each in options] for key in first}
        numbers["stepped"] = [bool(each and each.values) for each in gradients]
        return {key: series(self._spool, values) for key, values in numbers.items()}

    def _gradient_entries(self, gradients: list[Gradient | None]) -> dict[str, Entry]:
        dtype, shape = self._grad_dtype.to_real(), self._weights.shape
        if not any(each and each.rows for each in gradients):
            zeros = Piece(None, shape.numel() * dtype.itemsize)
            pieces = [(each and each.values) or zeros for each in gradients]
            return {"grad": Entry(dtype, (len(pieces), *shape), pieces)}
        all_rows = self._spool.add(torch.arange(shape[0], device="cpu"))
        rows = [(each.rows or all_rows) if each else Piece(None, 0) for each in gradients]
        offsets = [0, *accumulate(piece.length // torch.int64.itemsize for piece in rows)]
        pieces = [each.values for each in gradients if each and each.values]
        return {
            "grad": Entry(dtype, (offsets[-1], *shape[1:]), pieces),
            "rows": Entry(torch.int64, offsets[-1:], rows),
            "row_offsets": self._spool.entry_of(torch.tensor(offsets, device="cpu")),
            **self._if_sparse,
        }

    def _result_entries(self, checkpoints: int) -> dict[str, Entry]:
        starts = self._start.items()
        first = {key.removeprefix("start."): x for key, x in starts if key.startswith("start.")}
        first["weights"] = first.get("master", self._start["start"])
        if next(iter(self._gradients.values())).options.get("ema_decay"):
            first.setdefault(EMA, first["weights"])
        history: list[dict[str, Entry]] = []
        for checkpoint in range(checkpoints):
            history.append(self._results.get(checkpoint, history[-1] if history else first))
        dtypes = {key: x.dtype for results in self._results.values() for key, x in results.items()}
        return {
            key: Entry(
                dtype,
                (checkpoints, *self._weights.shape),
                [self._piece(results.get(key), dtype) for results in history],
            )
            for key, dtype in dtypes.items()
        }

    def _piece(self, entry: Entry | None, dtype: torch.dtype) -> Piece:
        """State that does not exist at the time counts as zeros."""
        if entry is None:
            return Piece(None, self._weights.numel() * dtype.itemsize)
        return self._spool.converted(entry, dtype)
