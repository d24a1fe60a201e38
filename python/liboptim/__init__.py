"""Adam and AdamW from a C library. `liboptim.torch` has the optimizers for PyTorch."""

__all__ = ["OptimError"]


class OptimError(RuntimeError):
    """The C library refused or failed a call. The message has its status and the cause."""
