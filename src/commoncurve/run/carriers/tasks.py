"""A task: a slice of a request, and the rows that answer it. This is all that a worker runs."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, Self

import numpy as np

from commoncurve.data.chunk import Chunk, WholeSite, Wide
from commoncurve.data.parsed import Parsed
from commoncurve.data.part import Part
from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import Schema
from commoncurve.data.whole import joined_sites, load_sites
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message, take
from commoncurve.engine.messages.survey import SurveyRequest
from commoncurve.linalg.arrays import Floats
from commoncurve.run.carriers.blas import one_blas_thread
from commoncurve.run.carriers.heap import keep_freed_pages
from commoncurve.run.dispatch.answers import (
    answer_part,
    answer_site,
    answers_shrink,
    merge,
    takes_many_sites,
)

# Called often with the number of rows just read. It raises to stop the task.
Watch = Callable[[int], None]

keep_freed_pages()  # On import, since a worker runs nothing else of ours before its first task.


def unwatched(rows: int) -> None:
    """The watch of a task in another process."""


@dataclass(eq=False)
class Holding:
    """Parts to read and, with `keep`, what was read from them, which takes about `size` bytes.

    If they are `roomy`, the fit is so small that their design rows may be kept too.
    What is kept never travels: a copy in another process reads the parts again.
    """

    parts: list[Part]
    schema: Schema
    keep: bool
    size: int
    roomy: bool = field(default=False, kw_only=True)
    _kept: Any = field(default=None, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def load(self, watch: Watch) -> Any:
        if not self.keep:
            return self._read(watch)
        with self._lock:
            if self._kept is None:
                self._kept = self._read(watch)
            return self._kept

    def with_parts(self, parts: Iterable[Part]) -> Self:
        return replace(self, parts=list(parts))

    def _read(self, watch: Watch) -> Any:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        parts = [p.restricted(self.schema) if p.reader.in_memory else p for p in self.parts]
        return vars(self) | {"parts": parts, "_kept": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __sizeof__(self) -> int:
        """Dask asks, so that it sends tasks to the rows and can drop them when short of memory."""
        return self.size


@dataclass(eq=False)
class Chunks(Holding):
    """Consecutive parts, which load as the chunks of each. They may be kept `on_disk`."""

    on_disk: bool = field(default=False, kw_only=True)

    def _read(self, watch: Watch) -> list[Iterable[Chunk]]:
        if self.on_disk and self.keep:
            return [Parsed(partial(read_chunks, part, self.schema)) for part in self.parts]
        streams = [_watched(read_chunks(part, self.schema), watch) for part in self.parts]
        return [list(stream) if self.keep else stream for stream in streams]

    def __sizeof__(self) -> int:
        return 0 if self.on_disk else self.size


@dataclass(eq=False)
class Job(Chunks):
    """Parts that are no fit's. What `work` makes of them is the answer, whatever the request."""

    work: Callable[[list[Part]], Any]


@dataclass(eq=False)
class Sites(Holding):
    """The parts that hold some sites. Sparse columns beyond `budget` bytes wait on disk."""

    names: list[str] = field(default_factory=list)
    budget: int = 0

    def _read(self, watch: Watch) -> dict[str, WholeSite]:
        return load_sites(self.parts, self.schema, self.names, self.budget, lambda: watch(0))


@dataclass(eq=False)
class Loaded(Holding):
    """Sites cut from a frame, which travel without the rest of it."""

    sites: dict[str, WholeSite] = field(default_factory=dict)

    def _read(self, watch: Watch) -> dict[str, WholeSite]:
        return self.sites


@dataclass(frozen=True)
class Task:
    """`starts` counts each site's rows in earlier parts, and `share` is the task's of the pass."""

    request: Message
    holding: Holding
    share: float
    starts: dict[str, int] = field(default_factory=dict)

    @property
    def subject(self) -> str:
        """What to call the task in a message."""
        if isinstance(self.holding, Chunks):
            return self.holding.parts[0].name
        return f"site {self.request.names[0]!r}"


def perform(
    request: Message, starts: dict[str, int], holding: Holding, watch: Watch = unwatched
) -> list[Message]:
    """Return a survey of each part, one answer for all the parts, or answers for whole sites."""
    with one_blas_thread():
        if isinstance(holding, Job):
            return [holding.work(holding.parts)]
        rows, roomy = holding.load(watch), holding.keep and holding.roomy
        if not isinstance(holding, Chunks):
            assert isinstance(request, ModelRequest)
            if takes_many_sites(request):
                blocks = joined_sites([rows[name] for name in request.names], holding.schema)
                return [answer_part(request, _watched(blocks, lambda _: watch(0)), keep=roomy)]
            answers = _site_answers(request, rows, watch)
            return [reduce(merge, answers)] if answers_shrink(request) else list(answers)
        if holding.keep:
            rows = [_watched(each, lambda read: watch(read * holding.on_disk)) for each in rows]
        if not isinstance(request, SurveyRequest):
            rows = [chain.from_iterable(rows)]
        return [
            answer_part(request, chunks, holding.schema.sparse, starts, roomy) for chunks in rows
        ]


def check_files(parts: Sequence[Part]) -> None:
    """Stop if a file has changed, though its rows were kept."""
    tables = {table: None for part in parts for table in part.wide_tables}
    files = (getattr(part.reader, "file", None) for part in [*parts, *tables])
    for file in {id(file): file for file in files if file is not None}.values():
        file.check()


def _site_answers(
    request: ModelRequest, sites: dict[str, WholeSite], watch: Watch
) -> Iterator[Message]:
    for place, name in enumerate(request.names):
        watch(0)
        site = sites[name]
        if site.wide is not None and watch is not unwatched:
            site = replace(site, wide=_Watched(site.wide, watch))  # type: ignore[arg-type]
        yield answer_site(take(request, np.array([place])), site)


def _watched(chunks: Iterable[Chunk], watch: Watch) -> Iterator[Chunk]:
    for chunk in chunks:
        watch(len(chunk))
        yield chunk


class _Watched:
    """Stands for sparse columns, and lets a long task stop between their blocks."""

    def __init__(self, inner: Wide, watch: Watch) -> None:
        self._inner, self._watch = inner, watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        for block in self._inner.blocks():
            self._watch(0)
            yield block
