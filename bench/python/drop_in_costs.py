"""The sections of cpu.py that time the drop-in, with all of Python's overhead."""

import copy
import ctypes
import gc
import mmap
import statistics
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR, OneCycleLR

from agreement import require_agreement
from comparison import Comparison
from implementation import Implementation
from inputs import draw_model
from liboptim.torch import AdamW
from targets import DROP_IN, LIBOPTIM, SPARSE_ADAM, TORCH
from timing import Sampler, Work, repeated_sampler, staged_sampler, time_rounds, wall_clock
from with_torch import FromC, Model, TorchOptimizer, drop_in, pytorch_best
from workloads import F32, LISTED_ROWS, MAX_NORM, ROW_WIDTH, SPARSE, Case, tensor_sizes

SAME_GRADIENTS = {"gpt2": 1, "resnet50": 1, "mlp": 2.5, "2000x512": 9}
NEW_GRADIENTS = [("mlp", F32, 2.5), ("2000x512", F32, 9), ("2000x512", Case(max_norm=MAX_NORM), 10)]
FEATURE_WORKLOADS = ["700x300", "resnet50"]
MOST_ADDED_SECONDS = 5e-6  # to an empty step, by one on a tiny tensor
FRESH_ELEMENTS = 20_000_000  # of new gradients, in one sample
SAMPLE_SECONDS = 0.05

Pair = dict[str, TorchOptimizer]


def checked_pair(workload: str, case: Case) -> Pair:
    """PyTorch's has f32 moments. Its clip changes the gradients, so then each has its own."""
    source, theirs = draw_model(F32, tensor_sizes(workload)), Case(max_norm=case.max_norm)
    model = partial(source.copy, share_grads=not case.max_norm)
    pair = {DROP_IN: drop_in(model(case)), TORCH: pytorch_best(model(theirs))}
    require_agreement(pair, source, is_exact=case == F32)
    return pair


def repeated(works: Mapping[str, Work]) -> dict[str, Sampler]:
    return {name: repeated_sampler(work, SAMPLE_SECONDS) for name, work in works.items()}


def with_new_gradients(model: Model, work: Work) -> Sampler:
    """As in training, each step has new tensors for its gradients. Making them is not timed."""
    steps = min(50, max(1, FRESH_ELEMENTS // sum(map(torch.numel, model.grads))))

    def renew() -> None:
        for weights, grad in zip(model.weights, [x.clone() for x in model.grads], strict=True):
            weights.grad = grad

    sample, warm_up = staged_sampler(renew, work), 2 * SAMPLE_SECONDS  # as in a repeated sampler
    while warm_up > 0:
        warm_up -= sample()
    return lambda: statistics.median(sample() for _ in range(steps))


class EmptyStep(torch.optim.Optimizer):  # type: ignore[misc]
    def step(self, closure: None = None) -> None:
        pass


def same_gradients(options: Namespace) -> Iterator[Comparison]:
    for workload, target in SAME_GRADIENTS.items():
        steps = {name: each.step for name, each in checked_pair(workload, F32).items()}
        timings = time_rounds(repeated(steps), options.rounds)
        yield Comparison(f"drop-in, {workload}", timings, [TORCH], {DROP_IN: target})

    tiny, empty = drop_in(draw_model(F32, tensor_sizes("1x8"))), "empty Optimizer.step"
    steps = {DROP_IN: tiny.optimizer.step, empty: EmptyStep(tiny.model.weights, {}).step}
    timings = time_rounds(repeated(steps), options.rounds)
    most = round(1 + MOST_ADDED_SECONDS / timings[empty].median, 2)
    yield Comparison("drop-in, one tiny tensor", timings, [empty], at_most={DROP_IN: most})


def on_new_gradients(options: Namespace, workload: str, case: Case, target: float) -> Comparison:
    pair = checked_pair(workload, case)
    samplers = {name: with_new_gradients(each.model, each.step) for name, each in pair.items()}
    timings = time_rounds(samplers, options.rounds)
    return Comparison(f"{workload}, {case.name}", timings, [TORCH], {DROP_IN: target})


def new_gradients(options: Namespace) -> Iterator[Comparison]:
    return (on_new_gradients(options, *row) for row in NEW_GRADIENTS)


def eight_bits(options: Namespace) -> Iterator[Comparison]:
    yield on_new_gradients(options, "mlp", Case(moments="8bit"), 1.5)


def first_step(options: Namespace) -> Iterator[Comparison]:
    def sample(make: Callable[[Model], TorchOptimizer], source: Model) -> float:
        fresh = make(source.copy(F32, share_grads=True))
        gc.collect()  # or one of the two would pay for a full collection
        return wall_clock(fresh.step, 1)

    for name, sizes in [("of 512", [512] * 2000), ("of 2,000 sizes", [*range(8, 2008)])]:
        source, makers = draw_model(F32, sizes), {DROP_IN: drop_in, TORCH: pytorch_best}
        samplers = {each: partial(sample, make, source) for each, make in makers.items()}
        timings = time_rounds(samplers, options.rounds)
        yield Comparison(f"first step, 2,000 {name}", timings, [TORCH], at_most={DROP_IN: 1})


def backward(options: Namespace) -> Iterator[Comparison]:
    def loop(model: nn.Module, optimizer: AdamW, batch: Tensor) -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    ordinary, early, held = "ordinary loop", "step_in_backward", 'gradients="f32"'
    hooked = "hooks that do nothing"  # what PyTorch alone adds to either of those two
    for width, rows in [(64, 32), (16, 4)]:
        model = nn.Sequential(
            *(x for _ in range(200) for x in (nn.Linear(width, width), nn.Tanh()))
        )
        for layer in model[::2]:
            nn.init.orthogonal_(layer.weight)  # so that no gradient becomes subnormal
        models = {ordinary: model} | {x: copy.deepcopy(model) for x in (hooked, early, held)}
        for param in models[hooked].parameters():
            param.register_post_accumulate_grad_hook(deque(maxlen=0).append)
        optimizers = {
            name: AdamW(each.parameters(), lr=1e-6, gradients="f32" if name == held else None)
            for name, each in models.items()
        }
        batch = torch.randn(rows, width)
        loops = {name: partial(loop, models[name], optimizers[name], batch) for name in models}
        with optimizers[early].step_in_backward():
            for each in [*loops.values()] * 3:
                each()
            for name in (early, held):
                if not all(map(torch.equal, models[name].parameters(), model.parameters())):
                    raise SystemExit(f"{name} differs from the {ordinary}")
            timings = time_rounds(repeated(loops), options.rounds)
        name = f"200 layers of {width}, batch of {rows}"
        yield Comparison(name, timings, [ordinary], at_most={early: 1.2})


def row_edit(options: Namespace) -> Iterator[Comparison]:
    timed = drop_in(draw_model(Case(moments="8bit"), [(50_257, 768)]))
    timed.step()
    moment = timed.optimizer.state[timed.model.weights[0]]["exp_avg"]
    edits = {"zero a row, step": 5, "zero 100 rows, step": torch.arange(100) * 500}

    def edit_and_step(rows: int | Tensor) -> None:
        moment[rows] = 0
        timed.step()

    works = {"step": timed.step} | {name: partial(edit_and_step, x) for name, x in edits.items()}
    timings = time_rounds(repeated(works), options.rounds)
    yield Comparison("8-bit, 50,257 x 768", timings, ["step"], at_most=dict.fromkeys(edits, 1.5))


def resident_bytes() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def lazy_memory(options: Namespace) -> Iterator[Comparison]:
    """What an optimizer adds to the resident memory, once 1% of a table's rows have been listed."""
    model = draw_model(SPARSE, [(options.table_rows, ROW_WIDTH)])
    rows = torch.randperm(options.table_rows)[: max(1, options.table_rows // 100)][:LISTED_ROWS]
    model.load(model.grads, rows.repeat(LISTED_ROWS)[:LISTED_ROWS].tolist())

    def sample(make: Callable[[Model], Implementation]) -> float:
        before, stepped = resident_bytes(), make(model)
        stepped.step()
        return resident_bytes() - before

    makers = {DROP_IN: drop_in, LIBOPTIM: FromC, SPARSE_ADAM: pytorch_best}
    sizes = time_rounds({name: partial(sample, make) for name, make in makers.items()}, 3)
    name, column = f"memory, 1% of {options.table_rows:,} rows", ("MiB", 2**-20)
    yield Comparison(name, sizes, [LIBOPTIM], at_most={DROP_IN: 1.1}, column=column)


# -- Each feature gives the work to time, from the weights and our class or PyTorch's.

Make = Callable[..., Any]


def scaled(weights: list[Tensor], make: Make) -> Work:
    optimizer, scaler = make(weights, fused=True), torch.amp.GradScaler("cpu", init_scale=2)
    scaler.scale(torch.ones(()))
    return lambda: (scaler.step(optimizer), scaler.update())


def averaged(weights: list[Tensor], make: Make) -> Work:
    if make is AdamW:
        return partial(AdamW(weights, ema=0.99).step)
    optimizer, detached = make(weights), [x.detach() for x in weights]
    averages = [x.clone() for x in detached]
    return lambda: (optimizer.step(), torch._foreach_lerp_(averages, detached, 0.01))


def clipped_each(weights: list[Tensor], make: Make) -> Work:
    if make is AdamW:
        return partial(AdamW(weights, max_tensor_norm=MAX_NORM).step)
    optimizer = make(weights)

    def step() -> None:
        grads = [x.grad for x in weights]
        factors = (MAX_NORM / torch.stack(torch._foreach_norm(grads))).clamp(max=1)
        torch._foreach_mul_(grads, factors.tolist())
        optimizer.step()

    return step


def scheduled(scheduler: Make, group_size: int, weights: list[Tensor], make: Make) -> Work:
    starts = range(0, len(weights), group_size)
    optimizer = make([{"params": weights[start : start + group_size]} for start in starts])
    schedule = scheduler(optimizer)
    return lambda: (optimizer.step(), schedule.step())


def growing(weights: list[Tensor], make: Make) -> Work:
    optimizer = make(weights)

    def step() -> None:
        optimizer.add_param_group({"params": (new := torch.zeros(300, requires_grad=True))})
        new.grad = torch.ones(300)
        optimizer.step()
        new.grad = None

    return step


def saving(weights: list[Tensor], make: Make) -> Work:
    (optimizer := make(weights)).step()
    return lambda: (optimizer.step(), optimizer.state_dict())


def loading(weights: list[Tensor], make: Make) -> Work:
    (optimizer := make(weights)).step()
    saved = cycle([copy.deepcopy(optimizer.state_dict()) for _ in range(2)])
    return lambda: (optimizer.load_state_dict(next(saved)), optimizer.step())


def zeroing(weights: list[Tensor], make: Make) -> Work:
    optimizer = make(weights)
    return lambda: (optimizer.step(), optimizer.zero_grad(set_to_none=False))


COSINE = partial(CosineAnnealingLR, T_max=10**6)
ONE_CYCLE = partial(OneCycleLR, max_lr=1e-3, total_steps=10**6)  # which moves beta1 too
FEATURES: dict[str, Callable[[list[Tensor], Make], Work]] = {
    "GradScaler": scaled,
    "average": averaged,
    "clipping each": clipped_each,
    "cosine": partial(scheduled, COSINE, 10**6),
    "one cycle": partial(scheduled, ONE_CYCLE, 10**6),
    "cosine, a group each": partial(scheduled, COSINE, 1),
    "one cycle, a group each": partial(scheduled, ONE_CYCLE, 1),
    "add_param_group": growing,
    "state_dict": saving,
    "load_state_dict": loading,
    "zero_grad": zeroing,
}


def features(options: Namespace) -> Iterator[Comparison]:
    """Each with one step."""
    makers = {DROP_IN: AdamW, TORCH: partial(torch.optim.AdamW, fused=True)}
    for workload, feature in product(FEATURE_WORKLOADS, FEATURES):
        source, samplers = draw_model(F32, tensor_sizes(workload)), {}
        for name, make in makers.items():
            model = source.copy(F32, share_grads=True)
            for weights, grad in zip(model.weights, model.grads, strict=True):
                weights.requires_grad_().grad = grad
            samplers[name] = with_new_gradients(model, FEATURES[feature](model.weights, make))
        timings = time_rounds(samplers, options.rounds)
        yield Comparison(f"{feature}, {workload}", timings, [TORCH], {DROP_IN: 1})


SECTIONS = {
    "drop-in": same_gradients,
    "new-gradients": new_gradients,
    "drop-in-8bit": eight_bits,
    "first-step": first_step,
    "backward": backward,
    "row-edit": row_edit,
    "lazy-memory": lazy_memory,
    "features": features,
}
