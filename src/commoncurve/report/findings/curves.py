"""From a fit's curves, and the differences between them, to the tables that `present` shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from commoncurve.linalg.arrays import Floats
from commoncurve.report.present.facts import Curve

if TYPE_CHECKING:
    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.inference.queries import Queries
    from commoncurve.model.design import Model

CURVE_POINTS = 401
BRIEF_POINTS = 12
# Narrower bins would show false spikes where two whole-number values happen to share one.
MERGED_BINS = 3


def curves_by_term(model: Model) -> list[list[int]]:
    """The curves of each `s()` of the formula."""
    places = range(len(model.smooth_terms))
    return [[s for s, source in enumerate(model.sources) if source == place] for place in places]


def gather_curve(
    fit: Queries,
    s: int,
    level: float,
    reference: float | None = None,
    extremes: bool = False,
    against: str | None = None,
) -> Curve:
    """Curve `s`, less that of any level that it is set `against`."""
    model, fitted = fit.estimate.model, fit.estimate.curves[s]
    term, spline = model.smooths[s], model.smooths[s].spline
    # Half the points follow the knots, which crowd where a skewed variable has its rows.
    even = np.linspace(0, 1, CURVE_POINTS // 2 + 1)
    crowded = np.interp(
        even[1:] - even[1] / 2, np.linspace(0, 1, len(spline.breaks)), spline.breaks
    )
    grid = np.unique(spline.from_unit(np.concatenate([even, crowded])))
    if reference is not None and spline.low <= reference <= spline.high:
        grid = np.union1d(grid, [reference])
    at = np.concatenate([grid, _round_values(spline.low, spline.high)])
    table = curve_table(fit, s, at, level, reference, against)
    starts = np.arange(0, len(fitted.density), MERGED_BINS)
    edges = spline.from_unit(np.append(starts / len(fitted.density), 1))
    rows = np.add.reduceat(fitted.density, starts)
    whole = term.has_level or (term.multiplier and _is_shared(model, term.multiplier))
    curve = Curve(
        variable=term.label,
        by=term.by,
        group=term.levels[0] if term.levels else None,
        centred=not whole,
        basis=model.formula.smooths[model.sources[s]].basis,
        functions=fitted.functions,
        edf=fitted.edf,
        fixed_penalty=term.penalty is not None,
        reference=reference,
        ratio=None if reference is None else model.family.wording.ratio,
        table=table.iloc[: len(grid)],
        brief=table.iloc[len(grid) :],
        density=pd.DataFrame({"left": edges[:-1], "right": edges[1:], "rows": rows}),
        residuals=binned_residuals(fit.estimate, [s]),
        extremes=_extremes(fit, s, level) if extremes else None,
    )
    if against is None:
        return curve
    return replace(curve, against=against, centred=False, ratio=model.family.wording.ratio)


def curve_table(
    fit: Queries,
    s: int,
    at: Floats | None,
    level: float,
    reference: float | None,
    against: str | None = None,
) -> pd.DataFrame:
    model = fit.estimate.model
    term = model.smooth_terms[model.sources[s]]
    by = model.smooths[s].levels[0] if term.levels else None
    return fit.curve(at, level, reference, smooth=term.name, by=by, against=against)


def difference_reference(estimate: Estimate, s: int, reference: float | None) -> float | None:
    """None where the factor has one effect for all sites, which a difference then holds.

    Otherwise only shapes can be compared: from `reference`, or a round value amid the rows.
    """
    term, density = estimate.model.smooths[s], estimate.curves[s].density
    if _is_shared(estimate.model, term.by):
        return None
    if reference is not None:
        return reference
    middle = (np.searchsorted(np.cumsum(density), density.sum() / 2) + 0.5) / len(density)
    values = _round_values(term.spline.low, term.spline.high)
    return float(values[np.abs(term.spline.to_unit(values) - middle).argmin()])


def _extremes(fit: Queries, s: int, level: float) -> pd.DataFrame:
    from commoncurve.inference.extremes import SIGNS, extreme_table

    return extreme_table(fit.estimate, s, level, list(SIGNS))


def binned_residuals(estimate: Estimate, curves: Sequence[int]) -> pd.DataFrame | None:
    """Those of one term's `curves` together. A bin of one row has no spread to show."""
    found = [bins for s in curves if (bins := estimate.curves[s].residuals) is not None]
    if not found:
        return None
    term = estimate.model.smooths[curves[0]]
    cuts = term.spline.from_unit(np.concatenate([[0], term.bins, [1]]))
    moments = np.sum(found, axis=0)
    kept = moments[:, 0] > 1
    rows, sums, squares = moments[kept].T
    sd = np.sqrt(np.maximum(squares - sums**2 / rows, 0) / (rows - 1))
    edges = {"left": cuts[:-1][kept], "right": cuts[1:][kept]}
    return pd.DataFrame(edges | {"rows": rows, "mean": sums / rows, "sd": sd})


def _is_shared(model: Model, label: str | None) -> bool:
    return any(t.label == label and t.scope == "common" for t, _ in model.design.linear_terms)


def _round_values(low: float, high: float) -> Floats:
    """A few evenly spaced round numbers within a range."""
    least = (high - low) / (BRIEF_POINTS - 1)
    steps = np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(least))
    step = steps[steps >= least * (1 - 1e-9)][0]
    return np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1) * step
