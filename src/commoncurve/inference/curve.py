"""A curve with its pointwise intervals and its simultaneous band."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.variance_law import new_site_reach
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing, nearest
from commoncurve.inference.groups import spline_estimate
from commoncurve.inference.quantiles import band_critical, check_level, t_critical
from commoncurve.inference.random_effects import site_curve
from commoncurve.linalg.arrays import Floats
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
        raise CommonCurveError("The formula has no s() term, so the fit has no curve.")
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


def outside_range(model: Model, s: int, values: Floats) -> str | None:
    """A sentence about the values that lie well outside a smooth's range, if any do."""
    spline = model.smooths[s].spline
    if count := np.count_nonzero(np.abs(spline.to_unit(values) - 0.5) > 0.5 + ROUNDING):
        return (
            f"{count:,} value(s) of {model.smooths[s].label!r} lie outside the "
            f"fitted range, {spline.low:g} to {spline.high:g}, where the curve continues as a line."
        )
    return None


def curve_table(
    estimate: Estimate,
    at: ArrayLike | None,
    level: float,
    reference: float | None,
    derivative: int,
    s: int,
    ratio: bool,
    site: int | None = None,
    against: int | None = None,
) -> pd.DataFrame:
    """Curve `s`, less any curve that it is set `against`.

    With `ratio`, the estimate and limits are exponentiated, and `se` stays on the log scale.
    """
    model, spline = estimate.model, estimate.model.smooths[s].spline
    check_level(level)
    if derivative not in range(min(spline.degree, 2) + 1):
        raise CommonCurveError(
            f"derivative must be from 0 to {min(spline.degree, 2)} here, not {derivative!r}."
        )
    if derivative and reference is not None:
        raise CommonCurveError("A derivative does not depend on reference=. Leave one of them out.")
    at = np.linspace(spline.low, spline.high, DEFAULT_POINTS) if at is None else _numbers(at, "at")
    anchor = np.zeros(0) if reference is None else _numbers(reference, "reference")
    if reference is not None and (len(anchor) != 1 or np.isnan(anchor[0])):
        raise CommonCurveError(f"reference must be one number, not {reference!r}.")
    if message := outside_range(model, s, np.concatenate([at, anchor])):
        warnings.warn(message, CommonCurveWarning, stacklevel=3)
    origin = spline.matrix(anchor).sum(axis=0)
    found = spline_estimate(estimate, s, against, level_cancels=bool(derivative or len(anchor)))
    theta, covariance, to_splines = found.values, found.covariance, found.loading
    random = site_curve(estimate, s)
    if site is not None:
        theta, covariance = _at_site(estimate, s, site)
    values, errors, reach = np.zeros((3, len(at)))
    uncorrected, shown_errors = estimate.survival and estimate.survival.uncorrected, errors
    if isinstance(uncorrected, np.ndarray):
        uncorrected, shown_errors = to_splines @ uncorrected @ to_splines.T, errors.copy()
    for start in range(0, len(at), 10_000):
        part = slice(start, start + 10_000)
        contrasts = spline.matrix(at[part], derivative) - origin
        values[part] = contrasts @ theta
        errors[part] = _errors(contrasts, covariance)
        if isinstance(uncorrected, np.ndarray):
            shown_errors[part] = _errors(contrasts, uncorrected)
        if random and site is None:
            term, _, variances = random
            squares = np.square(contrasts @ term.transform)
            shares = np.column_stack([squares[:, each].sum(axis=1) for each in term.parts])
            reach[part] = new_site_reach(errors[part], variances, shares, level)
    degrees, band = min(estimate.curves[k].degrees for k in (s, against) if k is not None), np.nan
    if np.isfinite(covariance).all():
        grid = spline.from_unit(_band_grid(spline.breaks))
        contrasts = spline.matrix(grid, derivative) - origin
        if estimate.summaries and site is None:  # The fitted basis may be far quicker to draw in.
            transform = to_splines @ estimate.summaries.transform
            transform = transform[:, transform.any(axis=0)]
            if model.smooths[s].by:  # The sites' own effects may add a constant.
                transform = np.column_stack([transform, np.ones(len(transform))])
            span = np.linalg.qr(transform)[0]
            contrasts, covariance = contrasts @ span, span.T @ covariance @ span
        band = band_critical(contrasts, covariance, level, degrees, model.options.seed)
    pointwise, shown = t_critical(level, degrees), np.exp if ratio else np.asarray
    table = pd.DataFrame(
        {
            "estimate": shown(values),
            "se": shown_errors,
            "lower": shown(values - pointwise * errors),
            "upper": shown(values + pointwise * errors),
            "band_lower": shown(values - band * errors),
            "band_upper": shown(values + band * errors),
        }
    )
    if random and site is None:
        table["new_lower"], table["new_upper"] = shown(values - reach), shown(values + reach)
    label = model.smooths[s].label
    table.insert(0, f"s({label})" if label in table else label, at)
    return table


def _errors(contrasts: Floats, covariance: Floats) -> Floats:
    return np.sqrt(np.maximum(np.vecdot(contrasts @ covariance, contrasts), 0))


def _at_site(estimate: Estimate, s: int, j: int) -> tuple[Floats, Floats]:
    """The B-spline coefficients of site j's shrunken curve, and the covariance of their error."""
    model, sites, columns = estimate.model, estimate.sites, estimate.model.design.smooths[s]
    if not (random := site_curve(estimate, s)):
        name = model.smooths[s].name
        advice = f" For site=, fit with random='s({name})'." * (model.smooths[s].by is None)
        raise CommonCurveError(f"s({name}) is the same at every site.{advice}")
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


def _numbers(values: ArrayLike, name: str) -> Floats:
    try:
        numbers = np.asarray(values, dtype=float).ravel()
    except (TypeError, ValueError):
        raise CommonCurveError(f"{name} must hold numbers.") from None
    if np.isinf(numbers).any():
        raise CommonCurveError(f"{name} holds an infinite value.")
    return numbers
