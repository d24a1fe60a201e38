"""The ways for liboptim to store a model: the same as in bench/formats.c."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    master: str  # what follows OPTIM_MASTER_
    moments: str = "FULL"  # what follows OPTIM_FORMAT_

    @property
    def is_exact(self) -> bool:
        """Whether it computes what f32 does."""
        return self.moments == "FULL" and self.master not in ("SPLIT8", "STOCHASTIC")


# With each, its target: a speed over PyTorch's fused f32 step, without AMSGrad.
COMPACT_FORMATS = {
    "bf16 split16, f32 moments": (Format("SPLIT16"), 1.05),
    "bf16 stochastic, bf16 moments": (Format("STOCHASTIC", "BF16"), 1.5),
    "bf16 split8, 8-bit moments": (Format("SPLIT8", "8BIT"), 1.2),
    "bf16 stochastic, 8-bit moments": (Format("STOCHASTIC", "8BIT"), 1.2),
}
