"""The keys and values of Paddle's state_dict(). It has powers of the betas, and no step count."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from liboptim._C import STATE_FIELDS

# One parameter's state in host memory, under the names below.
State = dict[str, NDArray[Any]]

# Paddle's names, which are the library's too. In this order, each is rounded only once when it is
# written in the units of the one before.
MOMENTS = ("moment2", "moment2_max", "moment1")
POWERS = ("beta1_pow_acc", "beta2_pow_acc")
MASTER = "master"


def powers_after(steps: int, betas: tuple[float, float], dtype: type) -> State:
    """Paddle rounds a beta to the state's type first."""
    powers = (float(dtype(beta)) ** (steps + 1) for beta in betas)
    return {key: np.array([power], dtype) for key, power in zip(POWERS, powers, strict=True)}


def steps_in(state: State, betas: tuple[float, float]) -> int:
    """By the power that underflows last. After that it is too low, but corrects no bias."""
    beta, key = max(zip(betas, POWERS, strict=True))
    power = state[key].reshape(())
    beta, least = float(power.dtype.type(beta)), float(np.finfo(power.dtype).tiny)
    if not 0 < beta < 1:
        return 0
    return max(0, round(math.log(max(float(power), least)) / math.log(beta)) - 1)


def checkpoint_entries(name: str, state: State, betas: tuple[float, float]) -> State:
    """As optim_load takes them from another writer."""
    keys = {field: key for key, field in STATE_FIELDS.items()}
    entries = {f"{name}.{keys[kind]}": state[kind] for kind in MOMENTS if kind in state}
    return entries | {f"{name}.step": np.array(steps_in(state, betas))}


def _on_host(value: Any) -> NDArray[Any]:
    is_tensor = isinstance(value, paddle.Tensor)
    tensor = value if is_tensor else paddle.to_tensor(value, place=paddle.CPUPlace())
    return np.array(
        (tensor if tensor.dtype == paddle.float64 else tensor.astype("float32")).numpy()
    )


def _infix(optimizer_name: str | None) -> str:
    return "_" if optimizer_name is None else f"_{optimizer_name}_"


def states_in(state_dict: Mapping[str, Any], optimizer_name: str | None) -> dict[str, State]:
    """Copies, by the parameter's name. A key ends with a number that counts the optimizers which
    that process had made for the parameter."""
    kinds, infix = "|".join(MOMENTS + POWERS), re.escape(_infix(optimizer_name))
    # Model.load adds copies under garbled keys, such as NAME__p32_master_0_moment1_0.
    pattern = re.compile(rf"((?:(?!p32_master_).)*?)(?:_fp32_master_\d+)?{infix}({kinds})_\d+")
    states: dict[str, State] = {}
    for key, value in state_dict.items():
        if match := pattern.fullmatch(key):
            states.setdefault(match[1], {})[match[2]] = _on_host(value)
    for key, value in state_dict.items():
        if not states and not isinstance(value, Mapping):
            raise ValueError(f"The state is another optimizer's: it has {key!r}, and no moment1")
    for name, master in state_dict.get("master_weights", {}).items():
        if name in states:
            states[name][MASTER] = _on_host(master)
    return states


def check_states(states: Mapping[str, State], params: Iterable[Any], amsgrad: bool) -> None:
    by_name = {param.name: param for param in params}
    lacking = [name for name, p in by_name.items() if name not in states and not p.stop_gradient]
    if lacking and (strange := [name for name in states if name not in by_name]):
        raise ValueError(
            f"The state has nothing for {lacking[0]!r}, but has {strange[0]!r}, which is not among "
            "the parameters. Paddle numbers layers as they are made, so build the model as before, "
            "in a new process or under paddle.utils.unique_name.guard()"
        )
    for name, state in states.items():
        for key in MOMENTS + POWERS:
            if key not in state and (amsgrad or key != "moment2_max"):
                raise ValueError(f"The state of {name!r} has no {key}")
        for key, values in state.items():
            if key in POWERS:
                if values.size != 1 or not 0 <= values.item() <= 1:
                    raise ValueError(f"The {key} of {name!r} is {values}, which is no beta's power")
            elif name in by_name and values.shape != (shape := tuple(by_name[name].shape)):
                raise ValueError(f"The {key} of {name!r} has the shape {values.shape}, not {shape}")


def state_dict_of(
    states: Iterable[tuple[str, State]], optimizer_name: str | None
) -> dict[str, Any]:
    """Moments stay on the host, since Paddle copies them. It uses a master where it is."""
    entries: dict[str, Any] = {}
    for name, state in states:
        owner = f"{name}_fp32_master_0" if MASTER in state else name
        for key, values in state.items():
            if key == MASTER:
                tensor = entries.setdefault("master_weights", {})[name] = paddle.to_tensor(values)
                tensor.name = owner
            else:
                tensor = paddle.to_tensor(values, place=paddle.CPUPlace())
                tensor.name = f"{owner}{_infix(optimizer_name)}{key}_0"
                entries[tensor.name] = tensor
    return entries
