"""The progress bar."""

import sys
import threading
import time
from typing import Any

from commoncurve.errors import CommonCurveError

# Fits that end sooner than this never draw a bar by default, nor import Rich.
QUIET_SECONDS = 0.3
# Fits that run at the same time would draw over each other.
_SCREEN = threading.Lock()


def is_watched() -> bool:
    """Whether standard error is a terminal, or this is a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Meter:
    """Follows the passes of one fit, and draws once `delay` seconds are over, or never."""

    def __init__(self, delay: float | None = None, unit: str = "rows") -> None:
        self._unit = unit
        self._from = None if delay is None else time.monotonic() + delay
        self._lock = threading.Lock()
        self._bar: Any = None
        self._passes = self._read = self._finished = 0
        self._share = 0.0
        self._total: int | None = None

    @classmethod
    def asked(cls, progress: bool | None, local: bool = True, unit: str = "rows") -> "Meter":
        """That of the argument `progress`. Work that is not `local` is never brief."""
        if progress not in (None, True, False):
            raise CommonCurveError(f"progress must be True, False or None, not {progress!r}.")
        if progress is None:
            return cls(QUIET_SECONDS * local if is_watched() else None, unit)
        return cls(0 if progress else None, unit)

    def begin(self, rows: int | None) -> None:
        """Start a pass. The first does not know how many rows there are."""
        self._passes += 1
        self._total, self._read, self._finished, self._share = rows, 0, 0, 0.0
        self.read(0)

    def read(self, rows: int) -> None:
        """Count rows that a task in this process has read."""
        with self._lock:
            self._read += rows
            self._draw()

    def finished(self, share: float, rows: int) -> None:
        """Count a finished task, which was this share of the pass."""
        with self._lock:
            self._share += share
            self._finished += rows
            self._draw()

    def close(self) -> None:
        with self._lock:
            bar, self._bar, self._from = self._bar, None, None
        if bar is not None:
            try:
                bar.stop()
            finally:
                _SCREEN.release()

    def _draw(self) -> None:
        if self._from is None or time.monotonic() < self._from:
            return
        rows = max(self._read, self._finished)
        share = max(self._share, rows / self._total if self._total else 0)
        state = {"description": f"Pass {self._passes}", "completed": min(share, 1), "rows": rows}
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], **state)
            return
        bar = _new_bar(self._unit)
        if not _SCREEN.acquire(blocking=False):
            self._from = None
            return
        self._bar = bar
        bar.add_task(total=1, **state)
        bar.start()


def _new_bar(unit: str) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    console = Console(stderr=True)
    return Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        "{task.fields[rows]:,} " + unit,
        console=console,
        transient=console.is_terminal or console.is_jupyter,
        redirect_stdout=False,
        redirect_stderr=False,
    )
