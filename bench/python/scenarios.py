"""What `make bench-peers` times, and against whom."""

from collections.abc import Iterator, Sequence

from targets import DROP_IN
from workloads import F32, SPARSE, STANDARD, Case

FROM_C, TORCH_DEFAULT, TORCH_FUSED = "liboptim from C", "PyTorch default", "PyTorch fused"
DEEPSPEED, PADDLE_FUSED = "DeepSpeed CPUAdam", "Paddle fused_adam"
BITSANDBYTES, TORCHAO = EIGHT_BIT_PEERS = "bitsandbytes AdamW8bit", "torchao AdamW8bit"
PADDLE, FOR_PADDLE = "Paddle AdamW", "liboptim.paddle"
ROW_PATTERNS = ["uniform", "Zipf"]

# Its package as pip names it, what makes it from a Model of the same module, and that maker's
# other argument. DeepSpeed compiles itself on first use, with -O3 -march=native and intrinsics.
MAKERS = {
    FROM_C: ("liboptim", "with_torch:FromC"),
    DROP_IN: ("liboptim", "with_torch:drop_in"),
    TORCH_DEFAULT: ("torch", "with_torch:TorchOptimizer"),
    TORCH_FUSED: ("torch", "with_torch:pytorch_best"),
    "PyTorch SparseAdam": ("torch", "with_torch:pytorch_best"),
    DEEPSPEED: ("deepspeed", "with_torch:TorchOptimizer", "deepspeed.ops.adam:DeepSpeedCPUAdam"),
    FOR_PADDLE: ("paddlepaddle", "with_paddle:DropIn"),
    PADDLE: ("paddlepaddle", "with_paddle:PaddleOptimizer"),
    PADDLE_FUSED: ("paddlepaddle", "with_paddle:FusedOperator"),
    "Paddle lazy Adam": ("paddlepaddle", "with_paddle:LazyAdam"),
    BITSANDBYTES: ("bitsandbytes", "with_torch:Bitsandbytes", "bitsandbytes.optim:AdamW8bit"),
    TORCHAO: ("torchao", "with_torch:TorchOptimizer", "torchao.optim:AdamW8bit"),
}
OURS = [FROM_C, DROP_IN]
ALL_OURS = [*OURS, FOR_PADDLE]  # the last runs like a peer, since it needs Paddle's process
F32_PEERS = [TORCH_DEFAULT, TORCH_FUSED, DEEPSPEED, FOR_PADDLE, PADDLE, PADDLE_FUSED]
PACKAGES = list(dict.fromkeys(MAKERS[name][0] for name in MAKERS if name not in OURS))

# The case, its peers and its usual workloads.
# 8 bits have fewer workloads, since torchao compiles for seconds on each size of tensor and nobody
# keeps 8-bit moments for those of 2000x512.
SCENARIOS = {
    "f32": (F32, F32_PEERS, STANDARD),
    "f32-amsgrad": (Case(amsgrad=True), F32_PEERS, STANDARD),
    "8bit": (Case(moments="8bit"), EIGHT_BIT_PEERS, ["gpt2", "mlp"]),
    "8bit-amsgrad": (Case(moments="8bit", amsgrad=True), EIGHT_BIT_PEERS, ["mlp"]),
    "sparse": (SPARSE, ["PyTorch SparseAdam", "Paddle lazy Adam"], ROW_PATTERNS),
}


def plan_runs(
    names: Sequence[str], workloads: Sequence[str] | None, packages: Sequence[str]
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each scenario that has something to run, with its workloads and peers. Any dense workload
    suits a dense scenario, even if it is not among the usual ones."""
    for name in names:
        case, all_peers, usual = SCENARIOS[name]
        suitable = [x for x in workloads or usual if (x in ROW_PATTERNS) == case.sparse]
        peers = [peer for peer in all_peers if MAKERS[peer][0] in packages]
        if suitable and peers:
            yield name, suitable, peers
