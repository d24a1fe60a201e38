"""The names of the implementations, and the targets for their times on a GPU."""

from collections.abc import Iterator, Mapping

from timing import Timing

LIBOPTIM, IN_GRAPH, DROP_IN = "liboptim", "liboptim graph", "liboptim.torch"
COPY, TORCH, SPARSE_ADAM = "copy", "torch fused", "torch SparseAdam"
LINK = "link, both ways"
TARGET_MISSED = 3  # an exit status

# What the CUDA backend aims for on an H100 or an H200: its least speed over each baseline,
# first on the large models.
EIGHT_BIT = ["bf16 split8, 8bit moments", "bf16 stochastic, 8bit moments"]
ON_LARGE: dict[str, dict[str, float]] = {
    "f32, f32 moments": {COPY: 0.93, TORCH: 1},
    "f32, f32 moments, EMA": {COPY: 0.95},
    "bf16 split16, f32 moments": {COPY: 0.92},
    "bf16 stochastic, bf16 moments": {COPY: 0.88},
    "bf16 split16, f32 moments, offloaded": {LINK: 0.85},
    "bf16 stochastic, 8bit moments, offloaded": {LINK: 0.85},
    "norm of f32": {COPY: 0.85},
    "norm of bf16": {COPY: 0.85},
    **{case: {COPY: 0.85} for case in EIGHT_BIT},
}
OF_DROP_IN: dict[str, dict[str, float]] = {
    **{case: {TORCH: 2.5} for case in EIGHT_BIT},
    **{f"{case}, with {x}": {x: 2} for case in EIGHT_BIT for x in ("FlashOptim", "bitsandbytes")},
}
LEAST_SPEEDS = {
    ours: {f"{x}, {y}": bars[y] for x in ("gpt2", "llama-1b") for y in bars}
    for ours, bars in ((LIBOPTIM, ON_LARGE), (DROP_IN, OF_DROP_IN))
}
LEAST_SPEEDS[LIBOPTIM]["2000x512, f32, f32 moments"] = {TORCH: 5}
MOST_MICROSECONDS = {"mlp, f32, f32 moments": 8, "2000x512, f32, f32 moments": 15}


def gpu_verdicts(name: str, timings: Mapping[str, Timing]) -> Iterator[tuple[str, float, bool]]:
    """The claim, the measurement and whether it is met, for each target whose sides both ran."""
    for ours, bars in LEAST_SPEEDS.items():
        for baseline, least in bars.get(name, {}).items():
            if baseline in timings:
                speed = timings[ours].speed_against(timings[baseline])
                yield f"{ours} at least {least:g} x {baseline}", speed, speed >= least
    for ours in (LIBOPTIM, IN_GRAPH):
        if name in MOST_MICROSECONDS and ours in timings:
            most, microseconds = MOST_MICROSECONDS[name], 1e6 * timings[ours].median
            yield f"{ours} within {most} us", microseconds, microseconds <= most
