"""Where a curve is lowest or highest.

Curves are drawn about the fitted one, as theta + V^(1/2) t for a multivariate t on the curve's
degrees of freedom. The interval holds the central share of the places of their minima.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.inference.curve_test import flat_test
from commoncurve.inference.quantiles import check_level, square_root
from commoncurve.linalg.arrays import Floats
from commoncurve.model.smooths.spline import Spline

# The points of a grid on which an extreme is sought. Each refinement is up to 100 times as fine.
POINTS = 201
SIGNS = {"minimum": 1.0, "maximum": -1.0}
COLUMNS = ["smooth", "extreme", "estimate", "lower", "upper", "note"]

FLAT = "the curve may be flat, so this could lie anywhere"
AT_EDGE = "at the edge of the range: the curve may go further beyond it"
NEAR_EDGE = "the interval reaches the edge of the range, so the curve may not turn"
WRAPS = "the interval runs from lower through the end of the period to upper"
NO_INTERVAL = "no interval: see the fit's notes"


def extreme_table(estimate: Estimate, s: int, level: float, kinds: Sequence[str]) -> pd.DataFrame:
    """A row for each of the `kinds` of extreme of curve `s`."""
    check_level(level)
    model = estimate.model
    smooth, columns = model.smooths[s], model.design.smooths[s]
    spline, theta = smooth.spline, estimate.theta[columns]
    known = np.isfinite(estimate.covariance[columns, columns]).all()
    draws = _draws(estimate, s) if known and not _may_be_flat(estimate, s, level) else None
    rows = []
    for kind in kinds:
        place = lowest(spline, SIGNS[kind] * theta)
        if draws is None:
            ends, note = ([0.0, 1.0], FLAT) if known else ([np.nan, np.nan], NO_INTERVAL)
        else:
            ends, note = _interval(spline, SIGNS[kind] * draws, place, level)
        note = "; ".join(filter(None, [note, _other_terms(estimate, s)]))
        rows.append([smooth.name, kind, *spline.from_unit(np.array([place, *ends])), note])
    return pd.DataFrame(rows, columns=COLUMNS)


def _may_be_flat(estimate: Estimate, s: int, level: float) -> bool:
    """Every place is a minimum of a flat curve, so none is ruled out unless flatness is."""
    try:
        return flat_test(estimate, s).p_value > 1 - level
    except CommonCurveError:  # The fit kept no sums for that test.
        return False


def _draws(estimate: Estimate, s: int, *, draws: int = 4000) -> Floats:
    """B-spline coefficients, with shape (draws, functions).

    The `draws` set the Monte Carlo error: 4,000 leave 100 beyond each limit of a 95% interval.
    """
    columns, degrees = estimate.model.design.smooths[s], estimate.curves[s].degrees
    theta, generator = estimate.theta[columns], np.random.default_rng(estimate.model.options.seed)
    errors = generator.standard_normal((draws, len(theta)))
    errors /= np.sqrt(generator.chisquare(degrees, (draws, 1)) / degrees)
    return theta + errors @ square_root(estimate.covariance[columns, columns])


def _grid(spline: Spline) -> Floats:
    """Points of (0, 1): evenly spread, and close together wherever the knots are."""
    knots = np.linspace(0, 1, len(spline.breaks))
    crowded = np.interp(np.linspace(0, 1, max(POINTS, 2 * len(knots))), knots, spline.breaks)
    return np.union1d(np.linspace(0, 1, POINTS), crowded)


def _finer(grid: Floats, first: int, last: int) -> Floats:
    """Even points from the one before `first` to the one after `last`."""
    return np.linspace(grid[max(first - 1, 0)], grid[min(last + 1, len(grid) - 1)], POINTS)


def lowest(spline: Spline, theta: Floats) -> float:
    grid = _grid(spline)
    for _ in range(2):
        best = int((spline.unit_matrix(grid) @ theta).argmin())
        grid = _finer(grid, best, best)
    return float(grid[(spline.unit_matrix(grid) @ theta).argmin()])


def _interval(spline: Spline, draws: Floats, place: float, level: float) -> tuple[list[float], str]:
    """The limits on the unit scale, and a note. They always hold the fitted curve's `place`."""
    grid, tails = _grid(spline), [(1 - level) / 2, (1 + level) / 2]
    coarse = (draws @ spline.unit_matrix(grid).T).argmin(axis=1)
    grid = np.union1d(grid, _finer(grid, *np.quantile(coarse, tails, method="nearest")))
    places = grid[(draws @ spline.unit_matrix(grid).T).argmin(axis=1)]
    if spline.periodic:
        places = place + (places - place + 0.5) % 1 - 0.5
    low, high = np.quantile(places, tails, method="nearest")
    low, high = min(low, place), max(high, place)
    if spline.periodic:
        return ([low % 1, high % 1], WRAPS) if low < 0 or high > 1 else ([low, high], "")
    if place in (0.0, 1.0):
        return [low, high], AT_EDGE
    return [low, high], NEAR_EDGE if low == 0 or high == 1 else ""


def _other_terms(estimate: Estimate, s: int) -> str:
    """A note if the curve's column also enters linear terms, which can move the whole effect."""
    formula, label = estimate.model.formula, estimate.model.smooths[s].label
    columns = {c for v in formula.predictors if v.label == label for c in v.columns}
    others = [t.label for t in formula.terms if any(columns & set(v.columns) for v in t.variables)]
    return f"of the curve alone, without {', '.join(others)}" if others else ""
