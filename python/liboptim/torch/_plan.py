"""Makes the plans that _step.py steps. This runs on the first step, and again after a change."""

from array import array
from collections import defaultdict

import torch
from torch import Tensor

from liboptim._C import MEASUREMENT_DOUBLES, STATE_FIELDS
from liboptim.torch import _formats, _memory, _shards
from liboptim.torch._backend import Struct, context_for, library
from liboptim.torch._gradients import GradientKind, kind_of
from liboptim.torch._settings import Group, Hyperparameters, Structure, check_group, config_of
from liboptim.torch._state import FACTORS, State, conform


class ParameterEntry:
    """One parameter of a plan. Making it brings the parameter's state to the form that it needs."""

    def __init__(
        self,
        param: Tensor,
        state: State,
        *,
        position: int,
        group: int,
        config: Struct,
        structure: Structure,
    ) -> None:
        """`position` counts the optimizer's parameters, and keys the rounding noise."""
        if param.layout != torch.strided:
            raise RuntimeError(f"liboptim does not support parameters of layout {param.layout}")
        dtype = _memory.dtype_name(param.dtype)
        self.param, self.state, self.structure = param, state, structure
        self._position, self._group = position, group
        grad = param.grad
        self.kind = GradientKind(param.dtype) if grad is None else kind_of(grad, param, structure)
        self.weights = _shards.local(param).detach()
        self.order = (_memory.row_major if self.kind.row_width else _memory.order_of)(self.weights)
        # That of the last gradient that could be used where it lay, with no copy.
        self.flat_grad_signature: object = None

        # Weights that are strided or misaligned are stepped in a flat copy.
        self.flat = _memory.as_flat(self.weights, self.order, self.weights.dtype)
        self.is_staged = self.flat is not self.weights

        # Formats follow the whole parameter's size, so that all of its shards agree. Complex state
        # has no compact dtype, so it counts as too small for one. Empty weights still get state.
        count = 1 if param.is_complex() else max(1, param.numel())
        self._layout = library.layout(config, {"count": count, "dtype": dtype})
        self._dtypes = _formats.state_dtypes(self._layout, param.dtype)
        if _shards.is_distributed(param) and _formats.PACKED in self._dtypes.values():
            raise RuntimeError("liboptim does not support moments='8bit' for a DTensor; use 'bf16'")
        is_lazy = self.kind.row_width and structure.lazy
        self._has_factors = bool(self._layout["factors_bytes"]) and not is_lazy
        conform(state, param, self.order, self._dtypes, self._has_factors)

    def buffers(self) -> dict[str, Tensor]:
        """The state that a step writes, by its field in optim_tensor."""
        buffers = {STATE_FIELDS[key]: self.state[key] for key in self._dtypes}
        if self._has_factors:
            buffers["factors"] = self.state[FACTORS]
        return {"step": self.state["step"], **buffers}

    def as_optim_tensor(self) -> Struct:
        sparse = "sparse_lazy" if self.structure.lazy else "sparse"
        return {
            # The name keys the rounding noise, so a saved run depends on it.
            "name": f"parameter {self._position}",
            "data": self.flat.data_ptr(),
            "count": self.flat.numel() * _memory.reals_per_element(self.flat),
            "group": self._group,
            "dtype": _memory.dtype_name(self.flat.dtype),
            "grad_dtype": _memory.dtype_name(self.kind.dtype),
            "moment1_format": self._layout["moment1_format"],
            "moment2_format": self._layout["moment2_format"],
            # Shards get noise of their own, and replicas the same.
            "first_element": _shards.shard_number(self.param) * self.param.numel(),
            "sparsity": sparse if self.kind.row_width else "dense",
            "row_width": self.kind.row_width,
            **{field: _shards.local(buffer).data_ptr() for field, buffer in self.buffers().items()},
        }


class Plan:
    """Parameters on one device that the library steps in one call. _step.py does the work."""

    def __init__(self, entries: list[ParameterEntry], configs: list[Struct]) -> None:
        self.entries = entries
        self.params = [entry.param for entry in entries]
        self.ids = array("q", range(len(entries))).tobytes()
        self.staged = [entry for entry in entries if entry.is_staged]
        self.local_shards = [each.weights for each in entries if _shards.is_distributed(each.param)]
        self.process_groups = _shards.process_groups_of(entries[0].param)

        device = entries[0].weights.device
        steps = [int(entry.state["step"]) for entry in entries]
        counts = torch.tensor(steps, dtype=torch.int64, device=device)
        for entry, step in zip(entries, counts.unbind(), strict=True):
            entry.state["step"] = step
        tensors = [entry.as_optim_tensor() for entry in entries]
        self.context = context_for(device)
        self.handle = library.create_plan(self.context, configs, tensors)

        # What a step passes to the library in the device's memory.
        self.measurement = torch.zeros(MEASUREMENT_DOUBLES, dtype=torch.float64, device=device)
        self.skip = torch.zeros((), dtype=torch.int32, device=device)
        self.loss_scale = torch.ones((), dtype=torch.float32, device=device)

        # The library's max_grad_norm, and whether it reads `loss_scale` and `skip`.
        self.options: tuple[float | None, bool, bool] = (None, False, False)
        self.grad_signatures: object = None  # the last step's, if no gradient needed a copy
        self.grad_copies: list[Tensor] = []  # which must live until the update
        self.updated: list[Tensor] = []  # the weights that the update will change


def make_plans(
    groups: list[Group],
    state: dict[Tensor, State],
    structures: list[Structure],
    hyperparameters: list[Hyperparameters],
    earlier: set[Tensor],
) -> list[Plan]:
    """`earlier` parameters stay in the plans without a gradient, since theirs come and go."""
    for group in groups:
        check_group(group)
    configs = list(map(config_of, hyperparameters, structures))
    # A parameter that is listed twice is stepped once.
    group_of = {param: index for index, group in enumerate(groups) for param in group["params"]}
    entries = []
    for position, (param, index) in enumerate(group_of.items()):
        if param.grad is None and not (param in earlier and state.get(param)):
            continue
        try:
            entry = ParameterEntry(
                param,
                state.get(param, {}),
                position=position,
                group=index,
                config=configs[index],
                structure=structures[index],
            )
        except (KeyError, RuntimeError) as error:
            error.add_note(f"This is the optimizer's parameter {position}, in group {index}.")
            raise
        state[param] = entry.state
        entries.append(entry)

    parts: defaultdict[object, list[ParameterEntry]] = defaultdict(list)
    for entry, disjoint_set in zip(entries, _disjoint_sets(entries), strict=True):
        process_groups = _shards.process_groups_of(entry.param)
        parts[entry.weights.device, process_groups, disjoint_set].append(entry)
    return [Plan(part, configs) for part in parts.values()]


def _disjoint_sets(entries: list[ParameterEntry]) -> list[int]:
    """Numbers the entries so that weights which share memory differ: no plan may write it twice."""
    ranges = [_memory.address_range(entry.weights) for entry in entries]
    numbers = [0] * len(entries)
    ends: list[int] = []  # the highest address in each set so far
    for index in sorted(range(len(entries)), key=ranges.__getitem__):
        start, end = ranges[index]
        number = next((number for number, taken in enumerate(ends) if taken <= start), len(ends))
        ends[number : number + 1] = [end]
        numbers[index] = number
    return numbers
