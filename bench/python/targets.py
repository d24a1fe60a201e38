"""The speeds that the CUDA backend aims for on an H100."""

from collections.abc import Mapping
from dataclasses import dataclass

from turns import Timing

LIBOPTIM, IN_GRAPH, COPY, TORCH = "liboptim", "liboptim graph", "copy", "torch fused"


@dataclass(frozen=True)
class Target:
    workload: str
    rival: str
    least_speed: float

    def speed(self, timings: Mapping[str, Timing]) -> float:
        return timings[LIBOPTIM].speed_against(timings[self.rival])

    def is_met(self, timings: Mapping[str, Timing]) -> bool:
        return self.speed(timings) >= self.least_speed


H100_TARGETS = [Target("gpt2", COPY, 0.95), Target("gpt2", TORCH, 1), Target("2000x512", TORCH, 5)]
