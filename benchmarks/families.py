"""A Cox fit against `coxph` and at ten times the rows, and a quantile curve against a mean."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of, run_r
from benchmarks.flights import TERMS


def patients(rows: int, sites: int) -> pd.DataFrame:
    """Draw times that do not tie, about half of them censored, with a hazard for each site."""
    rng = np.random.default_rng(0)
    site, w = rng.integers(sites, size=rows), rng.uniform(size=rows)
    x, treated = rng.normal(size=rows), rng.integers(2, size=rows)
    eta = np.sin(2 * np.pi * w) + 0.4 * x - 0.5 * treated + rng.normal(0, 0.3, sites)[site]
    failure, censoring = rng.exponential(np.exp(-eta)), rng.uniform(0, 2, rows)
    outcome = {"time": np.minimum(failure, censoring), "event": 1 * (failure < censoring)}
    return pd.DataFrame({"site": site, "w": w, "x": x, "treated": treated} | outcome)


def cox_seconds(data: pd.DataFrame, repeats: int = 5) -> float:
    formula = "Surv(time, event) ~ s(w) + x + treated"
    return best_of(partial(cc.fit, formula, data, site="site", shared="*", threads=1), repeats)


def run() -> list[tuple[str, str]]:
    data = patients(100_000, sites=20)
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "patients.csv"), index=False)
        peer = run_r("families.R", Path(folder, "patients.csv"))
    cox = cox_seconds(data)
    few, many = (cox_seconds(patients(rows, sites=1), 3) for rows in (100_000, 1_000_000))
    fit = partial(cc.fit, f"arr_delay ~ {TERMS}", cc.datasets.flights(), site="origin", threads=1)
    mean, quantile = best_of(fit), best_of(partial(fit, family="quantile", quantile=0.9))
    return [
        ("Cox, 100,000 rows at 20 sites: commoncurve, one thread", f"{cox:.3f} s"),
        ("Cox, 100,000 rows at 20 sites: coxph, pspline(df=0)", f"{peer:.2f} s"),
        ("Cox, 100,000 rows at 20 sites: speed-up", f"{peer / cox:.1f}x"),
        ("Cox, 100,000 rows at one site", f"{few:.3f} s"),
        ("Cox, a million rows at one site", f"{many:.2f} s, {many / few:.1f} times 100,000"),
        ("The flights' mean", f"{mean:.3f} s"),
        ("The flights' 90th percentile", f"{quantile:.3f} s, {quantile / mean:.1f} times the mean"),
    ]
