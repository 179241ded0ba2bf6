"""Hold BLAS to one thread while any fit or task runs, since the parts already fill the cores."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  SciPy's BLAS is its own, and can be limited only once loaded.
from threadpoolctl import ThreadpoolController


class _Limit:
    """The limit belongs to the process, so the last user to leave restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._users = self._modules = 0
        self._controller: Any = None
        self._first: Any = None

    def enter(self) -> None:
        with self.lock:
            # Finding the libraries takes milliseconds, and only an import brings a new one.
            if not self._users and self._modules != len(sys.modules):
                self._controller = ThreadpoolController().select(user_api="blas")
                self._modules = len(sys.modules)
            limiter = self._controller.limit(limits=1)  # Some libraries count by calling thread.
            if not self._users:
                self._first = limiter
            self._users += 1
            self._hand_over()

    def leave(self) -> None:
        with self.lock:
            self._users -= 1
            if not self._users:
                self._first.restore_original_limits()
                self._hand_over()

    def _hand_over(self) -> None:
        """threadpoolctl ignores other threads until the one that set a limit ends a `with`."""
        with self._controller.limit(limits=None):
            pass


_LIMIT, _THREAD = _Limit(), threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_LIMIT, "lock", threading.Lock()))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Safe to nest, and to enter from several threads at once."""
    if getattr(_THREAD, "inside", None) == os.getpid():
        yield
        return
    _LIMIT.enter()
    try:
        _THREAD.inside = os.getpid()
        yield
    finally:
        _THREAD.inside = None
        _LIMIT.leave()
