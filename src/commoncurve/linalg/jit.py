"""The one way in which loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):
    """Numba's cache, which would otherwise stop a fit when it is cut short or the disk is full."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):  # Saving reads the index first, which may still be damaged.
            super().save_overload(*arguments)


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile on first use, releasing the GIL, and cache the code where a folder is writable."""

    def decorate(function: Function) -> Function:
        dispatcher = njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # Numba found nowhere to keep its cache.
            dispatcher._cache = _Cache(function)
        return cast(Function, dispatcher)

    return decorate


def kernel(function: Function) -> Function:
    """For a loop that makes no array. Without reference counts, it compiles in half the time."""
    options = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
    return compiled(_nrt=False, **options)(function)
