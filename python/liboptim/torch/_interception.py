"""For what PyTorch offers no hook: calls of its functions that the package must hear of."""

import functools
from collections.abc import Callable
from typing import Any


def intercept(owner: object, name: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Calls go to `wrapper`, with the function before their arguments. It gives what undoes it."""
    original, function = vars(owner)[name], getattr(owner, name)

    @functools.wraps(function)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(function, *arguments, **keywords)

    setattr(owner, name, staticmethod(wrapped) if isinstance(original, staticmethod) else wrapped)
    return functools.partial(setattr, owner, name, original)
