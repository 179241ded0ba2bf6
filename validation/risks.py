"""The calibration of cumulative incidences and restricted means, and of matched sets."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

import commoncurve as cc
from commoncurve.linalg.arrays import Floats
from validation.calibration import misses
from validation.designs import wave
from validation.levels import figures
from validation.mixed import design_table

TIME, TREATMENT, SLOPE = 1.0, -0.5, 0.5
POINTS, REFERENCE = np.array([0.1, 0.3, 0.7, 0.9]), 0.5


def _columns(rng: np.random.Generator, count: int) -> tuple[pd.DataFrame, Floats]:
    """Correlated covariates, and their part in the predictor without the treatment."""
    x = rng.normal(size=count)
    w, treated = ndtr(0.4 * x + 0.9 * rng.normal(size=count)), rng.integers(0, 2, count)
    return pd.DataFrame({"x": x, "w": w, "treated": treated}), wave(w) / 2 + SLOPE * x


@dataclass(frozen=True)
class Risks:
    """Each site has hazards of its own, and loses from 10% to 55% of its rows in a unit of time.

    With `competing`, a second event depends on the covariates the other way round. For Fine and
    Gray's `family`, it is the first one's incidence that has proportional hazards.
    """

    sites: int
    rows: int
    competing: bool = True
    family: str = "cox"
    intercept: str = "site"

    def run(self, seed: int) -> dict[str, list[float]]:
        rng, site = np.random.default_rng(seed), np.repeat(np.arange(self.sites), self.rows)
        data, eta = _columns(rng, len(site))
        levels = rng.normal(-0.8, 0.3, (2, self.sites))[:, site]
        other = self.competing * np.exp(levels[1] - 0.4 * data["x"].to_numpy())

        def incidence(time: Floats | float, treated: Floats | float) -> Floats:
            rate = np.exp(levels[0] + eta + TREATMENT * treated)
            if self.family == "fine_gray":
                return 1 - (1 + 0.7 * np.expm1(-time)) ** rate
            return rate / (rate + other) * -np.expm1(-(rate + other) * time)

        treated, chance = data["treated"].to_numpy(), rng.random(len(site))
        rate, first = (
            np.exp(levels[0] + eta + TREATMENT * treated),
            chance < incidence(np.inf, treated),
        )
        time = rng.exponential(1 / (rate + other))
        if self.family == "fine_gray":
            time[first] = -np.log1p(((1 - chance[first]) ** (1 / rate[first]) - 1) / 0.7)
        end = rng.exponential(1 / np.linspace(0.1, 0.8, self.sites)[site])
        data = data.assign(site=site, time=np.minimum(time, end), cause=(time < end) * (2 - first))
        fit = cc.fit(
            f"Surv(time, cause == 1, competing={'cause == 2' if self.competing else False})"
            " ~ s(w) + x + treated",
            data,
            site="site",
            shared="*",
            family=self.family,
            intercept=self.intercept,
            threads=1,
        )
        nodes, weights = np.polynomial.legendre.leggauss(20)
        times = TIME * (nodes[:, None] + 1) / 2
        risks = np.array([incidence(TIME, arm).mean() for arm in (0, 1)])
        areas = TIME * (1 - np.array([weights @ incidence(times, a).mean(1) / 2 for a in (0, 1)]))
        arms, untreated, found = {"treated": [1]}, {"treated": 0}, {}
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            for name, truth in (("risk", risks), ("rmst", areas)):
                options = {"times": TIME, name: True}
                found[name] = misses(fit.margins(data, arms, **options), truth[1])
                table = fit.margins(data, arms, untreated, **options)
                found[f"{name} difference"] = misses(table, truth[1] - truth[0])
            some = np.arange(10) * len(data) // 10
            table = fit.predict(data.iloc[some], True, times=TIME, risk=True)
            known = table["estimate"].notna().to_numpy()
            found["row"] = misses(table[known], incidence(TIME, treated)[some][known])
        return found | {"treated": misses(fit.coefficients().tail(1), TREATMENT)}


@dataclass(frozen=True)
class Matched:
    """Each set of `rows` has its own level, and a logistic model decides its cases."""

    sets: int
    rows: int

    def run(self, seed: int) -> dict[str, list[float]]:
        rng, sets = np.random.default_rng(seed), np.repeat(np.arange(self.sets), self.rows)
        data, eta = _columns(rng, len(sets))
        eta += TREATMENT * data["treated"] + rng.normal(-0.5, 1, self.sets)[sets]
        data = data.assign(set=sets, case=rng.logistic(size=len(sets)) < eta)
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            formula = "case ~ s(w) + x + treated"
            fit = cc.fit(formula, data, site="set", family="conditional_logistic", threads=1)
            curve = fit.curve(POINTS, reference=REFERENCE, scale="link")
        return {
            "treated": misses(fit.coefficients().tail(1), TREATMENT),
            "curve": misses(curve, (wave(POINTS) - wave(np.array(REFERENCE))) / 2),
        }


CELLS: dict[str, Risks | Matched] = {
    **{
        f"{name}, {sites} sites of {rows}": Risks(sites, rows, **options)
        for name, options in {
            "one cause": {"competing": False},
            "competing causes": {},
            "Fine and Gray": {"family": "fine_gray"},
        }.items()
        for sites, rows in ((10, 500), (100, 40))
    },
    "competing causes, frailty of 50 sites": Risks(50, 40, intercept="random"),
    "Fine and Gray, frailty of 50 sites": Risks(50, 40, family="fine_gray", intercept="random"),
    "1,000 matched pairs": Matched(1000, 2),
    "100 matched sets of 10": Matched(100, 10),
}


def table(results: dict[str, list[dict]]) -> tuple[str, list[str]]:
    """As `mixed.table`, with se ÷ SD and then the percent covered in each cell."""
    shown = {
        "Risk": "risk",
        "Its difference": "risk difference",
        "Restricted mean": "rmst",
        "Its difference ": "rmst difference",
        "One row's risk": "row",
        "Treatment": "treated",
        "Curve": "curve",
    }
    singles = set(shown.values()) - {"row", "curve"}
    found = {name: figures(runs, singles) for name, runs in results.items()}
    return design_table(found, {title: f"{k} se, {k} covers" for title, k in shown.items()})
