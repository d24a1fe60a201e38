"""Whether a GradScaler has skipped the step of an optimizer that is not fused.

It never calls such an optimizer then. The only sign is that it has asked, as it does before every
step, whether the optimizer has `_step_supports_amp_scaling`.
"""

import math

from torch import Tensor

from liboptim.torch import _wrappers


def has_skipped(questions: int, params: list[Tensor]) -> bool:
    """`questions` counts those since the last step, of which there has been one at least."""
    if questions > 1 or "LightningOptimizer" not in _wrappers.derived:
        return True
    # Lightning asks first, and then runs its hooks while sound gradients wait for the scaler.
    return not 0 < sum(float(p.grad.norm()) for p in params if p.grad is not None) < math.inf
