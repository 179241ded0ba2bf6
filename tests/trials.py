"""A small trial, for tests of how its columns may be written."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

COX, LOGISTIC = "Surv(time, y) ~ age + arm", "y ~ age + arm"


def trial(rows=120, seed=0):
    """`time` is in whole days, and `y` is 1 for the event, which `arm` makes likelier."""
    rng = np.random.default_rng(seed)
    age, arm = rng.integers(300, 800, rows) / 10, rng.integers(0, 2, rows)
    onset, end = rng.exponential(200 / (1 + 2 * arm)), rng.uniform(30, 250, rows)
    time, y = np.minimum(onset, end).astype(int) + 1, (onset < end).astype(int)
    return pd.DataFrame({"age": age, "arm": arm, "time": time, "y": y})


def coded(rows, no, yes, name="y"):
    return rows.drop(columns="y").assign(**{name: rows["y"].map({0: no, 1: yes})})


def assert_same_effects(fit, expected):
    assert fit.n_used == expected.n_used
    columns = ["estimate", "se"]
    assert_allclose(fit.coefficients()[columns], expected.coefficients()[columns], rtol=1e-7)
