"""All of PyTorch's private names that the package uses. A new PyTorch may break this file alone."""

import ctypes
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.autograd import Variable
from torch.autograd.graph import get_gradient_edge
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.utils import _pytree, checkpoint
from torch.utils.hooks import RemovableHandle

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor

if torch.__version__ < "2.5.0.dev":
    raise ImportError(f"liboptim.torch needs PyTorch 2.5 or later, but this is {torch.__version__}")

# -- Tensors.

VERSION = "_version"  # the attribute that counts the writes to a tensor and its views

foreach_copy_, foreach_div_ = torch._foreach_copy_, torch._foreach_div_


def version_of(tensor: Tensor) -> int:
    return tensor._version


def base_of(view: Tensor) -> Tensor | None:
    return view._base


def is_fake(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor)


def is_tracing() -> bool:
    """The compiler asks for the storage of each parameter's gradient, but only for its size."""
    return torch._guards.detect_fake_mode() is not None


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is of a subclass that keeps its values in a way of its own."""
    return bool(tensor._python_dispatch)  # type: ignore[attr-defined]


def is_zeros_without_memory(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()


def shares_storage(tensor: Tensor, other: Tensor) -> bool:
    return tensor.layout == torch.strided and torch._C._is_alias_of(tensor, other)  # type: ignore[attr-defined]


def storage_ids(tensors: list[Tensor]) -> list[int]:
    return [tensor.untyped_storage()._cdata for tensor in tensors]


def users_of_storages(tensors: list[Tensor]) -> list[tuple[int, int]]:
    """Each one's id, and the number of tensors on it."""
    storages, count = [x.untyped_storage() for x in tensors], torch._C._storage_Use_Count
    return [(key := x._cdata, count(key) - 1) for x in storages]  # each is a user too


use_count = Tensor._use_count  # by Python as a whole, by its views and by autograd


def is_any_held(tensors: Iterable[Tensor]) -> bool:
    """As a gradient or by a graph, which its count of references need not show."""
    return max(map(use_count, tensors)) > 1


def sparse_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Indices and values. The public methods refuse a tensor that is not coalesced."""
    return tensor._indices(), tensor._values()


@torch.inference_mode(False)
def record_layout() -> tuple[int, ...] | None:
    """Where PyTorch keeps what extension/records.h reads, in the order of its struct.

    It looks for the values of a sample. It gives None unless they are all where that file reads.
    """

    def word(record: int, index: int) -> int:
        return ctypes.c_uint64.from_address(record + 8 * index).value

    def find(record: int, value: int, start: int = 2) -> int:
        return next(index for index in range(start, start + 16) if word(record, index) == value)

    sample = torch.empty(300, dtype=torch.float32, device="cpu").as_strided((3, 7), (23, 2), 11)
    storage, record = sample.untyped_storage(), (sample := sample.detach())._cdata
    try:
        dims = find(record, sample.dim())
        strides = find(record, 23, dims)
        keys = find(record, torch._C._dispatch_keys(sample).raw_repr(), strides)
        offset, data = find(record, 11, strides), find(storage._cdata, storage.data_ptr())
        in_object, of_storage = find(id(sample), record), find(record, storage._cdata)
        size = find(storage._cdata, storage.nbytes(), data)
        geometry = [word(record, index) for index in (dims + 1, dims + 2, strides + 1)]
        retyped = sample.view(torch.int32)
        shows_dtype = (word(retyped._cdata, keys - 1) ^ word(record, keys - 1)) & 0xFFFF
        if (
            geometry != [3, 7, 2]
            or not shows_dtype
            or not dims + 11 == strides + 5 <= offset < keys
        ):
            return None
        # A gradient gives it autograd's record, and the first that a view shares is the counter.
        pointers = {index: word(record, index) for index in range(of_storage + 1, dims)}
        sample.grad = torch.empty_like(sample)
        (autograd,) = (x for x, old in pointers.items() if not old and word(record, x))
        counter = next(x for x, old in pointers.items() if old and old == word(retyped._cdata, x))
        grad = find(word(record, autograd), sample.grad._cdata, 1)
        sample.grad = None
        torch.autograd.graph.increment_version([sample] * 77)
        version = (ctypes.c_uint32 * 6).from_address(pointers[counter])[:].index(sample._version)
    except (StopIteration, ValueError):
        return None
    if not of_storage + 1 == autograd < counter:
        return None
    of_autograd = word(record, autograd)
    classes = word(record, 0), word(storage._cdata, 0), word(of_autograd, 0)
    indices = in_object, of_storage, autograd, counter, dims, keys + 1, data, size, grad, version
    lone = torch.empty(1, device="cpu")
    of_lone = lone.untyped_storage()._cdata  # the Python object may go on counting as a user
    one_user, _alias = word(of_lone, 1), lone.detach()
    if word(of_lone, 1) != one_user + 1:
        return None
    return *indices, *classes, word(of_autograd, grad), one_user


def current_stream(ordinal: int) -> int:
    """Making a torch.cuda.Stream would take longer than the rest of a small step."""
    return torch._C._cuda_getCurrentRawStream(ordinal)


# -- Tensor subclasses, and the operators that reach them.

make_wrapper_subclass = Tensor._make_wrapper_subclass
NO_TORCH_FUNCTION: Any = torch._C._disabled_torch_function_impl
subclasses_disabled = torch._C.DisableTorchFunctionSubclass
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only

_aten = torch.ops.aten
TO_COPY, UNSCALE = _aten._to_copy.default, _aten._amp_foreach_non_finite_check_and_unscale_.default
FOREACH_NORM, FOREACH_ZERO = _aten._foreach_norm.Scalar, _aten._foreach_zero_.default
INDEX_PUT = _aten._index_put_impl_.default
FOREACH_MULS = _aten._foreach_mul_.Scalar, _aten._foreach_mul_.Tensor
FOREACH_DIVS = _aten._foreach_div_.Scalar, _aten._foreach_div_.Tensor
# Where it exists, a DTensor may ask its shard for this in place of a norm. Each has one over lists.
POWER_SUMS = (
    {_aten.linalg__powsum.default: _aten._foreach_powsum.Scalar}
    if hasattr(_aten, "linalg__powsum")
    else {}
)


# Code that asks for its address then raises. DDP must still be able to compare its storage.
forbid_address = torch._C._set_throw_on_mutable_data_ptr


def before_taking_storage(listener: Callable[[Tensor, Tensor], None]) -> object:
    """It hears of `a.data = b` and `a.set_(b, ...)` if either is a wrapper, while the result lives.

    Neither reaches `__torch_dispatch__`, but only wrappers have the key that comes before all.
    """

    def kernel(operator: Any, taker: Tensor, source: Tensor, *rest: Any) -> Any:
        listener(taker, source)
        with torch._C.DisableTorchFunction():
            return operator.decompose(taker, source, *rest)

    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    for operator in (
        _aten._has_compatible_shallow_copy_type.default,
        _aten.set_.source_Tensor_storage_offset,
    ):
        library.impl(operator, partial(kernel, operator), "PythonTLSSnapshot")  # type: ignore[no-untyped-call]
    return library


def written_arguments(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return [
        args[index] if index < len(args) else kwargs.get(argument.name)
        for index, argument in enumerate(operator._schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


def once_written(operator: Any, tensor: Tensor) -> Tensor:
    """A functional collective is still at work when it returns."""
    is_running = operator.namespace == "_c10d_functional"
    return torch.ops._c10d_functional.wait_tensor(tensor) if is_running else tensor


# -- Autograd.


def current_pass() -> int | None:
    """The number of the backward pass that is running."""
    number = torch._C._current_graph_task_id()
    return None if number == -1 else number


def is_in_backward_pass() -> bool:
    return current_pass() is not None


def pass_retains_graph() -> bool:
    return torch._C._autograd._get_current_graph_task_keep_graph()


def pass_reaches(leaf: Tensor) -> bool:
    return torch._C._will_engine_execute_node(get_gradient_edge(leaf).node)


def at_end_of_pass(callback: Callable[[], None]) -> None:
    """After all others that have been queued so far."""
    Variable._execution_engine.queue_callback(callback)


def renew_accumulation_hooks(leaf: Tensor) -> None:
    """After a swap the Python object still has them, but autograd hears only when they are set."""
    leaf._post_accumulate_grad_hooks = leaf._post_accumulate_grad_hooks


def has_other_hooks(leaf: Tensor) -> bool:
    """On its gradient, besides one that follows the accumulation."""
    return bool(leaf._backward_hooks) or len(leaf._post_accumulate_grad_hooks or ()) > 1


def run_first(leaf: Tensor, handle: RemovableHandle) -> None:
    """Of the hooks that follow the accumulation. Autograd would not notice `move_to_end`."""
    hooks: Any = leaf._post_accumulate_grad_hooks
    hooks.update({key: hooks.pop(key) for key in list(hooks) if key != handle.id})


# -- Functions to intercept.

CHECKPOINT_HOOK = checkpoint, "_checkpoint_hook"
DDP_FORWARD = DistributedDataParallel, "_pre_forward"
SAVE_OWN_TENSORS = Module, "_save_to_state_dict"
LOAD_OWN_TENSORS = Module, "_load_from_state_dict"

# -- Optimizers.

# What a GradScaler asks of an optimizer, and what it gives one.
SCALER_ATTRIBUTES = {"_step_supports_amp_scaling", "grad_scale", "found_inf"}


_optimizers = sys.modules[torch.optim.Optimizer.__module__]


def is_step_observed(optimizer: torch.optim.Optimizer) -> bool:
    """By a hook or a profiler."""
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or _optimizers._global_optimizer_pre_hooks
        or _optimizers._global_optimizer_post_hooks
        or torch.autograd.profiler._is_profiler_enabled
        or torch._C._autograd._profiler_enabled()
    )


def overrides_init_group(subclass: type, stock: type) -> bool:
    return getattr(subclass, "_init_group", None) is not getattr(stock, "_init_group", None)


def step_without_hooks(stock: type[Any]) -> Any:
    step = stock.step
    while getattr(step, "hooked", False):
        step = step.__wrapped__
    return step


# -- Ranks.


def shard_of(tensor: "DTensor") -> Tensor:
    """`to_local()` may give a new view of it, which nothing can be compared with."""
    return tensor._local_tensor


def is_fsdp1_shard(param: Tensor) -> bool:
    """FullyShardedDataParallel hands out plain tensors that do not say where the rest is."""
    return hasattr(param, "_fsdp_flattened") or hasattr(param, "_is_flat_param")


def fsdp2_modules() -> list[Any]:
    registry = sys.modules.get("torch.distributed._composable_state")
    return [x for x in registry._module_state_mapping if hasattr(x, "reshard")] if registry else []


def register_comm_hook(model: DistributedDataParallel, state: object, hook: Any) -> None:
    """The model's own method would keep the state, and then the model could not be pickled."""
    from torch._C._distributed_c10d import _register_comm_hook  # some builds lack it

    _register_comm_hook(model.reducer, state, hook)


def divides_by_remaining_ranks(model: Any) -> bool:
    return bool(model._join_config.enable and not model._divide_by_initial_world_size)
