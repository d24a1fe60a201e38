"""Records an optimizer's steps as a trace for optim-parity."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam as TorchAdam
from torch.optim import AdamW as TorchAdamW
from torch.optim import Optimizer
from torch.optim import SparseAdam as TorchSparseAdam

from liboptim.torch import _shards, _wrappers
from liboptim.torch._base import Base
from liboptim.torch._gradients.kinds import kind_of
from liboptim.torch._record.spool import Spool
from liboptim.torch._record.trace_writer import (
    FORMAT_KEYS,
    FORMATS,
    SPARSITIES,
    Gradient,
    Options,
    TraceWriter,
    series,
)
from liboptim.torch._settings import (
    KEYWORDS,
    Group,
    all_params,
    hyperparameters_of,
    non_negative,
    structure_of,
)
from liboptim.torch._state.conform import EMA, Earlier, last_row_width, layout_for

# By their values in optim_master.
_MASTERS = ("default", "none", "f32", "split16", "split8", "stochastic", "f32_stochastic")


@contextmanager
def record(optimizer: Optimizer, path: str | os.PathLike[str], *, every: int = 1) -> Iterator[None]:
    """Writes the steps taken within the block to a trace, which `optim-parity` replays.

    optimizer: an Adam, AdamW or SparseAdam, of PyTorch's or of liboptim's.
    every: keep the weights and the state after every so many steps, and after the last.
    """
    optimizer = _wrappers.unwrapped(optimizer)
    if not isinstance(optimizer, TorchAdam | TorchAdamW | TorchSparseAdam):
        raise TypeError(
            f"record() takes an Adam, an AdamW or a SparseAdam, not {type(optimizer).__name__}; "
            "if that wraps one, pass what it wraps"
        )
    if not (isinstance(every, int) and every > 0):
        raise ValueError(f"Invalid every value: {every!r}; it must be an int above 0")
    with closing(Spool(Path(path))) as spool:
        recorder = _Recorder(optimizer, spool, every)
        try:
            with (
                optimizer.register_step_pre_hook(recorder.before_step),
                optimizer.register_step_post_hook(recorder.after_step),
            ):
                yield
        finally:
            # The steps before an error may be what explains it.
            if recorder.steps:
                recorder.write()
    if not recorder.steps:
        raise RuntimeError(
            f"the optimizer took no step within record(), so {str(path)!r} was not written"
        )


def _options_of(optimizer: Optimizer, group: Group) -> Options:
    """As fields of optim_config."""
    options = hyperparameters_of(optimizer, group)._asdict()
    del options["seed"]
    if not isinstance(optimizer, Base):  # whose groups may have keys of the user's, with our names
        options = {key: x for key, x in options.items() if key not in (*KEYWORDS, "ema_decay")}
    options["lr"], options["amsgrad"] = non_negative(options["lr"]), group.get("amsgrad", False)
    return {key: float(value) for key, value in options.items()}


def _formats_of(optimizer: Optimizer, group: Group, param: Tensor) -> Options:
    if not isinstance(optimizer, Base):
        return {
            "master_format": _MASTERS.index("none"),
            "sparsity": SPARSITIES.index("sparse_lazy"),
        }
    structure = structure_of(optimizer, group)
    if param.grad is None:
        row_width = last_row_width(optimizer.state[param], param, structure, Earlier())
    else:
        row_width = kind_of(param.grad, param, structure).row_width
    # As they are asked for. The replay then makes of them what the run's options do at each step.
    asked = structure._replace(amsgrad=False, is_slow=False, lazy=False)
    layout = layout_for(param, asked, row_width)
    formats: Options = {k: FORMATS.index(layout[k]) for k in FORMAT_KEYS}
    formats["master_format"] = _MASTERS.index(layout["master_format"])
    return formats | {"sparsity": SPARSITIES.index(structure.sparsity), "row_width": row_width}


def _noise_of(optimizer: Optimizer, group: Group, param: Tensor) -> dict[str, int]:
    """With these the replay rounds as the run did. The key is the FNV-1a hash of Entry's name."""
    if not isinstance(optimizer, Base):
        return {}
    position = [*dict.fromkeys(map(id, all_params(optimizer.param_groups)))].index(id(param))
    key = 0xCBF29CE484222325
    for byte in f"parameter {position}".encode():
        key = (key ^ byte) * 0x100000001B3 % 2**64
    return {"seed": hyperparameters_of(optimizer, group).seed, "noise_key": key}


def _refuse_what_no_trace_holds(optimizer: Optimizer) -> None:
    if not isinstance(optimizer, Base):
        return
    if optimizer._stepper.in_backward:
        raise RuntimeError("record() does not see the gradients that step_in_backward frees")
    for group in optimizer.param_groups:
        structure = structure_of(optimizer, group)
        is_sharded = any(map(_shards.process_groups_of, group["params"]))
        if is_sharded and (structure.clips or structure.clips_each):
            raise RuntimeError("a trace of one rank's shards cannot hold the norms that clip them")


class _Recorder:
    def __init__(self, optimizer: Optimizer, spool: Spool, every: int) -> None:
        self._optimizer, self._spool, self._every = optimizer, spool, every
        self._writers: dict[Tensor, TraceWriter] = {}
        self._names: dict[Tensor, str] = {}
        self._checkpoints: list[int] = []
        self._pending: tuple[Options, dict[Tensor, Gradient]] | None = None
        self._has_warned = False
        self.steps: list[Options] = []  # those that cover all tensors

    def before_step(
        self, _: Optimizer, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With a closure, the gradients come to be only within the step."""
        _refuse_what_no_trace_holds(self._optimizer)
        self._pending = None
        if len(arguments) > 1 and callable(arguments[1]):
            return (arguments[0], self._followed(arguments[1]), *arguments[2:]), keywords
        if keywords.get("closure"):
            return arguments, keywords | {"closure": self._followed(keywords["closure"])}
        self._take_gradients()
        return arguments, keywords

    def _followed(self, closure: Callable[[], Any]) -> Callable[[], Any]:
        def followed() -> Any:
            loss = closure()
            self._take_gradients()
            return loss

        return followed

    @torch.no_grad()
    def _take_gradients(self) -> None:
        optimizer = self._optimizer
        # A GradScaler leaves these two to a fused step.
        found_inf, scale = (getattr(optimizer, key, None) for key in ("found_inf", "grad_scale"))
        if found_inf is not None and float(found_inf):
            return
        limit = optimizer.max_grad_norm if isinstance(optimizer, Base) else None
        options = {"loss_scale": 1.0 if scale is None else float(scale)}
        options |= {"max_grad_norm": limit or 0, "check_finite": limit is not None}
        gradients, holder = {}, optimizer._holder if isinstance(optimizer, Base) else None
        if holder:
            holder.lend_as_a_step_does()
        for number, group in enumerate(optimizer.param_groups):
            ours = _options_of(optimizer, group)
            for index, param in enumerate(group["params"]):
                is_averaged = ours.get("ema_decay") and EMA in optimizer.state.get(param, ())
                if param.grad is not None or is_averaged:
                    writer = self._writer(group, number, index, ours)
                    held = holder.lent_values(param) if holder else None
                    gradients[param] = writer.take_gradient(ours, held)
        self._pending = (options, gradients) if gradients else None

    def _writer(self, group: Group, number: int, index: int, options: Options) -> TraceWriter:
        optimizer, param = self._optimizer, group["params"][index]
        if param not in self._writers:
            name = f"group{number}.param{index}"
            if index < len(group.get("param_names", ())):
                name = group["param_names"][index].replace("/", ".")
            is_taken = name in self._names.values()
            self._names[param] = f"{name}#{len(self._names)}" if is_taken else name
            formats = _formats_of(optimizer, group, param)
            state = optimizer.state.get(param, {})
            noise = _noise_of(optimizer, group, param)
            self._writers[param] = TraceWriter(self._spool, param, state, options, formats, noise)
        if self._writers[param].was_changed_elsewhere() and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{repr(self._names[param])[1:-1]} has changed between two steps, which a trace "
                "cannot hold: its replay will not match",
                stacklevel=1,
            )
        return self._writers[param]

    @torch.no_grad()
    def after_step(self, *_: object) -> None:
        if self._pending is None:
            return
        (options, gradients), self._pending = self._pending, None
        for param, gradient in gradients.items():
            self._writers[param].note_update(len(self.steps), gradient)
        self.steps.append(options)
        if len(self.steps) % self._every == 0:
            self._take_results()

    def _take_results(self) -> None:
        for param, writer in self._writers.items():
            writer.note_results(len(self._checkpoints), self._optimizer.state.get(param, {}))
        self._checkpoints.append(len(self.steps))

    @torch.no_grad()
    def write(self) -> None:
        if len(self.steps) % self._every:
            self._take_results()
        spool = self._spool
        entries = {"checkpoints": spool.entry_of(torch.tensor(self._checkpoints, device="cpu"))}
        for key in self.steps[0]:
            if any(values := [options[key] for options in self.steps]):
                entries[key] = series(spool, values)
        for param, writer in self._writers.items():
            parts = writer.entries(len(self.steps), len(self._checkpoints))
            entries |= {f"{self._names[param]}/{key}": entry for key, entry in parts.items()}
        kind = type(self._optimizer)
        source = f"{kind.__module__}.{kind.__qualname__} on torch {torch.__version__}"
        spool.write(entries, {"optim_trace": "2", "source": source})
