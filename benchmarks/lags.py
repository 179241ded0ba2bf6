"""Distributed lags at 10 and at 100 cities of 14 years."""

from functools import partial

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of

FORMULA = "deaths ~ s(temp, lag=21) + ns(day, df=140) + weekday"


def cities(count: int, days: int = 5113) -> pd.DataFrame:
    rng, (city, day) = np.random.default_rng(0), np.indices((count, days)).reshape(2, -1)
    temp = 11 - 6 * np.cos(day / 58.1) + rng.normal(0, 3, len(day))
    rate = 5 + 0.03 * (temp - 19).clip(0) + 0.01 * (8 - np.roll(temp, 3)).clip(0)
    rows = pd.DataFrame(
        {"city": city, "day": day, "temp": temp, "deaths": rng.poisson(np.exp(rate))}
    )
    return rows.assign(weekday=pd.Categorical(day % 7))


def run() -> list[tuple[str, str]]:
    fit = partial(cc.fit, FORMULA, site="city", time="day", family="poisson", threads=1)
    few, many = (best_of(partial(fit, cities(count)), 2) for count in (10, 100))
    return [("10 cities", f"{few:.2f} s"), ("100 cities", f"{many:.1f} s, {many / few:.1f} times")]
