import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import commoncurve as cc

ODD_NAMES = ["$a_b$", "<b>x</b>", "=1+1", "_first", "a\x1b[31mb"]


@pytest.fixture(scope="session")
def make_rows():
    def make(sites, each):
        rng, n = np.random.default_rng(0), len(sites) * each
        w, v, x = rng.uniform(0, 10, n), rng.uniform(0, 1, n), rng.normal(size=n)
        mean = np.sin(w) + v**2 + 0.5 * x
        columns = {"site": np.repeat(sites, each), "w": w, "v": v, "x": x}
        return pd.DataFrame(columns).assign(
            arm=rng.choice(["$a_b$", "<b>x</b>"], n),
            y=mean + rng.normal(size=n),
            died=np.where(rng.logistic(size=n) < mean, "yes", "no"),
            visits=rng.poisson(np.exp(mean / 2)),
        )

    return make


@pytest.fixture(scope="session")
def rows(make_rows):
    return make_rows(ODD_NAMES, 120)


@pytest.fixture(scope="session")
def fit(rows):
    return cc.fit("y ~ s(w) + x + arm", rows, site="site")


@pytest.fixture(scope="session")
def many(make_rows):
    rows = make_rows([f"H{j:03}" for j in range(500)], 20)
    rows.loc[rows["site"] == "H007", "y"] += 3 * rows["w"]
    rows.loc[rows["site"] == "H123", "x"] = 1.0
    return cc.fit("y ~ s(w, k=10) + x", rows, site="site")


@pytest.fixture(scope="session")
def varied(make_rows):
    """Sites that differ in level, slope and curve."""
    rows, rng = make_rows(ODD_NAMES, 200), np.random.default_rng(2)
    site = np.repeat(np.arange(5), 200)
    slopes, tilts = np.linspace(-0.8, 0.8, 5)[site], np.array([2, -4, 4, -2.5, 1])[site] / 5
    shift = rng.normal(size=5)[site] + slopes * rows["x"] + tilts * (rows["w"] - 5)
    died = rng.logistic(size=len(rows)) < shift / 2 + rows["x"] / 2
    return rows.assign(y=rows["y"] + shift, died=np.where(died, "yes", "no"))


@pytest.fixture(scope="session")
def mixed(varied):
    options = {"intercept": "random", "random": ["x", "s(w)"], "shared": "*"}
    return cc.fit("died ~ s(w, k=8) + x + v", varied, site="site", family="binomial", **options)


@pytest.fixture
def ax():
    return Figure().subplots()
