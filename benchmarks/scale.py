"""Memory and time on large Parquet data, against a bare PyArrow scan of the same columns.

The data take 16 GB. They are written once to the folder in COMMONCURVE_SCALE_DATA, or else to a
temporary one. `python -m benchmarks.scale PART...` runs some parts alone.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

import commoncurve as cc
from benchmarks.common import apart, best_of, peak_mb
from commoncurve.engine.messages.stacks import Message, for_sites
from commoncurve.engine.messages.wire import encode
from commoncurve.families.gaussian import sweeps
from commoncurve.model.options import make_options
from commoncurve.run.carriers.choice import open_carrier
from commoncurve.run.dispatch.methods import run as run_estimator

FORMULA = "y ~ s(w) + x0 + x1 + x2 + x3 + x4"
MILLION = 1_000_000
SITES = 100
WIDE_ROWS, WIDE_COLUMNS, WIDE_GROUP = 200_000, 5_000, 20_000
Lines = Iterator[tuple[str, str]]


def narrow_table(site: np.ndarray, seed: int) -> pa.Table:
    """Rows of the given sites, with five linear effects that differ by site."""
    rng = np.random.default_rng(seed)
    w, x = rng.random(len(site)), rng.standard_normal((5, len(site)))
    y = np.sin(2 * np.pi * w) + (1 + site % 7 / 10) * x.sum(axis=0) + rng.standard_normal(len(w))
    return pa.table({"site": site, "y": y, "w": w, **{f"x{j}": x[j] for j in range(5)}})


def wide_table(site: int, rows: int, columns: int, seed: int) -> pa.Table:
    """Rows of one site, where five of many float32 columns have an effect."""
    rng = np.random.default_rng(seed)
    w, x = rng.random(rows), rng.standard_normal((columns, rows), np.float32)
    y = np.sin(2 * np.pi * w) + (1 + site / 2) * x[:5].sum(axis=0) + rng.standard_normal(rows)
    wide = {f"x{j:04}": x[j] for j in range(columns)}
    return pa.table({"site": np.full(rows, site), "y": y, "w": w, **wide})


def narrow_files(folder: Path, millions: int, shuffled: bool = False) -> Path:
    """Files of a million rows, with each site's rows together unless `shuffled`."""
    path = folder / f"{'shuffled' if shuffled else 'narrow'}-{millions}"
    path.mkdir(parents=True, exist_ok=True)
    for i in range(millions):
        if not (file := path / f"{i:03}.parquet").exists():
            site = np.arange(i * MILLION, (i + 1) * MILLION) // (millions * MILLION // SITES)
            if shuffled:
                site = np.random.default_rng([i, 1]).integers(SITES, size=MILLION)
            pq.write_table(narrow_table(site, i), folder / "unfinished")
            (folder / "unfinished").replace(file)
    return path


def rounded_files(folder: Path, millions: int) -> Path:
    """The same model in whole numbers of one or two bytes, with w in thousandths."""
    path = folder / f"rounded-{millions}"
    path.mkdir(parents=True, exist_ok=True)

    def write(i: int) -> None:
        rng, site = np.random.default_rng(i), i * SITES // millions
        w, x = rng.integers(1001, size=MILLION, dtype="i2"), rng.integers(-7, 8, (6, MILLION), "i1")
        curve = np.sin(np.linspace(0, 2 * np.pi, 1001, dtype="f4"))[w]
        y = (curve + x.sum(axis=0, dtype="i1") + rng.random(MILLION, "f4") - 0.5).round()
        columns = {"site": np.full(MILLION, site, "i1"), "y": y.astype("i1"), "w": w}
        table = pa.table(columns | {f"x{j}": x[j] for j in range(5)})
        pq.write_table(table, folder / f"unfinished-{i}")
        (folder / f"unfinished-{i}").replace(path / f"{i:04}.parquet")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(
            pool.map(write, [i for i in range(millions) if not (path / f"{i:04}.parquet").exists()])
        )
    return path


def wide_file(folder: Path) -> Path:
    """One file that holds both sites."""
    if not (path := folder / "wide.parquet").exists():
        schema = wide_table(0, 1, WIDE_COLUMNS, 0).schema
        with pq.ParquetWriter(folder / "unfinished", schema, use_dictionary=False) as writer:
            for start in range(0, WIDE_ROWS, WIDE_GROUP):
                site = 2 * start // WIDE_ROWS
                writer.write_table(wide_table(site, WIDE_GROUP, WIDE_COLUMNS, start))
        (folder / "unfinished").replace(path)
    return path


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, peak {self.peak_mb:,.0f} MB"


def warm_up(sparse: bool) -> None:
    """Load the compiled loops, or compile them."""
    if sparse:
        cc.fit("y ~ s(w)", wide_table(0, 500, 50, 0), sparse="x*", progress=False)
    else:
        sweeps.Demand.rows = sweeps.REPAYING_ROWS
        for rows in (500, 600_000):  # Only the second is swept.
            cc.fit(FORMULA, narrow_table(np.arange(rows) % 2, 0), site="site", progress=False)


def fit_cost(path: Path, threads: int, rows: int, sparse: bool = False) -> Cost:
    warm_up(sparse)
    model = {"formula": "y ~ s(w)", "sparse": "x*"} if sparse else {"formula": FORMULA}
    start = time.perf_counter()
    fit = cc.fit(data=path, site="site", threads=threads, progress=False, **model)
    cost = Cost(time.perf_counter() - start, peak_mb())
    quarters = np.array([0.25, 0.75]) * fit.estimate.model.smooths[0].spline.high
    curve = fit.curve(at=quarters)["estimate"].to_numpy()
    if fit.n_used != rows or abs(curve - [1, -1]).max() > 0.05:
        raise RuntimeError(f"The fit of {path} is wrong: {fit.n_used} rows, and f = {curve}.")
    return cost


def scan_seconds(path: Path, threads: int) -> float:
    """The quicker of PyArrow's two ways to decode every column. It also fills the page cache.

    The dataset scanner reads on one thread while it decodes on another, so it needs at least two.
    """
    pa.set_cpu_count(threads)
    pa.set_io_thread_count(threads)

    def count(file: Path) -> int:
        return sum(map(len, pq.ParquetFile(file).iter_batches(use_threads=False)))

    def by_file() -> int:
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(count, sorted(path.iterdir())))

    def as_dataset() -> int:
        return sum(map(len, pyarrow.dataset.dataset(path).to_batches(use_threads=threads > 1)))

    return min(best_of(scan, 3) for scan in (by_file, as_dataset)[:threads])


def exchanges(data: Any, **options: Any) -> list[tuple[Message, Message]]:
    """The request and the reply of each round of a fit."""
    frozen, rounds = make_options(FORMULA, site="site", **options), []
    with open_carrier(data, cc.ReadOptions(), frozen, progress=False) as (_, carrier):

        def carry(request: Message) -> Message:
            rounds.append((request, carrier(request)))
            return rounds[-1][1]

        run_estimator(frozen, carry)
    return rounds


def rows(folder: Path) -> Lines:
    """10 and 100 million rows."""
    small, large = narrow_files(folder, 10), narrow_files(folder, 100)
    apart(warm_up, False)
    yield "Passes over 10 million rows", str(len(apart(exchanges, small)))
    fits = {}
    for threads in (1, 2):
        on = f"{threads} thread{'s' * (threads > 1)}"
        apart(scan_seconds, small, threads)
        few = apart(fit_cost, small, threads, 10 * MILLION)
        scan = apart(scan_seconds, large, threads)
        many = fits[threads] = apart(fit_cost, large, threads, 100 * MILLION)
        yield f"10 million rows, {on}", str(few)
        yield f"100 million rows, {on}", str(many)
        yield "  Peak against 10 million", f"{many.peak_mb / few.peak_mb:.2f} times"
        yield "  Time against 10 million", f"{many.seconds / few.seconds:.1f} times"
        yield f"  Time against a bare scan of {scan:.1f} s", f"{many.seconds / scan:.1f} times"
    yield "Speed of two threads against one", f"{fits[1].seconds / fits[2].seconds:.2f} times"


def billion(folder: Path) -> Lines:
    path = rounded_files(folder, 1000)
    apart(warm_up, False)
    cost = apart(fit_cost, path, 2, 1000 * MILLION)
    stored = sum(file.stat().st_size for file in path.iterdir()) / 1e9
    yield f"A billion rows in {stored:.1f} GB, 2 threads", str(cost)
    yield "  Rows fitted a second on each", f"{1000 / cost.seconds / 2:.1f} million"


def shuffled(folder: Path) -> Lines:
    """Every file holds every site, in random order."""
    path = narrow_files(folder, 10, shuffled=True)
    apart(warm_up, False)
    scan, cost = apart(scan_seconds, path, 1), apart(fit_cost, path, 1, 10 * MILLION)
    yield "10 million rows with the sites shuffled, 1 thread", str(cost)
    yield f"  Time against a bare scan of {scan:.2f} s", f"{cost.seconds / scan:.1f} times"


def wide(folder: Path) -> Lines:
    """Sparse columns that take 4 GB."""
    path = wide_file(folder)
    apart(warm_up, True)
    cost = apart(fit_cost, path, 2, WIDE_ROWS, True)
    yield "200,000 rows of 5,000 float32 columns, 2 sites, 2 threads", str(cost)


def sites(folder: Path) -> Lines:
    """A million rows in memory, as one site and as many."""

    def seconds(count: int) -> float:
        table = narrow_table(np.arange(MILLION) // (MILLION // count), 0)
        return best_of(lambda: cc.fit(FORMULA, table, site="site", threads=1, progress=False), 2)

    one, many = seconds(1), seconds(10_000)
    yield "One site of a million rows, 1 thread", f"{one:.2f} s"
    yield "10,000 sites of 100 rows", f"{many:.2f} s, or {many / one:.1f} times"


def messages(folder: Path) -> Lines:
    """The JSON that one site receives and sends in each round."""
    for count in (1_000, MILLION):
        for request, reply in exchanges(narrow_table(np.zeros(count, int), 0)):
            down, up = (len(encode(for_sites(message, ["0"]))) for message in (request, reply))
            label = f"{type(reply).__name__} round, a site of {count:,} rows"
            yield label, f"receives {down:,} bytes, sends {up:,}"


PARTS = {part.__name__: part for part in (rows, shuffled, billion, wide, sites, messages)}


def measure(names: list[str]) -> Lines:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(os.environ.get("COMMONCURVE_SCALE_DATA") or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            yield from PARTS[name](folder)


def run() -> list[tuple[str, str]]:
    """Each fit of files runs once, in a fresh process, after a small fit has loaded the code."""
    return list(measure(list(PARTS)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    for label, figure in measure(parser.parse_args().parts):
        print(f"{label}: {figure}", flush=True)
