"""A curve for each of 10 levels against one curve, on a million rows in memory."""

from functools import partial

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of

ROWS, SITES, LEVELS = 1_000_000, 20, 10


def grouped() -> pd.DataFrame:
    """Draw rows whose curve is shifted along `w` by their group."""
    rng = np.random.default_rng(0)
    site, group = rng.integers(SITES, size=ROWS), rng.integers(LEVELS, size=ROWS)
    w, x = rng.uniform(size=ROWS), rng.normal(size=ROWS)
    y = np.sin(2 * np.pi * w + group / LEVELS) + 0.5 * x + site / SITES + rng.normal(size=ROWS)
    labels = pd.Categorical.from_codes(group, [f"g{level}" for level in range(LEVELS)])
    return pd.DataFrame({"y": y, "w": w, "x": x, "group": labels, "site": site})


def run() -> list[tuple[str, str]]:
    fit = partial(cc.fit, data=grouped(), site="site", shared="group", threads=1)
    one, many = (
        best_of(partial(fit, f"y ~ {curve} + group + x")) for curve in ("s(w)", "s(w, by=group)")
    )
    return [
        ("One curve, one thread", f"{one:.3f} s"),
        (f"Curves for {LEVELS} levels", f"{many:.3f} s, {many / one:.1f} times one curve"),
    ]
