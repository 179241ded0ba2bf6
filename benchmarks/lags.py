"""Distributed lags against the two-stage analysis, and at 10 and 500 cities of 14 years.

The peer is timed if dlnmpy and mixmetapy are installed. `COMMONCURVE_ENGLAND` may name a file of
real days, with the columns region, day, weekday, temp and deaths.
"""

import os
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import apart, best_of, compared, peak_mb

FORMULA = "deaths ~ s(temp, lag=21) + ns(day, df=140) + weekday"


def cities(count: int, days: int = 5113) -> pd.DataFrame:
    rng, (city, day) = np.random.default_rng(0), np.indices((count, days)).reshape(2, -1)
    temp = 11 - 6 * np.cos(day / 58.1) + rng.normal(0, 3, len(day))
    rate = 5 + 0.03 * (temp - 19).clip(0) + 0.01 * (8 - np.roll(temp, 3)).clip(0)
    rows = pd.DataFrame(
        {"city": city, "day": day, "temp": temp, "deaths": rng.poisson(np.exp(rate))}
    )
    return rows.assign(weekday=pd.Categorical(day % 7))


def fit(rows: pd.DataFrame) -> cc.Fit:
    return cc.fit(FORMULA, rows, site="city", time="day", family="poisson", threads=1)


def two_stage(rows: pd.DataFrame) -> object:
    """The model of Gasparrini and Armstrong (2013)."""
    import dlnmpy
    from mixmetapy import mixmeta

    ends = rows.temp.min(), rows.temp.max()
    curve = {"fun": "bs", "degree": 2, "knots": np.linspace(*ends, 4)[1:-1], "boundary_knots": ends}
    model = {"lag": 21, "argvar": curve, "time": "day", "df_per_year": 10, "dow": "weekday"}
    each = (dlnmpy.dlnm(own, "deaths", "temp", **model) for _, own in rows.groupby("city"))
    reduced = [dlnmpy.crossreduce(one.cb, one.model, cen=17) for one in each]
    return mixmeta(*dlnmpy.stack_reduced(reduced), method="reml")


def growth() -> tuple[float, float, float]:
    few, rows = best_of(partial(fit, cities(10))), cities(500)
    start = time.perf_counter()
    fit(rows)
    return few, time.perf_counter() - start, peak_mb()


def run() -> list[tuple[str, str]]:
    few, many, peak = apart(growth)
    found = [
        ("10 cities", f"{few:.2f} s"),
        ("500 cities", f"{many:.1f} s, {many / few:.0f} times, and {peak:,.0f} MB in all"),
    ]
    if find_spec("dlnmpy") and find_spec("mixmetapy"):
        path = os.environ.get("COMMONCURVE_ENGLAND")
        rows = pd.read_csv(path).rename(columns={"region": "city"}) if path else cities(10)
        ours, theirs = best_of(partial(fit, rows)), best_of(partial(two_stage, rows), 2)
        found += compared("England" if path else "10 cities", ours, "dlnmpy", theirs)
    return found
