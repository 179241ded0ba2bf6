"""A curve with its pointwise intervals and its simultaneous band."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.variance_law import new_site_reach
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing, nearest
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.groups import spline_estimate
from commoncurve.inference.quantiles import check_level, t_critical
from commoncurve.inference.random_effects import site_curve
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import batches
from commoncurve.model.design import Model

DEFAULT_POINTS = 101
_TRUTHS = {"0": "False", "1": "True", "False": "0", "True": "1"}
# Beyond the range by less than this share of it, a value is on the edge.
ROUNDING = 1e-6


def smooth_index(model: Model, smooth: str | int | None, by: str | None = None) -> int:
    """Find a curve by its position, its name or its variable, as `age` or `s(age)`.

    `by` is its level, or the number that it multiplies.
    """
    found = named_curves(model, smooth)
    if by is not None:
        keys = {s: (model.smooths[s].levels or (model.smooths[s].by,))[0] for s in found}
        if not (found := [s for s in found if keys[s] in (by, _TRUTHS.get(by, by))]):
            known = [key for key in keys.values() if key]
            advice = f"It can be {listing(known)}." if known else "Fit with s(w, by=g)."
            raise CommonCurveError(f"No curve has by={by!r}. {advice}" + nearest(by, known))
    elif smooth is not None:
        found = [s for s in found if model.smooths[s].by is None] or found
    if len(found) == 1:
        return found[0]
    curves = [model.smooths[s] for s in found]
    if len({model.sources[s] for s in found}) == 1:
        levels = listing([curve.levels[0] for curve in curves])
        raise CommonCurveError(f"Each level of {curves[0].by!r} has a curve: set by= to {levels}.")
    names = listing(dict.fromkeys(model.smooth_terms[model.sources[s]].name for s in found))
    raise CommonCurveError(f"There are several curves: set smooth= to one of {names}.")


def named_curves(model: Model, smooth: str | int | None) -> list[int]:
    """Every curve that `smooth` could mean."""
    if not model.smooths:
        advice = " surface() gives its te() term." * bool(model.joints)
        raise CommonCurveError(f"The formula has no s() term, so the fit has no curve.{advice}")
    found = []
    for s, curve in enumerate(model.smooths):
        names = (curve.label, curve.name, model.smooth_terms[model.sources[s]].name)
        if smooth in (None, s, *names, *(f"s({name})" for name in names)):
            found.append(s)
    if not found:
        labels = list(dict.fromkeys(term.label for term in model.smooths))
        raise CommonCurveError(
            f"There is no curve for {smooth!r}, only for {listing(labels)}."
            + nearest(str(smooth), labels)
        )
    return found


def is_outside(values: Floats, low: float, high: float) -> Bools:
    return np.abs((values - low) / (high - low) - 0.5) > 0.5 + ROUNDING


def outside_ranges(ranges: Iterable[tuple[str, float, float]], values: Mapping[str, Floats]) -> str:
    """A sentence for each variable with values that lie well outside its range."""
    return say_outside(count_outside(ranges, values))


def count_outside(
    ranges: Iterable[tuple[str, float, float]], values: Mapping[str, Floats]
) -> dict[tuple[str, float, float], int]:
    return {(v, *ends): int(np.count_nonzero(is_outside(values[v], *ends))) for v, *ends in ranges}  # type: ignore[misc]


def say_outside(counts: Mapping[tuple[str, float, float], int]) -> str:
    return " ".join(
        f"{count:,} value(s) of {label!r} lie outside the fitted range, {low:g} to {high:g}, where "
        "the curve continues as a line."
        for (label, low, high), count in counts.items()
        if count
    )


def curve_columns(
    estimate: Estimate,
    at: ArrayLike | None,
    level: float,
    reference: float | None,
    derivative: int,
    s: int,
    ratio: bool,
    site: int | None = None,
    against: int | None = None,
    band: bool = True,
) -> dict[str, Floats]:
    """Curve `s`, less any curve that it is set `against`.

    With `ratio`, the estimate and limits are exponentiated, and `se` stays on the log scale.
    """
    model, smooth, spline = (
        estimate.model,
        estimate.model.smooths[s],
        estimate.model.smooths[s].spline,
    )
    check_level(level)
    if derivative not in range(min(spline.degree, 2) + 1):
        raise CommonCurveError(
            f"derivative must be from 0 to {min(spline.degree, 2)} here, not {derivative!r}."
        )
    if derivative and reference is not None:
        raise CommonCurveError("A derivative does not depend on reference=. Leave one of them out.")
    at = (
        np.linspace(spline.low, spline.high, DEFAULT_POINTS) if at is None else as_numbers(at, "at")
    )
    anchor = np.zeros(0) if reference is None else as_numbers(reference, "reference")
    if reference is not None and (len(anchor) != 1 or np.isnan(anchor[0])):
        raise CommonCurveError(f"reference must be one number, not {reference!r}.")
    if message := outside_ranges(smooth.bounded, {smooth.label: np.concatenate([at, anchor])}):
        warnings.warn(message, CommonCurveWarning, stacklevel=3)
    origin = spline.matrix(anchor).sum(axis=0)
    found = spline_estimate(estimate, s, against, level_cancels=bool(derivative or len(anchor)))
    degrees = min(estimate.curves[k].degrees for k in (s, against) if k is not None)
    if site is not None and against is not None:
        raise CommonCurveError("Two levels' curves differ alike at every site. Leave out site=.")
    moments = (found.values, found.covariance) if site is None else _at_site(estimate, s, site)
    periods, loading = estimate.periods, found.loading
    fitted = Contrast(*moments, degrees, None if periods is None else loading @ periods @ loading.T)
    random = site_curve(estimate, s) if site is None and against is None else None
    tables, multiple, back = [], None, np.exp if ratio else np.asarray
    if band:
        rows = spline.matrix(spline.from_unit(_band_grid(spline.breaks)), derivative) - origin
        span = _span(estimate, s, found.loading) if site is None else None
        multiple = fitted.band(rows, level, model.options.seed, span)
    for part in batches(max(len(at), 1), spline.size):
        along = fitted.each(rows := spline.matrix(at[part], derivative) - origin)
        tables.append(along.columns(level, back, multiple))
        if random:
            term, _, variances = random
            squares = np.square(rows @ term.transform)
            shares = np.column_stack([squares[:, each].sum(axis=1) for each in term.curve_strata])
            errors = along.se  # With few periods, their own doubt is beside the variances'.
            if periods is not None:
                errors = errors * t_critical(level, along.df) / t_critical(level, np.inf)
            reach = np.outer([-1, 1], new_site_reach(errors, variances, shares, level))
            tables[-1]["new_lower"], tables[-1]["new_upper"] = back(along.estimate + reach)
    table = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    return {f"s({smooth.label})" if smooth.label in table else smooth.label: at} | table


def _span(estimate: Estimate, s: int, loading: Floats) -> Floats | None:
    """The fitted functions, and the constant that the sites' own effects of a `by` may add."""
    if estimate.summaries is None:
        return None
    constant = np.full(len(loading), estimate.model.smooths[s].by is not None)
    return np.column_stack([loading @ estimate.summaries.transform, constant])


def _at_site(estimate: Estimate, s: int, j: int) -> tuple[Floats, Floats]:
    """The B-spline coefficients of site j's shrunken curve, and the covariance of their error."""
    model, sites, columns = estimate.model, estimate.sites, estimate.model.design.smooths[s]
    if not (random := site_curve(estimate, s)):
        curve = model.smooths[s]
        advice = f" For site=, fit with random='s({curve.label})'." * (not curve.multiplier)
        raise CommonCurveError(f"{curve.title} is the same at every site.{advice}")
    term, own, _ = random
    loading = np.eye(len(estimate.theta))[columns] - term.transform @ sites.z_on_x[j, own]
    crossed = term.transform @ sites.cross[j, own] @ loading.T
    covariance = term.transform @ sites.covariance[j, own, own] @ term.transform.T
    covariance += loading @ estimate.covariance @ loading.T + crossed + crossed.T
    return estimate.theta[columns] + term.transform @ sites.values[j, own], covariance


def _band_grid(breaks: Floats) -> Floats:
    """Points of (0, 1) that are close together wherever the knots are."""
    count = max(300, 2 * len(breaks) - 1)
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(breaks)), breaks)


def as_numbers(values: ArrayLike, name: str) -> Floats:
    try:
        numbers = np.asarray(values, dtype=float).ravel()
    except (TypeError, ValueError):
        raise CommonCurveError(f"{name} must hold numbers.") from None
    if np.isinf(numbers).any():
        raise CommonCurveError(f"{name} holds an infinite value.")
    return numbers


def percentiles(estimate: Estimate, s: int) -> Floats:
    """The 1st, 50th and 99th of a curve's variable. Older fits know them only to a bin."""
    if (known := estimate.curves[s].percentiles) is not None:
        return known
    below = np.append(0, estimate.curves[s].density.cumsum())
    unit = np.interp(np.array([0.01, 0.5, 0.99]) * below[-1], below, np.linspace(0, 1, len(below)))
    return estimate.model.smooths[s].spline.from_unit(unit)


def reference_point(estimate: Estimate, s: int, reference: float | str | None) -> float | None:
    """The value that "median" or "minimum" stands for. A number is returned as it is."""
    if not isinstance(reference, str):
        return reference
    if reference not in ("median", "minimum"):
        raise CommonCurveError(
            f"reference must be a number, 'median' or 'minimum', not {reference!r}."
        )
    if reference == "median":
        return float(percentiles(estimate, s)[1])
    from commoncurve.inference.extremes import lowest

    spline, columns = estimate.model.smooths[s].spline, estimate.model.design.smooths[s]
    return float(spline.from_unit(np.array([lowest(spline, estimate.theta[columns])]))[0])
