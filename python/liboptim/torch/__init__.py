"""Replacements for the Adam, AdamW and SparseAdam of torch.optim."""

from sys import modules as _modules

from liboptim.torch._bitsandbytes import Adam8bit, AdamW8bit, PagedAdamW8bit
from liboptim.torch._footprint import footprint
from liboptim.torch._optimizers import Adam, AdamW, SparseAdam
from liboptim.torch._patching import patch, unpatch
from liboptim.torch._record.recorder import record
from liboptim.torch._schedule import warmup_schedule
from liboptim.torch._step.plan import ClippingCounts

__all__ = ["Adam", "AdamW", "ClippingCounts", "SparseAdam"]
__all__ += ["Adam8bit", "AdamW8bit", "PagedAdamW8bit"]
__all__ += ["footprint", "patch", "record", "unpatch", "warmup_schedule"]

# A pickle names its class's module, and must outlast the private ones.
Adam.__module__ = AdamW.__module__ = SparseAdam.__module__ = ClippingCounts.__module__ = __name__
Adam8bit.__module__ = AdamW8bit.__module__ = PagedAdamW8bit.__module__ = __name__
_modules[f"{__name__}._plan"] = _modules[__name__]  # where those of 0.2.0 look for ClippingCounts
