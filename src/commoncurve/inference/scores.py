"""The sites' scores for a curve, in a few smooth directions, as the tests of curves need them.

A = Z'MZ and b = Z'My are in the common columns, and V is the covariance of b.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.errors import CommonCurveError
from commoncurve.fitting.estimate import Estimate, Summaries
from commoncurve.inference.quadratic import Linked
from commoncurve.linalg.arrow import Elimination, eliminate, pooled_system, summed_products
from commoncurve.linalg.packed import Layout

BATCH_NUMBERS = 2_000_000
# Curves that are not under test take this share of their penalty, so that they leave no bias.
UNDERSMOOTHING = 0.1
# Under unequal noise, a robust variance may be off by about this multiple of the mean leverage.
DOUBT = 0.15
MIN_CLUSTERS = 3


def summaries_of(estimate: Estimate, what: str) -> Summaries:
    if estimate.summaries is None and estimate.model.options.method == "pooled":
        raise CommonCurveError(f"{what} would not be valid, for the reason in the fit's notes.")
    if estimate.summaries is None:
        raise CommonCurveError(
            f"{what} needs sums that method={estimate.model.options.method!r} does not keep. "
            "Fit with method='pooled'."
        )
    return estimate.summaries


def resolution(rows: Floats | float) -> Floats:
    """The degrees of freedom at which a test of a twice differentiable curve is most powerful."""
    return 1.5 * np.power(rows, 2 / 9)


@dataclass(frozen=True)
class Units:
    """The sums of each site, or of each random piece, and their totals A, b and V."""

    site: Ints
    rows: Ints
    layout: Layout
    gram: Floats
    rhs: Floats
    meat_layout: Layout
    meat: Floats
    own: Elimination
    matrix: Floats
    vector: Floats
    covariance: Floats

    def project(self, layout: Layout, matrices: Floats, left: Floats, right: Floats) -> Floats:
        """Turn each unit's [Z X]' D [Z X] into left' (MZ)' D (MZ) right."""
        common = len(left)
        result = np.empty((len(matrices), left.shape[1], right.shape[1]))
        step = max(1, BATCH_NUMBERS // layout.size**2)
        for start in range(0, len(matrices), step):
            part = slice(start, start + step)
            mixed, square = layout.trailing(matrices[part], common)
            gain = self.own.gain[part]
            moved = (gain @ left).swapaxes(1, 2)
            rows = left.T @ layout.leading(matrices[part], common) - moved @ mixed
            rows -= ((mixed @ left).swapaxes(1, 2) - moved @ square) @ gain
            result[part] = rows @ right
        return result


def make_units(estimate: Estimate, summaries: Summaries, by_piece: bool) -> Units:
    design, products = estimate.model.design, summaries.products
    arrays: list[np.ndarray] = [products.rows, products.gram, products.rhs, summaries.meat]
    split = by_piece and products.rows.shape[1] > 1
    if split:
        site = np.nonzero(products.rows)[0]
        rows, gram, rhs, meat = (array[products.rows > 0] for array in arrays)
    else:
        site = np.arange(len(products.rows))
        rows, gram, rhs, meat = (a[:, 0] if a.shape[1] == 1 else a.sum(axis=1) for a in arrays)
    own = eliminate(design.layout, gram, rhs, design.common)
    layout, covariance = summaries.meat_layout, summaries.score_covariance
    if split:
        mixed, square = layout.trailing(meat, design.common)
        half = summed_products(own.gain, mixed - square @ own.gain / 2)
        covariance = layout.leading(meat.sum(axis=0), design.common) - half - half.T
    matrix, vector = pooled_system(design.layout, gram, rhs, own)
    return Units(
        site, rows, design.layout, gram, rhs, layout, meat, own, matrix, vector, covariance
    )


@dataclass(frozen=True)
class Scores:
    """Each unit's b less what a pooled fit explains, with its A and its covariance."""

    values: Floats
    information: Floats
    covariance: Linked


def unit_scores(units: Units, columns: Floats, fitted: Floats, null: Floats) -> Scores:
    """The scores for `columns`, once `null` is subtracted and the `fitted` columns are pooled.

    `fitted` comes from `nuisance`.
    """
    theta = null + fitted @ (fitted.T @ (units.vector - units.matrix @ null))
    count, both = columns.shape[1], np.hstack([columns, fitted])
    products = units.project(units.layout, units.gram, columns, np.column_stack([both, theta]))
    spread = units.project(units.meat_layout, units.meat, columns, both)
    vectors = units.rhs[:, : len(theta)] - np.einsum("uqk,uq->uk", units.own.mixed, units.own.alone)
    shared = fitted.T @ units.covariance @ fitted
    linked = Linked(spread[..., :count], spread[..., count:], products[..., count:-1], shared)
    return Scores(vectors @ columns - products[..., -1], products[..., :count], linked)


def modelled(estimate: Estimate, units: Units, fitted: Floats, scores: Scores) -> Linked | None:
    """For events and counts, the covariance under the family's own variance.

    Where events are few, residuals understate it, so a test must reject under this one too.
    """
    if estimate.model.family.linear or estimate.model.options.vcov == "model":
        return None
    scale, loading = min(estimate.scale, 1.0), scores.covariance.loading
    shared = fitted.T @ units.matrix @ fitted
    return Linked(scale * scores.information, scale * loading, loading, scale * shared)


def site_clusters(estimate: Estimate, covariance: Floats) -> Floats:
    """About how many clusters each site has, given the covariance of its scores."""
    own = estimate.sites.degrees[:, estimate.model.design.shared :]
    if own.shape[1]:
        return own.max(axis=1) + 1
    values = np.linalg.eigvalsh(covariance)
    return (values > 1e-9 * values[:, -1:]).sum(axis=1).astype(float)


def doubt(estimate: Estimate, units: Units, linked: Linked) -> float:
    """The error to allow in the mean of a sum of squared scores, which does not average out."""
    options, rows = estimate.model.options, np.bincount(units.site, units.rows)
    if options.vcov == "model":
        return 0.0
    leverage = (1 - estimate.sites.residual_degrees / rows)[units.site]
    if options.cluster and estimate.sites.values.shape[1]:
        leverage = np.maximum(leverage, 1 / site_clusters(estimate, linked.own))
    return DOUBT * float(np.einsum("uii,u->", linked.own, leverage))


def block(summaries: Summaries, s: int) -> slice:
    """The columns of one smooth in the fitted basis."""
    start = sum(summaries.widths[:s])
    return slice(start, start + summaries.widths[s])


def nuisance(summaries: Summaries, units: Units, without: int | None, extra: Floats) -> Floats:
    """The fitted basis, less one smooth and with `extra` free columns, scaled so that H = I."""
    transform = summaries.transform
    data = ((units.matrix @ transform) * transform).sum(axis=0)
    count = 2 * float(resolution(units.rows.sum()))
    lambdas = np.minimum(summaries.lambdas, [_halving(data, p, count) for p in summaries.penalties])
    penalty = UNDERSMOOTHING * lambdas @ summaries.penalties
    kept = np.ones(len(penalty), bool)
    if without is not None:
        kept[block(summaries, without)] = False
    columns = np.hstack([transform[:, kept], extra])
    penalty = np.pad(penalty[kept], (0, extra.shape[1]))
    return columns @ _inverse_root(columns.T @ units.matrix @ columns + np.diag(penalty))


def directions(
    summaries: Summaries, units: Units, s: int, fitted: Floats, fixed: float | None
) -> Floats:
    """One smooth's functions, smoothest first, scaled so that H = A + lambda S is the identity.

    What the `fitted` columns explain is taken out of them. Unless lambda is `fixed`, it gives
    the degrees of freedom of `resolution`, and so does not depend on the outcome.
    """
    columns = summaries.transform[:, block(summaries, s)]
    penalty = summaries.penalties[s, block(summaries, s)] * (fixed != 0)
    # Drop the free functions that the fitted ones repeat, as a line does under a linear null.
    free = columns[:, penalty == 0]
    free = free @ _inverse_root(free.T @ units.matrix @ free)
    overlap = fitted.T @ units.matrix @ free
    explained, vectors = np.linalg.eigh(overlap.T @ overlap)
    free = free @ vectors[:, explained < 1 - 1e-8]
    columns = np.hstack([free, columns[:, penalty > 0]])
    penalty = np.pad(penalty[penalty > 0], (free.shape[1], 0))

    overlap = fitted.T @ units.matrix @ columns
    matrix = columns.T @ units.matrix @ columns - overlap.T @ overlap
    target = float(resolution(units.rows.sum()))
    start = _halving(np.diag(matrix), penalty, target) if fixed is None else fixed
    root = _inverse_root(matrix + np.diag(start * penalty))
    influence, vectors = np.linalg.eigh(root.T @ matrix @ root)
    kept = np.flatnonzero(influence > 1e-8)[::-1]
    influence, vectors = np.minimum(influence[kept], 1.0), root @ vectors[:, kept]
    if fixed is None and len(kept):
        vectors /= np.sqrt(_rescaled(influence, min(target, 0.9 * len(kept))))
    return (columns - fitted @ overlap) @ vectors


def _rescaled(influence: Floats, target: float) -> Floats:
    """The diagonal of H, now 1, once lambda is moved to give `target` degrees of freedom."""
    low, high = -12.0, 12.0
    for _ in range(45):
        middle = (low + high) / 2
        diagonal = influence + np.exp(middle) * (1 - influence)
        low, high = (middle, high) if (influence / diagonal).sum() > target else (low, middle)
    return diagonal


def _halving(data: Floats, penalty: Floats, count: float) -> float:
    """A lambda at which the data outweigh the penalty in about `count` directions."""
    ratios = -np.sort(-data[penalty > 0] / penalty[penalty > 0])
    ratios = ratios[ratios > 0]
    return float(ratios[min(int(count), len(ratios) - 1)]) if len(ratios) else 1.0


def _inverse_root(matrix: Floats) -> Floats:
    """Columns R with R' matrix R = I, whatever the scales, leaving out null directions."""
    scale = np.maximum(np.diag(matrix), 1e-300) ** -0.5
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    kept = values > 1e-11
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
