"""Cut each request into tasks, and fold their answers in a fixed order, wherever they run."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from commoncurve.data.schema import Schema
from commoncurve.data.sources import Part, Source
from commoncurve.data.whole import MEMORY_BUDGET
from commoncurve.data.wide.matching import match_rows
from commoncurve.engine.messages.residuals import Residuals
from commoncurve.engine.messages.rounds import Products
from commoncurve.engine.messages.stacks import Directory, Message, take
from commoncurve.engine.messages.survey import Survey, SurveyRequest
from commoncurve.errors import CommonCurveError
from commoncurve.run.carriers.batches import TASKS_PER_LANE, bundles, runs, site_batches
from commoncurve.run.carriers.progress import Meter
from commoncurve.run.carriers.tasks import (
    Chunks,
    Holding,
    Loaded,
    Sites,
    Task,
    check_files,
    unwatched,
)
from commoncurve.run.dispatch.answers import finish, merge_all, needs_whole_sites

# Of whole sites' formula columns, a task loads about this much and a process keeps this much.
BATCH_BYTES = 128 << 20
KEPT_BYTES = 256 << 20
# With no more numbers than this in the formula's columns, their design rows are kept too.
ROOMY_NUMBERS = 4_000_000

Results = Generator[tuple[Task, list[Message]], None, None]


class Runner(ABC):
    """Performs tasks. `local` says that they share this process's memory."""

    local = False

    @abstractmethod
    def lanes(self) -> int:
        """How many tasks can run at once."""

    @abstractmethod
    def keepers(self) -> int:
        """How many processes can keep rows from one pass to the next."""

    @abstractmethod
    def run(self, tasks: Iterable[Task], count: int, bounded: bool, meter: Meter) -> Results:
        """Yield at most `count` tasks with their answers, in order. Closing cancels the rest.

        With `bounded`, only a few answers may wait in this process at a time.
        """

    def close(self) -> None:  # noqa: B027
        """Release whatever was started or kept for the fit."""


class Carrier:
    """Call it with a request to get the reply of all the sites in a source.

    `alleles` and `spare_rows` are those of `Matched`, where the sparse columns are held apart.
    """

    def __init__(
        self,
        source: Source,
        schema: Schema,
        runner: Runner,
        meter: Meter | None = None,
    ) -> None:
        matched = match_rows(source, schema)
        source, schema = matched.source, matched.schema
        self.alleles, self.spare_rows = matched.alleles, matched.spare
        self._source, self._schema = source, schema
        self.excluded = schema.excluded
        self._runner, self._meter = runner, meter or Meter()
        self._bundles = [_holding(parts, schema, source.small) for parts in bundles(source.parts)]
        # The survey finds each part's rows by site.
        self._counts: list[dict[str, int]] = []
        self._rows = Counter[str]()

    def __call__(self, request: Message) -> Message:
        if isinstance(request, SurveyRequest) and not request.names:
            answers = self._survey(request)
        elif needs_whole_sites(request):
            answers = self._by_site(request)
        else:
            answers = self._by_part(request)
        with closing(answers):
            reply = finish(request, merge_all(request, answers))
        if isinstance(reply, Products | Residuals):
            self._check_rows(reply)
        return reply

    def _check_rows(self, reply: Products | Residuals) -> None:
        """A Dask DataFrame, unlike a file, shows no sign that it has changed."""
        counts = reply.local.rows.reshape(len(reply.names), -1).sum(axis=1)
        for name, rows in zip(reply.names, counts.tolist(), strict=True):
            if rows != self._rows[name]:
                raise CommonCurveError(
                    f"The data changed during the fit: site {name!r} had {self._rows[name]:,} "
                    f"rows, and then {rows:,}. For a Dask DataFrame, call persist() first."
                )

    def _survey(self, request: SurveyRequest) -> Generator[Message, None, None]:
        total = sum(bundle.size + 1 for bundle in self._bundles)
        tasks = [Task(request, bundle, (bundle.size + 1) / total) for bundle in self._bundles]
        self._counts, self._rows = [], Counter()
        complete = replace(self._schema, complete=True)  # A file that changes is noticed.
        self._meter.begin(None)
        with closing(self._runner.run(tasks, len(tasks), True, self._meter)) as results:
            for task, surveys in results:
                self._meter.finished(task.share, sum(map(self._note, surveys)))
                if all(part.is_file for part in task.holding.parts) and not any(
                    map(_lost, surveys)
                ):
                    task.holding.schema = complete
                yield from surveys
        for bundle in self._bundles:
            bundle.roomy = self._roomy and not bundle.on_disk

    @property
    def _roomy(self) -> bool:
        earlier = sum(self._schema.series.lags.values()) if self._schema.series else 0
        return self._rows.total() * (len(self._schema.narrow) + earlier) <= ROOMY_NUMBERS

    def _note(self, survey: Message) -> int:
        assert isinstance(survey, Survey)
        pairs = zip(survey.names, survey.counts.rows.tolist(), strict=True)
        self._counts.append({name: rows for name, rows in pairs if rows})
        self._rows.update(self._counts[-1])
        return int(survey.counts.rows.sum())

    def _by_part(self, request: Message) -> Generator[Message, None, None]:
        total = self._rows.total()

        def tasks() -> Iterator[Task]:
            directory, counts, seen = Directory(request.names), iter(self._counts), Counter[str]()
            for bundle in self._bundles:
                rows = Counter[str]()
                for found in islice(counts, len(bundle.parts)):
                    rows.update(found)
                if len(index := directory.known(rows)):
                    sliced = _slice(request, np.sort(index))
                    starts = {name: seen[name] for name in rows.keys() & seen.keys()}
                    yield Task(sliced, bundle, rows.total() / total, starts)
                seen.update(rows)

        if any(bundle.keep for bundle in self._bundles):
            check_files(self._source.parts)
        self._meter.begin(total)
        with closing(self._runner.run(tasks(), len(self._bundles), True, self._meter)) as results:
            for task, answers in results:
                self._meter.finished(task.share, round(task.share * total))
                del task  # Many sites' slices and answers are large.
                while answers:
                    yield answers.pop(0)

    def _by_site(self, request: Message) -> Generator[Message, None, None]:
        directory, total, tasks = Directory(request.names), self._rows.total(), []
        for names, holding in self._site_runs:
            if len(index := directory.known(names)):
                share = sum(self._rows[request.names[i]] for i in index) / total
                tasks.append(Task(_slice(request, np.sort(index)), holding, share))
        tasks.sort(key=lambda task: -task.share)
        check_files(self._source.parts)
        self._meter.begin(total)
        by_name: dict[str, Message] = {}
        with closing(self._runner.run(tasks, len(tasks), False, self._meter)) as results:
            for task, answers in results:
                self._meter.finished(task.share, round(task.share * total))
                by_name.update((answer.names[0], answer) for answer in answers)
        yield from (by_name.pop(name) for name in request.names if name in by_name)

    @cached_property
    def _site_runs(self) -> list[tuple[list[str], Holding]]:
        """The sites of each task, and where it gets their rows."""
        parts, schema, runner = self._source.parts, self._schema, self._runner
        total, lanes, keepers = self._rows.total(), runner.lanes(), runner.keepers()
        frames = all(table.reader.in_memory for part in parts for table in part.wide_tables)
        # A Dask partition's sparse columns stay in memory, as a file's need not.
        lazy = any(part.delayed is not None for part in parts)
        width = 8 * (2 + len(schema.columns if lazy else schema.narrow))
        keep = frames or total * width <= keepers * KEPT_BYTES
        # Rows that this process keeps are read once, however many tasks then use them.
        shared = frames or (runner.local and keep)
        most = BATCH_BYTES / width if shared else min(BATCH_BYTES / width, total / lanes)
        found: list[tuple[list[str], Holding]] = []
        for batch in site_batches(self._counts, lanes, most, [p.wide_tables for p in parts]):
            share = keepers * batch.rows / total if keep else 1 / lanes if runner.local else 1
            budget = int(MEMORY_BUDGET * min(share, 1))
            size = batch.rows * width + min(budget, 8 * batch.rows * len(schema.sparse))
            held = [parts[number] for number in sorted(batch.parts)]
            sites = Sites(held, schema, keep, size, batch.names, budget, roomy=self._roomy)
            if not shared:
                found.append((batch.names, sites))
                continue
            for names in runs(batch.names, self._rows, total / (TASKS_PER_LANE * lanes)):
                found.append((names, sites if runner.local else self._cut(sites, names)))
        return found

    def _cut(self, sites: Sites, names: list[str]) -> Loaded:
        loaded = sites.load(unwatched)
        size = 8 * len(self._schema.columns) * sum(self._rows[name] for name in names)
        return Loaded([], self._schema, True, size, {name: loaded[name] for name in names})


def _holding(parts: list[Part], schema: Schema, small: bool) -> Chunks:
    """Small data stay in memory. Of larger, text stays on disk once it has been parsed."""
    on_disk = not small and all(part.reader.parses for part in parts) and schema.series is None
    size = sum(part.size for part in parts)
    return Chunks([p.unlinked() for p in parts], schema, small or on_disk, size, on_disk=on_disk)


def _lost(survey: Message) -> bool:
    return isinstance(survey, Survey) and bool(survey.dropped)


def _slice(request: Message, index: np.ndarray) -> Message:
    return request if len(index) == len(request.names) else take(request, index)
