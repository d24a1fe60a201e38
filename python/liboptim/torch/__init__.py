"""Replacements for the Adam, AdamW and SparseAdam of torch.optim."""

from liboptim.torch._optimizers import Adam, AdamW, SparseAdam
from liboptim.torch._patching import patch, unpatch
from liboptim.torch._recording import record
from liboptim.torch._schedule import warmup_schedule

__all__ = ["Adam", "AdamW", "SparseAdam", "patch", "record", "unpatch", "warmup_schedule"]

# A pickle names its class's module, and must outlast the private ones.
Adam.__module__ = AdamW.__module__ = SparseAdam.__module__ = __name__
