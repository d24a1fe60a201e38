"""What differs between a race on the CPU and one on a GPU."""

from dataclasses import dataclass

import torch

from liboptim._native import Library
from turns import Stopwatch, Work, wall_clock


@dataclass(frozen=True)
class Device:
    kind: str  # as PyTorch names it
    description: str
    stopwatch: Stopwatch
    context: dict[str, int]  # the fields of optim_context_options that select it


def open_cpu() -> Device:
    threads = torch.get_num_threads()
    return Device("cpu", f"CPU, {threads} threads, wall clock", wall_clock, {"threads": threads})


def cuda_events(work: Work, repeats: int) -> float:
    """Time on the stream. It includes any gaps in which the GPU waits for the host."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    start.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def open_cuda(library: Library) -> Device:
    """All later work, PyTorch's too, goes to one stream. The default one cannot be captured."""
    if not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} finds no GPU")
    stream = torch.cuda.Stream()
    torch.cuda.set_stream(stream)
    context = {
        "backend": library.header.constants["OPTIM_BACKEND_CUDA"],
        "device": torch.cuda.current_device(),
        "stream": stream.cuda_stream,
    }
    return Device("cuda", f"{torch.cuda.get_device_name()}, CUDA events", cuda_events, context)
