"""A loop of 500-row fits, each for one point of its curve, against mgcv's REML."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of, compared, run_r


def run(count: int = 40) -> list[tuple[str, str]]:
    rng = np.random.default_rng(0)
    sample, w, x = np.arange(count).repeat(500), *rng.uniform(size=(2, 500 * count))
    y = np.sin(6 * w) + x + rng.normal(size=len(w))
    table = pd.DataFrame({"sample": sample, "site": rng.integers(5, size=len(w)), "w": w, "x": x})
    samples = [rows for _, rows in table.assign(y=y).groupby("sample")]
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(samples).to_csv(path := Path(folder, "samples.csv"), index=False)
        theirs = run_r("small.R", path)

    def loop(band: bool) -> None:
        for rows in samples:
            cc.fit("y ~ s(w) + x", rows, site="site", threads=1).curve([0.5], band=band)

    return [
        row
        for job, band in {"With the band": True, "band=False": False}.items()
        for row in compared(f"{count} fits. {job}", best_of(partial(loop, band)), "gam", theirs)
    ]
