"""Keeps the plans equal to an optimizer's parameters and state, redoing only what has changed."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from liboptim import OptimError
from liboptim.torch import _backend, _internals, _memory, _shards
from liboptim.torch._gradients.kinds import kind_of, rows_of
from liboptim.torch._gradients.spent import unspent_gradient
from liboptim.torch._settings import Group, Structure, all_params, hyperparameters_of
from liboptim.torch._state import averages
from liboptim.torch._state.conform import (
    EMA,
    STEP_TYPECODES,
    Earlier,
    State,
    factors_of,
    settle_average,
)
from liboptim.torch._state.hidden import NORM_AVERAGE, hidden_of, hiding
from liboptim.torch._step import signatures
from liboptim.torch._step.entry import Entry, disjoint_sets
from liboptim.torch._step.plan import ClippingCounts, Plan
from liboptim.torch._step.stock import needs_pytorch

_NEEDS_A_STEP = (
    "this step cannot be captured, since its parameters, state or settings are new: "
    "take an ordinary step with the same gradients first"
)


class Planned(NamedTuple):
    entry: Entry
    plan: Plan
    id: int


class Planner:
    def __init__(self) -> None:
        self.table = signatures.new_table()
        self.plans: list[Plan] = []
        self.staged: dict[int, Tensor] = {}  # the flat copy of the weights, by slot
        self.has_fsdp1_shards = self.has_dtensors = self.keeps_norms = False

        self.slot_of: dict[int, int] = {}  # by a parameter's id
        self.measured_shards: dict[int, Planned] = {}  # by slot: those clipped one by one
        self.unstarted: set[int] = set()  # the slots whose average no step has started yet
        self.stepped_early: set[int] = set()  # the ids of the parameters that this step has had

        self._planned: dict[int, Planned] = {}  # by slot
        self._counts_of_old_plans = ClippingCounts()
        self._plan_at: dict[object, Plan] = {}
        # For each slot, its parameter's id, position and group. None if it is listed again later.
        self._keys: list[tuple[int, int, int] | None] = []
        self._structures: list[Structure] = []  # by group
        self._earlier: dict[int, Earlier] = {}  # by position; it outlives an entry
        self._has_shared_weights = False
        self._held_by_graphs: list[object] = []

    def configure(self, optimizer: Optimizer, structures: list[Structure]) -> None:
        if structures != self._structures:
            self._leave_graphs()
            self.drop(
                slot
                for slot, (entry, *_) in self._planned.items()
                if entry.group >= len(structures) or entry.structure != structures[entry.group]
            )
        self._structures = structures
        if any(structure.ema for structure in structures):
            self.table.watch_averages(EMA, _internals.VERSION)
        self._configure(optimizer, self.plans)

    def _configure(self, optimizer: Optimizer, plans: list[Plan]) -> None:
        pairs = zip(optimizer.param_groups, self._structures, strict=False)
        for index, (group, structure) in enumerate(pairs):
            hyperparameters = hyperparameters_of(optimizer, group)
            for plan in plans:
                plan.configure(index, hyperparameters, structure)

    def lay_out(self, groups: list[Group]) -> None:
        """After parameters have come, gone or moved. One that is listed twice is stepped once."""
        params = all_params(groups)
        group_of_slot = [index for index, group in enumerate(groups) for _ in group["params"]]
        last_slots = {id(param): slot for slot, param in enumerate(params)}
        keys: list[tuple[int, int, int] | None] = [None] * len(params)
        for position, (identity, slot) in enumerate(last_slots.items()):
            keys[slot] = identity, position, group_of_slot[slot]
        self.drop(x for x in self._planned if x >= len(keys) or keys[x] != self._keys[x])
        self._keys, self.slot_of = keys, last_slots
        self.table.lay_out(params, group_of_slot)
        self.has_fsdp1_shards = any(map(_internals.is_fsdp1_shard, params))
        self.has_dtensors = any(map(_shards.is_distributed, params))

    def earlier(self, groups: list[Group]) -> dict[Tensor, Earlier]:
        params = dict.fromkeys(all_params(groups))
        return {p: self._earlier.get(position, Earlier()) for position, p in enumerate(params)}

    def note_load(self, groups: list[Group], states: dict[Tensor, State]) -> None:
        """It may have brought other hidden state, or none, which no scan would notice."""
        self.drop(
            slot for slot, (entry, *_) in self._planned.items() if NORM_AVERAGE in entry.hidden
        )
        for position, (param, earlier) in enumerate(self.earlier(groups).items()):
            state = found if isinstance(found := states.get(param), dict) else {}
            factors = factors_of(state)
            factors = earlier.factors if factors is None else factors
            self._earlier[position] = Earlier(factors, hidden_of(state))

    def note_starts(self, groups: list[Group], states: dict[Tensor, State]) -> None:
        """After a step. One at an lr of 0 starts no average: torch.distributed.checkpoint takes
        such a step to make the state, and only then loads the weights."""
        if any(plan.is_captured for plan in self.plans):
            self.unstarted.clear()
            return
        params, has_trained = all_params(groups), any(float(group["lr"]) for group in groups)
        skipped = {plan for plan in self.plans if plan.report()["skipped"]}
        for slot in [slot for slot in self.unstarted if self._planned[slot].plan not in skipped]:
            param, state = params[slot], states[params[slot]]
            average = averages.store_of(state[EMA])
            assert average
            if not has_trained:
                average.settled().zero_()
                continue
            self.unstarted.remove(slot)
            if average.lag:
                average.start()
            else:
                settle_average(state, param)
                self._watch(slot, param, state)

    def clipping_counts(self) -> ClippingCounts:
        counts = self._counts_of_old_plans
        for plan in self.plans:
            counts = plan.plus_counts(counts)
        return counts

    def keep_norms(self, keep: bool) -> None:
        if keep != self.keeps_norms:
            self._leave_graphs()
            self.keeps_norms = keep
            for plan in self.plans:
                plan.handle.keep_grad_norms(keep)

    def grad_norms(self) -> dict[int, float]:
        """By slot."""
        norms: dict[int, float] = {}
        for plan in self.plans:
            slots = sorted(slot for slot, planned in self._planned.items() if planned.plan is plan)
            ranks = math.prod(process_group.size() for process_group in plan.process_groups)
            shares = [1 / ranks if slot in self.measured_shards else 1 for slot in slots]
            found = plan.grad_norms([self._planned[slot].id for slot in slots], shares)
            norms |= {slot: norm for slot, norm in zip(slots, found, strict=True) if norm != -1}
        return norms

    def entry_of(self, param: Tensor) -> Entry:
        return self._planned[self.slot_of[id(param)]].entry

    def ids_of(self, slots: list[int]) -> dict[Plan, bytes]:
        """For each plan that has any of these slots, in the order of the plans."""
        ids = {plan: array("q") for plan in self.plans}
        for slot in slots:
            if planned := self._planned.get(slot):
                ids[planned.plan].append(planned.id)
        return {plan: each.tobytes() for plan, each in ids.items() if each}

    def drop(self, slots: Iterable[int]) -> bool:
        """True if all others had to go too."""
        slots = [slot for slot in slots if slot in self._planned]
        if slots and self._leave_graphs():
            return True
        for slot in slots:
            _, plan, id_ = self._planned[slot]
            plan.remove(id_)
            self._forget(slot)
        return False

    def _forget(self, slot: int) -> None:
        del self._planned[slot]
        self.staged.pop(slot, None)
        self.unstarted.discard(slot)
        self.measured_shards.pop(slot, None)
        self.table.forget(slot)

    def _leave_graphs(self) -> bool:
        """A plan that a graph holds cannot change, so all start afresh. True if they had to."""
        if any([plan.follow_torch() for plan in self.plans]):
            raise RuntimeError(_NEEDS_A_STEP)
        if not any(plan.is_captured for plan in self.plans):
            return False
        self._held_by_graphs += *self.plans, *self.staged.values()
        self._start_afresh()
        return True

    def _start_afresh(self) -> None:
        for slot in list(self._planned):
            self._forget(slot)
        self._keep_plans({})

    def _keep_plans(self, kept: dict[object, Plan]) -> None:
        for plan in set(self.plans) - set(kept.values()):
            self._counts_of_old_plans = plan.plus_counts(self._counts_of_old_plans)
        self._plan_at, self.plans = kept, list(kept.values())

    @torch.inference_mode(False)
    @torch.no_grad()
    def catch_up(
        self,
        optimizer: Optimizer,
        params: list[Tensor],
        stale: list[int],
        unbound: list[int],
    ) -> tuple[list[Tensor], list[int]]:
        """Deals with the slots that a scan has found.

        Gives the copies of gradients that must live until the update, and the slots for PyTorch.
        """
        stale = stale + [slot for slot in unbound if not self._takes_gradient(slot, params[slot])]
        lost_all = self.drop(stale)
        added, for_pytorch = self._classify(params, optimizer.state, stale)
        if lost_all or (added and not self._try_to_add(optimizer, params, added)):
            added = self._add_all(optimizer, params)
        if any(plan.size == 0 for plan in self.plans):
            self._keep_plans({key: plan for key, plan in self._plan_at.items() if plan.size})
        copies: list[Tensor] = []
        for slot in {*unbound, *added} & self._planned.keys():
            if unspent_gradient(params[slot]) is not None:
                self._bind_gradient(slot, params[slot], copies)
        return copies, for_pytorch

    def _takes_gradient(self, slot: int, param: Tensor) -> bool:
        entry, grad = self._planned[slot].entry, param.grad
        return grad is None or kind_of(grad, param, entry.structure) == entry.kind

    def _classify(
        self, params: list[Tensor], states: dict[Tensor, State], slots: Iterable[int]
    ) -> tuple[list[int], list[int]]:
        """Splits the slots that a step changes into the library's and PyTorch's."""
        ours: list[int] = []
        theirs: list[int] = []
        for slot in slots:
            if (key := self._keys[slot]) is None or not self._needs_a_plan(params[slot], states):
                continue
            structure = self._structures[key[2]]
            reason = needs_pytorch(params[slot], structure)
            structure.check_for_pytorch(reason)
            (theirs if reason else ours).append(slot)
        return ours, theirs

    def _needs_a_plan(self, param: Tensor, states: dict[Tensor, State]) -> bool:
        """An average moves without a gradient too, but a new plan would not know that it has."""
        if unspent_gradient(param) is not None:
            return True
        return EMA in states.get(param, ()) and id(param) not in self.stepped_early

    def _make_entry(self, slot: int, param: Tensor, states: dict[Tensor, State]) -> Entry:
        key = self._keys[slot]
        assert key is not None
        _, position, group = key
        # A capture would only record that new state is zeroed.
        if param.is_cuda and _backend.is_capturing():
            raise RuntimeError(_NEEDS_A_STEP)
        state = states[param] if isinstance(states, defaultdict) else states.get(param, {})
        try:
            earlier = self._earlier.get(position, Earlier())
            entry = Entry(param, state, position, group, self._structures[group], earlier)
        except (KeyError, RuntimeError) as error:
            where = f"This is the optimizer's parameter {position}, in group {group}."
            error.args = (f"{error.args[0] if error.args else error}\n{where}",)
            raise
        states[param] = hiding(state, entry.hidden)
        self._earlier[position] = Earlier(entry.factors, entry.hidden)
        return entry

    def _add(
        self, optimizer: Optimizer, slot: int, entry: Entry, param: Tensor, disjoint_set: int
    ) -> None:
        place, state = (entry.place, disjoint_set), optimizer.state[param]
        if place not in self._plan_at:
            plan = Plan(*entry.place)
            plan.handle.keep_grad_norms(self.keeps_norms)
            self._configure(optimizer, [plan])
            self._keep_plans(self._plan_at | {place: plan})
        plan = self._plan_at[place]
        self._planned[slot] = Planned(entry, plan, plan.add(entry, state["step"]))
        if entry.measurements and plan.process_groups:
            self.measured_shards[slot] = self._planned[slot]
        if entry.staging is not None:
            self.staged[slot] = entry.staging
        if entry.has_unstarted_average:
            self.unstarted.add(slot)
        self._watch(slot, param, state)

    def _watch(self, slot: int, param: Tensor, state: State) -> None:
        (_, plan, id_), step = self._planned[slot], state["step"]
        followed = (step.data_ptr(), STEP_TYPECODES[step.dtype]) if id_ in plan.followed else ()
        self.table.watch(slot, plan.handle, id_, param, state, *followed)

    def _try_to_add(self, optimizer: Optimizer, params: list[Tensor], slots: list[int]) -> bool:
        """False if all must be planned afresh, as weights that overlap must."""
        if self._leave_graphs() or self._has_shared_weights or not self.plans:
            return False
        for slot in slots:
            param = params[slot]
            self._add(optimizer, slot, self._make_entry(slot, param, optimizer.state), param, 0)
        try:
            for plan in self.plans:
                plan.check_tensors()
        except _backend.OutOfMemoryError:
            raise
        except OptimError:
            return False
        return True

    def _add_all(self, optimizer: Optimizer, params: list[Tensor]) -> list[int]:
        """Gives the slots that need a plan. Dense ones that had one get one again too."""
        resting = [
            slot
            for slot, (entry, *_) in self._planned.items()
            if unspent_gradient(params[slot]) is None
            and not (entry.kind.row_width or entry.structure.ema)
        ]
        self._start_afresh()
        needed, _ = self._classify(params, optimizer.state, range(len(params)))
        slots = sorted({*resting, *needed})
        entries = [self._make_entry(slot, params[slot], optimizer.state) for slot in slots]
        by_place: defaultdict[object, list[tuple[int, Entry]]] = defaultdict(list)
        for slot, entry in zip(slots, entries, strict=True):
            by_place[entry.place].append((slot, entry))
        self._has_shared_weights = False
        try:
            for pairs in by_place.values():
                numbers = disjoint_sets([entry for _, entry in pairs])
                self._has_shared_weights |= any(numbers)
                for (slot, entry), number in zip(pairs, numbers, strict=True):
                    self._add(optimizer, slot, entry, params[slot], number)
            for plan in self.plans:
                plan.check_tensors()
        except BaseException:
            self._start_afresh()
            raise
        return needed

    def _bind_gradient(self, slot: int, param: Tensor, copies: list[Tensor]) -> None:
        entry, plan, id_ = self._planned[slot]
        assert param.grad is not None
        grad = _shards.local_like(param.grad, param)
        if grad.is_sparse:
            indices, values = rows_of(grad, entry.kind.dtype)
            copies += indices, values
            rows = {"indices": indices.data_ptr(), "values": values.data_ptr()}
            _backend.with_room(
                plan.device, plan.handle.set_rows, id_, rows | {"count": len(indices)}
            )
            return
        flat = _memory.as_flat(grad, entry.order, entry.kind.dtype)
        flat = flat if flat.numel() else plan.stand_in_for_empty
        if not flat.data_ptr():
            raise RuntimeError(f"a gradient of shape {tuple(grad.shape)} has no memory")
        plan.handle.set_grads(array("q", [id_]).tobytes(), array("Q", [flat.data_ptr()]).tobytes())
        if flat is _shards.local(param.grad):
            self.table.expect_gradient(slot, param.grad)
        else:
            copies.append(flat)
