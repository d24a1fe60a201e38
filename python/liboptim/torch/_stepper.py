"""Steps all of an optimizer's parameters, for as long as they and their state stay put."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat
from operator import is_

import torch
from torch import Tensor

from liboptim.torch import _memory, _shards
from liboptim.torch._member import Member
from liboptim.torch._plan import Plan, StepOptions
from liboptim.torch._settings import Hyperparameters, Structure, check_group, config_of
from liboptim.torch._state import State
from liboptim.torch._watch import Groups, Watch, grad_of


def _turns(members: Sequence[Member]) -> list[int]:
    """Weights that share memory get different turns, since one call may not write it twice."""
    ranges = [_memory.address_range(member.weights) for member in members]
    turns = [0] * len(members)
    ends: list[int] = []
    for index in sorted(range(len(members)), key=ranges.__getitem__):
        start, end = ranges[index]
        turn = next((turn for turn, taken in enumerate(ends) if taken <= start), len(ends))
        ends[turn : turn + 1] = [end]
        turns[index] = turn
    return turns


def _partition(members: Sequence[Member]) -> list[list[Member]]:
    parts: defaultdict[object, list[Member]] = defaultdict(list)
    for member, turn in zip(members, _turns(members), strict=True):
        parts[member.weights.device, _shards.peers_of(member.param), turn].append(member)
    return list(parts.values())


class Stepper:
    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(
        self,
        groups: Groups,
        state: defaultdict[Tensor, State],
        structures: list[Structure],
        hyperparameters: list[Hyperparameters],
        earlier: set[Tensor],
    ) -> None:
        """`earlier` parameters stay in the plans without a gradient, since theirs come and go."""
        for group in groups:
            check_group(group)
        self._structures, self._hyperparameters = structures, list(hyperparameters)
        configs = list(map(config_of, hyperparameters, structures))
        # A parameter that is listed twice is stepped once.
        group_of = {param: index for index, group in enumerate(groups) for param in group["params"]}
        members, self._idle = [], []
        for position, (param, index) in enumerate(group_of.items()):
            if param.grad is None and not (param in earlier and state.get(param)):
                self._idle.append(param)
                continue
            try:
                member = Member(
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
            state[param] = member.state
            members.append(member)
        self.dense_params = {member.param for member in members if not member.kind.row_width}
        self._has_unknown_peers = any(map(_shards.has_unknown_peers, group_of))
        self.plans = [Plan(part, configs) for part in _partition(members)]
        self._watch = Watch(groups, state, members)

    def fits(
        self, groups: Groups, state: defaultdict[Tensor, State], structures: list[Structure]
    ) -> bool:
        return (
            structures == self._structures
            and self._watch.sees_no_change(groups, state)
            and (not self._idle or all(map(is_, map(grad_of, self._idle), repeat(None))))
        )

    def bind_gradients(self) -> bool:
        return all(map(Plan.bind_gradients, self.plans))

    def step(self, hyperparameters: list[Hyperparameters], options: StepOptions) -> None:
        for group, wanted in enumerate(hyperparameters):
            if wanted != self._hyperparameters[group]:
                config = config_of(wanted, self._structures[group])
                for plan in self.plans:
                    plan.handle.call("optim_set_config", group, config)
                self._hyperparameters[group] = wanted
        for plan in self.plans:
            plan.set_options(options)
        measurement = None if options.max_grad_norm is None else self._measure()
        for plan in self.plans:
            plan.apply(measurement)

    def _measure(self) -> Tensor | None:
        if self._has_unknown_peers:
            raise RuntimeError(
                "max_grad_norm cannot sum the norm over the shards of FullyShardedDataParallel; "
                "use its clip_grad_norm_, or fully_shard"
            )
        total = None
        for plan in self.plans:
            part = plan.measure()
            total = part.clone() if total is None else total.add_(part.to(total.device))
        return total
