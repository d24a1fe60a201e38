"""The block in which the parameters hold their moving averages."""

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import Module

from liboptim._C import Block
from liboptim.torch import _internals, _memory, _shards
from liboptim.torch._interception import intercept
from liboptim.torch._state import averages
from liboptim.torch._state.conform import EMA, State, fitting
from liboptim.torch._state.stored import backing_of
from liboptim.torch._step.stepper import Stepper

_SAVING_METHODS = ("__reduce_ex__", "__deepcopy__")
_WORDS_IN_A_SUM = 256


def refuse_to_save(*_: object) -> NoReturn:
    raise RuntimeError(
        "the optimizer cannot be saved within averaged_weights(), since a run would resume from "
        "the averages and lose the trained weights; leave the block first (in Lightning, in "
        "on_validation_epoch_end, which comes before its checkpoint)"
    )


class _Swap:
    """One parameter's. It is in place, so that views and CUDA graphs see the averages too."""

    def __init__(self, param: Tensor, state: State) -> None:
        self.param, self._entry, self._average = param, state[EMA], fitting(state, EMA, param)
        self._device, self._checksum = param.device, Tensor()
        # They wait where the averages are, which is on the host if the GPU is short of room.
        self._trained = self._weights.to(backing_of(self._average).device, copy=True)
        self._lag = averages.lag_of(self._average)
        self._lags_weights = self._lag.weights if self._lag else None
        self.handed_out: list[weakref.ref[Tensor]] = []  # by a model's state_dict()

    @property
    def _weights(self) -> Tensor:
        return _shards.local(self.param).detach()

    def make(self) -> None:
        # A state_dict from before the block shares the weights' memory, and has this tensor.
        for name in _SAVING_METHODS:
            setattr(self._entry, name, refuse_to_save)
        if self._lag:
            self._lag.weights = self._trained
        # A stored zero has a sign that the sum takes off.
        self._overwrite(averages.true_values(self._average, lambda: self._trained) + 0)

    def note_values(self) -> None:
        self._checksum = _checksum(self._weights)

    def was_written(self) -> bool:
        if self._was_converted():
            return True
        return not torch.equal(_checksum(self._weights).to(self._device), self._checksum)

    def _was_converted(self) -> bool:
        weights = self._weights
        return (weights.dtype, weights.shape) != (self._trained.dtype, self._trained.shape)

    def separate_what_was_handed_out(self) -> None:
        """Tied weights go on sharing their memory."""
        copy = None
        for tensor in (each() for each in self.handed_out):
            if tensor is not None:
                is_plain = not _shards.is_distributed(tensor)
                device = self._trained.device if is_plain else tensor.device
                copy = _shards.local(tensor).to(device, copy=True) if copy is None else copy
                _shards.local(tensor).data = copy

    def undo(self) -> None:
        if self._was_converted():
            _shards.local(self.param).data = self._trained.to(self._device)
        self._overwrite(self._trained)
        if self._lag and self._lags_weights is not None:
            self._lag.weights = self._lags_weights
        for name in _SAVING_METHODS:
            self._entry.__dict__.pop(name, None)

    def _overwrite(self, values: Tensor) -> None:
        self._weights.copy_(values)
        torch.autograd.graph.increment_version(self.param)


class AveragedWeights(Block):
    def __init__(self, stepper: Stepper, states: Callable[[], dict[Tensor, State]]) -> None:
        self._stepper, self._states = stepper, states
        self._swaps: list[_Swap] = []
        self._is_open = False

    @torch.inference_mode(False)
    def begin(self) -> None:
        self._stepper.check_not_averaged("averaged_weights")
        states = self._states()
        if any(map(_internals.is_fsdp1_shard, states)):
            raise RuntimeError(
                "FullyShardedDataParallel keeps gathered weights that averaged_weights() cannot "
                f"reach; use fully_shard, or read '{EMA}' from its optim_state_dict()"
            )
        if any(id(param) in _in_place for param in states):
            raise RuntimeError("another optimizer's averages are in these parameters already")
        _reshard(list(states))
        # A parameter that has had no step is its own average.
        self._swaps = [_Swap(param, state) for param, state in states.items() if EMA in state]
        self._is_open = self._stepper.is_averaged = True
        _in_place.update({id(swap.param): swap for swap in self._swaps})
        _guard_modules()
        for swap in self._swaps:
            swap.make()
        for swap in self._swaps:
            swap.note_values()
        torch.clear_autocast_cache()

    @torch.inference_mode(False)
    def check(self, has_raised: bool) -> None:
        for swap in self._swaps:
            swap.separate_what_was_handed_out()
        if not has_raised and any(swap.was_written() for swap in self._swaps):
            raise RuntimeError(
                "weights were changed within averaged_weights(), and the trained ones have taken "
                "their place again; change them outside the block, or change a copy of the model"
            )

    def end(self) -> None:
        if not self._is_open:
            return
        _reshard([swap.param for swap in self._swaps])
        while self._swaps:
            self._swaps[-1].undo()
            _in_place.pop(id(self._swaps[-1].param), None)
            self._swaps.pop()
        torch.clear_autocast_cache()
        self._stepper.is_averaged = self._is_open = False

    __del__ = end


def _checksum(weights: Tensor) -> Tensor:
    """Sums of bits, since a write through `.data` leaves the version as it was."""
    order = _memory.order_of(weights)
    flat = _memory.as_flat(weights, order, weights.dtype).permute(order).reshape(-1)
    words = flat.view(torch.int16 if flat.itemsize == 2 else torch.int32)
    whole = len(words) - len(words) % _WORDS_IN_A_SUM
    return torch.cat(
        [words[:whole].view(-1, _WORDS_IN_A_SUM).sum(1, dtype=words.dtype), words[whole:]]
    )


def _reshard(params: list[Tensor]) -> None:
    """After a forward pass, FSDP2 may keep gathered weights, and would go on using those."""
    if any(map(_shards.is_distributed, params)):
        for module in _internals.fsdp2_modules():
            module.reshard()


# -- Saves and loads of a model. An optimizer does not know its modules, so it cannot hook them.

_in_place: dict[int, _Swap] = {}  # by the parameter's id, for all open blocks


def _load_state_dict(load: Any, module: Module, /, *arguments: Any, **keywords: Any) -> Any:
    if _in_place and any(id(param) in _in_place for param in module.parameters()):
        raise RuntimeError(
            "the model's load_state_dict() cannot be called within averaged_weights(), since the "
            "trained weights come back at its end"
        )
    return load(module, *arguments, **keywords)


def _save_own_tensors(
    save: Any, module: Module, destination: Any, prefix: str, keep_vars: bool
) -> None:
    save(module, destination, prefix, keep_vars)
    if keep_vars or not _in_place:
        return
    for name, param in module.named_parameters(recurse=False, remove_duplicate=False):
        if id(param) in _in_place:
            saved = destination[prefix + name]
            if _internals.is_wrapper(_shards.local(saved)):
                destination[prefix + name] = saved.clone()  # its memory cannot be replaced later
            else:
                _in_place[id(param)].handed_out.append(weakref.ref(saved))


@cache
def _guard_modules() -> None:
    """For good, since Ctrl-C could come between the changes that would undo it."""
    intercept(Module, "load_state_dict", _load_state_dict)
    intercept(*_internals.SAVE_OWN_TENSORS, _save_own_tensors)
