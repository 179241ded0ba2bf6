"""Which features work with which family, found by running each pair on one made-up table."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import commoncurve as cc
from validation.tables import markdown

FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "Gaussian": ("y", {}),
    "Binomial": ("ill", {"family": "binomial"}),
    "Trials": ("cbind(count, others)", {}),
    "Poisson": ("count", {"family": "poisson"}),
    "Negative binomial": ("count", {"family": "negative_binomial"}),
    "Gamma": ("cost", {"family": "gamma"}),
    "Ordinal": ("grade", {"family": "ordinal"}),
    "Quantile": ("y", {"family": "quantile"}),
    "Cox": ("Surv(days, ill)", {}),
    "Fine-Gray": ("Surv(days, cause == 1, competing=cause == 2)", {"family": "fine_gray"}),
    "Matched sets": ("ill", {"family": "conditional_logistic", "site": "set"}),
}
CURVE = "s(w, k=8) + x"
RANDOM = {"intercept": "random", "shared": "*"}


def table(rows: int = 1500, sites: int = 6) -> pd.DataFrame:
    rng, place = np.random.default_rng(0), np.arange(rows)
    w, x, arm = rng.random(rows), rng.normal(size=rows), rng.choice(["a", "b"], rows)
    eta = np.sin(3 * w) + x / 3 + rng.normal(0, 0.3, sites)[place % sites]
    found = pd.DataFrame(rng.normal(size=(rows, 20))).add_prefix("m")
    found = found.assign(w=w, x=x, arm=arm, site=place % sites, day=place // sites)
    return found.assign(
        set=place // 5,
        ward=place % (10 * sites),
        stratum=place % 5,
        weight=rng.uniform(1, 3, rows),
        y=eta + rng.normal(size=rows),
        ill=(eta + rng.logistic(size=rows) > 1).astype(int),
        count=rng.poisson(np.exp(eta)),
        others=rng.poisson(3, rows),
        cost=rng.gamma(2, np.exp(eta)),
        grade=np.digitize(eta + rng.logistic(size=rows), [0, 1, 2]),
        days=rng.exponential(np.exp(-eta)),
        cause=rng.integers(3, size=rows),
    )


ROWS = table()


def fit(family: str, terms: str = CURVE, rows: pd.DataFrame = ROWS, **more: Any) -> cc.Fit:
    response, options = FAMILIES[family]
    return cc.fit(f"{response} ~ {terms}", rows, threads=1, **{"site": "site"} | options | more)


def imputed(family: str) -> cc.Fit:
    copies = [ROWS.assign(x=ROWS.x + ROWS[f"m{k}"] / 9, copy=k) for k in (1, 2)]
    return fit(family, rows=pd.concat(copies), imputation="copy")


def margins(family: str) -> pd.DataFrame:
    return fit(family).margins(ROWS, times=0.5 if "Surv" in FAMILIES[family][0] else None)


def study(family: str, exact: bool) -> None:
    """Only that a study accepts the model. The tests take studies to their end."""
    response, options = FAMILIES[family]
    with tempfile.TemporaryDirectory() as folder:
        plan = {"codebook": cc.study.draft_codebook(ROWS), "records": f"{folder}/records"}
        model = f"{response} ~ {CURVE}"
        cc.study.init(f"{folder}/study", model, sites=["a", "b"], exact=exact, **plan, **options)


FEATURES: dict[str, Callable[[str], object]] = {
    "Several curves": partial(fit, terms="s(w, k=8) + s(x, k=8)"),
    "Curves by group": partial(fit, terms="s(w, k=8, by=arm)"),
    "Surfaces": partial(fit, terms="te(w, x, k=4)"),
    "Lags": partial(fit, terms="s(w, k=6, lag=3)", time="day"),
    "Random intercepts": partial(fit, **RANDOM),
    "Random curves": partial(fit, random="s(w)", **RANDOM),
    "Nested groups": partial(fit, terms=f"{CURVE} + (1 | ward)", **RANDOM),
    "Weights": partial(fit, weights="weight"),
    "Clusters": partial(fit, cluster="ward"),
    "Survey strata": partial(fit, strata="stratum", cluster="ward"),
    "Imputations": imputed,
    "Wide data": partial(fit, sparse="m*"),
    "Margins": margins,
    "Profiles of sites": lambda family: fit(family, shared="*").profile(ROWS),
    "Exact studies": partial(study, exact=True),
    "Private studies": partial(study, exact=False),
}


def works(feature: Callable[[str], object], family: str) -> str:
    """Anything but a clear refusal or a result is a fault, and is raised."""
    try:
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            if isinstance(found := feature(family), cc.Fit):
                found.summary()
    except cc.CommonCurveError:
        return "no"
    return "yes"


if __name__ == "__main__":
    cells = [[name, *(works(each, k) for k in FAMILIES)] for name, each in FEATURES.items()]
    print(markdown(["Feature", *FAMILIES], cells))
