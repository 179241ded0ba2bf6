"""Splines that penalise the integral of a squared derivative: the Sobolev and periodic kernels.

Splines of degree 2m - 1 with knots at the landmarks contain the order-m Sobolev kernel's
features at those landmarks, and their cross-products are banded.
"""

from functools import cache, partial

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.model.smooths.basis import Basis, Candidates, Setting, from_features
from commoncurve.model.smooths.crowding import LogScale
from commoncurve.model.smooths.knots import at_most_breaks, place_breaks, thin
from commoncurve.model.smooths.spline import Spline

# The default's intervals: 40 cubic functions, doubled up to twice as the fit needs.
LADDER = (37, 74, 148)
# By order, enough intervals to be indistinguishable from a knot at every row.
LANDMARKS = {1: 996, 2: 148, 3: 74}


def sobolev(setting: Setting, periodic: bool = False) -> Candidates:
    order = setting.order or 2
    most = LANDMARKS[order]
    ladder, degree = (max(most >> setting.halvings, LADDER[0]),), 2 * order - 1
    breaks, rungs, refinable = knots_and_rungs(setting, degree, ladder, most, periodic=periodic)
    spline = Spline(breaks, degree, setting.low, setting.high, periodic)
    return Candidates(spline, [[cache(partial(_basis, spline, order, rungs[0]))]], refinable)


def periodic(setting: Setting) -> Candidates:
    return sobolev(setting, periodic=True)


def knots_and_rungs(
    setting: Setting,
    degree: int,
    ladder: tuple[int, ...],
    most: int,
    scale: LogScale | None = None,
    periodic: bool = False,
) -> tuple[Floats, list[int], bool]:
    """The breaks of the finest basis, each basis's number of intervals, and if it is `refinable`.

    `ladder` lists the numbers wanted, from coarse to fine. Each basis takes a subset of the finest
    one's knots, so one set of cross-products serves all. A given k makes one basis of k functions
    instead. The finest is refinable if it has fewer intervals than `most` only to save memory.
    """
    span = (setting.counts, setting.low, setting.high)
    if setting.k is None:
        breaks = at_most_breaks(*span, ladder[-1], scale)
        rungs = sorted({min(intervals, len(breaks) - 1) for intervals in ladder})
        return breaks, rungs, len(breaks) - 1 == ladder[-1] < most
    if (intervals := setting.k if periodic else setting.k - degree) < 1:
        raise CommonCurveError(
            f"k must be at least {degree + 1} for a basis of order {(degree + 1) // 2}."
        )
    return place_breaks(*span, intervals, scale=scale), [intervals], False


def smooth_functions(
    spline: Spline, breaks: Floats, order: int, weights: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """The splines on some of the `breaks`, as the free ones and the features of `from_features`.

    The penalty is integral(v f^(m)(w)**2), for the `order` m and each interval's `weights` v.
    """
    coarse = Spline(breaks, spline.degree)
    free, features = _integrated(coarse, order, weights)
    if spline.periodic:
        free, features = _wrapped(coarse, free, features)
    if coarse.size < spline.size:
        refine = spline.interpolate(coarse.unit_matrix(spline.abscissae))
        free, features = refine @ free, refine @ features
    return free, features


def _basis(spline: Spline, order: int, intervals: int) -> Basis:
    return from_features(*smooth_functions(spline, thin(spline.breaks, intervals), order))


def _integrated(spline: Spline, order: int, weights: Floats | float) -> tuple[Floats, Floats]:
    """The polynomials below `order`, and the `order`-fold integrals of orthonormal splines."""
    level = Spline(spline.breaks, spline.degree - order)
    columns = np.linalg.inv(np.linalg.cholesky(level.gram(weights))).T
    for _ in range(order):
        knots, span = level.knots, level.degree + 1
        areas = (knots[span:] - knots[:-span]) / span
        integrals = np.cumsum(areas[:, None] * columns, axis=0)
        columns = np.zeros(np.add(integrals.shape, 1))
        columns[:, 0], columns[1:, 1:] = 1.0, integrals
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
