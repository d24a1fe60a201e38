"""PyTorch's ways to do a job, from the documented one to the most tuned.

None sets the gradients to None for zeroing, which would only move the cost to the backward pass.
None takes the norm in bf16, which is quick but has three digits.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial

import torch
from torch import Tensor

from implementation import Implementation
from with_torch import STATE_KEYS, Model
from workloads import WEIGHT_DECAY

# A piece stays in the last-level cache between calls, and is long enough to hide Python.
PIECE_ELEMENTS = 2**19

Way = Callable[["Pipeline"], None]
Ways = Mapping[str, Way]


class Pipeline(Implementation):
    """Other ways than its own can step it too, so that timing many costs no more memory."""

    def __init__(self, model: Model, way: Way) -> None:
        self.model, self.way, self.case = model, way, model.case
        self.weights, self.grads = model.weights, model.grads
        self.has_masters = self.case.dtype != "f32"
        # In f32 these are the weights and the gradients themselves.
        self.masters = [weights.float() for weights in self.weights]
        self.f32_grads = [grad.float() for grad in self.grads]
        self.scratch = torch.empty(PIECE_ELEMENTS)

        self.optimizer = torch.optim.AdamW(
            self.masters, weight_decay=WEIGHT_DECAY, amsgrad=self.case.amsgrad, fused=True
        )
        self.states = [self.optimizer.state[master] for master in self.masters]
        for master, grad, state in zip(self.masters, self.f32_grads, self.states, strict=True):
            master.grad, state["step"] = grad, torch.tensor(0.0)
            state |= {STATE_KEYS[moment]: torch.zeros_like(master) for moment in self.case.state}
        self.steps, self.m, self.v = (
            [state[name] for state in self.states] for name in ("step", "exp_avg", "exp_avg_sq")
        )
        self.pieces = [
            piece
            for tensor in self.tensors()
            for piece in zip(*(buffer.split(PIECE_ELEMENTS) for buffer in tensor), strict=True)
        ]

    def step(self) -> None:
        self.way(self)

    def read_state(self, name: str, tensor: int) -> Tensor:
        return self.masters[tensor] if name == "master" else self.states[tensor][STATE_KEYS[name]]

    def tensors(self) -> Iterator[tuple[Tensor, ...]]:
        return zip(self.weights, self.masters, self.grads, self.m, self.v, strict=True)

    def widen_gradients(self) -> None:
        if self.has_masters:
            torch._foreach_copy_(self.f32_grads, self.grads)

    def narrow_and_zero(self) -> None:
        if self.has_masters:
            torch._foreach_copy_(self.weights, self.masters)
        if self.case.zero_grad:
            torch._foreach_zero_(self.grads)

    def divisor(self, scaled_norm: Tensor) -> Tensor:
        """What both unscales and clips a gradient."""
        norm = scaled_norm / self.case.loss_scale
        return self.case.loss_scale * ((norm + 1e-6) / self.case.max_norm).clamp(min=1)


def only_adamw(state: Pipeline) -> None:
    state.optimizer.step()


def documented(state: Pipeline, foreach: bool) -> None:
    """The calls behind GradScaler.unscale_, then clip_grad_norm_ and the fused step."""
    state.widen_gradients()
    overflowed = torch.zeros(())
    if state.case.loss_scale != 1:
        inverse = torch.tensor(1 / state.case.loss_scale)
        torch._amp_foreach_non_finite_check_and_unscale_(state.f32_grads, overflowed, inverse)
    torch.nn.utils.clip_grad_norm_(state.masters, state.case.max_norm, foreach=foreach)
    if not overflowed:
        state.optimizer.grad_scale = None
        state.optimizer.step()
    state.narrow_and_zero()


def norm_by_dot(grads: Iterable[Tensor]) -> Tensor:
    return torch.stack([grad.dot(grad) for grad in grads]).sum().sqrt()


def folded(state: Pipeline, norm_of: Callable[[list[Tensor]], Tensor]) -> None:
    """The fused step unscales and clips through grad_scale, and the norm reveals an overflow."""
    state.widen_gradients()
    norm = norm_of(state.f32_grads)
    if norm.isfinite():
        state.optimizer.grad_scale = state.divisor(norm)
        state.optimizer.step()
    state.narrow_and_zero()


def in_pieces(state: Pipeline) -> None:
    """As `folded`, but each piece is cast, stepped and zeroed while it is in the cache."""

    def widened(grad: Tensor) -> Tensor:
        return state.scratch[: len(grad)].copy_(grad) if state.has_masters else grad

    norm = norm_by_dot(widened(grad) for _, _, grad, _, _ in state.pieces)
    if not norm.isfinite():
        state.narrow_and_zero()
        return
    torch._foreach_add_(state.steps, 1)
    group = state.optimizer.defaults
    options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
    options |= {"beta1": group["betas"][0], "beta2": group["betas"][1]}
    options |= {"grad_scale": state.divisor(norm)}
    for weights, master, grad, m, v in state.pieces:
        torch._fused_adamw_([master], [widened(grad)], [m], [v], [], state.steps[:1], **options)
        if state.has_masters:
            weights.copy_(master)
        if state.case.zero_grad:
            grad.zero_()


def sum_of_squares(grad: Tensor) -> Tensor:
    return grad.float().square().sum()


def update(weights: Tensor | None, buffers: list[Tensor], factors: Tensor, zero_grad: bool) -> None:
    master, grad, m, v = buffers
    grad_factor, keep, gain1, gain2, step_size, correction2, eps = factors
    g = grad.float() * grad_factor
    m.add_(gain1 * (g - m))
    v.add_(gain2 * (g * g - v))
    master.copy_(keep * master - step_size * m / (v.sqrt() * correction2 + eps))
    if weights is not None:
        weights.copy_(master)
    if zero_grad:
        grad.sub_(grad)  # zero_() would get a loop of its own


@cache
def compiled_kernels() -> tuple[Callable[..., Tensor], Callable[..., None]]:
    """One kernel serves all sizes. It would be threaded or not by the first size that it saw."""
    options = {"cpp.dynamic_threads": True, "cpp.min_chunk_size": 1}
    build = partial(torch.compile, dynamic=True, fullgraph=True, options=options)
    return build(sum_of_squares), build(update)


def compiled(state: Pipeline) -> None:
    """AdamW written out by hand, for torch.compile to make one loop of the whole job."""
    squares_kernel, update_kernel = compiled_kernels()
    norm = torch.stack([squares_kernel(grad) for grad in state.grads]).sum().sqrt()
    if not norm.isfinite():
        state.narrow_and_zero()
        return
    torch._foreach_add_(state.steps, 1)
    group, t = state.optimizer.defaults, float(state.steps[0])
    lr, (beta1, beta2) = group["lr"], group["betas"]
    gains = 1 - lr * group["weight_decay"], 1 - beta1, 1 - beta2
    corrections = lr / (1 - beta1**t), (1 - beta2**t) ** -0.5
    factors = torch.tensor([1 / state.divisor(norm), *gains, *corrections, group["eps"]])
    for weights, *buffers in state.tensors():
        narrow = weights if state.has_masters else None
        update_kernel(narrow, buffers, factors, state.case.zero_grad)


def clipping_ways(may_compile: bool) -> Ways:
    """The first is the usual one. They do without AMSGrad."""
    norm_by_foreach = partial(torch.nn.utils.get_total_norm, foreach=True)
    ways: dict[str, Way] = {
        "torch clip_grad_norm_, foreach": partial(documented, foreach=True),
        "torch clip_grad_norm_, loop": partial(documented, foreach=False),
        "torch grad_scale, foreach norm": partial(folded, norm_of=norm_by_foreach),
        "torch grad_scale, dot norm": partial(folded, norm_of=norm_by_dot),
        "torch grad_scale, in pieces": in_pieces,
    }
    return ways | {"torch.compile, AdamW by hand": compiled} if may_compile else ways
