"""The CPU that a logistic fit takes on Dask's default workers, against the same in one process.

Each side is a fresh process with one thread. The cluster's figure adds the client, the scheduler
and the worker.
"""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import commoncurve as cc
from benchmarks.common import apart

FILES, ROWS, SITES, REPEATS = 8, 1_000_000, 40, 3
FORMULA = "y ~ s(w) + x0 + x1 + x2"


def write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(FILES):
        rows = pd.DataFrame(rng.normal(size=(ROWS, 3))).add_prefix("x")
        rows = rows.assign(w=rng.random(ROWS), site=rng.integers(SITES, size=ROWS))
        rows["y"] = 1 * (rng.logistic(size=ROWS) < np.sin(6 * rows["w"]) + rows["x0"] / 2)
        rows.to_parquet(folder / f"{number}.parquet")


def cpu_seconds(work: Callable[[], object]) -> float:
    """The median over this process and its children, after a first call."""

    def used() -> float:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in family)

    work()
    seconds = []
    for _ in range(REPEATS):
        before = used()
        work()
        seconds.append(used() - before)
    return statistics.median(seconds)


def measure(folder: Path, on_dask: bool) -> float:
    def fit(**where: object) -> None:
        cc.fit(FORMULA, folder, site="site", family="binomial", progress=False, **where)

    if not on_dask:
        return cpu_seconds(lambda: fit(threads=1))
    from distributed import Client

    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        return cpu_seconds(lambda: fit(executor=client))


def run() -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name))
        alone, cluster = (apart(measure, folder, on_dask) for on_dask in (False, True))
    return [
        (f"{FILES * ROWS:,} rows in one process", f"{alone:.2f} s of CPU"),
        ("On a Dask worker", f"{cluster:.2f} s of CPU, {cluster / alone:.2f} times as much"),
    ]
