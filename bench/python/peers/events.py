"""Who races whom, and on what."""

from dataclasses import dataclass

from workloads import STANDARD

FROM_C, DROP_IN = "liboptim from C", "liboptim.torch"
TORCH_DEFAULT, TORCH_FUSED = "PyTorch default", "PyTorch fused"
DEEPSPEED, PADDLE_FUSED = "DeepSpeed CPUAdam", "Paddle fused_adam"


@dataclass(frozen=True)
class Entrant:
    name: str
    package: str  # as pip names it
    module: str  # of this package; it has a class Model too
    maker: str  # in that module: makes a Contender from a Model and a Setup


OURS = (
    Entrant(FROM_C, "liboptim", "with_liboptim", "FromC"),
    Entrant(DROP_IN, "liboptim", "with_liboptim", "drop_in"),
)
FULL_PEERS = (
    Entrant(TORCH_DEFAULT, "torch", "with_torch", "default"),
    Entrant(TORCH_FUSED, "torch", "with_torch", "fused"),
    Entrant(DEEPSPEED, "deepspeed", "with_torch", "deepspeed"),
    Entrant("Paddle AdamW", "paddlepaddle", "with_paddle", "adamw"),
    Entrant(PADDLE_FUSED, "paddlepaddle", "with_paddle", "FusedOperator"),
)
EIGHT_BIT_PEERS = (
    Entrant("bitsandbytes AdamW8bit", "bitsandbytes", "with_torch", "Bitsandbytes"),
    Entrant("torchao AdamW8bit", "torchao", "with_torch", "torchao"),
)
SPARSE_PEERS = (
    Entrant("PyTorch SparseAdam", "torch", "with_torch", "sparse_adam"),
    Entrant("Paddle lazy Adam", "paddlepaddle", "with_paddle", "LazyAdam"),
)
PACKAGES = list(dict.fromkeys(peer.package for peer in FULL_PEERS + EIGHT_BIT_PEERS))

# The ways to draw a sparse gradient's rows, as sparse_races.py names them.
ROW_PATTERNS = ("uniform", "Zipf")


@dataclass(frozen=True)
class Event:
    name: str
    peers: tuple[Entrant, ...]
    workloads: tuple[str, ...]
    amsgrad: bool = False
    eight_bit: bool = False
    sparse: bool = False

    def pick_workloads(self, wanted: list[str] | None) -> list[str]:
        """Any dense workload suits a dense event, even if it is not among the usual ones."""
        if wanted is None:
            return list(self.workloads)
        return [name for name in wanted if (name in ROW_PATTERNS) == self.sparse]


# The 8-bit events have fewer workloads, since torchao compiles for seconds on each size of tensor
# and nobody keeps 8-bit moments for those of 2000x512.
EVENTS = {
    event.name: event
    for event in (
        Event("f32", FULL_PEERS, tuple(STANDARD)),
        Event("f32-amsgrad", FULL_PEERS, tuple(STANDARD), amsgrad=True),
        Event("8bit", EIGHT_BIT_PEERS, ("gpt2", "mlp"), eight_bit=True),
        Event("8bit-amsgrad", EIGHT_BIT_PEERS, ("mlp",), amsgrad=True, eight_bit=True),
        Event("sparse", SPARSE_PEERS, ROW_PATTERNS, sparse=True),
    )
}
