"""The peak of memory over whole training steps: weights, gradients and state together.

A sequence is so short that activations hardly count. Each way runs in a process of its own.

The 1B Llama's output layer is its embedding. Autograd sums the two gradients in a third tensor,
whatever the optimizer, so the lookup's is left out of all rows but two.
"""

import multiprocessing
import os
import re
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

from liboptim.torch import AdamW
from llama import SIZES, Llama, Size, random_llama
from targets import TARGET_MISSED

STEPS, TOKENS = 2, 2
COMPACT = {"moments": "8bit", "master": "stochastic"}
HELD = COMPACT | {"gradients": "8bit"}


class Way(NamedTuple):
    name: str
    rough_bytes: int  # a parameter, to tell whether it fits
    keywords: dict[str, Any] | None = None  # None for PyTorch's optimizer
    dtype: torch.dtype = torch.bfloat16
    passes: int = 1  # several are followed by clip_grad_norm_
    in_backward: bool = False
    sums_tied: bool = False
    most_bytes: float | None = None  # the target for the 1B Llama, apart from the largest gradient


WAYS = [
    Way("PyTorch fused, f32", 18, dtype=torch.float32),
    Way("PyTorch fused, bf16", 9),
    Way("liboptim, bf16 with the defaults", 15, {}),
    Way("8-bit moments, stochastic rounding", 7, COMPACT),
    Way("4 passes, held in 8 bits", 7, HELD, passes=4, most_bytes=5.3),
    Way("4 passes, held, 4-bit moments", 6, HELD | {"moments": "4bit"}, passes=4, most_bytes=4.3),
    Way("4 passes, held, both tied gradients", 7, HELD, passes=4, sums_tied=True),
    Way("4 passes, held, offloaded", 4, HELD | {"offload": True}, passes=4, most_bytes=2.2),
    Way("in backward", 6, COMPACT, in_backward=True, most_bytes=4.3),
    Way("in backward, with both tied gradients", 6, COMPACT, in_backward=True, sums_tied=True),
    Way("in backward, offloaded", 4, COMPACT | {"offload": True}, in_backward=True, most_bytes=2.2),
]


def kilobytes_in(file: str, field: str) -> int:
    found = re.search(rf"^{field}:\s+(\d+) kB", Path(file).read_text(), re.MULTILINE)
    assert found
    return int(found[1])


def bytes_in_use(device: str, peak: bool) -> int:
    """On a GPU: what PyTorch's tensors take, and all that is outside its allocator."""
    if device == "cpu":
        return 1024 * kilobytes_in("/proc/self/status", "VmHWM" if peak else "VmRSS")
    free, total = torch.cuda.mem_get_info()
    tensors = torch.cuda.max_memory_allocated() if peak else torch.cuda.memory_allocated()
    return int(tensors + total - free - torch.cuda.memory_reserved())


def train(way: Way, size: Size, device: str) -> None:
    model = random_llama(size, way.dtype, device)
    if size.ties_output and not way.sums_tied:
        model.embedding.register_forward_hook(lambda _, __, rows: rows.detach())
    if way.keywords is None:
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    else:
        optimizer = AdamW(model.parameters(), **way.keywords)
    if way.in_backward:
        optimizer.step_in_backward()
    for _ in range(STEPS):
        for _ in range(way.passes):
            model(torch.randint(size.vocabulary, (1, TOKENS + 1), device=device)).backward()
        if way.passes > 1:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def peak_of(way: Way, size: Size, device: str) -> int:
    train(way, SIZES["tiny"], device)  # code and threads are no part of it
    before = bytes_in_use(device, peak=False)
    train(way, size, device)
    return bytes_in_use(device, peak=True) - before


def room_on(device: str) -> int:
    if device == "cpu":
        return 1024 * kilobytes_in("/proc/meminfo", "MemAvailable")
    return int(torch.cuda.mem_get_info()[0])


def main(options: Namespace) -> int:
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    size, status = SIZES[options.size], 0
    with torch.device("meta"):
        counts = [param.numel() for param in Llama(size).parameters()]
    name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(f"Whole steps on {name}, with {sum(counts):,} parameters")
    # Or the C library would keep freed gradients of up to 32 MB, in case they are wanted again.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "131072"
    for way in (way for way in WAYS if options.only in way.name):
        if device == "cpu" and "offload" in (way.keywords or {}):
            continue
        if way.rough_bytes * sum(counts) > room_on(device):
            print(f"left out, for want of memory: {way.name}")
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = process.submit(peak_of, way, size, device).result()
        rest = (peak - max(counts) * way.dtype.itemsize) / sum(counts)
        figures = f"{peak / 1e9:6.2f} GB, {peak / sum(counts):5.2f} bytes a parameter"
        print(f"{way.name:<38}{figures}, {rest:5.2f} without the largest gradient", flush=True)
        if way.most_bytes and options.size == "1b":
            verdict = "met" if rest <= way.most_bytes else "missed"
            print(f"target: {way.name}: at most {way.most_bytes} bytes: {verdict}")
            status = status if verdict == "met" else TARGET_MISSED
    return status
