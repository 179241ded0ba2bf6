"""Many curves, and a surface, against `mgcv::bam` with as many functions.

`COMMONCURVE_BIKES` names a CSV file of Capital Bikeshare's hourly counts, with the columns `cnt`,
`hr`, `temp`, `workingday` and `yr`. Without it, the surface is left out.
"""

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of, run_r

ROWS, CURVES = 10_000, 15


def peer(job: str, data: pd.DataFrame, *sizes: int) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "rows.csv"), index=False)
        return run_r("smooths.R", job, Path(folder, "rows.csv"), *sizes)


def curves(k: int) -> tuple[str, str]:
    """A third of the curves are flat, a third straight and a third waves."""
    rng = np.random.default_rng(0)
    w = (rng.uniform(size=(CURVES, ROWS)) + rng.uniform(size=ROWS) / 3) * 0.75
    shapes = [[0 * w[j], w[j], np.sin((3 + j) * w[j]) / 2][j % 3] for j in range(CURVES)]
    data = pd.DataFrame(w.T).add_prefix("w").assign(y=sum(shapes) + rng.normal(size=ROWS))
    formula = "y ~ " + " + ".join(f"s(w{j}, k={k})" for j in range(CURVES))
    ours, theirs = best_of(partial(cc.fit, formula, data, threads=1), 3), peer("curves", data, k)
    return (
        f"{CURVES} curves, k = {k}",
        f"{ours:.2f} s; bam {theirs['plain']:.2f} s, or {theirs['discrete']:.2f} s if discrete",
    )


def surface(bikes: pd.DataFrame, term: str) -> tuple[str, str]:
    """A random fifth of the rows is held out."""
    held = np.random.default_rng(0).random(len(bikes)) < 0.2
    data = bikes.assign(y=np.log(bikes["cnt"]), held=1 * held)
    fit = partial(cc.fit, f"y ~ {term} + workingday + yr", data[~held], threads=1)
    error = np.sqrt(np.mean((fit().predict(data[held]) - data["y"][held]) ** 2))
    theirs = peer("surface", data, *(sizes := fit().estimate.joints[0].functions))
    return (
        f"{term}, with {sizes[0]} by {sizes[1]} functions",
        f"Held-out RMSE {error:.4f} in {best_of(fit, 3):.2f} s; "
        f"bam {theirs['error']:.4f} in {theirs['seconds']:.2f} s",
    )


def run() -> list[tuple[str, str]]:
    rows = [curves(k) for k in (10, 20, 40)]
    if path := os.environ.get("COMMONCURVE_BIKES"):
        terms = ("te(hr, temp)", "te(hr, temp, k=8)", "te(hr, temp, k=12)")
        rows += [surface(pd.read_csv(path), term) for term in terms]
    return rows
