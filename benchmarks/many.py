"""10,000 outcomes at once, against a loop of `fit` and one of mgcv's, which take some of them."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of, compared, peak_mebibytes, run_r

FORMULA = "~ s(age) + sex"


def genes(rows: int, count: int, sites: int = 20) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    site, sex = rng.integers(sites, size=rows), rng.integers(2, size=rows)
    y, age = rng.normal(size=(count, rows)), rng.uniform(18, 90, rows)
    y += rng.normal(size=(count, sites))[:, site] + rng.normal(0, 0.2, (count, 1)) * sex
    y += rng.normal(0, 0.3, (count, 1)) * np.sin(age / rng.uniform(8, 30, (count, 1)))
    table = pd.DataFrame(y.T, columns=[f"gene_{k}" for k in range(count)], copy=False)
    return pd.concat([pd.DataFrame({"site": site, "age": age, "sex": sex}), table], axis=1)


def run(count: int = 10_000, looped: int = 50) -> list[tuple[str, str]]:
    table, options = genes(2000, count), {"site": "site", "shared": "sex"}
    few, fit_many = table.iloc[:, : 3 + looped], partial(cc.fit_many, FORMULA, table, "gene_*")

    def loop() -> object:
        return [cc.fit(f"{y} {FORMULA}", few, threads=1, **options) for y in few.columns[3:]]

    ours, fits = best_of(partial(fit_many, **options), 2), fit_many(**options)
    with tempfile.TemporaryDirectory() as folder:
        few.to_csv(path := Path(folder, "genes.csv"), index=False)
        peers = {"a loop of fit": best_of(loop, 2), **run_r("many.R", path)}
    rows = [
        row
        for peer, seconds in peers.items()
        for row in compared(f"{count:,} outcomes", ours, peer, seconds * count / looped)
    ]
    share = peak_mebibytes(partial(fit_many, **options)) * 2**20 / table.memory_usage().sum()
    rows.append(("Peak memory beyond the table", f"{share:.2f} times the table's"))
    work = {"tests": fits.tests, "harmonise": partial(fits.harmonise, table)}
    return rows + [(name, f"{best_of(each, 1):.2f} s") for name, each in work.items()]
