"""Workers of a process pool that stay with one fit, so that each keeps its rows between passes.

A pool gives a task to any worker. So each is sent one long task, `serve`, which takes the fit's
own tasks through a socket. The rows go when that closes.
"""

import pickle
import socket
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from io import BufferedRWPair

from commoncurve.engine.messages.stacks import Message
from commoncurve.run.carriers.tasks import Holding, Task, perform

Job = tuple[Task, Future[list[Message]]]


def serve(link: socket.socket) -> None:
    """Answer tasks until the fit ends. Rows that were sent before come as their key alone."""
    kept: dict[int, Holding] = {}
    link.setblocking(True)  # Either process may have called `socket.setdefaulttimeout`.
    with link, suppress(EOFError, OSError, pickle.UnpicklingError), link.makefile("rwb") as stream:
        _send(stream, "ready")
        while True:
            request, starts, key, holding = pickle.load(stream)
            holding = holding or kept[key]
            if holding.keep:
                kept[key] = holding
            try:
                answer: object = perform(request, starts, holding)
            except Exception as error:
                answer = error
            _send(stream, answer)
            del holding, answer


def _send(stream: BufferedRWPair, value: object) -> None:
    pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


class Residents:
    """`start` submits a call to the pool, and `portable` readies rows to be sent.

    A worker takes tasks only once it has begun, so a pool that is partly busy still serves.
    """

    def __init__(
        self, start: Callable[..., Future], count: int, portable: Callable[[Holding], Holding]
    ) -> None:
        self._portable, self._changed = portable, threading.Condition()
        self._jobs = deque[Job]()
        self._homes: dict[Holding, socket.socket] = {}
        self._links: list[socket.socket] = []
        self._fault: BaseException | None = None
        try:
            for _ in range(count):
                self._add(start)
        except BaseException:
            self.close()
            raise

    def submit(self, task: Task) -> Future[list[Message]]:
        future: Future[list[Message]] = Future()
        with self._changed:
            self._jobs.append((task, future))
            self._changed.notify_all()
            if self._fault is not None:
                self._stop(self._fault)
        return future

    def close(self) -> None:
        self._stop(BrokenExecutor("The fit has ended."))

    def _add(self, start: Callable[..., Future]) -> None:
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        self._links.append(ours)

        def ended(served: Future) -> None:
            theirs.close()
            fault = None if served.cancelled() else served.exception()
            self._stop(fault or BrokenExecutor("A worker left the fit."))

        start(serve, theirs).add_done_callback(ended)
        threading.Thread(target=self._feed, args=(ours,), daemon=True).start()

    def _stop(self, fault: BaseException) -> None:
        """Fail the waiting tasks. Closing the links would not do, since forks hold copies."""
        with self._changed:
            self._fault = self._fault or fault
            while self._jobs:
                if (future := self._jobs.popleft()[1]).set_running_or_notify_cancel():
                    future.set_exception(self._fault)
            for link in self._links:
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)
            self._changed.notify_all()

    def _next(self, link: socket.socket) -> tuple[Job, bool] | None:
        """The first task whose rows no other worker has, and whether this one has them."""
        with self._changed:
            while self._fault is None:
                for place, job in enumerate(self._jobs):
                    if (home := self._homes.get(holding := job[0].holding)) in (None, link):
                        del self._jobs[place]
                        if not job[1].set_running_or_notify_cancel():
                            break
                        self._homes.update({holding: link} if holding.keep else {})
                        return job, home is link
                else:
                    self._changed.wait()
        return None

    def _feed(self, link: socket.socket) -> None:
        with link, suppress(EOFError, OSError), link.makefile("rwb") as stream:
            pickle.load(stream)
            while found := self._next(link):
                (task, future), there = found
                try:
                    future.set_result(self._answer(stream, task, there))
                except BaseException as error:
                    future.set_exception(error)

    def _answer(self, stream: BufferedRWPair, task: Task, there: bool) -> list[Message]:
        holding = None if there else self._portable(task.holding)
        try:
            _send(stream, (task.request, task.starts, id(task.holding), holding))
            answer = pickle.load(stream)
        except (EOFError, OSError, pickle.UnpicklingError):
            with self._changed:  # The pool is about to say why.
                self._changed.wait_for(lambda: self._fault)
            answer = self._fault
        if isinstance(answer, BaseException):
            raise answer
        return list(answer)
