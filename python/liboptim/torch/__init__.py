"""Replacements for the Adam, AdamW and SparseAdam of torch.optim."""

from liboptim.native import OptimError
from liboptim.torch._optimizers import Adam, AdamW, SparseAdam
from liboptim.torch._patching import patch, unpatch

__all__ = ["Adam", "AdamW", "OptimError", "SparseAdam", "patch", "unpatch"]
