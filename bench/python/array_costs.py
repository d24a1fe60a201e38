"""The section of cpu.py that times liboptim.AdamW beside the same step from C."""

import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import torch

import liboptim
from comparison import Comparison
from inputs import draw_model
from targets import LIBOPTIM
from timing import Work, repeated_sampler, time_rounds
from with_torch import FromC
from workloads import F32, WEIGHT_DECAY, tensor_sizes

WORKLOADS = ["1x16", "mlp", "2000x512"]
MOST_FOR_A_STEP, MOST_FOR_A_TENSOR = 2e-6, 0.5e-6  # seconds, over the step from C
SAMPLE_SECONDS = 0.008  # several of the longest step, or that alone would start with cold caches


def cpu_clock(work: Work, repeats: int) -> float:
    """What Python adds is all on one thread, and too small to see beside other programs' noise."""
    start = time.thread_time()
    for _ in range(repeats):
        work()
    return time.thread_time() - start


def any_array(options: Namespace) -> Iterator[Comparison]:
    for workload in WORKLOADS:
        source = draw_model(F32, tensor_sizes(workload))
        in_c = FromC(source.copy(F32, share_grads=True))
        in_c.optimizer.set_threads(1)
        in_c.step()
        steps: dict[str, Work] = {LIBOPTIM: in_c.optimizer.step}
        for name, convert in {"NumPy": torch.Tensor.numpy, "PyTorch": torch.Tensor.detach}.items():
            weights = source.copy(F32, share_grads=True).weights
            optimizer = liboptim.AdamW(map(convert, weights), weight_decay=WEIGHT_DECAY, threads=1)
            step = partial(optimizer.step, [*map(convert, source.grads)])
            step()
            if not all(map(torch.equal, weights, in_c.model.weights)):
                raise SystemExit(f"The step over {name} differs from the step from C")
            steps[f"liboptim.AdamW over {name}"] = step
        samplers = {x: repeated_sampler(steps[x], SAMPLE_SECONDS, cpu_clock) for x in steps}
        timings = time_rounds(samplers, 10 * options.rounds)
        allowed = MOST_FOR_A_STEP + MOST_FOR_A_TENSOR * len(source.weights)
        at_most = dict.fromkeys([*steps][1:], 1 + allowed / timings[LIBOPTIM].median)
        name, column = f"any array, {workload}", ("us_per_step", 1e6)
        yield Comparison(name, timings, [LIBOPTIM], at_most=at_most, column=column)
