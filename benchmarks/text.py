"""A logistic fit to a large CSV file, against reading it once with PyArrow and fitting that."""

import gzip
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.csv

import commoncurve as cc
from benchmarks.common import apart, peak_mb
from benchmarks.scale import FORMULA, MILLION, narrow_table


def write(path: Path, millions: int) -> None:
    """Numbers have five decimals."""
    with open(path, "wb") as file:
        for k in range(millions):
            rows = narrow_table(np.random.default_rng(k).integers(20, size=MILLION), k).to_pandas()
            rows = rows.assign(
                y=1 * (rows.y + 6 * np.random.default_rng(k).normal(size=MILLION) > 0)
            )
            options = pyarrow.csv.WriteOptions(include_header=not k)
            pyarrow.csv.write_csv(pyarrow.table(rows.round(5)), file, options)


def cost(path: Path, read_first: bool) -> tuple[float, float]:
    def fit(data: object) -> None:
        cc.fit(FORMULA, data, site="site", family="binomial", threads=1, progress=False)

    rows = narrow_table(np.arange(600_000) % 2, 0).to_pandas()
    fit(rows.assign(y=rows.y > rows.y.sample(frac=1, random_state=0).to_numpy()))
    start, one = time.perf_counter(), pyarrow.csv.ReadOptions(use_threads=False)
    fit(pyarrow.csv.read_csv(path, one) if read_first else path)
    return time.perf_counter() - start, peak_mb()


def run() -> list[tuple[str, str]]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for millions, ending in (3, "csv"), (3, "csv.gz"), (12, "csv"):
            write(plain := Path(folder, "rows.csv"), millions)
            if (path := Path(folder, f"rows.{ending}")) != plain:
                with open(plain, "rb") as source, gzip.open(path, "wb", 1) as target:
                    shutil.copyfileobj(source, target)
            (ours, peak), (once, _) = (
                min(apart(cost, path, k) for _ in "ab") for k in (False, True)
            )
            figure = f"{ours:.1f} s, {ours / once:.2f} times reading once, peak {peak:,.0f} MB"
            rows.append((f"{millions} million rows of {ending}", figure))
    return rows
