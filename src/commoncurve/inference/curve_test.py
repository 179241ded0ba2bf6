"""The penalised likelihood ratio tests of Cheng (2015), for one curve.

The null curve is subtracted from the outcome, so each ratio is a quadratic form in the sites' b.
"""

from collections.abc import Callable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.inference.groups import level_contrasts
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.quadratic import squared_length_tail, weighted_tail, wishart_tail
from commoncurve.inference.quantiles import square_root
from commoncurve.inference.site_scores import (
    MIN_SITE_CLUSTERS,
    Fitted,
    Units,
    UnitScores,
    check_by_site,
    check_one_curve,
    curve_basis,
    directions,
    make_units,
    marked,
    nuisance,
    scale_degrees,
    site_clusters,
    summaries_of,
    unit_scores,
)
from commoncurve.linalg.arrays import Floats

Null = float | str | Callable[[Floats], ArrayLike]

STATISTICS = ("combined", "mean")
# The basis must follow a null function to within this many standard errors (root mean square).
MAX_MISFIT = 0.5
# A fit at each site or split keeps at most this many functions, and fewer if the fits are many.
MAX_DIRECTIONS = 60
MAX_NUMBERS = 5_000_000


def curve_test(estimate: Estimate, null: Null, s: int, statistic: str) -> TestResult:
    """Test smooth `s`. The statistic is in units of the dispersion."""
    if statistic not in STATISTICS:
        raise CommonCurveError(
            f"statistic must be 'combined' or 'mean', not {statistic!r}."
            + nearest(str(statistic), STATISTICS)
        )
    if statistic == "mean":
        check_by_site(estimate, "statistic='mean'")
        check_one_curve(estimate, "statistic='mean'")
        estimate.model.family.check_separate_fits()
        estimate = estimate.for_comparing_sites()
    summaries, model = summaries_of(estimate, "test_curve"), estimate.model
    units = make_units(estimate, summaries, by_piece=True, apart=statistic == "mean")
    columns, fitted, theta, claim = under_null(estimate, units, null, s)
    smooth, degrees = model.smooths[s], _degrees(estimate, s)
    if len(units.rows) == 1 or (statistic == "combined" and model.options.method != "average"):
        value, p_value = at_pooled_fit(units, columns, fitted, theta, degrees)
    else:
        most = min(MAX_DIRECTIONS, int(np.sqrt(MAX_NUMBERS / len(units.rows))))
        scores = unit_scores(units, columns[:, :most], Fitted(units, fitted), theta)
        if statistic == "combined":
            value, p_value = _at_average(units, scores, degrees)
        else:
            _check_independent(estimate, scores)
            value, p_value = _mean_of_ratios(estimate, units, scores)
    kind = "the combined fit" if statistic == "combined" else "the mean of the separate fits"
    return TestResult(
        float(value / estimate.dispersion),
        p_value,
        f"Penalised likelihood ratio test that s({smooth.name}) {claim}, from {kind}.",
    )


def under_null(
    estimate: Estimate, units: Units, null: Null, s: int
) -> tuple[Floats, Floats, Floats, str]:
    """The directions to test, the columns that the null fits, its theta, and the null in words."""
    summaries, model = units.summaries, estimate.model
    smooth, base = model.smooths[s], estimate.theta - summaries.theta
    theta, free, claim = _hypothesis(estimate, null, s, base[model.design.smooths[s].start])
    fitted = nuisance(units, marked(summaries, [s]), free)
    fixed = None if smooth.penalty is None else float(summaries.lambdas[s])
    columns = directions(units, *curve_basis(summaries, s), fitted, fixed)
    if not columns.shape[1]:
        raise CommonCurveError(
            f"Under this null, the basis of s({smooth.name}) leaves nothing to test."
        )
    return columns, fitted, theta, claim


def flat_test(estimate: Estimate, s: int) -> TestResult:
    """The test that smooth `s` is flat, which the joint tests and the extremes both need."""
    cache = summaries_of(estimate, "test_curve").cache
    if (flat_test, s) not in cache:
        cache[flat_test, s] = curve_test(estimate, "flat", s, "combined")
    found: TestResult = cache[flat_test, s]
    return found


def equality_test(estimate: Estimate, curves: list[int]) -> TestResult:
    """Test that one factor's `curves` differ only by constants, which are its own effect.

    Under the null one curve serves every level. The directions tested are its functions times
    contrasts of the levels, so a small group counts for what it can show.
    """
    summaries, model = summaries_of(estimate, "test_curve"), estimate.model
    curves = [s for s in curves if model.smooths[s].levels]
    if len(curves) < 2 or len({model.sources[s] for s in curves}) > 1:
        raise CommonCurveError(
            "test_curve('equal') compares the curves of one term s(w, by=factor). If there are "
            "several, name one in smooth=."
        )
    units, design = make_units(estimate, summaries, by_piece=True, apart=False), model.design
    finest = max(curves, key=lambda s: summaries.widths[s])
    functions, penalty = curve_basis(summaries, finest)
    each = np.zeros((len(curves), *functions.shape))
    for block, s in zip(each, curves, strict=True):
        block[design.smooths[s]] = functions[design.smooths[finest]]
    fitted = nuisance(units, marked(summaries, curves), each.sum(axis=0), penalty)
    shares = np.array([np.diag(units.matrix)[design.smooths[s]].sum() for s in curves])
    columns = np.hstack(list(np.tensordot(level_contrasts(shares).T, each, 1)))
    count, fixed = len(curves) - 1, 0.0 if model.smooths[finest].penalty == 0 else None
    columns = directions(units, columns, np.tile(penalty, count), fitted, fixed, count)
    degrees = min(_degrees(estimate, s) for s in curves)
    value, p_value = at_pooled_fit(units, columns, fitted, np.zeros(design.common), degrees)
    term = model.smooth_terms[model.sources[finest]]
    return TestResult(
        value / estimate.dispersion,
        p_value,
        f"Penalised likelihood ratio test that s({term.label}) has one shape in every level of "
        f"{term.by}.",
    )


def _degrees(estimate: Estimate, s: int) -> float:
    return estimate.curves[s].test_degrees or estimate.curves[s].degrees


def beyond_fitted(units: Units, columns: Floats, fitted: Floats) -> Floats:
    """The contrasts of b that give the scores for `columns`, once the others are `fitted`."""
    return columns - fitted @ (fitted.T @ (units.matrix @ columns))


def at_pooled_fit(
    units: Units, columns: Floats, fitted: Floats, null: Floats, degrees: float
) -> tuple[float, float]:
    """The squared score for `columns`, once the `fitted` ones are added to the `null` theta."""
    score = (contrasts := beyond_fitted(units, columns, fitted)).T @ units.score(null)
    value, weights = score @ score, np.linalg.eigvalsh(contrasts.T @ units.covariance @ contrasts)
    if units.wishart:
        return float(value), wishart_tail(float(value), np.asarray(weights), degrees)
    return float(value), float(weighted_tail(np.array([value]), weights[None], degrees)[0])


def _unit_roots(units: Units, scores: UnitScores) -> Floats:
    """R_u with R_u'R_u the inverse of H_u = A_u + share * lambda S, where that exists."""
    shares = (units.rows / units.rows.sum())[:, None, None]
    penalty = np.eye(scores.values.shape[1]) - scores.information.sum(axis=0)
    values, vectors = np.linalg.eigh(scores.information / shares + penalty)
    scale = np.where(values > 1e-8, np.maximum(values, 1e-8) ** -0.5, 0.0)
    return scale[:, :, None] * vectors.swapaxes(1, 2) / np.sqrt(shares)


def _at_average(units: Units, scores: UnitScores, degrees: float) -> tuple[float, float]:
    """2 theta'b - theta'H theta at the average theta, which is |b|**2 - |theta - b|**2 as H = I."""
    roots, count = _unit_roots(units, scores), scores.values.shape[1]
    gaps = (units.rows / units.rows.sum())[:, None, None] * (roots.swapaxes(1, 2) @ roots)
    identity = np.broadcast_to(np.eye(count), gaps.shape)
    maps = np.concatenate([identity, gaps - identity], axis=1)
    signs = np.repeat([1.0, -1.0], count)
    value = signs @ np.einsum("uij,uj->i", maps, scores.values) ** 2
    root = square_root(scores.covariance.of_sum(maps))
    weights = np.linalg.eigvalsh((root * signs) @ root)
    return value, float(weighted_tail(np.array([value]), weights[None], degrees)[0])


def _mean_of_ratios(estimate: Estimate, units: Units, scores: UnitScores) -> tuple[float, float]:
    """The mean over units of b_u' H_u^-1 b_u."""
    roots = _unit_roots(units, scores)
    total = float((np.einsum("uij,uj->ui", roots, scores.values) ** 2).sum())
    covariance = scores.covariance.mapped(roots)
    p_value = squared_length_tail(total, covariance, units.kurtosis, scale_degrees(estimate))
    return total / len(roots), p_value


def _check_independent(estimate: Estimate, scores: UnitScores) -> None:
    """Refuse to combine separate fits where the clusters leave their spread unknown."""
    cluster = estimate.model.options.cluster
    advice = "Use statistic='combined'."
    if estimate.model.spanning:
        raise CommonCurveError(
            f"Clusters of {cluster!r} span sites, so the sites' own fits are correlated. {advice}"
        )
    if cluster:
        few = site_clusters(estimate, scores.covariance.own) < MIN_SITE_CLUSTERS - 0.5
        if few.any():
            raise CommonCurveError(
                f"statistic='mean' needs {MIN_SITE_CLUSTERS} clusters of {cluster!r} at each site, "
                f"and {listing(np.array(estimate.names, object)[few])} have fewer. {advice}"
            )


def _hypothesis(estimate: Estimate, null: Null, s: int, base: float) -> tuple[Floats, Floats, str]:
    """The null's coefficients, the columns that it leaves free, and the null in words.

    The sums are of the outcome less `base`, which matters where the curve carries the level.
    """
    model = estimate.model
    spline, columns = model.smooths[s].spline, model.design.smooths[s]
    has_level = model.smooths[s].has_level
    theta, free = np.zeros(model.design.common), np.zeros((model.design.common, 0))
    if callable(null):
        shape, level = _coefficients(estimate, null, s)
        theta[columns] = shape + (level - base) * has_level
        return theta, free, "is the given function" + ("" if has_level else ", up to a constant")
    if isinstance(null, str) and null == "linear":
        if spline.periodic:
            raise CommonCurveError("A periodic curve is linear only if it is flat: use null=0.")
        free = np.zeros((len(theta), 1 + has_level))
        free[columns] = (spline.abscissae[:, None] - 0.5) ** np.arange(1 - has_level, 2)
        return theta, free, "is a straight line"
    if isinstance(null, str) and null == "flat":
        return theta, model.design.constant[: len(theta), None] if has_level else free, "is flat"
    if not isinstance(null, Real) or not np.isfinite(float(null)):
        raise CommonCurveError(
            f"null must be a number, 'flat', 'linear', 'equal' or a function of the smooth's "
            f"variable, not {null!r}."
        )
    if not has_level:
        return theta, free, "is flat"
    theta[columns] = float(null) - base
    return theta, free, f"is {float(null):g} everywhere"


def _coefficients(
    estimate: Estimate, function: Callable[[Floats], ArrayLike], s: int
) -> tuple[Floats, float]:
    """A function's B-spline coefficients about its mean, and that mean, where the rows are."""
    model, density = estimate.model, estimate.curves[s].density
    spline, columns = model.smooths[s].spline, model.design.smooths[s]
    label = model.smooths[s].label
    edges = np.union1d(spline.breaks, np.linspace(0, 1, len(density) + 1))
    nodes, weights = np.polynomial.legendre.leggauss(spline.degree + 2)
    half = np.diff(edges)[:, None] / 2
    unit = (edges[:-1, None] + half * (nodes + 1)).ravel()
    rows = density[np.minimum((unit * len(density)).astype(int), len(density) - 1)]
    weights = (half * weights).ravel() * (rows + 1e-3 * density.mean())
    weights /= weights.sum()
    given = function(spline.from_unit(unit))
    try:
        values = np.broadcast_to(np.asarray(given, dtype=float), unit.shape)
    except (TypeError, ValueError):
        raise CommonCurveError(
            f"The null function must return one number for each value of {label!r} in an array."
        ) from None
    if not np.isfinite(values).all():
        raise CommonCurveError(
            f"The null function is not finite at {label} = "
            f"{spline.from_unit(unit)[~np.isfinite(values)][0]:g}, inside the curve's range."
        )
    level, basis = weights @ values, spline.unit_matrix(unit)
    weighted = csr_array(basis.T * weights)
    gram = weighted @ basis
    theta = np.linalg.solve(gram, weighted @ (values - level))
    misfit = np.sqrt(weights @ (values - level - basis @ theta) ** 2)
    error = np.sqrt((gram * estimate.covariance[columns, columns]).sum())
    if misfit > MAX_MISFIT * error:
        raise CommonCurveError(
            f"The basis of s({label}) cannot represent the null function: it misses by "
            f"{misfit:.3g}, beside a standard error of {error:.3g}. Fit with a larger k= or "
            "another basis, or subtract the function with offset()."
        )
    return theta, float(level)
