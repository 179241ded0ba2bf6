import numpy as np
import pandas as pd
import pytest

import commoncurve as cc


@pytest.fixture(scope="session")
def rows():
    rng, n = np.random.default_rng(0), 900
    site, w, x = np.arange(n) % 3, rng.uniform(1, 9, n), rng.normal(size=n)
    arm = rng.choice(["=a", "<b>b</b>", "c, d"], n, p=[0.6, 0.3, 0.1])
    eta = (w - 4) ** 2 / 8 + x / 2 + (arm == "c, d") / 2 + site / 3 - 1.5
    columns = {"site": np.array(list("ABC"))[site], "w": w, "x": x, "arm": arm}
    return pd.DataFrame(columns).assign(
        flag=rng.random(n) < 0.5,
        time=rng.uniform(1, 2, n),
        day=rng.integers(0, 40, n),
        weight=rng.lognormal(0, 0.4, n),
        y=eta + rng.normal(size=n),
        died=1 * (rng.logistic(size=n) < eta),
        visits=rng.poisson(np.exp(eta)),
    )


@pytest.fixture(scope="session")
def logistic(rows):
    formula = "died ~ s(w, k=8) + x + arm"
    return cc.fit(formula, rows, site="site", family="binomial", shared="arm")
