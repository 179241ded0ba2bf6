"""The one way in which loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile on first use, releasing the GIL, and cache the code where a folder is writable."""

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, njit(cache=True, nogil=True, **options)(function))
        except RuntimeError:  # Numba found nowhere to keep its cache.
            return cast(Function, njit(nogil=True, **options)(function))

    return decorate
