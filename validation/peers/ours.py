"""Fit a model here, and name its figures as R names them."""

import re
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import norm

import commoncurve as cc
from validation.peers.models import Model


@dataclass(frozen=True)
class Ours:
    """Each figure's estimate and se, with the curve's spline; or the reason that there is none.

    `reaches` are the half widths of the 95% intervals.
    """

    figures: dict[str, tuple[float, float]] = field(default_factory=dict)
    spline: dict | None = None
    refusal: str = ""
    exception: str = ""
    reaches: dict[str, float] = field(default_factory=dict)
    dispersion: float | None = None


def fit_here(model: Model, points: list[float] | None = None) -> Ours:
    """The summary and predictions are made only to see that they can be."""
    try:
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            fit = model.fit()
            fit.summary()
            fit.predict(model.rows, interval=True)
            found = dict(_figures(model, fit, points or model.points))
            figures = {name: (row.estimate, row.se) for name, row in found.items()}
            reaches = {name: (row.upper - row.lower) / 2 for name, row in found.items()}
            return Ours(
                figures,
                _spline(model, fit),
                reaches=reaches,
                dispersion=float(f"{fit.estimate.dispersion:.3g}"),
            )
    except cc.CommonCurveError as error:
        return Ours(refusal=str(error))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Ours(exception=f"{error!r} in {place.name} of {Path(place.filename).name}")


def _figures(model: Model, fit: cc.Fit, points: list[float]) -> Iterator[tuple[str, Any]]:
    """Coefficients, the curve's contrasts, and any SDs, whose se is read off their interval."""
    for row in fit.coefficients().itertuples():
        site = row.site if "site" in model.options and isinstance(row.site, str) else None
        yield _r_name(site, row.term), row
    if points:
        reference, *points = points
        if fit.surfaces:
            across = {"x": model.rows["x"].median()}
            curve = fit.surface(
                {"w": points} | across, reference={"w": reference} | across, scale="link"
            )
        else:
            curve = fit.curve(points, reference=reference, scale="link")
        for place, row in enumerate(curve.itertuples(), start=1):
            yield f"curve {place}", row
    if "competing" in model.formula and model.peer == "survival":
        first = model.rows.head(1)
        rows = model.rows[model.rows["site"] == first["site"][0]] if "site" in first else model.rows
        times = np.quantile(rows["t"], [0.25, 0.5, 0.75], method="inverted_cdf")
        for place, row in enumerate(
            fit.predict(first, True, times=times, risk=True).itertuples(), 1
        ):
            yield f"risk {place}", row
    if "|" in model.r_formula:
        sds = fit.variance_components().rename(columns={"sd": "estimate"})
        sds["se"] = (sds["upper"] - sds["lower"]) / (2 * norm.ppf(0.975))
        for row in sds.itertuples():
            yield f"sd {':'.join(sorted(row.group.split(':')))} {row.term}", row


def _r_name(site: str | None, term: str) -> str:
    term = re.sub(r"\[T\.(\w+)\]", r"\1", term)
    if site is None:
        return term
    return f"site{site}" if term == "(Intercept)" else f"site{site}:{term}"


def _spline(model: Model, fit: cc.Fit) -> dict | None:
    """The knots are rounded, so that a change in their last bits does not make R run again."""
    if not (model.points and model.design.fixed_basis):
        return None
    spline = fit.estimate.model.smooths[0].spline
    breaks = [float(f"{knot:.8g}") for knot in spline.breaks]
    return {"low": spline.low, "high": spline.high, "degree": spline.degree, "breaks": breaks}
