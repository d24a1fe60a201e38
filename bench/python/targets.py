"""The speeds that the CUDA backend aims for on an H100 or an H200."""

from collections.abc import Mapping
from dataclasses import dataclass

from turns import Timing

LIBOPTIM, IN_GRAPH, DROP_IN = "liboptim", "liboptim graph", "liboptim.torch"
COPY, TORCH = "copy", "torch fused"


@dataclass(frozen=True)
class Verdict:
    claim: str
    measured: float | None = None
    is_met: bool | None = None  # None if a contender did not run


@dataclass(frozen=True)
class Target:
    race: str
    rival: str
    least_speed: float

    def verdict(self, timings: Mapping[str, Timing]) -> Verdict:
        claim = f"{self.race}: at least {self.least_speed:g} x {self.rival}"
        if not {LIBOPTIM, self.rival} <= timings.keys():
            return Verdict(claim)
        speed = timings[LIBOPTIM].speed_against(timings[self.rival])
        return Verdict(claim, speed, speed >= self.least_speed)


@dataclass(frozen=True)
class Deadline:
    race: str
    contender: str
    most_microseconds: float

    def verdict(self, timings: Mapping[str, Timing]) -> Verdict:
        claim = f"{self.race}: {self.contender} within {self.most_microseconds:g} us"
        if self.contender not in timings:
            return Verdict(claim)
        microseconds = 1e6 * timings[self.contender].median
        return Verdict(claim, microseconds, microseconds <= self.most_microseconds)


EIGHT_BIT = ["bf16 split8, 8bit moments", "bf16 stochastic, 8bit moments"]
SHARES_OF_A_COPY = {
    "f32, f32 moments": 0.92,
    "bf16 split16, f32 moments": 0.92,
    "bf16 stochastic, bf16 moments": 0.85,
    **dict.fromkeys(EIGHT_BIT, 0.80),
    "norm of f32": 0.85,
    "norm of bf16": 0.85,
}


def targets_for_large(workload: str) -> list[Target]:
    return [
        *(Target(f"{workload}, {case}", COPY, share) for case, share in SHARES_OF_A_COPY.items()),
        Target(f"{workload}, f32, f32 moments", TORCH, 1),
        *(Target(f"{workload}, {case}", TORCH, 2) for case in EIGHT_BIT),
        *(
            Target(f"{workload}, {case}, with {peer}", peer, 1)
            for case in EIGHT_BIT
            for peer in ("FlashOptim", "bitsandbytes")
        ),
    ]


H100_TARGETS: list[Target | Deadline] = [
    *targets_for_large("gpt2"),
    *targets_for_large("llama-1b"),
    Target("2000x512, f32, f32 moments", TORCH, 5),
    *(
        Deadline(f"{workload}, f32, f32 moments", contender, microseconds)
        for workload, microseconds in [("mlp", 8), ("2000x512", 15)]
        for contender in (LIBOPTIM, IN_GRAPH)
    ),
]
