"""Random curves against `mgcv::bam`, random slopes against `glmer`, and ten times the sites.

`COMMONCURVE_STROKE` names a CSV file of the International Stroke Trial, with the columns of
`STROKE` and `hospital`. Without it, that comparison is left out.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of, run_r
from validation.mixed import Mixed

STROKE = "dead14 ~ s(sbp) + age + conscious + aspirin"
fit = partial(cc.fit, intercept="random", shared="*", threads=1)


def curves(sites: int) -> pd.DataFrame:
    return Mixed(sites=sites, rows=100, slope=None, curve=0.4, equal=True).draw(0)[0]


def curve_seconds(data: pd.DataFrame, repeats: int) -> float:
    return best_of(partial(fit, "y ~ s(w) + x", data, site="site", random="s(w)"), repeats)


def compared(job: str, ours: float, peer: str, theirs: float) -> list[tuple[str, str]]:
    return [
        (f"{job}: commoncurve, one thread", f"{ours:.3f} s"),
        (f"{job}: {peer}", f"{theirs:.1f} s"),
        (f"{job}: speed-up", f"{theirs / ours:.0f} times"),
    ]


def run() -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        curves(300).to_csv(Path(folder, "rows.csv"), index=False)
        peer = run_r("mixed.R", "curves", Path(folder, "rows.csv"))
    rows = compared("300 random curves", curve_seconds(curves(300), 5), 'bam, bs = "fs"', peer)
    if path := os.environ.get("COMMONCURVE_STROKE"):
        options = {"site": "hospital", "family": "binomial", "random": "aspirin"}
        ours = best_of(partial(fit, STROKE, pd.read_csv(path), **options))
        rows += compared("The stroke trial", ours, "glmer", run_r("mixed.R", "stroke", path))
    few, many = (curve_seconds(curves(sites), 2) for sites in (1_000, 10_000))
    return [*rows, ("10,000 random curves", f"{many:.2f} s, {many / few:.1f} times 1,000")]
