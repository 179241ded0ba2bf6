"""Answer requests in this process, on threads."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from commoncurve.data.chunk import Chunk, WholeSite
from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import Schema
from commoncurve.data.sources import Source
from commoncurve.data.whole import load_sites
from commoncurve.model.messages import ModelRequest, Survey
from commoncurve.model.stacks import Directory, Fold, Message, take
from commoncurve.sites.answer import answer_part, answer_site, finish, merge, needs_whole_sites

Task = TypeVar("Task")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalCarrier:
    """Call it with a request to get the reply of all the sites in a source."""

    def __init__(self, source: Source, schema: Schema, threads: int) -> None:
        self._source, self._schema, self._threads = source, schema, threads
        self._kept: dict[int, list[Chunk]] = {}
        self._rows: dict[int, dict[str, int]] = {}
        self._whole: dict[str, WholeSite] | None = None

    def __call__(self, request: Message) -> Message:
        fold = Fold(merge)
        answers = self._by_site(request) if needs_whole_sites(request) else self._by_part(request)
        for answer in answers:
            fold.push(answer)
        return finish(request, fold.result())

    def _by_part(self, request: Message) -> Iterator[Message]:
        def answer(task: tuple[int, Message, dict[str, int]]) -> Message:
            number, sliced, starts = task
            reply = answer_part(sliced, self._chunks(number), self._schema.sparse, starts)
            if isinstance(reply, Survey):
                self._rows[number] = dict(zip(reply.names, reply.counts.rows.tolist(), strict=True))
            return reply

        def tasks() -> Iterator[tuple[int, Message, dict[str, int]]]:
            directory, seen = Directory(request.names), Counter[str]()
            for number in range(len(self._source.parts)):
                if not request.names:
                    yield number, request, {}
                    continue
                rows = {name: count for name, count in self._rows[number].items() if count}
                if len(index := directory.known(rows)):
                    index.sort()
                    sliced = request if len(index) == len(request.names) else take(request, index)
                    yield number, sliced, {name: seen[name] for name in rows}
                seen.update(rows)

        return self._map(answer, tasks())

    def _by_site(self, request: Message) -> Iterator[Message]:
        assert isinstance(request, ModelRequest)
        if self._whole is None:
            self._whole = load_sites(self._source.parts, self._schema)
        whole, directory = self._whole, Directory(request.names)
        return self._map(
            lambda name: answer_site(take(request, directory.places([name])), whole[name]),
            request.names,
        )

    def _chunks(self, number: int) -> Iterable[Chunk]:
        chunks = read_chunks(self._source.parts[number], self._schema)
        if not self._source.small:
            return chunks
        if number not in self._kept:
            self._kept[number] = list(chunks)
        return self._kept[number]

    def _map(self, work: Callable[[Task], Message], tasks: Iterable[Task]) -> Iterator[Message]:
        """Results in order, with few waiting at any time."""
        if self._threads == 1:
            yield from map(work, tasks)
            return
        with ThreadPoolExecutor(self._threads) as pool:
            waiting: deque[Future[Message]] = deque()
            for task in tasks:
                waiting.append(pool.submit(work, task))
                if len(waiting) > 2 * self._threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
