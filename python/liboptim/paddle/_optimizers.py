"""The public classes. Each extends Paddle's, which checks the arguments that they share."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
import paddle
from paddle.nn import ClipGradByGlobalNorm
from paddle.optimizer.lr import LambdaDecay, LRScheduler
from paddle.regularizer import L2Decay

from liboptim._binding import Struct
from liboptim._keywords import (
    KEYWORDS,
    Group,
    Master,
    Moments,
    check_keywords,
    format_fields,
    non_negative,
)
from liboptim.paddle._state_dict import (
    State,
    check_states,
    checkpoint_entries,
    state_dict_of,
    states_in,
)
from liboptim.paddle._stepper import Batch, Stepper

Pairs = list[tuple[Any, Any]]  # of a parameter and its gradient
# The library's weight_decay, and whether that leaves Paddle no regularizer to apply.
Decay = tuple[float, bool]

_OF_GROUPS = ("moments", "master", "seed", "offload")
# Subclasses change Paddle's step through these, as for layer-wise rates. Ours does not call them.
_BYPASSED = ("_append_optimize_op", "_create_optimization_pass", "_create_param_lr")


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"liboptim.paddle does not support {what}")


def _require_dynamic_mode() -> None:
    if not paddle.in_dynamic_mode():
        _refuse("static graphs, nor a step inside paddle.jit.to_static")


def _number(group: Group, key: str, default: Any) -> float:
    """Either may be a tensor."""
    value: Any = group.get(key, default)
    return float(value.item() if isinstance(value, paddle.Tensor) else value)


def _decay_by(regularizer: Any) -> Decay:
    if type(regularizer) is L2Decay:
        return float(regularizer._coeff), True
    if regularizer is None or isinstance(regularizer, int):
        return regularizer or 0, True
    return 0, False


class _Base(paddle.optimizer.Optimizer):  # type: ignore[misc]
    _stock: Any  # Paddle's class

    def __init__(
        self,
        *args: Any,
        moments: Moments = "f32",
        master: Master = "auto",
        seed: int = 0,
        offload: bool = False,
        threads: int | None = None,
        **kwargs: Any,
    ) -> None:
        _require_dynamic_mode()
        for method in _BYPASSED:
            if getattr(type(self), method) is not getattr(_Base, method):
                _refuse(f"a subclass that overrides {method}; lr_ratio gives each parameter a rate")
        self._keywords = {"moments": moments, "master": master, "seed": seed, "offload": offload}
        check_keywords(self._keywords)
        arguments = inspect.signature(self._stock).bind(*args, **kwargs).arguments
        if arguments.get("use_lowprecision_moment"):
            _refuse("use_lowprecision_moment; use moments='bf16'")
        arguments.pop("use_multi_tensor", None)  # every step is one call
        lr_ratio = arguments.pop("lr_ratio", None)  # which Paddle refuses on the CPU
        if lr_ratio is not None and not callable(lr_ratio):
            raise TypeError(f"lr_ratio must be a function of a parameter, not {lr_ratio!r}")
        self._stock.__init__(self, **arguments)
        self._lr_ratio, self._threads = lr_ratio, threads
        self._stepper = Stepper({}, threads)

    def _add_param_group(self, param_group: Group) -> None:
        for key in param_group.keys() & {*KEYWORDS, "max_grad_norm", "amsgrad"} - {*_OF_GROUPS}:
            _refuse(f"{key} in a group")
        check_keywords(param_group)
        self._stock._add_param_group(self, param_group)

    def _groups(self) -> list[Group]:
        has_groups = self._param_groups and isinstance(self._param_groups[0], dict)
        return list(self._param_groups) if has_groups else [{"params": self._parameter_list}]

    # -- The step.

    def step(self) -> None:
        _require_dynamic_mode()
        self._update(
            (group, [(param, param._grad_ivar()) for param in group["params"]])
            for group in self._groups()
        )

    def _apply_optimize(
        self, loss: Any, startup_program: Any, params_grads: Any, param_group_idx: int = 0
    ) -> None:
        """`minimize` and Paddle's wrappers come here with gradients of their choice."""
        _require_dynamic_mode()
        pairs = params_grads["params"] if isinstance(params_grads, Mapping) else params_grads
        given, groups = {id(param): grad for param, grad in pairs}, self._groups()
        own = {id(param) for group in groups for param in group["params"]}
        for param, _ in pairs:
            if id(param) not in own:
                _refuse(f"updating {param.name!r}, which is not among the optimizer's parameters")
        self._update((x, [(p, given.get(id(p))) for p in x["params"]]) for x in groups)

    def _update(self, groups: Iterable[tuple[Group, Pairs]]) -> None:
        found_inf = self._get_auxiliary_var("found_inf")  # a GradScaler sets it, and reads it back
        if found_inf is not None:
            self._set_auxiliary_var("found_inf", bool(found_inf))
            if self._get_auxiliary_var("found_inf"):
                return
        listed = list(groups)
        batches: dict[object, Batch] = {}
        max_grad_norm = 0.0
        for number, (group, given) in enumerate(listed):
            pairs = [(p, grad) for p, grad in given if grad is not None and not p.stop_gradient]
            clip = group.get("grad_clip", self._grad_clip)
            if clip is not None and len(listed) == 1 and self._can_fuse(clip, group, pairs):
                max_grad_norm = clip.clip_norm
            elif clip is not None and pairs:
                with paddle.no_grad():
                    pairs = clip(pairs)
            for place, batch in enumerate(self._batches_of(group, pairs)):
                batches[number, place, batch.config["master_format"]] = batch
        self._stepper.step(batches, non_negative(self.get_lr()), max_grad_norm)

    def _can_fuse(self, clip: Any, group: Group, pairs: Pairs) -> bool:
        """The library clips all gradients together, and after Paddle has added to any."""
        decay_of = self._decays_in(group)
        return (
            type(clip) is ClipGradByGlobalNorm
            and clip.clip_norm > 0
            and all(getattr(p, "need_clip", True) and decay_of(p)[1] for p, _ in pairs)
        )

    def _batches_of(self, group: Group, pairs: Pairs) -> Iterable[Batch]:
        by_decay: dict[float, Batch] = {}
        decay_of, lr_ratio = self._decays_in(group), self._lr_ratio
        for param, grad in pairs:
            decay, is_whole = decay_of(param)
            if not is_whole:
                with paddle.no_grad():
                    grad = self._create_regularization_of_grad(param, grad, self.regularization)
            lr_scale = (getattr(param, "optimize_attr", None) or {}).get("learning_rate", 1.0)
            if lr_ratio is not None:
                lr_scale *= lr_ratio(param)
            if (batch := by_decay.get(decay)) is None:
                lazy = bool(group.get("lazy_mode", self._lazy_mode))
                batch = by_decay[decay] = Batch(self._config_of(group, decay), lazy, [])
            batch.updates.append((param, grad, float(lr_scale)))
        return by_decay.values()

    def _decays_in(self, group: Group) -> Callable[[Any], Decay]:
        """Of each parameter."""
        raise NotImplementedError

    def _betas_of(self, group: Group) -> tuple[float, float]:
        return _number(group, "beta1", self._beta1), _number(group, "beta2", self._beta2)

    def _config_of(self, group: Group, decay: float) -> Struct:
        """The learning rate is the library's multiplier."""
        moments, master, seed, offload = (group.get(x, self._keywords[x]) for x in _OF_GROUPS)
        if master == "auto" and not self._multi_precision:
            master = "none"
        beta1, beta2 = self._betas_of(group)
        return format_fields(moments, master) | {
            "lr": 1,
            "beta1": beta1,
            "beta2": beta2,
            "eps": _number(group, "epsilon", self._epsilon),
            "weight_decay": decay,
            "decoupled_decay": self._stock is paddle.optimizer.AdamW,
            "amsgrad": self._amsgrad,
            "seed": seed or 0,
            "offload": offload,
        }

    # -- State.

    def state_dict(self) -> dict[str, Any]:
        """A copy, with Paddle's keys and in its formats, so that Paddle's own class can load it."""
        entries = state_dict_of(self._stepper.states(self._multi_precision), self._name)
        if isinstance(self._learning_rate, LRScheduler):
            entries["LR_Scheduler"] = self._learning_rate.state_dict()
        return entries

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        states, params = states_in(state_dict, self._name), (x["params"] for x in self._groups())
        check_states(states, (param for each in params for param in each), self._amsgrad)
        if isinstance(self._learning_rate, LRScheduler):
            if state_dict.get("LR_Scheduler"):
                self._learning_rate.set_state_dict(state_dict["LR_Scheduler"])
            elif not isinstance(self._learning_rate, LambdaDecay):
                raise ValueError("The state has no LR_Scheduler, but the optimizer has a scheduler")
        self._stepper = Stepper(states, self._threads)

    load_state_dict = set_state_dict

    def checkpoint_entries(self) -> State:
        """The moments and step counts in NumPy, for a safetensors file that optim_load takes."""
        states = dict(self._stepper.states(with_masters=False))
        entries: State = {}
        for group in self._groups():
            for name in (param.name for param in group["params"]):
                if name in states:
                    entries |= checkpoint_entries(name, states[name], self._betas_of(group))
                else:
                    entries[f"{name}.step"] = np.array(0)
        return entries

    def memory(self) -> dict[str, int]:
        """The bytes that the library has allocated: the total, and each kind of state."""
        return self._stepper.memory()

    # -- These would make state of Paddle's own, which no step would use.

    def _create_accumulators(self, *args: object, **kwargs: object) -> NoReturn:
        _refuse("wrappers that make or shard its state, such as fleet's sharding")

    _create_optimization_pass = _append_optimize_op = _create_accumulators

    def use_fusion_storage(self) -> NoReturn:
        _refuse("use_fusion_storage")


class Adam(_Base, paddle.optimizer.Adam):  # type: ignore[misc]
    """paddle.optimizer.Adam, with these keywords besides. A group may set all but the last.

    moments: "f32", "bf16", "8bit" or "4bit", or a pair of them for m and v.
    master: for 16-bit weights, as in liboptim.torch.Adam. "auto" follows multi_precision.
    seed: of the rounding noise.
    offload: keep the state of parameters on a GPU in pinned host memory.
    threads: the most to use on the CPU. By default it follows OpenMP's setting.
    """

    _stock = paddle.optimizer.Adam

    def _decays_in(self, group: Group) -> Callable[[Any], Decay]:
        usual = _decay_by(self.regularization)

        def decay_of(param: Any) -> Decay:
            own = getattr(param, "regularizer", None)  # a group's weight_decay is there too
            return usual if own is None else _decay_by(own)

        return decay_of


class AdamW(_Base, paddle.optimizer.AdamW):  # type: ignore[misc]
    """paddle.optimizer.AdamW, with the extra keywords of liboptim.paddle.Adam."""

    _stock = paddle.optimizer.AdamW

    def _decays_in(self, group: Group) -> Callable[[Any], Decay]:
        decay = _number(group, "weight_decay", self._weight_decay)
        applies = self._apply_decay_param_fun
        return lambda param: (
            decay if applies is None or applies(param.name) else 0,
            getattr(param, "regularizer", None) is None,
        )
