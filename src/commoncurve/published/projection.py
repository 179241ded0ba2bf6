"""The projected, plug-in and naive estimates from one set of rows (Lian, Zhao and Lv, 2019).

Z holds the B-splines and X the sparse columns. The unpenalised `own` columns are projected out of
everything first. If they hold an intercept, theta is found up to a constant.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import RANK_TOLERANCE

# The folds of the cross-validation that chooses each lasso's penalty.
FOLDS = 5
# The rows that must be left over, beyond one for each coefficient, to estimate the noise.
SPARE_ROWS = 2
_BLOCK_CELLS = 1 << 17


@dataclass(frozen=True)
class Projected:
    """What needs R = Z - X gamma. `influence` is the derivative of `theta` with respect to y."""

    theta: Floats
    naive: Floats
    influence: Floats
    inverse: Floats
    """(R'R)^-1."""


@dataclass(frozen=True)
class PieceFit:
    """`beta` is on the columns' own scale, and `noise` estimates each row's variance."""

    beta: Floats
    plugin: Floats
    squares: float
    degrees: float
    noise: Floats
    projected: Projected | None


def orthonormal(columns: Floats) -> Floats:
    """A basis of the span of the columns, whatever their scales."""
    lengths = np.linalg.norm(columns, axis=0)
    left, values, _ = np.linalg.svd(columns[:, lengths > 0] / lengths[lengths > 0], False)
    return left[:, values**2 > RANK_TOLERANCE * values.max(initial=1.0) ** 2]


def directions(size: int, centred: bool) -> Floats:
    """The directions of theta to fit: all, or those at right angles to the constant."""
    return helmert(size).T if centred else np.eye(size)


def mean_variance(splines: Floats, own: Floats, moments: Floats, centred: bool) -> float:
    """The variance of these rows' curve under unit noise, averaged by `moments`; NaN if infinite.

    `own` is orthonormal.
    """
    free = directions(splines.shape[1], centred)
    if len(splines) < max(own.shape[1] + free.shape[1] + SPARE_ROWS, FOLDS):
        return np.nan
    _, values, right = np.linalg.svd(_without(own, splines) @ free, full_matrices=False)
    if values[-1] ** 2 <= RANK_TOLERANCE * len(splines):
        return np.nan
    root = free @ right.T / values
    return float(np.vdot(root, moments @ root))


def fit_piece(
    y: Floats,
    splines: Floats,
    own: Floats,
    columns: Floats,
    folds: Ints,
    *,
    centred: bool,
    project: bool,
) -> PieceFit:
    """Fit rows that support the basis. `own` is orthonormal, and `columns` (p, n) is overwritten.

    Without `project`, the B-splines' lassos are not run, and only the plug-in estimate is made.
    """
    free = directions(splines.shape[1], centred)
    y, splines = _without(own, y), _without(own, splines)
    profile, triangle = np.linalg.qr(splines @ free)
    scales = _standardise(columns, own)
    responses = np.vstack([y, splines.T]) if project else y[None]
    coefficients = np.zeros((len(responses), len(columns)))
    if len(columns):
        from commoncurve.published.lasso import cross_validated_lasso

        fit = cross_validated_lasso(columns, responses, folds, profile=profile)
        coefficients = fit.coefficients
    left = responses - coefficients @ columns
    residuals = _without(profile, left[0])
    squares, room = float(residuals @ residuals), len(y) - own.shape[1] - free.shape[1]
    degrees = max(room - np.count_nonzero(coefficients[0]), 1)
    # A residual lacks the share of its variance that is the row's leverage. The mean square makes
    # that up, so a row that alone fixes one end of the curve does not pass for free of noise.
    leverage = np.vecdot(own, own) + np.vecdot(profile, profile)
    noise = (room * residuals**2 + leverage * squares) / degrees
    projected = None
    if project:
        spanning, factor = np.linalg.qr(left[1:].T @ free)
        weights = free @ np.linalg.solve(spanning.T @ profile @ triangle, spanning.T)
        # beta moves with y too, as least squares on the selected columns does. The paper's limit
        # drops this term, but at a site of 100 rows it can be most of the variance.
        selected = columns[coefficients[0] != 0].T
        through_beta = np.linalg.lstsq(_without(profile, selected).T, (weights @ selected).T, 1e-7)
        influence, root = weights - through_beta[0].T, free @ np.linalg.inv(factor)
        projected = Projected(weights @ left[0], root @ (y @ spanning), influence, root @ root.T)
    plugin = free @ np.linalg.solve(triangle, left[0] @ profile)
    return PieceFit(coefficients[0] / scales, plugin, squares, degrees, noise, projected)


def _without(basis: Floats, values: Floats) -> Floats:
    return values - basis @ (basis.T @ values)


def _standardise(columns: Floats, own: Floats) -> Floats:
    """Project `own` out in place, and divide by the standard deviations, which are returned.

    A column with no variation left becomes zero.
    """
    scales, step = np.empty(len(columns)), max(1, _BLOCK_CELLS // columns.shape[1])
    for start in range(0, len(columns), step):
        block = columns[start : start + step]
        rounding = 1e-6 * block.std(axis=1) + 1e-12 * np.abs(block[:, 0])
        block -= (block @ own) @ own.T
        spread = block.std(axis=1)
        scales[start : start + step] = np.where(spread > rounding, spread, np.inf)
        block /= scales[start : start + step, None]
    return scales
