"""Adam and AdamW over any arrays. The library owns the state and the settings."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from types import NoneType
from typing import Any, ClassVar, NamedTuple, NoReturn

from liboptim._binding import Array, Binding, Struct
from liboptim._keywords import (
    KEYWORDS,
    Group,
    check_keywords,
    checked_max_grad_norm,
    format_fields,
    format_name,
    non_negative,
    sparsity_of,
)
from liboptim._library import packaged_library

Each = Iterable[Any] | Mapping[str, Any]  # in the arrays' order, or by their names

# The settings that may change, but for betas, and their fields in optim_config.
_FIELDS = {key: key for key in ("lr", "eps", "weight_decay", "amsgrad", "maximize", "seed")}
_FIELDS |= {key: key for key in ("max_tensor_norm", "max_norm_ratio", "norm_decay")}
_FIELDS |= {"cautious_decay": "cautious_decay", "ema": "ema_decay"}
_FIELDS |= {"decoupled_weight_decay": "decoupled_decay"}
_FIXED = ("moments", "master", "lazy", "offload", "gradients", "grad_dtype")
_OFF_IF_NONE = ("max_tensor_norm", "max_norm_ratio", "ema")


class Rows(NamedTuple):
    """A sparse gradient: `values[i]` belongs to the row `indices[i]`. Repeated rows are summed."""

    indices: Array
    values: Array


class Report(NamedTuple):
    """What the latest step did. The last two are totals over all steps."""

    grad_norm: float  # before clipping; NaN unless something clips
    clip: float  # the factor by which max_grad_norm scaled the gradients
    skipped: bool
    tensors_updated: int
    tensors_clipped: int
    tensors_skipped: int


class Loaded(NamedTuple):
    metadata: dict[str, str]
    left_out: dict[str, str]  # on either side, each with the reason


def _changing_fields(settings: Group) -> Struct:
    for key in settings.keys() - {"betas", *_FIELDS, *_FIXED}:
        if key in ("max_grad_norm", "threads"):
            raise ValueError(f"{key} covers all arrays, so it cannot be set for a group")
        raise TypeError(f"There is no setting {key!r}")
    check_keywords(settings)
    fields = {_FIELDS[key]: value for key, value in settings.items() if key in _FIELDS}
    fields |= {
        _FIELDS[key]: settings[key] or 0 for key in settings.keys() & {*_OFF_IF_NONE, "seed"}
    }
    fields |= {key: non_negative(fields[key]) for key in fields.keys() & {"lr", "weight_decay"}}
    if "betas" in settings:
        fields["beta1"], fields["beta2"] = settings["betas"]
    return fields


def _config_of(group: Group) -> Struct:
    config = _changing_fields(group) | format_fields(group["moments"], group["master"])
    config["grad_sum_format"] = format_name(group["gradients"] or "default")
    return config | {"offload": group["offload"]}


def _groups_of(arrays: Each) -> list[Group]:
    listed = arrays if isinstance(arrays, Mapping) else _listed(arrays, "arrays")
    if isinstance(listed, Mapping) or not any(isinstance(each, Mapping) for each in listed):
        return [{"params": listed}]
    if not all(isinstance(each, Mapping) and "params" in each for each in listed):
        raise TypeError("Each group must be a dict with the key 'params'")
    return [dict(group) for group in listed]


def _listed(each: Iterable[Any], what: str) -> tuple[Any, ...]:
    """Iterating over one array would give its rows."""
    if hasattr(each, "__dlpack__") or isinstance(each, Rows):
        raise TypeError(f"The {what} must be given in a list or a dict, even if there is only one")
    return tuple(each)


def _is_named(each: object) -> bool:
    return isinstance(each, tuple) and len(each) == 2 and isinstance(each[0], str)


class _Versions:
    """Autograd refuses a graph whose weights have changed, but sees no write through DLPack."""

    def __init__(self, arrays: tuple[Array, ...]) -> None:
        torch = sys.modules.get("torch")
        self.ids = [
            id for id, each in enumerate(arrays) if torch and isinstance(each, torch.Tensor)
        ]
        self.tensors = [arrays[id] for id in self.ids]
        self.count_write = torch.autograd.graph.increment_version if torch and self.ids else None

    def increment(self, gradients: tuple[Any, ...] = ()) -> None:
        """Of all but those whose gradient is None."""
        if self.count_write is None:
            return
        if NoneType not in map(type, gradients):  # an array would compare its elements with None
            self.count_write(self.tensors)
        else:
            pairs = zip(self.ids, self.tensors, strict=True)
            self.count_write([tensor for id, tensor in pairs if gradients[id] is not None])


class Adam:
    """Adam over writable, contiguous arrays that speak DLPack, which it updates in place.

    arrays: a list, a dict by name or its items, or a list of groups. A group is a dict with such
        arrays under "params", and any settings of its own.
    max_grad_norm: clip the 2-norm of all gradients together, and skip a step with an Inf or a NaN.
    threads: the most to use on the CPU. By default it follows OpenMP's setting.
    settings: lr, betas, eps, weight_decay, amsgrad, maximize and decoupled_weight_decay as in
        PyTorch, and the extra keywords of liboptim.torch.Adam. `grad_dtype` is "f32", "f16" or
        "bf16" for gradients of another type than their arrays.
    """

    _DEFAULTS: ClassVar[Group] = {"betas": (0.9, 0.999), "eps": 1e-8, "grad_dtype": None}
    _DEFAULTS |= KEYWORDS | {"weight_decay": 0, "decoupled_weight_decay": False}

    def __init__(
        self,
        arrays: Each,
        lr: float = 1e-3,
        *,
        max_grad_norm: float | None = None,
        threads: int | None = None,
        **settings: Any,
    ) -> None:
        self._lock = RLock()  # the library's calls release the GIL
        self._ids: dict[str, int] = {}
        self._held: set[int] = set()  # the ids whose gradients are summed by `accumulate`
        self._fixed: list[Group] = []
        self._is_in_block = self._holds_averages = False
        configs, tensors = [], []
        for number, given in enumerate(_groups_of(arrays)):
            members, group = given.pop("params"), self._DEFAULTS | {"lr": lr} | settings | given
            configs.append(_config_of(group))
            self._fixed.append({key: group[key] for key in _FIXED})
            tensors += self._tensors_of(members, number, group)
        if not tensors:
            raise ValueError("The optimizer got no arrays")

        self._binding = Binding(tensors[0][0], tensors[0][1]["name"], configs[0], threads)
        self._native = self._binding.native
        for config in configs[1:]:
            self._native.add_group(config)
        self._binding.add(tensors)
        self._versions = _Versions(self._binding.arrays)
        self.max_grad_norm = max_grad_norm
        self._binding.call(self._native.prepare)

    def _tensors_of(self, members: Each, number: int, group: Group) -> list[tuple[Array, Struct]]:
        common: Struct = {"group": number, "grad_dtype": group["grad_dtype"] or "default"}
        if group["lazy"] is not None:
            if group["gradients"]:
                raise ValueError(
                    "gradients= holds dense gradients, so it cannot be used with lazy="
                )
            common["sparsity"] = sparsity_of(group["lazy"])
        named: list[tuple[Array, Struct]]
        listed = _listed(members.items() if isinstance(members, Mapping) else members, "arrays")
        if isinstance(members, Mapping) or all(map(_is_named, listed)):
            named = [(weights, {"name": name}) for name, weights in listed]
        else:  # with the key and the noise of a tensor that has no name in C
            places = enumerate(listed, len(self._ids))
            named = [(weights, {"name": str(id), "noise_key": id + 1}) for id, weights in places]
        for _, fields in named:
            name, id = fields["name"], len(self._ids)
            if not isinstance(name, str):
                raise TypeError(f"An array's name must be a str, not {name!r}")
            if self._ids.setdefault(name, id) != id:
                raise ValueError(f"Two arrays have the name {name!r}")
            if group["gradients"]:
                self._held.add(id)
        return [(weights, common | fields) for weights, fields in named]

    def _id_of(self, key: str | int) -> int:
        if str(key) not in self._ids:
            raise KeyError(f"The optimizer has no array {key!r}")
        return self._ids[str(key)]

    def _in_order(self, gradients: Each) -> tuple[Any, ...]:
        if type(gradients) is list:  # the usual case, which needs no further look
            listed = tuple(gradients)
        elif isinstance(gradients, Mapping):
            if not gradients.keys() <= self._ids.keys():
                gradients = {str(key): gradient for key, gradient in gradients.items()}
                for key in gradients:
                    self._id_of(key)
            return tuple(map(gradients.get, self._ids))
        else:
            listed = _listed(gradients, "gradients")
        if len(listed) != len(self._ids):
            raise ValueError(f"There are {len(self._ids)} arrays, but {len(listed)} gradients")
        return listed

    def _refuse_given(self, gradients: tuple[Any, ...], ids: Iterable[int], reason: str) -> None:
        for id in ids:
            if gradients[id] is not None:
                raise ValueError(f"the gradient of '{list(self._ids)[id]}' {reason}")

    def step(self, gradients: Each | None = None) -> None:
        """Takes a list in the arrays' order, or a dict by name. A gradient is an array or `Rows`,
        and is not written. An array whose gradient is None or missing is left as it is."""
        if gradients is None and not self._held:
            raise TypeError("step() needs the gradients")
        listed = self._in_order({} if gradients is None else gradients)
        if self._held:
            self._refuse_given(listed, self._held, "is held, so give it to accumulate()")
        with self._lock:
            self._require_trained_weights("step")
            self._binding.lend(self._native.step, self._binding.arrays, listed)
            self._versions.increment(() if self._held else listed)

    def accumulate(self, gradients: Each) -> None:
        """Under `gradients=`, adds these to the sums that the next step takes."""
        listed = self._in_order(gradients)
        others = (id for id in range(len(listed)) if id not in self._held)
        self._refuse_given(listed, others, "is not held, which takes gradients= in its group")
        with self._lock:
            self._binding.lend(self._native.accumulate_all, self._binding.arrays, listed)

    @property
    def lr_multiplier(self) -> float:
        """A factor on every group's lr, for a schedule."""
        with self._lock:
            return self._native.get_lr_multiplier()

    @lr_multiplier.setter
    def lr_multiplier(self, multiplier: float) -> None:
        with self._lock:
            self._native.set_lr_multiplier(non_negative(multiplier))

    @property
    def max_grad_norm(self) -> float | None:
        return self._max_grad_norm

    @max_grad_norm.setter
    def max_grad_norm(self, limit: float | None) -> None:
        limit = checked_max_grad_norm(limit)
        with self._lock:
            self._native.set_step_options({"max_grad_norm": limit or 0})
            self._max_grad_norm = limit

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIELDS or name in _FIXED or name == "betas":
            raise AttributeError(f"That would change nothing: use configure({name}=...)")
        super().__setattr__(name, value)

    def settings(self, group: int = 0) -> Group:
        """A copy of a group's settings, as they are now."""
        with self._lock:
            config = self._native.get_config(group)
        found = {key: config[field] for key, field in _FIELDS.items()}
        found |= {key: found[key] or None for key in _OFF_IF_NONE}
        found["norm_decay"] = found["norm_decay"] or KEYWORDS["norm_decay"]
        return found | {"betas": (config["beta1"], config["beta2"])} | self._fixed[group]

    def configure(self, group: int | None = None, **settings: Any) -> None:
        """Changes these settings of one group, or of all."""
        if "max_grad_norm" in settings:
            raise ValueError("max_grad_norm is an attribute: set optimizer.max_grad_norm")
        changes = _changing_fields(settings)
        numbers = range(len(self._fixed)) if group is None else [group]
        with self._lock:
            configs = {number: self._native.get_config(number) | changes for number in numbers}
            for key in settings.keys() & _FIXED:
                if any(settings[key] != self._fixed[number][key] for number in numbers):
                    raise ValueError(
                        f"{key} cannot change; load a checkpoint into a new optimizer instead"
                    )
            for config in configs.values():  # so that no group changes if any refuses
                packaged_library().layout(config, {})
            for number, config in configs.items():
                self._binding.call(self._native.set_config, number, config)

    def report(self) -> Report:
        """On a GPU, it waits for the step."""
        with self._lock:
            return Report(**self._native.report())

    def memory(self) -> dict[str, int]:
        """The bytes that the optimizer has allocated: the total, and each kind of state."""
        with self._lock:
            return self._native.memory()

    def step_count(self, array: str | int) -> int:
        """The updates that an array has had. It goes by its name, or its place in a list."""
        with self._lock:
            return self._native.get_step_count(self._id_of(array))

    @contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Within the block, arrays with `ema` hold their averages, and a step is refused."""
        with self._lock:
            self._require_trained_weights("averaged_weights")
            self._write(self._native.use_ema, True)
            self._is_in_block = self._holds_averages = True
        try:
            yield
        finally:
            with self._lock:
                self._is_in_block = False
                self._require_trained_weights("averaged_weights")

    def _require_trained_weights(self, method: str) -> None:
        """If an array did not fit at the end of a block, they have waited for it since then."""
        if not self._holds_averages:
            return
        if self._is_in_block:
            raise RuntimeError(f"{method}() cannot be called within averaged_weights()")
        try:
            self._write(self._native.use_ema, False)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"{error}. The arrays still hold their averages. Once it fits again, the next "
                "step() or save() brings back the trained weights"
            ) from None
        self._holds_averages = False

    def _write(self, method: Callable[..., None], *arguments: object) -> None:
        self._binding.call(method, *arguments)
        self._versions.increment()

    def __reduce__(self) -> NoReturn:
        """A copy of a view would be cut off from the array that the model uses."""
        raise TypeError(
            "An optimizer cannot be pickled or copied: save() it, and load() that into a new one"
        )

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        weights: bool = True,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Writes the checkpoint that optim_save does. A failure leaves an older file whole."""
        notes = dict(metadata or {})
        for key, value in notes.items():
            if not (isinstance(key, str) and isinstance(value, str)):
                raise TypeError(f"metadata must map str to str, but has {key!r}: {value!r}")
        texts = (*notes, *notes.values())
        with self._lock:
            self._require_trained_weights("save")
            self._binding.call(self._native.save, os.fsencode(path), weights, texts)

    def load(
        self,
        path: str | os.PathLike[str],
        *,
        weights: bool = True,
        keep_hyperparameters: bool = False,
        maximum_from_moment2: bool = False,
        weights_only: bool = False,
        partial: bool = False,
        allow_growth: bool = False,
    ) -> Loaded:
        """Reads a checkpoint, with the options of optim_load."""
        options = {key: value for key, value in locals().items() if key not in ("self", "path")}
        loaded = Loaded({}, {})
        with self._lock:
            self._require_trained_weights("load")
            self._write(self._native.load, os.fsencode(path), options, *loaded)
        return loaded


class AdamW(Adam):
    """Adam with decoupled weight decay, which is 0.01 by default."""

    _DEFAULTS: ClassVar[Group] = Adam._DEFAULTS | {
        "weight_decay": 0.01,
        "decoupled_weight_decay": True,
    }
