"""Run tasks on a Dask cluster, whose scheduler places them and repeats those that are lost."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import uuid4

from commoncurve.errors import CommonCurveError, CommonCurveWarning
from commoncurve.run.carriers.carrier import Results, Runner
from commoncurve.run.carriers.pool import awaited
from commoncurve.run.carriers.progress import Meter
from commoncurve.run.carriers.tasks import Holding, Task, perform, unwatched

CONNECT_SECONDS = 10


@contextmanager
def connect(address: str, timeout: float = CONNECT_SECONDS) -> Iterator[Any]:
    """Yield a client of the scheduler at an address such as `tcp://10.0.0.5:8786`."""
    try:
        from distributed import Client
    except ImportError:
        raise CommonCurveError(
            "A cluster needs the dask extra: pip install 'commoncurve[dask]'."
        ) from None
    if not address.strip():
        raise CommonCurveError("The scheduler's address is empty.")
    try:
        client = Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise CommonCurveError(
            f"Cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}. "
            "Give the address that `dask scheduler` prints, as in tcp://HOST:8786."
        ) from error
    with client:
        yield client


class ClusterRunner(Runner):
    """Sends each pass as one graph. Rows that workers keep are released when the fit ends."""

    def __init__(self, client: Any) -> None:
        if client.asynchronous or client.status != "running":
            raise CommonCurveError("executor must be a Dask Client that is open and synchronous.")
        self._client = client
        self._held: dict[Holding, Any] = {}
        if not client.nthreads():
            message = "The Dask cluster has no workers. The fit will wait for one."
            warnings.warn(message, CommonCurveWarning, stacklevel=2)

    def lanes(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def keepers(self) -> int:
        return max(1, len(self._client.nthreads()))

    def run(self, tasks: Iterable[Task], count: int, bounded: bool, meter: Meter) -> Results:
        from distributed import KilledWorker

        waiting = deque(tasks)
        kept = [task.holding for task in waiting if task.holding.keep]
        if new := [holding for holding in kept if holding not in self._held]:
            loads = [_on_rows("read", _keep, holding) for holding in new]
            self._held.update(zip(new, self._client.compute(loads), strict=True))
        futures = deque(self._client.compute([self._summary(task) for task in waiting]))
        try:
            while futures:
                answers = awaited(futures[0])
                futures.popleft().release()
                yield waiting.popleft(), answers
        except KilledWorker as error:
            raise CommonCurveError(
                f"Several Dask workers died while working on {waiting[0].subject}, so the fit "
                "stopped. They may be short of memory."
            ) from error
        except CancelledError as error:
            raise CommonCurveError(f"The Dask cluster dropped the fit's tasks: {error}") from error
        finally:
            for future in futures:  # The scheduler cancels what nobody waits for.
                future.release()

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].release()

    def _summary(self, task: Task) -> Any:
        work = partial(perform, task.request, task.starts)
        if task.holding.keep:
            return _delayed("summarise", work, self._held[task.holding])
        return _on_rows("summarise", work, task.holding)


def _delayed(name: str, work: Callable[..., Any], *inputs: Any) -> Any:
    """Make a Dask task. What is bound to `work` is neither hashed nor searched for tasks."""
    from dask import delayed

    call = delayed(work, name=name, pure=False, traverse=False)
    return call(*inputs, dask_key_name=f"commoncurve-{name}-{uuid4().hex}")


def _on_rows(name: str, work: Callable[[Holding], Any], holding: Holding) -> Any:
    """Make a task that depends on any partitions of a Dask DataFrame in the holding."""
    frames = {i: part.delayed for i, part in enumerate(holding.parts) if part.delayed is not None}
    bare = holding.with_parts(part.detached() for part in holding.parts)
    return _delayed(name, partial(_with_frames, work, bare, list(frames)), *frames.values())


def _with_frames(
    work: Callable[[Holding], Any], holding: Holding, places: list[int], *frames: Any
) -> Any:
    bound = dict(zip(places, frames, strict=True))
    parts = (part.bound(bound[i]) if i in bound else part for i, part in enumerate(holding.parts))
    return work(holding.with_parts(parts))


def _keep(holding: Holding) -> Holding:
    holding.load(unwatched)
    return holding
