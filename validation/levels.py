"""The calibration of nested and crossed factors, frailties, wide factors and trials with dropout.

`COMMONCURVE_STROKE` names a CSV file of the International Stroke Trial, whose `hospital` and
`country` then give one design its groups. Without it, that design is left out.
"""

import os
import warnings
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import ndtr

import commoncurve as cc
from commoncurve.linalg.arrays import Floats, Ints
from validation.calibration import (
    POINTS,
    REFERENCE,
    Figure,
    miss_figures,
    misses,
    with_least_error,
)
from validation.designs import SLOPE, TREATMENT, wave
from validation.mixed import design_table
from validation.outcomes import Outcome

STROKE = os.environ.get("COMMONCURVE_STROKE")


@cache
def _stroke() -> tuple[Ints, Ints]:
    rows = pd.read_csv(str(STROKE))
    return pd.factorize(rows["hospital"])[0], pd.factorize(rows["country"])[0]


@dataclass(frozen=True)
class Levels:
    """The predictor is `baseline` + wave(w) + x / 2 - treated / 2, and the effects of a and b.

    Those have the `sds`. There are `sizes` of a, of b, and of rows in each a. Each a lies in one b,
    unless they are "crossed". `treated` is constant within the last factor that is random, but for
    a "wide" design, whose a is fixed. With a "giant", one a has 100 times the rows of the rest.
    """

    family: str = "gaussian"
    kind: str = "nested"
    sizes: tuple[int, int, int] = (1000, 40, 4)
    sds: tuple[float, ...] = (1.0, 0.5)
    baseline: float = 0.0

    def _groups(self, rng: np.random.Generator) -> tuple[Ints, Ints]:
        many, few, rows = self.sizes
        if self.kind == "stroke":
            return _stroke()
        a = np.repeat(
            np.arange(many), rows * (1 + 99 * (np.arange(many) == 0) * (self.kind == "giant"))
        )
        if self.kind == "crossed":
            return a, rng.integers(0, few, len(a))
        return a, (few * np.linspace(0, 1, many, endpoint=False) ** 1.5).astype(int)[a]

    def draw(self, seed: int) -> tuple[pd.DataFrame, list[Floats]]:
        rng = np.random.default_rng(seed)
        groups = self._groups(rng)[: len(self.sds)]
        effects = [rng.normal(0, sd, g.max() + 1) for sd, g in zip(self.sds, groups, strict=True)]
        count, first = len(groups[0]), groups[0]
        x = rng.normal(size=count) + rng.normal(0, 0.5, first.max() + 1)[first]
        w = ndtr(0.4 * x + 0.9 * rng.normal(size=count))
        treated = rng.integers(0, 2, count) if self.kind == "wide" else groups[-1] % 2
        eta = self.baseline + wave(w) + SLOPE * x + TREATMENT * treated
        eta += sum(effect[g] for effect, g in zip(effects, groups, strict=True))
        data = pd.DataFrame(
            {"w": w, "x": x, "treated": treated, "site": 0} | dict(zip("ab", groups, strict=False))
        )
        y = {
            "gaussian": lambda: eta + rng.normal(size=count),
            "binomial": lambda: rng.logistic(size=count) < eta,
            "poisson": lambda: rng.poisson(np.exp(eta)),
        }.get(self.family)
        more = {"y": y()} if y else Outcome(self.family).outcome(data, eta, rng.random(count))
        return data.assign(**more), effects

    def run(self, seed: int) -> dict[str, object]:
        (data, effects), names = self.draw(seed), "ab"[: len(self.sds)]
        terms = "C(a)" if self.kind == "wide" else " + ".join(f"(1 | {g})" for g in names)
        options = {"shared": "*", "family": self.family, "threads": 1}
        fit = cc.fit(f"{Outcome(self.family).formula} + {terms}", data, **options)
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            curve = fit.curve(POINTS, reference=REFERENCE, scale="link")
        table = fit.coefficients().drop_duplicates("term").set_index("term")
        found = {
            "treated": misses(table.loc[["treated"]], TREATMENT),
            "x": misses(table.loc[["x"]], SLOPE),
            "curve": misses(curve, wave(POINTS) - wave(np.array(REFERENCE))),
        }
        if self.kind == "wide":
            return found
        shrunken, components = fit.group_effects(), fit.variance_components().set_index("group")
        truths = [effects[names.index(g)][int(k)] for g, k in shrunken[["group", "level"]].values]
        found["levels"] = misses(shrunken, np.array(truths), shrunken["se"].to_numpy())
        for name, sd in zip(names, self.sds, strict=True):
            row = components.loc[name]
            found[f"SD {name}"] = [row["sd"] / sd, row["lower"] <= sd <= row["upper"]]
        return found


@dataclass(frozen=True)
class Trial:
    """People are seen yearly for ten years, and more often leave after a high value.

    Their levels and slopes are correlated. Over the ten years the outcome rises by 2 in one arm,
    and by 1.5 along a bent curve in the other.
    """

    effects: str

    def run(self, seed: int) -> dict[str, object]:
        rng, t = np.random.default_rng(seed), np.arange(11.0)
        level, arm = rng.normal(size=(300, 1)), np.arange(300)[:, None] % 2
        slope = 0.15 * (0.5 * level + np.sqrt(0.75) * rng.normal(size=(300, 1)))
        means = np.array([0.2 * t, 0.015 * t**2])
        y = means[arm[:, 0]] + level + slope * t + rng.normal(0, 0.4, (300, 11))
        left = rng.logistic(size=y.shape) < y - 3.5
        seen = np.cumsum(left, axis=1) - left == 0
        person, time = np.nonzero(seen)
        data = pd.DataFrame({"y": y[seen], "t": t[time], "arm": arm[person, 0], "id": person})
        fit = cc.fit(f"y ~ s(t, by=arm) + ({self.effects} | id)", data, threads=1)
        return {
            "treated": misses(fit.curve([10], by=1, against=0), -0.5),
            "x": misses(fit.curve([10], reference=0, by=0), 2.0),
            "curve": misses(fit.curve(t[1:], reference=0, by=1), means[1, 1:]),
        }


VISITS = ("gaussian", "binomial", "poisson", "gamma", "negative_binomial")
CELLS: dict[str, Levels | Trial] = {
    **{
        f"4 visits in 40 hospitals, {family.replace('_', ' ')}, SD {sd:g}": Levels(
            family, sds=(sd, 0.5)
        )
        for family in VISITS
        for sd in (0.5, 2.0)
    },
    **{
        f"300 people crossed with 40 items, {family}": Levels(family, "crossed", (300, 40, 8))
        for family in VISITS[:3]
    },
    "frailty of 50 hospitals": Levels("cox", sizes=(50, 1, 40), sds=(0.5,)),
    **{
        f"frailty of 400 people with 4 times, SD {sd:g}": Levels(
            "cox", sizes=(400, 1, 4), sds=(sd,)
        )
        for sd in (0.5, 2.0)
    },
    **{
        f"one site 100 times the rest, {family}": Levels(family, "giant", (60, 1, 20), (0.5,))
        for family in VISITS[:3]
    },
    **{
        f"1,200 fixed levels of 10 rows, {family}": Levels(
            family, "wide", (1200, 1, 10), (0.5,), -1
        )
        for family in VISITS[:3]
    },
    "trial with dropout, random slopes": Trial("1 + t"),
    "trial with dropout, random curves": Trial("1 + s(t)"),
}
if STROKE:
    CELLS["the stroke trial's hospitals in countries"] = replace(
        Levels("binomial", "stroke"), sds=(0.3, 0.3), baseline=-2.3
    )


def figures(runs: list[dict], singles: Container[str] = ("treated", "x")) -> dict[str, Figure]:
    """The `singles` are one value in each run, and the others several or an SD."""
    result, count = {}, len(runs)
    for name in runs[0]:
        sums = np.array([found[name] for found in runs], float).T
        if name.startswith("SD"):
            means, errors = sums.mean(axis=1), sums.std(axis=1) / count**0.5
            result[f"{name}/truth"] = Figure("SD/truth", means[0], errors[0], count)
            covers = Figure("covers", means[1], errors[1], count)
            result[f"{name} covers"] = with_least_error(covers, count)
        else:
            result |= {f"{name} {k}": f for k, f in miss_figures(sums, name in singles).items()}
    return result


def table(results: dict[str, list[dict]]) -> tuple[str, list[str]]:
    """As `mixed.table`."""
    shown = {
        "Treatment: se ÷ SD": "treated se",
        "covers": "treated covers",
        "Slope: bias ÷ SD": "x bias",
        "covers ": "x covers",
        "Curve covers": "curve covers",
        "Levels cover": "levels covers",
        "Inner SD ÷ truth": "SD a/truth",
        "covers  ": "SD a covers",
        "Outer SD ÷ truth": "SD b/truth",
        "covers   ": "SD b covers",
    }
    return design_table({name: figures(runs) for name, runs in results.items()}, shown)
