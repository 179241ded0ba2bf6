"""The lasso for several responses on the same columns, with cross-validated penalties.

Each response y minimises |y - Xb|² / 2n + penalty · |b|₁, with no intercept. Throughout, `columns`
is X transposed, of shape (p, n) and already standardised, and `responses` has shape (r, n).
`profile`, an (n, K) orthonormal basis, is projected out of X and y for the first response only.
Of duplicate columns, the one with the lowest index takes the whole coefficient.
"""

import math
from dataclasses import dataclass

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.published.lasso_path import Columns, Walk, advance


@dataclass(frozen=True)
class LassoFit:
    """Cross-validated lassos, one row for each response.

    A response that no column is correlated with has zero coefficients and a path of zeros.
    """

    coefficients: Floats
    """Shape (r, p): the fit to all rows at the chosen penalty."""
    penalties: Floats
    """Shape (r,): the penalty with the least validation error, the largest if several tie."""
    path: Floats
    """Shape (r, length): the penalties on offer, falling."""
    validation_errors: Floats
    """Shape (r, length): the mean squared error on held-out rows; NaN past an early stop."""


@dataclass(frozen=True)
class _Target:
    """A response with its profile projected out, divided by `scale` so that it is of order 1."""

    values: Floats
    profile: Floats
    scale: float
    top: float
    """The least penalty at which no column enters; 0 if none ever does."""
    tolerance: float

    def walk(self, training: Floats, penalties: Floats, stretch: int) -> Walk:
        return Walk(self.values, self.profile, training, penalties, stretch, self.tolerance)


def cross_validated_lasso(
    columns: Floats,
    responses: Floats,
    folds: Ints,
    *,
    profile: Floats | None = None,
    early_stop: bool = True,
    length: int = 100,
    stretch_ratio: float = 0.83,
) -> LassoFit:
    """Choose each response's penalty by cross-validation, then fit it on all rows.

    `folds` gives each row's fold. The path is glmnet's: `length` penalties, even in logarithm
    from the least that keeps every column out to 1/100 of that, or 1/10,000 if n ≥ p. With
    `early_stop`, a path ends once its validation error has clearly turned upward. That can miss a
    later minimum, as when effects of opposite sign on nearly equal columns hide each other. The
    profile is projected out over all rows, before they are divided into folds.

    The final fit is checked against every column. A fold's path is too, at every few penalties;
    between those it is exact on the columns that were near to entering.

    The penalty falls by about the factor `stretch_ratio` between two such checks.
    """
    design = Columns.prepare(columns)
    targets = _targets(design, responses, profile)
    width, rows = design.exact.shape
    labels = np.unique(folds)
    if np.shape(folds) != (rows,) or labels.size < 2:
        raise CommonCurveError(f"`folds` must divide the {rows} rows into at least two folds.")
    trainings = [np.not_equal(folds, label).astype(np.float64) for label in labels]
    shares = np.geomspace(1, 1e-2 if rows < width else 1e-4, length)
    stretch = round(math.log(stretch_ratio) / math.log(shares[1]))

    errors = np.full((len(targets), length), np.nan)
    running = {}
    for index, target in enumerate(targets):
        if target.top:
            running[index] = [target.walk(t, target.top * shares, stretch) for t in trainings]
        else:
            errors[index] = np.mean(np.square(target.values))
    while running:
        advance(design, [walk for walks in running.values() for walk in _hindmost(walks)])
        for index, walks in list(running.items()):
            reached = min(walk.position for walk in walks)
            curve = np.sum([walk.errors[:reached] for walk in walks], axis=0) / rows
            errors[index, :reached] = curve
            if reached == length or (early_stop and _has_turned(curve, stretch, min(rows, width))):
                del running[index]

    chosen = np.argmax(errors <= np.nanmin(errors, axis=1, keepdims=True) * (1 + 1e-10), axis=1)
    tops = np.array([target.top for target in targets])
    scales = np.array([target.scale for target in targets])
    return LassoFit(
        coefficients=_fit(design, targets, tops * shares[chosen]),
        penalties=scales * tops * shares[chosen],
        path=np.outer(scales * tops, shares),
        validation_errors=errors * np.square(scales)[:, None],
    )


def _hindmost(walks: list[Walk]) -> list[Walk]:
    """Keep a response's folds within a stretch of each other: work past its stop is wasted."""
    least = min(walk.position for walk in walks)
    return [walk for walk in walks if not walk.finished and walk.position <= least + walk.lead]


def _has_turned(curve: Floats, stretch: int, rank: int) -> bool:
    """Tell whether the validation error has risen too far, for too long, to come back.

    With few rows the curve is rough: chance rises of up to about 15/n can precede a lower minimum.
    With few columns the whole path is cheap. So the rise asked for grows as `rank`, the lesser of
    the two, falls.
    """
    if curve.size == 0:
        return False
    best = int(curve.argmin())
    rise = max(0.02, 20 / rank)
    return bool(curve.size - best > 2 * stretch and curve[-1] > curve[best] * (1 + rise))


def _targets(
    design: Columns, responses: Floats, profile: Floats | None, *, rounding: float = 1e-12
) -> list[_Target]:
    """Scale each of the responses (r, n) to a largest size of 1, and find where its path starts.

    That is at the penalty max |X'y| / n, above which every coefficient is zero.

    A gradient counts as rounding error below the share `rounding` of the largest that the lengths
    of X and y allow.
    """
    rows = design.exact.shape[1]
    values = np.array(responses, dtype=np.float64, order="C")
    if values.ndim != 2 or values.shape[1] != rows:
        raise CommonCurveError(f"`responses` must have shape (r, {rows}), not {values.shape}.")
    bases = [np.empty((0, rows))] * len(values)
    if profile is not None:
        if profile.ndim != 2 or len(profile) != rows:
            raise CommonCurveError(f"`profile` must have shape ({rows}, K), not {profile.shape}.")
        bases[0] = np.ascontiguousarray(profile.T, dtype=np.float64)
    if not (np.isfinite(values).all() and np.isfinite(bases[0]).all()):
        raise CommonCurveError("The lasso's `responses` and `profile` must be finite.")

    scales = np.abs(values).max(axis=1)
    scales[scales == 0] = 1.0
    values /= scales[:, None]
    floors = rounding * design.longest * np.linalg.norm(values, axis=1) / rows
    values[0] -= (bases[0] @ values[0]) @ bases[0]
    tops = np.abs(values @ design.exact.T).max(axis=1, initial=0.0) / rows
    tops[tops <= floors] = 0.0
    return [_Target(*parts) for parts in zip(values, bases, scales, tops, floors, strict=True)]


def _fit(
    design: Columns, targets: list[_Target], penalties: Floats, *, stride_ratio: float = 0.7
) -> Floats:
    """Fit on all rows, coming down to each penalty (in its target's scale) by long strides.

    Each stride multiplies the penalty by about `stride_ratio`. The strides only give the next
    solution a warm start, so they change the time and not the result.
    """
    width, rows = design.exact.shape
    walks = {}
    for index, (target, penalty) in enumerate(zip(targets, penalties, strict=True)):
        if penalty < target.top:
            strides = math.ceil(math.log(penalty / target.top) / math.log(stride_ratio))
            path = np.geomspace(target.top, penalty, strides + 1)
            walks[index] = target.walk(np.ones(rows), path, 1)
    while unfinished := [walk for walk in walks.values() if not walk.finished]:
        advance(design, unfinished)
    coefficients = np.zeros((len(targets), width))
    for index, walk in walks.items():
        active, values = walk.solution()
        coefficients[index, active] = values * targets[index].scale
    return coefficients
