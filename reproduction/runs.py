"""Run the cells of a study in a balanced order, and keep each run in a file of its own."""

import json
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from itertools import takewhile
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from commoncurve import CommonCurveError, CommonCurveWarning
from commoncurve.linalg.arrays import Floats
from commoncurve.storage.atomic import write_atomically

# For each estimator, each measure's number or array.
Measures = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Cell:
    """One point of a design. Run r is `trial(r, *arguments)`, with r as the seed."""

    trial: Callable[..., Measures]
    arguments: tuple[Any, ...]

    @property
    def name(self) -> str:
        return "-".join(map(str, (self.trial.__name__, *self.arguments)))

    def path(self, folder: Path, run: int) -> Path:
        return folder / self.name / f"{run}.json"


# The runs wanted of each cell.
Plan = dict[Cell, int]


def pending(plan: Plan, folder: Path) -> list[tuple[Cell, int]]:
    """The runs not yet stored, ordered so that all cells advance by the same share."""
    runs = [(cell, run) for cell, count in plan.items() for run in range(count)]
    runs.sort(key=lambda pair: pair[1] / plan[pair[0]])
    return [(cell, run) for cell, run in runs if not cell.path(folder, run).exists()]


def perform(cell: Cell, run: int, folder: Path) -> None:
    """Store one run. A refusal is stored too, so that the report can count it."""
    start = time.process_time()
    record: dict[str, Any] = {}
    with threadpool_limits(1), warnings.catch_warnings():
        # The ends of the grid can lie just beyond a sample's range.
        warnings.filterwarnings("ignore", ".*outside the fitted range", CommonCurveWarning)
        try:
            record["measures"] = cell.trial(run, *cell.arguments)
        except CommonCurveError as error:
            record["refused"] = str(error)
    record["cpu_seconds"] = time.process_time() - start
    path = cell.path(folder, run)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(record, default=lambda array: array.tolist()).encode())


def execute(
    runs: list[tuple[Cell, int]], folder: Path, workers: int, seconds: float
) -> Iterator[None]:
    """Yield as each run ends. None starts after `seconds`."""
    end = time.monotonic() + seconds
    timely = takewhile(lambda _: time.monotonic() < end, runs)
    if workers == 1:
        for cell, run in timely:
            perform(cell, run, folder)
            yield
        return
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        running: set[Future[None]] = set()
        for cell, run in timely:
            running.add(pool.submit(perform, cell, run, folder))
            if len(running) == workers:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        yield from (future.result() for future in running)


class Results:
    """The stored runs of a plan."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self.stored, self.cpu_seconds = plan, 0, 0.0
        self.refusals = Counter[tuple[str, str]]()
        self._measures: dict[Cell, list[Measures]] = {cell: [] for cell in plan}
        for cell, count in plan.items():
            for path in filter(Path.exists, (cell.path(folder, run) for run in range(count))):
                record = json.loads(path.read_bytes())
                self.stored += 1
                self.cpu_seconds += record["cpu_seconds"]
                if "refused" in record:
                    self.refusals[cell.name, record["refused"]] += 1
                else:
                    self._measures[cell].append(record["measures"])

    def cells(self, trial: Callable[..., Measures]) -> list[Cell]:
        return [cell for cell in self.plan if cell.trial is trial]

    def measure(self, cell: Cell, name: str) -> dict[str, Floats]:
        """For each estimator that has it, a measure with one leading entry for each run."""
        runs = self._measures[cell]
        return {
            estimator: np.array([run[estimator][name] for run in runs], float)
            for estimator, measures in (runs[0] if runs else {}).items()
            if name in measures
        }
