"""Fix what each `cut()`, `scale()` and `ns()` takes from the rows in use."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.survey import Survey, SurveyRequest
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.model.derived import Cut, Derived, Knots, Scale
from commoncurve.model.formula.syntax import Grouping
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.smooths.spread import Spread

if TYPE_CHECKING:
    from commoncurve.engine.fitting.census import Census


def with_derived(census: "Census") -> Exchange["Census"]:
    """One more round, if a number has so many values that its quantiles need a closer look."""
    survey, spreads = census.survey, census.survey.spreads
    cuts = {v.label: v.cut for v in census.formula.predictors if v.cut}
    splines = {v.label: Grouping(v.df) for v in census.formula.predictors if v.df}
    within = {
        label: spreads[label].bins_of(_shares(cut))
        for label, cut in (cuts | splines).items()
        if cut.count > 1 and spreads[label].counts.shift
    }
    finer: dict[str, Spread] = {}
    if within:
        request = SurveyRequest(names=survey.names, options=census.options, within=within)
        finer = (yield from ask(request, Survey)).spreads
    derived: dict[str, Derived] = {}
    levels, sums = dict(census.levels), survey.counts.sums.copy()
    for label, found in spreads.items():
        if found.counts.low == found.counts.high:
            raise CommonCurveError(f"{label} needs a number that varies in the rows used.")
        if label in cuts:
            derived[label] = cut = _cut(label, cuts[label], found, finer.get(label))
            levels[label] = cut.levels
        elif label in splines:
            derived[label] = _knots(label, splines[label], found, finer.get(label))
        else:
            derived[label], column = Scale(found.mean, found.sd), survey.variables.index(label)
            sums[:, column] = (sums[:, column] - survey.counts.rows * found.mean) / found.sd
    survey = structs.replace(survey, counts=structs.replace(survey.counts, sums=sums))
    return replace(census, survey=survey, levels=levels, derived=derived)


def _shares(asked: Grouping) -> Floats:
    return np.arange(1, asked.count) / asked.count


def _knots(label: str, asked: Grouping, found: Spread, finer: Spread | None) -> Knots:
    """Those of R's `ns`: the ends of the range, and evenly spaced quantiles."""
    low, high = found.counts.low, found.counts.high
    breaks = (np.r_[low, found.quantiles(_shares(asked), finer), high] - low) / (high - low)
    if np.diff(breaks).min() < 1e-9:
        raise CommonCurveError(f"Ties put two knots of {label} at one value. Give a smaller df.")
    return Knots(Spline(breaks, 3, float(low), float(high)))


def _cut(label: str, asked: Grouping, found: Spread, finer: Spread | None) -> Cut:
    """Where heaped values leave a group of quantiles empty, it is left out."""
    finer = finer if asked.count and found.counts.shift else None
    edges = found.quantiles(_shares(asked), finer) if asked.count else np.array(asked.edges)
    values, weights = found.binned(finer)
    outline = Cut(edges, asked.right, edges, edges)
    totals = np.bincount(codes := outline.codes(values), weights, len(edges) + 1)
    filled = np.flatnonzero(totals)
    if asked.count and len(filled) < 2:
        raise CommonCurveError(
            f"Ties put all the rows in one group of {label}. The values run from "
            f"{found.counts.low:g} to {found.counts.high:g}. Give the edges as a list."
        )
    if not asked.count and len(filled) < len(totals):
        raise CommonCurveError(
            f"{label} would have no rows in its group {outline.levels[totals.argmin()]}. The "
            f"values run from {found.counts.low:g} to {found.counts.high:g}. Give other edges."
        )
    below = np.searchsorted(weights.cumsum(), (totals.cumsum() - totals / 2)[filled])
    middles = below.clip(np.searchsorted(codes, filled), np.searchsorted(codes, filled + 1) - 1)
    return Cut(edges[filled[:-1]], asked.right, values[middles], totals[filled] / totals.sum())
