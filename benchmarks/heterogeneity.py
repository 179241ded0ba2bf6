"""The heterogeneity test on 1,000 sites of 200 rows and 10 terms, against the fit before it."""

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of


def run(sites: int = 1_000, rows: int = 200, terms: int = 10) -> list[tuple[str, str]]:
    """Time the fit and each test on one thread, as the best of 3 runs."""
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(terms)]
    w = rng.random(sites * rows)
    x = rng.standard_normal((sites * rows, terms)) + w[:, None]
    y = np.sin(2 * np.pi * w) + x.sum(axis=1) + rng.standard_normal(len(w))
    data = pd.DataFrame(x, columns=names).assign(y=y, w=w, site=np.arange(len(w)) // rows)

    def fit() -> cc.Fit:
        return cc.fit("y ~ s(w) + " + " + ".join(names), data, site="site", threads=1)

    estimate, fitting = fit().estimate, best_of(fit, 3)
    table = [(f"Fit, {sites:,} sites of {rows} rows, {terms} terms", f"{fitting:.2f} s")]
    for name in ("test_heterogeneity", "test_common_curve", "test_curve"):
        # A new Fit each time, so that nothing is cached.
        seconds = best_of(lambda name=name: getattr(cc.Fit(estimate), name)(), 3)
        table.append((name, f"{seconds:.2f} s, {seconds / fitting:.2f} times the fit"))
    return table
