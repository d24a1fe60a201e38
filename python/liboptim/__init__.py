"""Adam and AdamW from a C library, for any arrays that speak DLPack.

`liboptim.torch` and `liboptim.paddle` have the optimizers for those frameworks.
"""

from liboptim._arrays import Adam, AdamW, Loaded, Report, Rows
from liboptim._C import VERSION

__all__ = ["Adam", "AdamW", "Loaded", "OptimError", "Report", "Rows", "__version__"]
__version__ = VERSION


class OptimError(RuntimeError):
    """The C library refused or failed a call. The message has its status and the cause."""


# A pickle names its class's module, and must outlast the private ones.
Adam.__module__ = AdamW.__module__ = __name__
Loaded.__module__ = Report.__module__ = Rows.__module__ = __name__
