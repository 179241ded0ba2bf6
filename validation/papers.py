"""Surveys, imputations and ordered outcomes.

A row's noise is normal before it is turned into an outcome, and holds its stratum's and its unit's
effects. So the model is true of the population, whatever the units share.
"""

import warnings
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri

import commoncurve as cc
from validation.calibration import (
    LEVEL,
    POINTS,
    REFERENCE,
    Figure,
    along,
    curve_figures,
    miss_figures,
    misses,
)
from validation.designs import wave
from validation.mixed import design_table

SLOPE, TREATMENT, TIME = 0.5, -0.4, 0.5
THRESHOLDS = np.array([-2.2, -1.2, -0.4, 0.3, 1.2, 2.4])


@dataclass(frozen=True)
class Cell:
    """With `strata`, each has two units of so many `rows`. Otherwise each site has that many.

    Weights may have a further `uneven` factor, with this SD in its logarithm.
    """

    family: str = "gaussian"
    strata: int = 0
    sites: int = 1
    rows: int = 100
    imputations: int = 0
    uneven: float = 0.0
    options: dict = field(default_factory=dict)

    def people(self, rng, unit: np.ndarray) -> pd.DataFrame:
        """Units differ in w and x too. `v` and `group` have no effect."""
        count, units = len(unit), unit.max() + 1

        def normal(share: float, layered: bool = False) -> np.ndarray:
            if not self.strata:
                return rng.normal(size=count)
            common = rng.normal(size=units)[unit]
            if layered:
                fixed = ndtri((np.arange(self.strata) + 0.5) / self.strata)
                common = (common + (fixed / fixed.std())[unit // 2]) / np.sqrt(2)
            return np.sqrt(share) * common + np.sqrt(1 - share) * rng.normal(size=count)

        w = ndtr(normal(0.05)) ** 1.3
        x = 1.5 * (w - 0.5) + normal(0.05)
        treated = 1 * (rng.uniform(size=count) < expit(x))
        found = pd.DataFrame({"w": w, "x": x, "treated": treated, "v": rng.lognormal(size=count)})
        return found.assign(
            group=rng.choice(list("abcd"), count), noise=normal(0.1, True), unit=unit
        )

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """What margins average: for an ordered outcome, the chance of the middle level."""
        return {
            "gaussian": eta,
            "binomial": expit(eta - 1.5),
            "cox": np.exp(-TIME * np.exp(eta)),
            "ordinal": expit(eta - THRESHOLDS[2]) - expit(eta - THRESHOLDS[3]),
        }[self.family]

    def draw(self, rng) -> pd.DataFrame:
        """A survey takes each person with a chance that varies fourfold with the outcome."""
        units, drawn = 2 * self.strata or self.sites, self.rows * (2 if self.strata else 1)
        rows = self.people(rng, np.repeat(np.arange(units), drawn))
        eta = _predictor(rows) + (0 if self.strata else rng.normal(0, 0.6, units)[rows.unit])
        latent, high = eta + logit(ndtr(rows.noise)), rows.noise + eta
        rows["y"] = {
            "gaussian": high,
            "binomial": 1 * (latent > 1.5),
            "cox": -np.log(ndtr(rows.noise)) / np.exp(eta),
            "ordinal": np.digitize(latent, THRESHOLDS),
        }[self.family]
        if self.family == "cox":
            end = rng.uniform(0.2, 1.5, len(rows))
            rows = rows.assign(time=np.minimum(rows.y, end), y=1 * (rows.y < end))
        if not self.strata:
            return rows
        chance = 0.2 + 0.6 * ndtr(2 * (rows.y - rows.y.mean()) / rows.y.std())
        rows = rows.assign(
            stratum=rows.unit // 2, weight=rng.lognormal(0, self.uneven, len(rows)) / chance
        )
        return rows[rng.uniform(size=len(rows)) < chance].reset_index(drop=True)

    def imputed(self, rows: pd.DataFrame, rng) -> pd.DataFrame:
        """Lose 30% of x, more where y is high, and draw it from its posterior in a regression."""
        lost = rng.uniform(size=len(rows)) < expit(
            0.7 * (rows.y - rows.y.mean()) / rows.y.std() - 0.95
        )
        columns = [rows.w, wave(rows.w), rows.treated, rows.y, rows.v, pd.get_dummies(rows.unit)]
        known = np.column_stack([*columns, pd.get_dummies(rows.group, drop_first=True)]).astype(
            float
        )
        fitted, (squares,), rank, _ = np.linalg.lstsq(known[~lost], rows.x[~lost])
        root, copies = np.linalg.cholesky(np.linalg.inv(known[~lost].T @ known[~lost])), []
        for number in range(1, self.imputations + 1):
            sd = np.sqrt(squares / rng.chisquare((~lost).sum() - rank))
            drawn = known @ (fitted + sd * root @ rng.normal(size=rank)) + rng.normal(
                0, sd, len(rows)
            )
            copies.append(rows.assign(x=np.where(lost, drawn, rows.x), copy=number))
        return pd.concat(copies, ignore_index=True)

    def run(self, seed: int) -> dict:
        rng = np.random.default_rng(seed)
        rows, options = self.draw(rng), dict(self.options)
        if self.imputations:
            rows, options["imputation"] = self.imputed(rows, rng), "copy"
        if self.strata:
            options |= {"strata": "stratum", "cluster": "unit", "weights": "weight"}
        elif self.sites > 1:
            options["site"] = "unit"
        response = "Surv(time, y)" if self.family == "cox" else "y"
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            formula = f"{response} ~ s(w) + x + treated + group + cut(v, 4)"
            fit = cc.fit(formula, rows, family=self.family, seed=seed, threads=1, **options)
            return _of_fit(fit) | (self._margins(fit, rows) if self.strata else {})

    def _margins(self, fit: cc.Fit, rows: pd.DataFrame) -> dict:
        asked = {"times": TIME} if self.family == "cox" else {}
        tables = [
            fit.margins(rows, {"treated": 1}, reference, **asked)
            for reference in (None, {"treated": 0})
        ]
        tables = [table[table["level"] == "3"] if "level" in table else table for table in tables]
        treated, untreated = _population(self.family)
        return {
            "mean": misses(tables[0], treated),
            "effect": misses(tables[1], treated - untreated),
        }


def _predictor(rows: pd.DataFrame) -> np.ndarray:
    return (wave(rows.w) + SLOPE * rows.x + TREATMENT * rows.treated).to_numpy()


@cache
def _population(family: str) -> list[float]:
    """The mean if everybody were treated, and if nobody were."""
    rows = (cell := Cell(family)).people(np.random.default_rng(0), np.zeros(2_000_000, int))
    return [cell.mean(_predictor(rows.assign(treated=arm))).mean() for arm in (1, 0)]


def _of_fit(fit: cc.Fit) -> dict:
    curve, truth = (
        fit.curve(POINTS, reference=REFERENCE, scale="link"),
        wave(POINTS) - wave(REFERENCE),
    )
    table, tests = (
        fit.coefficients().dropna(subset="se"),
        fit.test_terms().set_index("term")["p_value"],
    )
    table = (
        table[table["site"].isna() | (table["term"] == "x")] if fit.estimate.names[1:] else table
    )
    shared = table.drop_duplicates("term") if fit.estimate.random else table
    found = {
        "curve": along(curve, truth),
        "band": bool(((curve["band_lower"] < truth) & (truth < curve["band_upper"])).all()),
        "x": misses(shared[shared["term"] == "x"], SLOPE),
        "treated": misses(table[table["term"] == "treated"], TREATMENT),
        "p curve": fit.test_curve(wave).p_value,
        "p trend": tests["trend in cut(v,4)"],
    }
    if not np.isnan(tests["group"]):  # It is declined where under three units bear on the levels.
        found["p factor"] = tests["group"]
    for name, test in {
        "proportional": fit.test_proportional,
        "sites": fit.test_common_curve,
        "slopes": lambda: fit.test_heterogeneity("x"),
    }.items():
        try:
            found[f"p {name}"] = test().p_value
        except cc.CommonCurveError:
            continue
    return found


SHARED, OWN = {"shared": "*"}, {"shared": ["treated", "group", "cut(v, 4)"]}
CELLS = {
    **{
        f"survey, {family}": Cell(family, 15)
        for family in ("gaussian", "binomial", "cox", "ordinal")
    },
    "survey, 30 rows a unit": Cell(strata=15, rows=30),
    "survey, uneven weights": Cell(strata=15, uneven=1.0),
    "survey, 5 strata": Cell(strata=5, rows=200),
    "survey, 50 strata": Cell(strata=50, rows=40),
    "imputed, 20 times": Cell(rows=1000, imputations=20),
    "imputed, 5 times": Cell(rows=1000, imputations=5),
    "imputed, 8 sites": Cell(sites=8, rows=150, imputations=10, options=OWN),
    "survey and imputed": Cell(strata=15, imputations=10),
    "ordinal, 100 sites of 40": Cell("ordinal", sites=100, rows=40, options=SHARED),
    "ordinal, own slopes": Cell("ordinal", sites=100, rows=40, options=OWN),
    "ordinal, random intercepts": Cell(
        "ordinal", sites=100, rows=40, options=SHARED | {"intercept": "random"}
    ),
    "ordinal, 300 random of 5": Cell(
        "ordinal", sites=300, rows=5, options=SHARED | {"intercept": "random"}
    ),
    "ordinal, 300 rows": Cell("ordinal", rows=300),
}


def figures(runs: list[dict]) -> dict[str, Figure]:
    ratio, covers, _ = curve_figures([run["curve"] for run in runs])
    found = {"curve se": ratio, "curve covers": covers}
    found["band"] = Figure("band covers", np.mean([run["band"] for run in runs]), 0.0, len(runs))
    for name in (name for name in ("x", "treated", "mean", "effect") if name in runs[0]):
        sums = np.array([run[name] for run in runs], float).T
        found |= {f"{name} {k}": v for k, v in miss_figures(sums, sums[0].max() == 1).items()}
    for name in sorted({name for run in runs for name in run if name.startswith("p ")}):
        p_values = np.array([run[name] for run in runs if name in run], float)
        share = np.where(np.isnan(p_values), np.nan, p_values < LEVEL).mean()
        found[name] = Figure("rejects", share, 0.0, len(p_values))
    return found


def table(results: dict[str, list[dict]]) -> tuple[str, list[str]]:
    """As `mixed.table`, with se ÷ SD and the percent covered in a cell, and the tests' sizes."""
    estimates = {"Curve": "curve", "Confounder": "x", "Treatment": "treated"}
    estimates |= {"Margin": "mean", "Its difference": "effect"}
    shown = {title: f"{k} se, {k} covers" for title, k in estimates.items()} | {"Band": "band"}
    tests = ("curve", "factor", "trend", "proportional", "sites", "slopes")
    shown |= {name.title() + " test": f"p {name}" for name in tests}
    return design_table({name: figures(runs) for name, runs in results.items()}, shown)
