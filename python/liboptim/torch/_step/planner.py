"""Keeps the plans equal to an optimizer's parameters and state, redoing only what has changed."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from liboptim import OptimError
from liboptim.torch import _backend, _internals, _memory, _shards
from liboptim.torch._gradients.kinds import kind_of, rows_of
from liboptim.torch._gradients.spent import refuse, source_of, unspent_gradient
from liboptim.torch._gradients.sums import Sum
from liboptim.torch._settings import Group, Structure, all_params, hyperparameters_of
from liboptim.torch._state import averages
from liboptim.torch._state.conform import (
    EMA,
    STEP_TYPECODES,
    Earlier,
    State,
    factors_of,
    has_stochastic_master,
    settle_average,
    with_present_master,
)
from liboptim.torch._state.hidden import NORM_AVERAGE, hidden_of, hiding
from liboptim.torch._state.sharing import must_repack, shared_moment
from liboptim.torch._step import signatures
from liboptim.torch._step.alike import Alike, Example, example_from
from liboptim.torch._step.entry import Entry, disjoint_sets, name_of
from liboptim.torch._step.plan import ClippingCounts, Plan
from liboptim.torch._step.stock import needs_pytorch

_NEEDS_A_STEP = (
    "this step cannot be captured, since its parameters, state or settings are new: "
    "take an ordinary step with the same gradients first"
)

_NOTHING = Earlier()

_Key = tuple[int, int, int]  # a parameter's id, position and group


def _names_in(group: Group) -> list[str | None]:
    """Code that changes a group's parameters may not know of their names."""
    names, count = group.get("param_names", ()), len(group["params"])
    return list(names) if len(names) == count else [None] * count


class Planned(NamedTuple):
    entry: Entry
    plan: Plan
    id: int


class Planner:
    def __init__(self) -> None:
        self.table = signatures.new_table()
        self.plans: list[Plan] = []
        self.staged: dict[int, Tensor] = {}  # the flat copy of the weights, by slot
        self.has_fsdp1_shards = self.has_dtensors = self.has_averages = self.keeps_norms = False

        self.slot_of: dict[int, int] = {}  # by a parameter's id
        self.sums: dict[int, Sum] = {}  # of held gradients, by the same
        self.measured_shards: dict[int, Planned] = {}  # by slot: those clipped one by one
        self.unstarted: set[int] = set()  # the slots whose average no step has started yet
        self.stepped_early: set[int] = set()  # the ids of the parameters that this step has had
        self.unconverted: set[int] = set()  # the slots whose master waits for a step to convert it
        self.catch_ups = 0  # how many there have been; only they make entries

        self._planned: dict[int, Planned] = {}  # by slot
        self._counts_of_old_plans = ClippingCounts()
        self._plan_at: dict[object, Plan] = {}
        self._keys: list[_Key | None] = []  # by slot; None if its parameter is listed again later
        self._names: list[str | None] = []  # by slot
        self._structures: list[Structure] = []  # by group
        self._first_equal: list[int] = []  # the first group with that structure, to hash quickly
        self._earlier: dict[int, Earlier] = {}  # by position; it outlives an entry
        self._has_shared_weights = self._is_ahead = False
        self._held_by_graphs: list[object] = []

    def configure(self, optimizer: Optimizer, structures: list[Structure]) -> None:
        if structures != self._structures:
            self._leave_graphs()
            pairs = enumerate(zip(self._structures, structures, strict=False))
            kept = {group for group, (old, new) in pairs if old == new}
            if len(kept) < len(self._structures):
                self.drop(slot for slot in self._planned if self._key_of(slot)[2] not in kept)
        self._structures, firsts = structures, dict[Structure, int]()
        self._first_equal = [firsts.setdefault(x, group) for group, x in enumerate(structures)]
        if not any(structure.gradients for structure in structures):
            self.sums.clear()
        self.has_averages = any(structure.ema for structure in structures)
        if self.has_averages:
            self.table.watch_averages(EMA)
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
        keys: list[_Key | None] = [None] * len(params)
        for position, (identity, slot) in enumerate(last_slots.items()):
            keys[slot] = identity, position, group_of_slot[slot]
        self.drop(x for x in self._planned if x >= len(keys) or keys[x] != self._keys[x])
        self._keys, self.slot_of = keys, last_slots
        self._names = [name for group in groups for name in _names_in(group)]
        self.sums = {key: total for key, total in self.sums.items() if key in last_slots}
        self.table.lay_out(params, group_of_slot)
        self.has_fsdp1_shards = any(map(_internals.is_fsdp1_shard, params))
        self.has_dtensors = any(map(_shards.is_distributed, {type(p): p for p in params}.values()))

    def _key_of(self, slot: int) -> _Key:
        key = self._keys[slot]
        assert key is not None
        return key

    def _where(self, slot: int) -> str:
        (_, position, group), name = self._key_of(slot), self._names[slot]
        return f"parameter {position}{f' ({name})' if name else ''}, in group {group}"

    def _locate(self, error: Exception, slot: int) -> None:
        message = error.args[0] if error.args else error
        error.args = (f"{message}\nThis is the optimizer's {self._where(slot)}.",)

    def earlier(self, groups: list[Group]) -> dict[Tensor, Earlier]:
        params = dict.fromkeys(all_params(groups))
        return {p: self._earlier.get(position, _NOTHING) for position, p in enumerate(params)}

    def note_load(
        self, groups: list[Group], states: dict[Tensor, State], ordinary: set[int]
    ) -> None:
        """It may have brought other hidden state, or none, which no scan would notice. `ordinary`
        has the ids of the parameters whose state is as PyTorch would keep it."""
        self.drop(
            slot for slot, (entry, *_) in self._planned.items() if NORM_AVERAGE in entry.hidden
        )
        for position, (key, param) in enumerate({id(p): p for p in all_params(groups)}.items()):
            earlier = self._earlier.get(position, _NOTHING)
            if not earlier.hidden and earlier.factors is None and key in ordinary:
                continue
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
                self._watch(slot, param, state, len(states))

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

    def measurements_of(self, params: list[Tensor]) -> list[tuple[Tensor, ...]]:
        planned, slot_of = self._planned, self.slot_of
        return [planned[slot_of[id(param)]].entry.measurements for param in params]

    def ids_of(self, slots: list[int]) -> dict[Plan, bytes]:
        """For each plan that has any of these slots, in the order of the plans."""
        return {plan: ids for plan in self.plans if (ids := self.table.ids_in(plan.handle, slots))}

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
        if total := self._planned.pop(slot).entry.sum:
            total.leave_plan()
        self.staged.pop(slot, None)
        self.unstarted.discard(slot)
        self.unconverted.discard(slot)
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
        for slot in range(len(self._keys)):  # an error may have come between the table and _planned
            self.table.forget(slot)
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
        self.catch_ups += 1
        kinds = {} if self.has_fsdp1_shards else self.table.kinds(params, optimizer.state, stale)
        if any(source_of(params[slot].grad) for slot in stale + unbound if slot not in kinds):
            refuse("A second optimizer")
        stale = stale + [slot for slot in unbound if not self._takes_gradient(slot, params[slot])]
        if any(must_repack(optimizer.state.get(params[x])) for x in stale if x not in kinds):
            self._check_unshared(optimizer.state, params)
        lost_all = self.drop(stale)
        needed, for_pytorch = self._classify(params, optimizer.state, stale, kinds)
        added = None if lost_all else self._try_to_add(optimizer, params, needed, kinds)
        if added is None:
            added = self._add_all(optimizer, params)
        if any(plan.size == 0 for plan in self.plans):
            self._keep_plans({key: plan for key, plan in self._plan_at.items() if plan.size})
        copies: list[Tensor] = []
        for slot in {*unbound, *added} & self._planned.keys():
            if unspent_gradient(params[slot]) is not None:
                try:
                    self._bind_gradient(slot, params[slot], copies)
                except RuntimeError as error:
                    self._locate(error, slot)
                    raise
        return copies, for_pytorch

    def plan_ahead(
        self, optimizer: Optimizer, params: list[Tensor], stale: list[int], unbound: list[int]
    ) -> None:
        """The same before the step, when the weights must not change."""
        self._is_ahead = True
        try:
            self.catch_up(optimizer, params, stale, unbound)
        finally:
            self._is_ahead = False

    def _takes_gradient(self, slot: int, param: Tensor) -> bool:
        entry, grad = self._planned[slot].entry, param.grad
        try:
            return grad is None or kind_of(grad, param, entry.structure) == entry.kind
        except RuntimeError as error:
            self._locate(error, slot)
            raise

    def _check_unshared(self, states: dict[Tensor, State], params: list[Tensor]) -> None:
        slots = [slot for slot in self.slot_of.values() if params[slot] in states]
        if found := shared_moment({slot: states[params[slot]] for slot in slots}):
            first, second = (f"the {key} of {self._where(slot)}" for slot, key in found)
            raise RuntimeError(f"{first}, overlaps {second}; give each a clone() of its own")

    def _classify(
        self,
        params: list[Tensor],
        states: dict[Tensor, State],
        slots: Iterable[int],
        plain: Container[int] = (),
    ) -> tuple[list[int], list[int]]:
        """Splits the slots that a step changes into the library's and PyTorch's."""
        ours: list[int] = []
        theirs: list[int] = []
        for slot in slots:
            if (key := self._keys[slot]) is None:
                continue
            structure = self._structures[key[2]]
            if slot in plain and not structure.needs_pytorch:
                ours.append(slot)
            elif self._needs_a_plan(params[slot], states):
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
        _, position, group = self._key_of(slot)
        # A capture would only record that new state is zeroed.
        if param.is_cuda and _backend.is_capturing():
            raise RuntimeError(_NEEDS_A_STEP)
        state = states[param] if isinstance(states, defaultdict) else states.get(param, {})
        try:
            earlier = self._earlier.get(position, _NOTHING)
            structure, last_sum = self._structures[group], self.sums.get(id(param))
            if self._is_ahead:
                structure = with_present_master(structure, state, param)
            entry = Entry(param, state, position, group, structure, earlier, last_sum)
        except (KeyError, RuntimeError) as error:
            self._locate(error, slot)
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
        id_ = plan.add(entry.tensor, state["step"])
        self._planned[slot] = Planned(entry, plan, id_)
        self.sums.pop(id(param), None)
        if total := entry.sum:
            total.plan, total.id, self.sums[id(param)] = plan, id_, total
        if entry.measurements and plan.process_groups:
            self.measured_shards[slot] = self._planned[slot]
        if self._is_ahead and entry.structure != self._structures[self._key_of(slot)[2]]:
            self.unconverted.add(slot)
        if entry.staging is not None:
            self.staged[slot] = entry.staging
        if entry.has_unstarted_average:
            self.unstarted.add(slot)
        self._watch(slot, param, state, len(optimizer.state))

    def _watch(self, slot: int, param: Tensor, state: State, among: int) -> None:
        """`among` counts the optimizer's states, of which a new one is the last."""
        (_, plan, id_), step = self._planned[slot], state["step"]
        followed = (step.data_ptr(), STEP_TYPECODES[step.dtype]) if id_ in plan.followed else ()
        self.table.watch(slot, plan.handle, id_, param, state, among - 1, *followed)

    def _try_to_add(
        self, optimizer: Optimizer, params: list[Tensor], slots: list[int], kinds: dict[int, int]
    ) -> list[int] | None:
        """Gives those whose gradients it has not bound. None if all must be planned afresh, as
        weights that overlap must."""
        if not slots:
            return []
        if self._leave_graphs() or self._has_shared_weights:
            return None
        try:
            unbound = self._add_by_kind(optimizer, params, slots, kinds)
        except BaseException:
            self._start_afresh()  # since none has been checked for overlaps
            raise
        try:
            for plan in self.plans:
                plan.check_tensors()
        except _backend.OutOfMemoryError:
            raise
        except OptimError:
            return None
        return unbound

    def _add_by_kind(
        self, optimizer: Optimizer, params: list[Tensor], slots: list[int], kinds: dict[int, int]
    ) -> list[int]:
        states, keys, equal = optimizer.state, self._keys, self._first_equal
        examples: dict[object, Example | None] = {}
        counts, with_entries, had_state = Counter(kinds.values()), [], bool(states)
        run: list[Alike] = []  # for one plan, in the order in which a norm is to be summed
        of_run = None
        for slot in slots:
            param, key = params[slot], keys[slot]
            assert key
            _, position, group = key
            kind, state = (kinds.get(slot), equal[group]), states.get(param) if had_state else None
            example = None if state and has_stochastic_master(state) else examples.get(kind)
            if run and not (example and example.plan is of_run):
                self._add_alike(run, params, states)
                run = []
            if example:
                name, of_run = name_of(position), example.plan
                run.append(
                    (example.slot, example.makers, slot, param, state, name, position, group)
                )
                continue
            before = dict(state) if state and slot in kinds else {}
            entry = self._make_entry(slot, param, states)
            self._add(optimizer, slot, entry, param, 0)
            with_entries.append(slot)
            if kind not in examples and kind[0] and counts[kind[0]] > 1:
                plan = self._planned[slot].plan
                examples[kind] = example_from(slot, entry, plan, param, states[param], before)
        if run:
            self._add_alike(run, params, states)
        return with_entries

    def _add_alike(
        self, run: list[Alike], params: list[Tensor], states: dict[Tensor, State]
    ) -> None:
        plan = self._planned[run[0][0]].plan
        ids = plan.add_many(len(run), partial(self.table.add_alike, params, states, run))
        for (like, _, slot, param, _, _, position, _), id_ in zip(run, ids, strict=True):
            entry, _, id_of_example = self._planned[like]
            self._planned[slot] = Planned(entry, plan, id_)
            self._earlier.pop(position, None)
            if id_of_example in plan.followed:
                plan.follow(id_, states[param]["step"])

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
        if entry.sum:
            if not _internals.is_wrapper(grad := _shards.local(param.grad)):
                _memory.check_storage(grad)
            return
        grad = _shards.local_like(param.grad, param)
        if grad.is_sparse:
            if grad.dtype == entry.kind.dtype and signatures.describe_rows(param.grad)[0]:
                self.table.bind_gradient(slot, param, True)
            else:
                copies += (parts := rows_of(grad, entry.kind.dtype))
                _backend.with_room(
                    plan.device, plan.handle.set_rows, id_, signatures.rows_struct(*parts)
                )
            return
        flat = _memory.as_flat(grad, entry.order, entry.kind.dtype)
        address = plan.address_of(flat)
        if flat is _shards.local(param.grad) and flat.numel():
            self.table.bind_gradient(slot, param)
        else:
            plan.handle.set_grad(id_, address)
            copies.append(flat)
