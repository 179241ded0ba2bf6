"""Run tasks on a `concurrent.futures.Executor`."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from functools import partial
from typing import Any

from commoncurve.engine.messages.stacks import Message
from commoncurve.errors import CommonCurveError, CommonCurveWarning
from commoncurve.run.carriers.carrier import Results, Runner
from commoncurve.run.carriers.progress import Meter
from commoncurve.run.carriers.residents import Residents
from commoncurve.run.carriers.tasks import Holding, Task, perform

MAX_REPLACEMENTS = 2


def awaited(future: Any) -> Any:
    """The result of an executor's or Dask's future, in a way that Ctrl-C can interrupt.

    An endless wait sleeps through the signal on Windows, and wherever Polars has been imported.
    Inside Dask's `result`, the signal would leave a coroutine to log its traceback.
    """
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    while not (future.done() or done.wait(0.1)):
        pass
    return future.result()


def in_order(
    submit: Callable[[Task], Future[list[Message]]],
    tasks: Iterable[Task],
    ahead: int,
    recover: Callable[[BrokenExecutor], None] | None = None,
) -> Results:
    """Yield results in order, with at most `ahead` more tasks submitted.

    If the executor breaks and `recover` returns, every task not yet yielded is submitted again.
    """
    source, waiting = iter(tasks), deque[Task]()
    futures: deque[Future[list[Message]]] = deque()
    try:
        while True:
            while len(waiting) <= ahead and (task := next(source, None)) is not None:
                waiting.append(task)
            if not waiting:
                return
            try:
                while len(futures) < len(waiting):
                    futures.append(submit(waiting[len(futures)]))
                answers = awaited(futures[0])
            except BrokenExecutor as error:
                if recover is None:
                    raise
                futures.clear()
                recover(error)
                continue
            futures.popleft()
            yield waiting.popleft(), answers
    finally:
        for future in futures:
            future.cancel()


class PoolRunner(Runner):
    """For an executor whose workers may be other processes. Only a process pool's keep rows."""

    def __init__(self, executor: Executor, lanes: int) -> None:
        self._executor, self._lanes = executor, lanes
        self._replacements = self._submitted = 0
        self._residents: Residents | None = None

    def lanes(self) -> int:
        return self._lanes

    def keepers(self) -> int:
        return self._lanes if isinstance(self._executor, ProcessPoolExecutor) else 0

    def run(self, tasks: Iterable[Task], count: int, bounded: bool, meter: Meter) -> Results:
        return in_order(self._submit, tasks, 2 * self._lanes if bounded else count, self._replace)

    def close(self) -> None:
        if self._residents is not None:
            self._residents.close()
            self._residents = None
        if self._replacements:
            self._executor.shutdown(wait=False, cancel_futures=True)

    def _submit(self, task: Task) -> Future[list[Message]]:
        start = partial(submitted, self._executor)
        if self.keepers():
            self._residents = self._residents or Residents(start, self._lanes, _portable)
            future = self._residents.submit(task)
        else:
            (holding := _portable(task.holding)).keep = False
            future = start(perform, task.request, task.starts, holding)
        self._submitted += 1
        return future

    def _replace(self, error: BrokenExecutor) -> None:
        """One death breaks a whole process pool, so finish the fit on another like it."""
        pool: Any = self._executor
        if not self._submitted:
            raise CommonCurveError("executor is broken by an earlier fault. Start a new one.")
        if not isinstance(pool, ProcessPoolExecutor) or self._replacements == MAX_REPLACEMENTS:
            raise CommonCurveError(
                "The executor's workers died, so the fit stopped. They may be short of memory, or "
                "a script may have started them outside `if __name__ == '__main__':`."
            ) from error
        warnings.warn(
            "A worker died and broke the process pool. This fit goes on with a pool of its own; "
            "start a new one for the next.",
            CommonCurveWarning,
            stacklevel=2,
        )
        self.close()
        settings = ("_max_workers", "_mp_context", "_initializer", "_initargs")
        self._executor = ProcessPoolExecutor(*(getattr(pool, name) for name in settings))
        self._replacements += 1


def _portable(holding: Holding) -> Holding:
    """A Dask partition is computed here, since its graph holds all the others too."""
    return holding.with_parts(
        part if part.delayed is None else part.bound(part.delayed.compute())
        for part in holding.parts
    )


def submitted(executor: Executor, *call: Any) -> Future[list[Message]]:
    try:
        return executor.submit(*call)
    except BrokenExecutor:
        raise
    except RuntimeError as error:
        raise CommonCurveError(f"executor takes no tasks: {error}") from error
