"""Survival models against their peers and at ten times the rows, and a quantile against a mean.

The Rust package `survival` is timed if it is installed.
"""

import importlib.util
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of, compared, run_r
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


def in_r(job: str, data: pd.DataFrame) -> float:
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "patients.csv"), index=False)
        return run_r("families.R", job, path)


def against_rust(data: pd.DataFrame) -> list[tuple[str, str]]:
    from survival import r

    formula = "Surv(time, event) ~ w + x + treated"
    ours = best_of(partial(cc.fit, formula, data, site="site", shared="*", threads=1))
    theirs = best_of(partial(r.coxph, f"{formula} + strata(site)", data, robust=True))
    return compared("Cox, fixed columns", ours, "survival in Rust", theirs)


def competing() -> list[tuple[str, str]]:
    """Half of the events become competing ones."""
    few, many = (
        patients(*size).eval("event = event * (1 + index % 2)")
        for size in ((20_000, 1), (100_000, 20))
    )
    formula = "Surv(time, event == 1, competing=event == 2) ~ w + x + treated"
    ours = best_of(partial(cc.fit, formula, few, family="fine_gray", threads=1))
    fit = partial(cc.fit, formula, many, site="site", shared="*", threads=1)
    margins = partial(fit().margins, many, {"treated": [0, 1]}, times=[0.5, 1], risk=True)
    return [
        *compared("Fine and Gray, 20,000 rows", ours, "cmprsk", in_r("crr", few)),
        ("Two causes, 100,000 rows at 20 sites: the fit", f"{best_of(fit):.2f} s"),
        ("Two causes, 100,000 rows at 20 sites: margins", f"{best_of(margins, 2):.2f} s"),
    ]


def run() -> list[tuple[str, str]]:
    data = patients(100_000, sites=20)
    rows = compared("Cox, a curve", cox_seconds(data), "coxph", in_r("coxph", data))
    rows += against_rust(data) if importlib.util.find_spec("survival") else []
    rows += competing()
    options = {"site": "site", "shared": "*", "family": "quantile", "quantile": 0.9, "threads": 1}
    ours = best_of(partial(cc.fit, "time ~ s(w) + x + treated", data, **options))
    rows += compared("A quantile", ours, "conquer or rq", in_r("quantile", data))
    few, many = (cox_seconds(patients(rows, sites=1), 3) for rows in (100_000, 1_000_000))
    fit = partial(cc.fit, f"arr_delay ~ {TERMS}", cc.datasets.flights(), site="origin", threads=1)
    mean, quantile = best_of(fit), best_of(partial(fit, family="quantile", quantile=0.9))
    return [
        *rows,
        ("Cox, 100,000 rows at one site", f"{few:.3f} s"),
        ("Cox, a million rows at one site", f"{many:.2f} s, {many / few:.1f} times 100,000"),
        ("The flights' mean", f"{mean:.3f} s"),
        ("The flights' 90th percentile", f"{quantile:.3f} s, {quantile / mean:.1f} times the mean"),
    ]
