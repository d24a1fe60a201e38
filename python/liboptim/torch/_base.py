"""What the three optimizers share: the extra keywords, the call of a step, saving and loading."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property, wraps
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.optim.optimizer import StateDict

from liboptim._keywords import checked_max_grad_norm
from liboptim.torch import _backend, _internals, _settings, _shards, _wrappers
from liboptim.torch._averaged_weights import AveragedWeights, refuse_to_save
from liboptim.torch._backward.early_step import EarlyStep
from liboptim.torch._backward.handle import StepsInBackward, refuse
from liboptim.torch._backward.holding import Holder
from liboptim.torch._interception import intercept
from liboptim.torch._settings import (
    KEYWORDS,
    Group,
    all_params,
    checked_structure,
    keyword,
    structure_of,
)
from liboptim.torch._state import bitsandbytes, masters, matching, resizing, saving
from liboptim.torch._state.conform import (
    State,
    adopt,
    check_complete,
    note_master_format,
    restart_average,
    spare_pages,
)
from liboptim.torch._state.formats import STOCHASTIC_MASTER
from liboptim.torch._state.hidden import hidden_of, hiding
from liboptim.torch._step.plan import ClippingCounts, StepOptions
from liboptim.torch._step.stepper import Stepper

# These are the loading optimizer's to choose, whatever the saved one had.
_FORMAT_KEYS = ("moments", "master", "offload", "gradients")


class Base(torch.optim.Optimizer):
    _made: ClassVar[int] = 0  # how many instances there have been

    # A wrapper that forwards attributes, as Lightning's does, must not find these in the class.
    _stepper: Stepper
    _holder: Holder
    _max_grad_norm: float | None
    _skipped_by_scaler: bool
    # From step_in_backward() to the first step() after the handle's removal.
    _early_steps: tuple[StepsInBackward, EarlyStep] | None

    def __new__(cls, *_: Any, **__: Any) -> Any:
        """Not every subclass calls __init__, and unpickling does not."""
        self = super().__new__(cls)
        stepper = Stepper()
        vars(self).update(_stepper=stepper, _holder=Holder(self, stepper), _max_grad_norm=None)
        vars(self).update(_skipped_by_scaler=False, _early_steps=None)
        Base._made += 1
        _wrappers.adapt_accelerate(Base)
        _watch_scalers()
        return self

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        _wrappers.adapt_derived(cls, Base)

    @cached_property
    def _is_accelerate_prepared(self) -> bool:
        """accelerate asks before it wraps an optimizer, which may be older than its import."""
        _wrappers.adapt_accelerate(Base)
        raise AttributeError("_is_accelerate_prepared")

    def _check_not_a_wrapper(self, name: str) -> None:
        """One that _wrappers.py does not know would keep what is meant for the optimizer."""
        if "_stepper" not in vars(self):
            raise RuntimeError(f"use {name} on the optimizer that this {type(self).__name__} wraps")

    def _portable(self, state: State) -> State:
        """With the step count in the type that PyTorch's class keeps."""
        return state

    def _initialize_drop_in(self, arguments: dict[str, Any]) -> None:
        """Takes those of __init__. The groups get only the extra keywords that are set."""
        ours = {"self", "max_grad_norm", *KEYWORDS}
        self._stepper = Stepper()
        self._holder = Holder(self, self._stepper)
        stock_arguments = {key: x for key, x in arguments.items() if key not in ours}
        _settings.stock_class_of(self).__init__(self, **stock_arguments)
        self.max_grad_norm = arguments["max_grad_norm"]
        keywords = {
            key: x for key, x in arguments.items() if key in KEYWORDS and x != KEYWORDS[key]
        }
        _settings.check_group(keywords)
        self.defaults.update(keywords)
        for group in self.param_groups:
            group.update(keywords | group)
            checked_structure(self, group)
        self._holder.follow_groups(self)

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            _settings.check_group(self.defaults | param_group)
        super().add_param_group(param_group)
        try:
            for param in self.param_groups[-1]["params"]:
                if param.is_cuda and not _internals.is_fake(_shards.local(param)):
                    _backend.check_gpu(param.device.index)
            self._holder.follow_groups(self, first=len(self.param_groups) - 1)
        except RuntimeError:
            self.param_groups.pop()
            raise

    @property
    def max_grad_norm(self) -> float | None:
        """The limit on the 2-norm of all gradients together. It may change between steps."""
        return self._max_grad_norm

    @max_grad_norm.setter
    def max_grad_norm(self, limit: float | None) -> None:
        self._check_not_a_wrapper("max_grad_norm")
        if limit is not None and self._stepper.in_backward:
            refuse("max_grad_norm")
        if (limit is None) != (self._max_grad_norm is None):
            self._stepper.reread_groups()
        self._max_grad_norm = checked_max_grad_norm(limit)

    @property
    def last_grad_norm(self) -> float:
        """The last step's norm, unscaled and before clipping. NaN without max_grad_norm."""
        plans = self._stepper.planner.plans
        if not plans or plans[0].options[0] is None or self._skipped_by_scaler:
            return math.nan
        return float(plans[0].report()["grad_norm"])

    @property
    def last_step_skipped(self) -> bool:
        """Whether max_grad_norm or a GradScaler found an Inf or a NaN in the last step."""
        plans = self._stepper.planner.plans
        return self._skipped_by_scaler or any(plan.report()["skipped"] for plan in plans)

    def clipping_counts(self) -> ClippingCounts:
        """How many single parameters' updates have been clipped, and skipped, so far."""
        return self._stepper.planner.clipping_counts()

    def keep_grad_norms(self, keep: bool = True) -> None:
        """Has every step measure each gradient. With any clipping, that takes no further pass."""
        self._stepper.reread_groups()
        self._stepper.planner.keep_norms(keep)

    def grad_norms(self) -> dict[Tensor, float]:
        """The 2-norm of each gradient of the last step, unscaled and before clipping.

        It is not finite for one that overflowed, and a parameter without a gradient is left out.
        Under FSDP2, all ranks must call it.
        """
        return self._stepper.grad_norms(self.param_groups)

    # -- The step.

    def step_in_backward(
        self, *, defer: Iterable[Tensor] = (), gathered_bytes: int | None = None
    ) -> StepsInBackward:
        """Steps each parameter as soon as its gradient is complete, and frees that gradient.
        Call it before the forward pass. Go on calling `step()`, which finishes what is left.

        `p.grad` is then a stand-in that has the gradient's norm, and raises at any other use. A
        gradient with an Inf or a NaN is skipped.

        defer: parameters to leave to `step()`, such as one whose gradient your own code needs.
        gathered_bytes: gradients wait until they have this many together, and share a launch.
        """
        self._check_not_a_wrapper("step_in_backward")
        if self._stepper.in_backward:
            raise RuntimeError("it steps in backward already; remove() the first handle")
        if self._max_grad_norm is not None:
            refuse("max_grad_norm")
        if any(structure.gradients for structure in self.__structures()):
            _settings.refuse_held_in_backward()
        early = (
            self._early_steps[1] if self._early_steps else EarlyStep(self._stepper.planner.table)
        )
        handle = StepsInBackward(self, self._stepper, early, defer, gathered_bytes)
        self._early_steps = handle, early
        return handle

    @staticmethod
    def profile_hook_step(step: Callable[..., Any]) -> Callable[..., Any]:
        """PyTorch's wrapper takes a sixth of a small step, though there is no hook or profiler."""
        hooked = torch.optim.Optimizer.profile_hook_step(step)

        @wraps(step)
        def wrapper(self: "Base", *args: Any, **kwargs: Any) -> Any:
            is_observed = is_compiling() or _internals.is_step_observed(self)
            return (hooked if is_observed else step)(self, *args, **kwargs)

        return wrapper

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient, and returns the closure's result."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        own, limit = self.__dict__, self._max_grad_norm
        is_scaled = "found_inf" in own or "grad_scale" in own
        has_options = is_scaled or limit is not None
        if self._early_steps:
            self.__finish_early_step(*self._early_steps, has_options)
        # Hiding from the compiler takes as long as all of a small step's own work.
        elif (
            is_compiling()
            or is_scaled
            or not self._stepper.repeat(self.param_groups, self.state, limit)
        ):
            self.__update(has_options)
        self._skipped_by_scaler = False
        return loss

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __finish_early_step(
        self, handle: StepsInBackward, early: EarlyStep, has_options: bool
    ) -> None:
        has_gradients = True
        if self._stepper.in_backward:
            has_gradients = handle.before_step()
        else:
            self._early_steps = None
            if not early.has_stand_ins():
                early.forget()  # ordinary passes may have followed the removal
        if has_options and early.is_open:
            refuse("max_grad_norm or a GradScaler")
        was_open = early.is_open
        early.close(self.param_groups, self.state)
        if has_gradients or not (was_open and self._stepper.end_parts()):
            with early.without_stand_ins():
                self.__update(has_options)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __update(self, has_options: bool) -> None:
        own, options = self.__dict__, None
        if has_options:
            options = StepOptions(self._max_grad_norm, own.get("grad_scale"), own.get("found_inf"))
        self._holder.follow_groups(self)
        self._stepper.step(self, options)

    # -- Master weights.

    @torch.no_grad()
    def master_weights(self) -> list[Tensor]:
        """A copy of each parameter in f32, or wider if it is, with the bits that its master keeps.

        They are in the order in which the groups list the parameters.
        """
        self._stepper.check_not_averaged("master_weights")
        self._note_master_formats()
        params = all_params(self.param_groups)
        return [masters.master_weights(self.state.get(param, {}), param) for param in params]

    @torch.inference_mode(False)
    @torch.no_grad()
    def load_master_weights(self, weights: Iterable[Tensor]) -> None:
        """Sets the parameters and their masters, from a list such as `master_weights` gives."""
        self._stepper.check_not_averaged("load_master_weights")
        weights, params = list(weights), all_params(self.param_groups)
        if len(weights) != len(params):
            raise ValueError(f"there are {len(weights)} weights for {len(params)} parameters")
        for index, (given, param) in enumerate(zip(weights, params, strict=True)):
            if _shards.local_like(given, param).shape != _shards.local(param).shape:
                kinds = [f"{tuple(x.shape)} as a {type(x).__name__}" for x in (given, param)]
                raise ValueError(f"weights {index} have shape {kinds[0]}, but need {kinds[1]}")
        structures = [checked_structure(self, g) for g in self.param_groups for _ in g["params"]]
        earlier = self._stepper.planner.earlier(self.param_groups)
        masters.load_master_weights(self.state, params, structures, weights, earlier)

    def _note_master_formats(self) -> None:
        """A master may have been copied or moved since the last step."""
        for group in self.param_groups:
            if (name := keyword(self, group, "master")) == STOCHASTIC_MASTER:
                for param in group["params"]:
                    note_master_format(self.state.get(param, {}), name)

    # -- Averages and rows.

    def averaged_weights(self) -> AbstractContextManager[None]:
        """Within the block, parameters hold their moving averages, to be evaluated or saved.

        The trained weights wait in a copy, and come back with the same bits. Until then, saving
        the optimizer is an error, and so is changing the weights.
        """
        return AveragedWeights(self._stepper, self._averaged_states)

    @torch.inference_mode(False)
    @torch.no_grad()
    def restart_ema(self) -> None:
        """Starts the moving averages again as the weights, for example after loading others."""
        self._stepper.check_not_averaged("restart_ema")
        self._note_master_formats()
        for param, state in self._averaged_states().items():
            restart_average(state, param)

    def _averaged_states(self) -> dict[Tensor, State]:
        groups = [group for group in self.param_groups if keyword(self, group, "ema") is not None]
        if not groups:
            raise RuntimeError("there are no averages: give the optimizer ema=0.999 or the like")
        return {param: self.state.get(param, {}) for param in all_params(groups)}

    @torch.inference_mode(False)
    @torch.no_grad()
    def resize_state(
        self,
        param: Tensor,
        new_param: Tensor | None = None,
        sources: Tensor | Sequence[int] | None = None,
    ) -> None:
        """Brings the state of `param` to the rows of `new_param`, which then takes its place.
        Leave `new_param` out if `param` has its new rows already.

        sources: for each new row, the old one whose state it takes, or -1 for none. A mask of the
            old rows keeps those, and any further rows are new. With None, rows keep their places.
        """
        self._stepper.check_not_averaged("resize_state")
        new_param = param if new_param is None else new_param
        listed = set(all_params(self.param_groups))
        if param not in listed or (new_param is not param and new_param in listed):
            raise ValueError("param must be one of the optimizer's, and new_param must not")
        if self._stepper.in_backward and new_param is not param:
            raise RuntimeError("remove() the handle of step_in_backward first")
        self._note_master_formats()
        rows = None if sources is None else torch.as_tensor(sources)
        earlier = self._stepper.planner.earlier(self.param_groups)[param]
        state = resizing.resized(self.state.get(param, {}), new_param, rows, earlier.hidden)
        self.state.pop(param, None)
        if state:
            self.state[new_param] = state
        for group in self.param_groups:
            if structure_of(self, group).lazy and any(x is param for x in group["params"]):
                spare_pages(state)
            group["params"][:] = [new_param if each is param else each for each in group["params"]]
        self._holder.follow_groups(self)

    # -- Saving and loading.

    def _numbered(self, saved: StateDict) -> Iterator[tuple[Any, Tensor, int]]:
        """Each parameter that has state in `saved`, between its key there and its group."""
        pairs = zip(saved["param_groups"], self.param_groups, strict=False)
        for group, (theirs, ours) in enumerate(pairs):
            for key, param in zip(theirs["params"], ours["params"], strict=False):
                if key in saved["state"]:
                    yield key, param, group

    def __structures(self) -> list[_settings.Structure]:
        return [structure_of(self, group) for group in self.param_groups]

    def __states_to_save(self) -> dict[Tensor, State]:
        if self._stepper.is_averaged:
            refuse_to_save()
        earlier = self._stepper.planner.earlier(self.param_groups)
        return {
            param: saving.with_hidden(state, earlier[param], structure)
            for group, structure in zip(self.param_groups, self.__structures(), strict=True)
            for param in group["params"]
            if isinstance(state := self.state.get(param), dict)
        }

    def __export(self, convert: Callable[[State, Tensor], State]) -> StateDict:
        def export(_: object, saved: StateDict) -> None:
            states = self.__states_to_save()
            for key, param, group in self._numbered(saved):
                state = saved["state"][key] = self._portable(convert(states[param], param))
                # It tells a load whether a checkpoint has filled the master from another format.
                if "master" in state and (
                    master := saving.master_format_of(state, param, self.state[param])
                ):
                    settings = saved["param_groups"][group]
                    is_default = master == "split16" and settings.get("master", "auto") == "auto"
                    settings["master"] = "auto" if is_default else master

        self._note_master_formats()
        with self.register_state_dict_post_hook(export, prepend=True):
            return super().state_dict()

    def state_dict(self) -> StateDict:
        """State as it is stored, so that a run resumes bit for bit."""
        return self.__export(saving.as_stored)

    def state_dict_for_torch(self) -> StateDict:
        """The same with compact moments decoded and no master, for PyTorch's own optimizers."""
        return self.__export(saving.decoded)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """State is never narrowed to the weights' dtype. The next step converts its formats."""
        self._stepper.check_not_averaged("load_state_dict")

        def shield(_: object, saved: StateDict) -> StateDict:
            state = dict(saved["state"])
            structures, groups = self.__structures(), list(saved["param_groups"])
            for key, param, group in self._numbered(saved):
                if bitsandbytes.moments_of(state[key]):
                    state[key] = bitsandbytes.converted(state[key], param, structures[group])
                    groups[group] = self.param_groups[group] | groups[group]  # it has fewer keys
                check_complete(state[key])
                tag = saved["param_groups"][group].get("master")
                saving.check_master(state[key], param, self.state.get(param, {}), tag)
                state[key] = saving.shielded(state[key], param, structures[group], tag)
            for index, ours in enumerate(self.param_groups[: len(groups)]):
                theirs = {key: x for key, x in groups[index].items() if key not in _FORMAT_KEYS}
                groups[index] = {key: ours[key] for key in KEYWORDS if key in ours} | theirs
            return saved | {"state": state, "param_groups": groups}

        with self.register_load_state_dict_pre_hook(shield):
            super().load_state_dict(state_dict)

    def load_matching_state(self, state_dict: StateDict) -> list[str]:
        """Loads the state of those parameters that fit, and leaves all else as it is.

        Parameters are matched by name if both sides have names, and otherwise by position. It gives
        a line for each parameter, of either side, that it has left out.
        """
        own, params = self.state_dict(), all_params(self.param_groups)
        merged, left_out = matching.matched(own, params, state_dict)
        groups = list(self.param_groups)
        self.load_state_dict(merged)
        self.param_groups[:] = groups
        return left_out

    def __getstate__(self) -> dict[str, Any]:
        converted = {
            param: saved
            for param, value in self.__states_to_save().items()
            if (saved := self._portable(saving.for_pickle(value))) is not self.state[param]
        }
        state = defaultdict(dict, self.state | converted) if converted else self.state
        whole = super().__getstate__() | {"state": state, "max_grad_norm": self._max_grad_norm}
        return whole | {"keeps_grad_norms": True} if self._stepper.planner.keeps_norms else whole

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value in state.get("state", {}).values():
            if isinstance(value, dict):
                saving.unshield(value)
        self._max_grad_norm = state.pop("max_grad_norm", self._max_grad_norm)
        self._stepper.reread_groups()
        if state.pop("keeps_grad_norms", False):
            self.keep_grad_norms()
        super().__setstate__(state)
        ordinary: set[int] = set()
        for group in self.param_groups:
            structure = structure_of(self, group)
            for param in group["params"]:
                if not isinstance(loaded := self.state.get(param), dict):
                    continue
                if saving.is_ordinary(loaded, param):
                    ordinary.add(id(param))
                else:
                    note_master_format(loaded, group.get("master"))
                    adopt(loaded, param, structure)
                    self.state[param] = hiding(loaded, hidden_of(loaded))
                if structure.lazy:
                    spare_pages(self.state[param])
        self._stepper.planner.note_load(self.param_groups, self.state, ordinary)
        self._holder.follow_groups(self)


@cache
def _watch_scalers() -> None:
    """A GradScaler skips an optimizer that is not fused by not calling it, and tells no one."""
    intercept(torch.amp.GradScaler, "step", _step_of_scaler)


def _step_of_scaler(
    step: Any, scaler: object, /, optimizer: Any, *rest: Any, **keywords: Any
) -> Any:
    if not isinstance(inner := _wrappers.unwrapped(optimizer), Base):
        return step(scaler, optimizer, *rest, **keywords)
    calls: list[object] = []
    with inner.register_step_post_hook(lambda *call: calls.append(call)):
        result = step(scaler, optimizer, *rest, **keywords)
    inner._skipped_by_scaler = not calls
    return result
