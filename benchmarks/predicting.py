"""Predictions with intervals against those without, and streamed from a file to a file."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import apart, best_of, peak_mb
from benchmarks.scale import FORMULA, narrow_files, narrow_table


def patients(rows: int, sites: int, seed: int = 0) -> pd.DataFrame:
    """With a measurement y, and a time to an event that is rarer where y is low."""
    rng = np.random.default_rng(seed)
    table = narrow_table(rng.integers(sites, size=rows), seed).to_pandas()
    event, end = rng.exponential(np.exp(-0.2 * table.y)), rng.uniform(0.5, 3, rows)
    return table.assign(time=np.minimum(event, end), died=event < end)


def streamed(fit: cc.Fit, path: Path) -> str:
    fit.predict(patients(100, 100), True)
    start = time.perf_counter()
    fit.predict(path, True, out=path.with_suffix(".parquet"))
    return f"{time.perf_counter() - start:.1f} s, peak {peak_mb():,.0f} MB"


def run() -> list[tuple[str, str]]:
    rows, timed = [], "Surv(time, died)" + FORMULA[1:]
    jobs = {"Means": (FORMULA, {}), "Survival at 3 times": (timed, {"times": [0.1, 0.5, 1]})}
    for sites in 20, 1000:
        new = patients(500_000, sites, 1)
        for job, (formula, options) in jobs.items():
            fit = cc.fit(formula, patients(100_000, sites), site="site", shared=["x3", "x4"])
            plain, full = (best_of(partial(fit.predict, new, k, **options), 3) for k in (0, 1))
            figure = f"{plain:.3f} s, and {full / plain:.1f} times that with intervals"
            rows.append((f"{job}, 500,000 rows at {sites:,} sites", figure))
    fit = cc.fit(FORMULA, patients(100_000, 100), site="site")
    with tempfile.TemporaryDirectory() as folder:
        for millions in 2, 20:
            figure = apart(streamed, fit, narrow_files(Path(folder), millions))
            rows.append((f"{millions} million rows of Parquet, with intervals, to a file", figure))
    return rows
