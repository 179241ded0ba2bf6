"""Gaussian and logistic fits of the flights, from a frame in memory, against the fastest peers.

Each gets the complete rows, with its factors coded. superglm is timed if it is installed. Its
terms by site are slow, so it is also given the smaller model in which all sites share them.
"""

import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

import commoncurve as cc
from benchmarks.common import best_of, compared, run_r

TERMS = "s(sched_dep_hour) + distance + carrier + C(month)"


def superglm(flights: pd.DataFrame, outcome: str, family: str, by_site: bool) -> None:
    from superglm import Categorical, Numeric, Spline, SuperGLM

    linear = {"distance": Numeric(), "carrier": Categorical(), "month": Categorical()}
    features = {"sched_dep_hour": Spline(kind="cr", k=20), "origin": Categorical()} | linear
    SuperGLM(
        family=family,
        selection_penalty=0,
        discrete=True,
        features=features,
        interactions=[("origin", name) for name in linear] if by_site else None,
    ).fit_reml(flights[list(features)], flights[outcome].to_numpy())


def run() -> list[tuple[str, str]]:
    flights = cc.datasets.flights().dropna()
    flights = flights.astype(dict.fromkeys(["origin", "carrier", "month"], "category"))
    flights["late"] = (flights["arr_delay"] > 15).astype(float)
    with tempfile.TemporaryDirectory() as folder:
        flights.to_csv(Path(folder) / "flights.csv", index=False)
        peer = run_r("flights.R", Path(folder) / "flights.csv")
    rows = []
    for outcome, family in (("arr_delay", "gaussian"), ("late", "binomial")):
        options = {"site": "origin", "family": family, "threads": 1}
        fit = partial(cc.fit, f"{outcome} ~ {TERMS}", flights, **options)
        ours = best_of(fit, 10)
        rows += compared(family, ours, "bam(discrete=TRUE), k = 20", peer[outcome])
        if find_spec("superglm"):
            own, shared = (partial(superglm, flights, outcome, family, k) for k in (True, False))
            rows += compared(family, ours, "superglm", best_of(own, 1))[1:]
            both = best_of(partial(fit, shared="*"), 10), "superglm", best_of(shared, 3)
            rows += compared(f"{family}, shared terms", *both)
    return rows
