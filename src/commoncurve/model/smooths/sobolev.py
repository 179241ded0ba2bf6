"""Splines that penalise the integral of a squared derivative: the default, Sobolev and periodic.

Splines of degree 2m - 1 with knots at the landmarks contain the order-m Sobolev kernel's
features at those landmarks, and their cross-products are banded.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.model.smooths.basis import Basis, Candidates, Setting, from_features
from commoncurve.model.smooths.knots import at_most_breaks, place_breaks, thin
from commoncurve.model.smooths.spline import Spline

# The default's intervals: 40 cubic functions, doubled up to twice as the fit needs.
LADDER = (37, 74, 148)
# By order, enough intervals to be indistinguishable from a knot at every row.
LANDMARKS = {1: 996, 2: 148, 3: 74}
# The weighted penalty is tried where knots are this much further apart in one place than in
# another, and taken if it improves the REML score by this much, which is a Bayes factor of 20.
UNEVEN = 5.0
EVIDENCE = 6.0
WEIGHTED = "less smoothing where rows are dense"


def bspline(setting: Setting) -> Candidates:
    """Cubic splines. Where the rows are very uneven, a second penalty competes with the plain one.

    One lambda for a crowded stretch and a long tail smooths the first too much, if the curve
    bends most where the rows are. The second penalty is weighted by the spacing of the knots.
    """
    ladder = LADDER[: max(1, len(LADDER) - setting.halvings)]
    plain = _candidates(setting, 2, ladder, LADDER[-1])
    spacing = np.diff(thin(plain.spline.breaks, 16))
    if setting.penalty is not None or spacing.max() < UNEVEN * spacing.min():
        return plain
    weighted = _candidates(setting, 2, ladder, LADDER[-1], weighted=True)
    return replace(plain, ladders=[*plain.ladders, *weighted.ladders], slack=-EVIDENCE)


def sobolev(setting: Setting, periodic: bool = False) -> Candidates:
    order = setting.order or 2
    most = LANDMARKS[order]
    return _candidates(setting, order, (max(most >> setting.halvings, LADDER[0]),), most, periodic)


def periodic(setting: Setting) -> Candidates:
    return sobolev(setting, periodic=True)


def _candidates(
    setting: Setting,
    order: int,
    ladder: tuple[int, ...],
    most: int,
    periodic: bool = False,
    weighted: bool = False,
) -> Candidates:
    """Nested bases of degree 2m - 1 with the penalty integral(f^(m)(w)**2), where m is `order`.

    `ladder` lists their numbers of intervals, from coarse to fine. Each takes a subset of the
    finest one's knots, so one set of cross-products serves all. A given k makes one basis of k
    functions instead. If the finest has fewer intervals than `most` only to save memory, the result
    is `refinable`. `weighted` multiplies the integrand by the squared spacing of the knots.
    """
    degree = 2 * order - 1
    span = (setting.counts, setting.low, setting.high)
    if setting.k is None:
        breaks = at_most_breaks(*span, ladder[-1])
        rungs = sorted({min(intervals, len(breaks) - 1) for intervals in ladder})
    else:
        rungs = [setting.k if periodic else setting.k - degree]
        if rungs[0] < 1:
            raise CommonCurveError(f"k must be at least {degree + 1} for a basis of order {order}.")
        breaks = place_breaks(*span, rungs[0])
    spline = Spline(breaks, degree, setting.low, setting.high, periodic)
    return Candidates(
        spline,
        [[cache(partial(_basis, spline, order, intervals, weighted)) for intervals in rungs]],
        refinable=setting.k is None and len(breaks) - 1 == ladder[-1] < most,
    )


def _basis(spline: Spline, order: int, intervals: int, weighted: bool) -> Basis:
    """The splines on a subset of the knots, penalising their squared derivative `order`."""
    coarse = Spline(thin(spline.breaks, intervals), spline.degree)
    weights = _spacing(coarse.breaks) ** 2 if weighted else 1.0
    free, features = _integrated(coarse, order, weights)
    if spline.periodic:
        free, features = _wrapped(coarse, free, features)
    if coarse.size < spline.size:
        refine = spline.interpolate(coarse.unit_matrix(spline.abscissae))
        free, features = refine @ free, refine @ features
    return from_features(free, features, WEIGHTED if weighted else "")


def _spacing(breaks: Floats) -> Floats:
    """The width of each interval relative to even ones, averaged with its neighbours'."""
    logs = np.log(np.diff(breaks) * (len(breaks) - 1))
    reach = max(1, len(logs) // 16)
    window = np.full(2 * reach + 1, 1 / (2 * reach + 1))
    return np.exp(np.convolve(np.pad(logs, reach, mode="edge"), window, "valid"))


def _integrated(spline: Spline, order: int, weights: Floats | float) -> tuple[Floats, Floats]:
    """The polynomials below `order`, and the `order`-fold integrals of orthonormal splines."""
    level = Spline(spline.breaks, spline.degree - order)
    columns = np.linalg.inv(np.linalg.cholesky(level.gram(weights))).T
    for _ in range(order):
        knots, span = level.knots, level.degree + 1
        areas = (knots[span:] - knots[:-span]) / span
        integrals = np.pad(np.cumsum(areas[:, None] * columns, axis=0), ((1, 0), (0, 0)))
        columns = np.column_stack([np.ones(len(integrals)), integrals])
        level = Spline(spline.breaks, span)
    return columns[:, :order], columns[:, order:]


def _wrapped(spline: Spline, free: Floats, features: Floats) -> tuple[Floats, Floats]:
    """Keep the functions whose value and continuous derivatives agree at the two ends."""
    ends = np.array([0.0, 1.0])
    jumps = np.vstack([np.diff(spline.unit_matrix(ends, d), axis=0) for d in range(spline.degree)])
    spent = free.shape[1] - 1  # The polynomials close the first jumps, at no penalty.
    closing = np.linalg.solve(jumps[:spent] @ free[:, 1:], jumps[:spent] @ features)
    features = features - free[:, 1:] @ closing
    rest = jumps[spent:] @ features
    return free[:, :1], features @ np.linalg.qr(rest.T, mode="complete")[0][:, len(rest) :]
