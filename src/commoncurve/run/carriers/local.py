"""Run tasks in this process, on threads."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from commoncurve.engine.messages.stacks import Message
from commoncurve.run.carriers.carrier import Results, Runner
from commoncurve.run.carriers.pool import in_order, submitted
from commoncurve.run.carriers.progress import Meter
from commoncurve.run.carriers.tasks import Task, perform


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ThreadRunner(Runner):
    """Uses the given pool or, for each pass with work for several threads, one of its own."""

    local = True

    def __init__(self, threads: int, pool: ThreadPoolExecutor | None = None) -> None:
        self._threads, self._pool = threads, pool
        self._stopped = threading.Event()

    def lanes(self) -> int:
        return self._threads

    def keepers(self) -> int:
        return 1

    def run(self, tasks: Iterable[Task], count: int, bounded: bool, meter: Meter) -> Results:
        if self._pool is None and min(self._threads, count) == 1:
            for task in tasks:
                yield task, perform(task.request, task.starts, task.holding, meter.read)
            return
        pool = self._pool or ThreadPoolExecutor(self._threads)
        self._stopped.clear()

        def watch(rows: int) -> None:
            if self._stopped.is_set():
                raise CancelledError
            meter.read(rows)

        def work(task: Task) -> list[Message]:
            if self._stopped.is_set():  # Ctrl-C may have come before its future could be cancelled.
                raise CancelledError
            return perform(task.request, task.starts, task.holding, watch)

        def submit(task: Task) -> Future[list[Message]]:
            return submitted(pool, work, task)

        finished = False
        try:
            yield from in_order(submit, tasks, 2 * self._threads if bounded else count)
            finished = True
        finally:
            if not finished:
                self._stopped.set()
            if self._pool is None:
                pool.shutdown(wait=finished)
