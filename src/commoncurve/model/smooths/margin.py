"""The basis of one variable of a surface: natural cubic splines, or periodic ones.

A surface has the product of its margins' functions, so each must count. Natural splines are
straight at their ends, and have two more knots than as many plain ones.
"""

from functools import cache, partial

import numpy as np
from scipy.linalg import null_space

from commoncurve.model.smooths.basis import Basis, Candidates, Setting
from commoncurve.model.smooths.knots import at_most_breaks, place_breaks, thin
from commoncurve.model.smooths.spline import Spline

# The numbers of functions, from the first that is tried. The knots of the last serve them all.
FUNCTIONS = (8, 15, 22)


def margin(setting: Setting, periodic: bool) -> Candidates:
    """With k functions there are k knots or, if the ends are one point, k intervals."""
    span, sizes = (
        (setting.counts, setting.low, setting.high),
        FUNCTIONS[: max(1, 3 - setting.halvings)],
    )
    wanted = [size - (not periodic) for size in ((setting.k,) if setting.k else sizes)]
    breaks = (place_breaks if setting.k else at_most_breaks)(*span, wanted[-1])
    spline, most = Spline(breaks, 3, setting.low, setting.high, periodic), len(breaks) - 1
    rungs = sorted({min(intervals, most) for intervals in wanted})
    refinable = not setting.k and sizes != FUNCTIONS and most == wanted[-1]
    return Candidates(spline, [[cache(partial(margin_basis, spline, n)) for n in rungs]], refinable)


def margin_basis(spline: Spline, intervals: int) -> Basis:
    """Functions on some of the knots, from the constant to the roughest, penalising f''**2.

    They are orthonormal where each interval between those knots counts alike.
    """
    coarse, ends = Spline(thin(spline.breaks, intervals), 3), np.array([0.0, 1.0])
    free, held = (
        np.column_stack([np.ones(coarse.size), coarse.abscissae]),
        coarse.unit_matrix(ends, 2),
    )
    if spline.periodic:
        free = free[:, :1]
        held = np.vstack([np.diff(coarse.unit_matrix(ends, d), axis=0) for d in range(3)])
    gram = coarse.gram(1 / np.diff(coarse.breaks) / intervals)
    free = free @ np.linalg.inv(np.linalg.cholesky(free.T @ gram @ free)).T
    held = np.vstack([held / np.linalg.norm(held, axis=1, keepdims=True), free.T @ gram])
    rest = null_space(held)
    rest = rest @ np.linalg.inv(np.linalg.cholesky(rest.T @ gram @ rest)).T
    # A second derivative is a linear spline, so its values at the knots give its integral.
    root = np.linalg.cholesky(Spline(coarse.breaks, 1).gram()).T
    _, sizes, vectors = np.linalg.svd(root @ coarse.unit_matrix(coarse.breaks, 2) @ rest, False)
    refine = spline.interpolate(coarse.unit_matrix(spline.abscissae))
    penalty = np.concatenate([np.zeros(free.shape[1]), sizes[::-1] ** 2])
    return Basis(refine @ np.hstack([free, rest @ vectors[::-1].T]), penalty)
