"""The calibration of a curve whose variable is drawn from a real column: see `exposures`."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

import commoncurve as cc
from commoncurve.linalg.arrays import Floats
from validation import exposures
from validation.calibration import Figure, along, curve_figures
from validation.designs import Design
from validation.outcomes import FAMILIES
from validation.tables import markdown

PERCENTILES = (2, 5, 10, 20, 30, 40, 60, 70, 80, 90, 95, 98)
# Each outcome's design, and the SD of its curve over the rows, which is about 11 standard errors.
OUTCOMES = {
    "measurements": (Design(noise="equal"), 0.25),
    "events": (Design("binomial", baseline=-0.3), 0.5),
    "survival": (FAMILIES["cox"], 0.3),
}


@dataclass(frozen=True)
class Planted:
    """The `outcome` follows a `shape` of w, which takes the values of a real `column`."""

    outcome: str
    shape: str
    column: str
    salt: str = "exposure"

    def run(self, seed: int) -> dict[str, object]:
        """The curve's errors and intervals, or nothing if the fit is refused."""
        values, (design, size) = exposures.columns(self.salt)[self.column], OUTCOMES[self.outcome]
        curve = exposures.shapes(values)[self.shape]

        def more(data: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
            w = np.quantile(values, data["w"], method="inverted_cdf")
            return data.assign(w=w), size * curve(w)

        design = replace(design, curve=np.zeros_like, more=more, smooth="s(w)")
        median, *points = np.percentile(values, (50, *PERCENTILES), method="inverted_cdf")
        points = np.setdiff1d(points, median)
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            data = design.draw(seed)
            try:
                fit = cc.fit(design.formula, data, **design.arguments | {"shared": "*"})
            except cc.CommonCurveError:
                return {}
            table = fit.curve(points, reference=median, scale="link")
        return {"curve": along(table, size * (curve(points) - curve(median)))}


def cells(salt: str = "exposure") -> dict[str, Planted]:
    names = product(OUTCOMES, exposures.shapes(np.arange(100.0)), exposures.columns(salt))
    return {", ".join(parts): Planted(*parts, salt) for parts in names}


def figures(name: str, runs: list[dict]) -> dict[str, Figure]:
    """A line is in the penalty's null space, so its standard errors may exceed its errors."""
    ratio, covers, worst = curve_figures([run["curve"] for run in runs if run])
    return {"se": replace(ratio, few=", line, " in name), "covers": covers, "worst point": worst}


def table(results: dict[str, list[dict]]) -> tuple[str, list[str]]:
    """For each outcome and shape: each figure's median and range over the columns.

    Then the number of columns at which it is not calibrated, in bold, and of fits refused.
    """
    found, groups = {name: figures(name, runs) for name, runs in results.items()}, {}
    for name, each in found.items():
        groups.setdefault(", ".join(name.split(", ")[:2]), []).append(each)

    def cell(group: list[dict[str, Figure]], key: str) -> str:
        values = np.percentile([each[key].value for each in group], (50, 0, 100))
        texts = [f"{value:.2f}" if key == "se" else f"{100 * value:.0f}" for value in values]
        failed = sum(not each[key].calibrated for each in group)
        return "{} ({} to {})".format(*texts) + f", **{failed}**" * bool(failed)

    keys = ("se", "covers", "worst point")
    refused = Counter(n.rsplit(", ", 1)[0] for n, runs in results.items() for r in runs if not r)
    rows = [
        [n, *(cell(group, key) for key in keys), str(refused[n])] for n, group in groups.items()
    ]
    missed = [f"{n}: {k}" for n in found for k, figure in found[n].items() if not figure.calibrated]
    return markdown(["Design", "Curve se", "Covers", "Worst point", "Refused"], rows), missed
