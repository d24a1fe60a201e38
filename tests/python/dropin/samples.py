"""The runs behind tests/data/dropin, which every later release must load.

Running this saves a new file there, at the path given, of all runs or of those named after it.
A committed one is never written again.
"""

import sys

import torch
from torch.nn import Parameter

import liboptim.torch as ours

STEPS, LIMIT = 3, 1e6

# The class, the weights' dtype, and the keywords that PyTorch's class has and lacks.
RUNS = {
    "f32": ("Adam", torch.float32, {"weight_decay": 0.1, "amsgrad": True}, {"lazy": False}),
    "f16": ("AdamW", torch.float16, {}, {}),
    "split16": ("AdamW", torch.bfloat16, {}, {"moments": "bf16", "max_grad_norm": LIMIT}),
    "split8": ("AdamW", torch.bfloat16, {}, {"master": "split8"}),
    "8bit": ("AdamW", torch.float32, {}, {"moments": "8bit"}),
    "8bit amsgrad": ("AdamW", torch.float32, {"amsgrad": True}, {"moments": "8bit"}),
    "8bit slow": ("AdamW", torch.float32, {"betas": (0.99, 0.999)}, {"moments": "8bit"}),
    "8bit lazy": ("SparseAdam", torch.float32, {}, {"moments": "8bit"}),
    "4bit": ("AdamW", torch.float32, {}, {"moments": "4bit"}),
    "4bit, bf16": ("AdamW", torch.float32, {"amsgrad": True}, {"moments": ("4bit", "bf16")}),
    "sparse": ("SparseAdam", torch.float64, {}, {}),
    "ema": ("AdamW", torch.bfloat16, {}, {"master": "f32_stochastic", "ema": 0.5}),
    "lazy ema": ("SparseAdam", torch.float32, {}, {"ema": 0.5, "max_norm_ratio": 100.0}),
}
# These are held to a share of each tensor's norm, since a rounding follows the neighbours.
CODED_TOGETHER = {
    "8bit amsgrad": 0.1,
    "8bit slow": 0.1,
    "8bit lazy": 0.1,
    "4bit": 0.3,
    "4bit, bf16": 0.2,
}


def pattern(shape, offset):
    """Exact in every dtype, and the same with any PyTorch, as random numbers might not be."""
    index = torch.arange(shape.numel()).view(shape)
    return ((index * 7 + offset) % 13 + 8) / 16 * (1 - index % 3 % 2 * 2)


def start(run, module=ours):
    """PyTorch's optimizer gets f32 weights for 16-bit ones, as a master would be."""
    name, dtype, shared, extra = RUNS[run]
    shape = torch.Size((128, 32) if "moments" in extra else (3, 5))
    if module is not ours:
        dtype, extra = torch.promote_types(dtype, torch.float32), {}
    transposed = Parameter(pattern(shape, 0).to(dtype).t())
    return getattr(module, name)([transposed], lr=0.01, **shared, **extra)


def advance(optimizer, steps):
    (param,) = optimizer.param_groups[0]["params"]
    for step in steps:
        grad = pattern(param.shape, step).to(param.dtype)
        param.grad = grad.to_sparse(1) if isinstance(optimizer, torch.optim.SparseAdam) else grad
        optimizer.step()
    optimizer.zero_grad()
    return optimizer


if __name__ == "__main__":
    optimizers = {run: advance(start(run), range(STEPS)) for run in sys.argv[2:] or RUNS}
    state_dicts = {run: optimizer.state_dict() for run, optimizer in optimizers.items()}
    with open(sys.argv[1], "xb") as file:
        torch.save({"pickles": optimizers, "state_dicts": state_dicts}, file)
