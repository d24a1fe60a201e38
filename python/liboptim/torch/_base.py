"""What the three optimizers share: the extra keywords, the call of a step, saving and loading."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import StateDict

from liboptim.torch._settings import Group, Hyperparameters, Structure, check_group
from liboptim.torch._state import State, decoded
from liboptim.torch._step import StepOptions, Stepper

# These are the loading optimizer's to choose, whatever the saved one had.
_FORMAT_KEYS = ("moments", "master")


@dataclass(frozen=True)
class _Shielded:
    """Hides state from PyTorch's loader, which would cast it to the weights' dtype."""

    state: State


class Base(torch.optim.Optimizer):
    # GradScaler then leaves unscaling and skipping to the step.
    _step_supports_amp_scaling = True

    _max_grad_norm: float | None = None

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper()

    def _hyperparameters(self, group: Group) -> Hyperparameters:
        raise NotImplementedError

    def _structure(self, group: Group) -> Structure:
        raise NotImplementedError

    def _portable_step(self, count: int) -> object:
        """A step count in the type that PyTorch's class keeps."""
        raise NotImplementedError

    def _keyword(self, group: Group, key: str) -> Any:
        """A group that was taken over from another optimizer lacks the extra keywords."""
        return group[key] if key in group else self.defaults[key]

    def _add_keywords(self, max_grad_norm: float | None, **defaults: object) -> None:
        self.max_grad_norm = max_grad_norm
        self.defaults.update(defaults)
        for group in self.param_groups:
            for key, value in defaults.items():
                group.setdefault(key, value)
            check_group(group)

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            check_group(self.defaults | param_group)
        super().add_param_group(param_group)

    @property
    def max_grad_norm(self) -> float | None:
        """The limit on the 2-norm of all gradients together. It may change between steps."""
        return self._max_grad_norm

    @max_grad_norm.setter
    def max_grad_norm(self, limit: float | None) -> None:
        if limit is not None and not limit > 0:
            raise ValueError(f"Invalid max_grad_norm value: {limit}; it must be above 0, or None")
        self._max_grad_norm = None if limit is None else float(limit)

    @property
    def last_grad_norm(self) -> float:
        """The last step's norm, unscaled and before clipping. NaN without max_grad_norm."""
        plans = self._stepper.plans
        return float(plans[0].handle.report()["grad_norm"]) if plans else math.nan

    @property
    def last_step_skipped(self) -> bool:
        """Whether max_grad_norm or a GradScaler found an Inf or a NaN in the last step."""
        return any(plan.handle.report()["skipped"] for plan in self._stepper.plans)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient, and returns the closure's result."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._update()
        return loss

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _update(self) -> None:
        groups = self.param_groups
        structures = list(map(self._structure, groups))
        hyperparameters = list(map(self._hyperparameters, groups))
        scale, found_inf = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        options = StepOptions(self._max_grad_norm, scale, found_inf)
        self._stepper.step(groups, self.state, structures, hyperparameters, options)

    def _portable(self, state: Any) -> Any:
        """The live step counts are int64 views of one buffer, which PyTorch cannot step."""
        if not isinstance(state, dict) or "step" not in state:
            return state
        return state | {"step": self._portable_step(int(state["step"]))}

    def _numbered(self, saved: StateDict) -> Iterator[tuple[Any, Tensor]]:
        """Each parameter that has state in `saved`, after its key there."""
        for theirs, ours in zip(saved["param_groups"], self.param_groups, strict=False):
            for key, param in zip(theirs["params"], ours["params"], strict=False):
                if key in saved["state"]:
                    yield key, param

    def _state_dict(self, convert: Callable[[State, Tensor], State]) -> StateDict:
        def export(_: object, saved: StateDict) -> None:
            for key, param in self._numbered(saved):
                saved["state"][key] = self._portable(convert(saved["state"][key], param))

        with self.register_state_dict_post_hook(export, prepend=True):
            return super().state_dict()

    def state_dict(self) -> StateDict:
        """State as it is stored, so that a run resumes bit for bit."""
        return self._state_dict(lambda state, _: state)

    def state_dict_for_torch(self) -> StateDict:
        """The same with compact moments decoded and no master, for PyTorch's own optimizers."""
        return self._state_dict(decoded)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """State keeps its dtype. The next step converts whatever is not in this one's formats."""

        def shield(_: object, saved: StateDict) -> StateDict:
            state = dict(saved["state"])
            for key, param in self._numbered(saved):
                state[key] = _Shielded(_moved(saved["state"][key], param.device))
            groups = list(saved["param_groups"])
            for index, ours in enumerate(self.param_groups[: len(groups)]):
                kept = {key: self._keyword(ours, key) for key in _FORMAT_KEYS}
                lacking = {"lazy": ours["lazy"]} if "lazy" in ours else {}
                groups[index] = lacking | groups[index] | kept
            return saved | {"state": state, "param_groups": groups}

        with self.register_load_state_dict_pre_hook(shield):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        state = defaultdict(dict, {key: self._portable(value) for key, value in self.state.items()})
        return super().__getstate__() | {"state": state, "max_grad_norm": self._max_grad_norm}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for key, value in state["state"].items():
            if isinstance(value, _Shielded):
                state["state"][key] = value.state
        self._stepper = Stepper()
        self._max_grad_norm = state.pop("max_grad_norm", self._max_grad_norm)
        super().__setstate__(state)


def _moved(state: State, device: torch.device) -> State:
    return {
        key: value.to(device) if isinstance(value, Tensor) and key != "step" else value
        for key, value in state.items()
    }
