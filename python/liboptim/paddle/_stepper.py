"""Paddle's parameters as the library's tensors. As in Paddle, a first gradient makes the state."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray

from liboptim._binding import Binding, Struct
from liboptim._keywords import sparsity_of
from liboptim._library import packaged_library
from liboptim.paddle._state_dict import MASTER, MOMENTS, State, powers_after, steps_in

_DTYPES = {paddle.float64: "f64", paddle.float32: "f32"}
_DTYPES |= {paddle.float16: "f16", paddle.bfloat16: "bf16"}


class Batch(NamedTuple):
    """The parameters that one of the library's groups is to update now."""

    config: Struct
    lazy: bool
    updates: list[tuple[Any, Any, float]]  # each with its gradient and its lr scale


@dataclass(slots=True)
class _Entry:
    param: Any
    id: int
    dtype: object  # the parameter's, when it was registered
    grad_dtype: object
    lazy: bool | None  # None unless it has had a sparse gradient
    has_master: bool
    group: int
    lr_scale: float = 1
    # Paddle's bias correction of a sparse gradient is that of the next step, so the library's count
    # is one more than Paddle's while the latest gradient is sparse.
    is_ahead: bool = False

    @property
    def state_dtype(self) -> type:
        return np.float64 if self.dtype == paddle.float64 else np.float32

    @property
    def was_converted(self) -> bool:
        return bool(self.param.dtype != self.dtype)


class Stepper:
    def __init__(self, waiting: dict[str, State], threads: int | None) -> None:
        self._waiting = waiting  # loaded for parameters that have had no gradient since
        self._threads = threads
        self._binding: Binding | None = None
        self._entries: dict[str, _Entry] = {}
        self._numbers: dict[object, int] = {}  # of the library's groups
        self._configs: list[Struct] = []
        self._options: Struct = {}

    def step(self, batches: dict[object, Batch], lr: float, max_grad_norm: float) -> None:
        """A batch's key stands for its formats, which never change."""
        gradients: dict[int, Any] = {}
        unready: list[tuple[Any, Any, int, bool | None]] = []
        for key, batch in batches.items():
            binding, group = self._group_for(key, batch)
            for param, grad, lr_scale in batch.updates:
                entry, is_sparse = self._entries.get(param.name), grad.is_selected_rows()
                if (
                    entry is None
                    or entry.param is not param
                    or entry.grad_dtype is not grad.dtype  # comparing them takes five times as long
                    or (is_sparse and entry.lazy != batch.lazy)
                    or (entry.group != group and self._masters_differ(entry.group, group))
                ):
                    unready.append((param, grad, group, batch.lazy if is_sparse else None))
                    continue
                if entry.group != group:
                    binding.native.set_group(entry.id, group)
                    entry.group = group
                if entry.lr_scale != lr_scale:
                    binding.native.set_lr_scale(entry.id, lr_scale)
                    entry.lr_scale = lr_scale
                if entry.is_ahead != is_sparse:
                    steps = binding.native.get_step_count(entry.id) - entry.is_ahead
                    binding.native.set_step_count(entry.id, steps + is_sparse)
                    entry.is_ahead = is_sparse
                if is_sparse:
                    gradients[entry.id] = _rows_of(grad, param)
                else:
                    gradients[entry.id] = grad if grad.is_contiguous() else grad.contiguous()
        if unready:
            self._register(binding, unready)
            self.step(batches, lr, max_grad_norm)
        elif gradients:
            if self._options != (options := {"max_grad_norm": max_grad_norm}):
                binding.native.set_step_options(options)
                self._options = options
            binding.native.set_lr_multiplier(lr)
            in_order = tuple(map(gradients.get, range(len(binding.arrays))))
            binding.lend(binding.native.step, binding.arrays, in_order)

    def _group_for(self, key: object, batch: Batch) -> tuple[Binding, int]:
        number = self._numbers.get(key, len(self._configs))
        if self._binding is None:
            param = _checked(batch.updates[0][0])
            self._binding = Binding(param, param.name, batch.config, self._threads)
        elif number == len(self._configs):
            self._binding.native.add_group(batch.config)
        elif batch.config != self._configs[number]:
            self._binding.native.set_config(number, batch.config)
        self._numbers[key], self._configs[number : number + 1] = number, [batch.config]
        return self._binding, number

    def _masters_differ(self, *groups: int) -> bool:
        return len({self._configs[group]["master_format"] for group in groups}) > 1

    def _register(self, binding: Binding, unready: list[tuple[Any, Any, int, bool | None]]) -> None:
        """One whose dtype, master or kind of gradient has changed is registered anew, with the
        state that it had."""
        fresh: dict[str, _Entry] = {}
        tensors: list[tuple[Any, Struct]] = []
        for param, grad, group, lazy in unready:
            name, old = _checked(param).name, fresh.get(param.name) or self._entries.get(param.name)
            if old and old.param is not param:
                raise ValueError(f"Two parameters have the name {name!r}")
            if name in fresh:
                continue
            fields = {"name": name, "group": group, "grad_dtype": _DTYPES[grad.dtype]}
            tensors.append(
                (param, fields | ({} if lazy is None else {"sparsity": sparsity_of(lazy)}))
            )
            layout = packaged_library().layout(
                self._configs[group], {"count": 1, "dtype": _DTYPES[param.dtype]}
            )
            id = len(binding.arrays) + len(fresh)
            has_master = layout["master_bytes"] > 0
            fresh[name] = _Entry(param, id, param.dtype, grad.dtype, lazy, has_master, group)
        outdated = [x for name, x in self._entries.items() if name in fresh or x.was_converted]
        for entry, state in zip(outdated, self._read_all(binding, outdated), strict=True):
            self._waiting[entry.param.name] = state
            binding.remove(self._entries.pop(entry.param.name).id)
        binding.add(tensors)
        try:
            binding.call(self._start, binding, fresh.values())
        except BaseException:
            for entry in fresh.values():
                binding.remove(entry.id)
            raise
        self._entries |= fresh
        for name in fresh:
            self._waiting.pop(name, None)

    def _betas(self, entry: _Entry) -> tuple[float, float]:
        return self._configs[entry.group]["beta1"], self._configs[entry.group]["beta2"]

    def _kinds(self, entry: _Entry) -> list[str]:
        amsgrad = self._configs[entry.group]["amsgrad"]
        moments = [key for key in MOMENTS if amsgrad or key != "moment2_max"]
        return [*moments, MASTER] if entry.has_master else moments

    def _start(self, binding: Binding, entries: Iterable[_Entry]) -> None:
        for entry in entries:
            state = self._waiting.get(entry.param.name, {})
            for key in filter(state.__contains__, self._kinds(entry)):
                values: NDArray[Any] = np.ascontiguousarray(state[key], entry.state_dtype)
                binding.native.write_state(entry.id, key, values.size, values.ctypes.data)
            if state:
                binding.native.set_step_count(entry.id, steps_in(state, self._betas(entry)))

    def _read(self, binding: Binding, entry: _Entry) -> State:
        state: State = {
            key: np.empty(entry.param.shape, entry.state_dtype) for key in self._kinds(entry)
        }
        for key, values in state.items():
            binding.native.read_state(entry.id, key, values.size, values.ctypes.data)
        steps = binding.native.get_step_count(entry.id) - entry.is_ahead
        return state | powers_after(steps, self._betas(entry), entry.state_dtype)

    def _read_all(self, binding: Binding, entries: Iterable[_Entry]) -> list[State]:
        """A parameter that has been converted is lent as a copy in the dtype that it had."""
        arrays = list(binding.arrays)
        for entry in self._entries.values():
            if entry.was_converted:
                arrays[entry.id] = entry.param.detach().astype(entry.dtype)
        return binding.lend(lambda: [self._read(binding, x) for x in entries], tuple(arrays))

    def states(self, with_masters: bool) -> Iterator[tuple[str, State]]:
        """`with_masters` gives one for all 16-bit weights, as Paddle's multi_precision expects."""
        yield from self._waiting.items()
        if binding := self._binding:
            entries = self._entries.values()
            states = self._read_all(binding, entries)
            for entry in reversed(entries):
                state = states.pop()  # so that each is freed once it has been converted
                if with_masters and not entry.has_master and entry.param.element_size() == 2:
                    state[MASTER] = entry.param.astype("float32").numpy()
                yield entry.param.name, state

    def memory(self) -> dict[str, int]:
        if self._binding:
            return self._binding.native.memory()
        return dict.fromkeys(packaged_library().create_optimizer({}, {}).memory(), 0)


def _checked(param: Any) -> Any:
    if param.is_dist():
        raise NotImplementedError(
            f"liboptim does not support the distributed tensor {param.name!r}"
        )
    if param.dtype not in _DTYPES:
        raise TypeError(f"liboptim does not support {param.dtype}, which {param.name!r} holds")
    return param


def _rows_of(grad: Any, param: Any) -> tuple[Any, Any]:
    indices = paddle.to_tensor(np.array(grad.rows(), np.int64), place=param.place)
    return indices, grad._get_tensor_from_selected_rows()
