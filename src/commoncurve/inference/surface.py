"""A joint term on a grid, with pointwise intervals and a simultaneous band, and its tests."""

import warnings
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing, nearest
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.curve import as_numbers, outside_ranges, smooth_index
from commoncurve.inference.curve_test import at_pooled_fit
from commoncurve.inference.lags import MAX_POINTS, Lagged, lag_table
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.quantiles import check_level
from commoncurve.inference.site_scores import block, directions, make_units, nuisance, summaries_of
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import batches
from commoncurve.model.design import Model
from commoncurve.model.terms import JointTerm
from commoncurve.model.terms.lagged import LAG, LagTerm

# The default grid, and that of the band, has about this many points: 41 by 41 for two variables.
GRID_POINTS = 41**2
NULLS = {"additive": "is a sum of curves", "flat": "is flat"}


def joint_index(model: Model, name: str | None) -> int:
    """Find a joint term by its name, such as `te(a, b)`, or by one of its variables."""
    titles = [term.title for term in model.joints]
    if not titles:
        raise CommonCurveError("The formula has no te() term, so the fit has no surface.")
    found = [
        place
        for place, term in enumerate(model.joints)
        if name in (None, *term.variables)
        or "".join(str(name).split()) == "".join(term.title.split())
    ]
    if len(found) != 1:
        raise CommonCurveError(
            f"Set smooth= to one of {listing(titles)}." + nearest(str(name), titles)
        )
    return found[0]


def surface_table(
    estimate: Estimate,
    place: int,
    at: Mapping[str, Any] | None,
    reference: Mapping[str, Any] | None,
    level: float,
    ratio: bool,
) -> pd.DataFrame:
    """Joint term `place` at every combination of the values `at`, less its value at `reference`.

    With `ratio`, the estimate and limits are exponentiated, and `se` stays on the log scale.
    """
    check_level(level)
    model, facts = estimate.model, estimate.joints[place]
    term, columns = model.design.blocks(JointTerm)[place]
    if isinstance(term, LagTerm):
        return _over_lags(estimate, term, at, reference, level, ratio)
    count = round(GRID_POINTS ** (1 / len(term.variables)))
    points, anchor = _grid(term, at, count), _anchor(term, reference)
    asked = {label: np.r_[np.unique(points[label]), anchor[label]] for label in term.variables}
    if message := outside_ranges(term.bounded, asked):
        warnings.warn(message, CommonCurveWarning, stacklevel=3)
    origin = 0.0 if reference is None else term.contrast(anchor)[0]
    fitted = Contrast(estimate.theta[columns], estimate.covariance[columns, columns], facts.degrees)
    span = summaries_of(estimate, "surface").transform[columns]
    band = fitted.band(term.contrast(term.grid(count)) - origin, level, model.options.seed, span)
    tables, size = [], len(points[term.variables[0]])
    for part in batches(size, term.width):
        some = {label: values[part] for label, values in points.items()}
        each = fitted.each(term.contrast(some) - origin)
        found = each.columns(level, np.exp if ratio else np.asarray, band)
        tables.append(pd.DataFrame(found | {"rows_near": term.nearby(some, facts.totals)}))
    table = pd.concat(tables, ignore_index=True)
    for position, (label, values) in enumerate(points.items()):
        table.insert(position, f"`{label}`" if label in table else label, values)
    return table


def _over_lags(
    estimate: Estimate, term: LagTerm, at: Any, reference: Any, level: float, ratio: bool
) -> pd.DataFrame:
    """Each lag has its own origin, so a reference is of the exposure alone."""
    label, given = term.variables[0], {} if at is None else _given(term, at, "at")
    if isinstance(reference, Mapping):
        if [*reference] != [label]:
            raise CommonCurveError(f"reference needs a value of {label!r}, and of nothing else.")
        reference = reference[label]
    found = Lagged.of(estimate, smooth_index(estimate.model, label), reference)
    return lag_table(found, given.get(label), given.get(LAG), level, ratio).assign(rows_near=np.nan)


def surface_test(estimate: Estimate, place: int, null: str) -> TestResult:
    """The penalised likelihood ratio test of `curve_test`, for the functions that the null lacks.

    Under `"additive"` those are the products of a function of each variable, and the sum of curves
    is fitted, undersmoothed, with the other terms.
    """
    if not isinstance(null, str) or null not in NULLS:
        raise CommonCurveError(f"null must be 'additive' or 'flat', not {null!r}.")
    model, facts, term = estimate.model, estimate.joints[place], estimate.model.joints[place]
    summaries = summaries_of(estimate, "test_surface")
    claim = "is the same at every lag" if isinstance(term, LagTerm) else NULLS[null]
    own, tested = (
        block(summaries, len(model.smooths) + place),
        np.zeros(summaries.transform.shape[1], bool),
    )
    if (marks := True if null == "flat" else term.interactions(facts.functions)) is None:
        raise CommonCurveError(f"{term.title} has no test of being additive.")
    tested[own] = marks
    units = make_units(estimate, summaries, by_piece=True, apart=False)
    fitted = nuisance(units, tested, np.zeros((model.design.common, 0)))
    # The penalties count alike, so that the directions tested do not depend on the outcome.
    penalties = [each.diagonal for each in summaries.penalties if each.start == own.start]
    penalty = sum(penalties, np.zeros(own.stop - own.start))[tested[own]]
    fixed = None if any(facts.penalties) else 0.0
    columns = directions(
        units, summaries.transform[:, tested], penalty, fitted, fixed, len(term.variables)
    )
    if not columns.shape[1]:
        raise CommonCurveError(
            f"Under this null, the basis of {term.title} leaves nothing to test."
        )
    value, p_value = at_pooled_fit(
        units, columns, fitted, np.zeros(model.design.common), facts.test_degrees
    )
    description = f"Penalised likelihood ratio test that {term.title} {claim}."
    return TestResult(value / estimate.dispersion, p_value, description)


def _given(term: JointTerm, values: Any, name: str) -> dict[str, Floats]:
    """A mapping from some of the term's variables to numbers."""
    if not isinstance(values, Mapping):
        example = ", ".join(
            f"{label!r}: {low:g}"
            for label, (low, _) in zip(term.variables, term.ranges, strict=True)
        )
        raise CommonCurveError(f"{name} must map variables to values, as in {{{example}}}.")
    for label in values:
        if label not in term.variables:
            raise CommonCurveError(
                f"{name} names {label!r}, which is not a variable of {term.title}."
                + nearest(str(label), term.variables)
            )
    found = {label: as_numbers(given, f"{name}[{label!r}]") for label, given in values.items()}
    if bad := [label for label, each in found.items() if not len(each) or np.isnan(each).any()]:
        raise CommonCurveError(f"{name}[{bad[0]!r}] needs numbers, with none missing.")
    return found


def _grid(term: JointTerm, at: Any, count: int) -> dict[str, Floats]:
    """A variable that is given no values runs over its range."""
    axes = {
        v: np.linspace(*ends, count) for v, ends in zip(term.variables, term.ranges, strict=True)
    }
    axes |= {} if at is None else _given(term, at, "at")
    if (size := prod(map(len, axes.values()))) > MAX_POINTS:
        raise CommonCurveError(f"at makes {size:,} combinations, and the limit is {MAX_POINTS:,}.")
    mesh = np.meshgrid(*axes.values(), indexing="ij")
    return {label: values.ravel() for label, values in zip(axes, mesh, strict=True)}


def _anchor(term: JointTerm, reference: Any) -> dict[str, Floats]:
    """The one point to compare with, or no point."""
    if reference is None:
        return {label: np.zeros(0) for label in term.variables}
    found = _given(term, reference, "reference")
    if any(len(found.get(label, ())) != 1 for label in term.variables):
        raise CommonCurveError(f"reference needs one value of each of {listing(term.variables)}.")
    return found
