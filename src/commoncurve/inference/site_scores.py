"""The sites' scores for a curve, in a few smooth directions, as the tests of curves need them.

A = Z'MZ and b = Z'My are in the common columns, and V is the covariance of b.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from commoncurve.engine.fitting.estimate import Estimate, Summaries
from commoncurve.engine.messages.rounds import whole
from commoncurve.errors import CommonCurveError, listing
from commoncurve.inference.quadratic import KNOWN, BlockPlusLowRank
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.arrow import BATCH_NUMBERS, Arrow, Schur, eliminate, inverse_root, whitened
from commoncurve.linalg.groups import group_sums
from commoncurve.linalg.penalties import Penalties, Penalty

# Curves that are not under test take this share of their penalty, so that they leave no bias.
UNDERSMOOTHING = 0.1
MIN_SITE_CLUSTERS = 3


def summaries_of(estimate: Estimate, what: str) -> Summaries:
    if estimate.summaries is None and estimate.model.options.method == "pooled":
        raise CommonCurveError(f"{what} would not be valid, for the reason in the fit's notes.")
    if estimate.summaries is None:
        raise CommonCurveError(
            f"{what} needs sums that method={estimate.model.options.method!r} does not keep. "
            "Fit with method='pooled'."
        )
    return estimate.summaries


def check_by_site(estimate: Estimate, what: str) -> None:
    if estimate.from_study:
        raise CommonCurveError(f"{what} needs each site's own sums, and a study has only totals.")
    if estimate.tables is not None:
        raise CommonCurveError(
            f"{what} needs each site's own sums, which fit_many does not keep. Fit this one "
            "outcome with fit()."
        )
    if estimate.groups is not None:
        raise CommonCurveError(
            f"{what} needs each site's own sums, which a fit with groups does not keep. "
            "Make the term random, and variance_components() tests whether it varies."
        )


def check_one_curve(estimate: Estimate, what: str) -> None:
    if curves := [f"s({term.label})" for term, _ in estimate.model.design.site_curves]:
        raise CommonCurveError(
            f"{what} needs curves that all sites share, and {listing(curves)} is random. "
            "variance_components() tests whether it differs between sites."
        )


def resolution(rows: Floats | float) -> Floats:
    """The degrees of freedom at which a test of a twice differentiable curve is most powerful."""
    return 1.5 * np.power(rows, 2 / 9)


@dataclass(frozen=True)
class Units:
    """The sums of each site, or of each random piece, and V. `kurtosis` is as in `Summaries`.

    A survey's V is `wishart`: each of its directions has noise of its own.
    """

    rows: Ints
    gram: Arrow
    meat: Arrow
    kurtosis: Floats
    schur: Schur
    covariance: Floats
    summaries: Summaries
    wishart: bool

    @cached_property
    def reduced(self) -> Floats:
        """A in the fitted basis."""
        return self.summaries.transform.T @ self.matrix @ self.summaries.transform

    @cached_property
    def pooled(self) -> "Fitted":
        """The whole fitted basis, as `nuisance` scales it."""
        return Fitted(
            self, nuisance(self, marked(self.summaries, []), np.zeros((len(self.matrix), 0)))
        )

    @property
    def matrix(self) -> Floats:
        return self.schur.matrix

    def score(self, theta: Floats) -> Floats:
        """b - A theta."""
        return self.schur.vector - self.matrix @ theta


@dataclass(frozen=True)
class Fitted:
    """The `columns` that a test pools over the units, with A and V in them."""

    units: Units
    columns: Floats

    @cached_property
    def matrix(self) -> Floats:
        return self.columns.T @ self.units.matrix @ self.columns

    @cached_property
    def covariance(self) -> Floats:
        return self.columns.T @ self.units.covariance @ self.columns


def make_units(
    estimate: Estimate, summaries: Summaries, by_piece: bool, apart: bool = True
) -> Units:
    """Sites that are to be compared, or fitted `apart`, take their random coefficients as fixed."""
    if (key := (Units, by_piece, apart)) not in summaries.cache:
        summaries.cache[key] = _units(estimate, summaries, by_piece, apart)
    units: Units = summaries.cache[key]
    return units


def _units(estimate: Estimate, summaries: Summaries, by_piece: bool, apart: bool) -> Units:
    """The sites, or their pieces, each with its own coefficients eliminated."""
    design, kurtosis = estimate.model.design, summaries.kurtosis
    arrays: list[np.ndarray] = [summaries.rows, summaries.gram, summaries.rhs, summaries.meat]
    split = by_piece and summaries.rows.shape[1] > 1
    rows, products, rhs, squares = (a[summaries.rows > 0] if split else whole(a) for a in arrays)
    gram = Arrow(
        summaries.meat_layout if estimate.totalled else design.layout, products, design.common
    )
    prior = estimate.random.prior if estimate.random and not (apart or estimate.totalled) else None
    meat, schur = (
        Arrow(summaries.meat_layout, squares, design.common),
        eliminate(gram, rhs, prior=prior),
    )
    covariance = summaries.score_covariance
    if (
        estimate.random and apart and not estimate.groups
    ):  # The means, and terms constant within sites, are then absorbed.
        whole_squares = design.layout.diagonal(gram.values).sum(axis=0)[: design.common]
        kept = np.diag(schur.matrix) > 1e-9 * whole_squares
        schur = replace(
            schur, matrix=schur.matrix * np.outer(kept, kept), vectors=schur.vectors * kept
        )
        covariance = meat.total(schur.sites.z_on_x)
    if split:
        kurtosis = (kurtosis * summaries.rows.sum(axis=1))[np.nonzero(summaries.rows)[0]] / rows
        covariance = meat.total(schur.sites.z_on_x)
    return Units(
        np.asarray(rows, np.int64),
        gram,
        meat,
        kurtosis,
        schur,
        covariance,
        summaries,
        bool(estimate.strata),
    )


@dataclass(frozen=True)
class UnitScores:
    """Each unit's b less what a pooled fit explains, with its A and its covariance."""

    values: Floats
    information: Floats
    covariance: BlockPlusLowRank


def unit_scores(units: Units, columns: Floats, pooled: Fitted, null: Floats) -> UnitScores:
    """The scores for `columns`, once `null` is subtracted and the `pooled` columns are fitted."""
    fitted = pooled.columns
    theta, z_on_x = null + fitted @ (fitted.T @ units.score(null)), units.schur.sites.z_on_x
    count, both = columns.shape[1], np.hstack([columns, fitted])
    products = units.gram.each(z_on_x, columns, np.column_stack([both, theta]))
    spread = units.meat.each(z_on_x, columns, both)
    covariance = BlockPlusLowRank(
        spread[..., :count], spread[..., count:], products[..., count:-1], pooled.covariance
    )
    values = units.schur.vectors @ columns - products[..., -1]
    return UnitScores(values, products[..., :count], covariance)


def weighing(estimate: Estimate, units: Units, scores: UnitScores) -> Floats:
    """What each unit's scores are weighed against in a sum of their squares: usually its own A."""
    sizes = units.rows.astype(float) if estimate.site_events is None else estimate.site_events
    return estimate.model.family.weighing(scores.information, sizes)


def cluster_parts(
    summaries: Summaries, columns: Floats, fitted: Floats, loading: Floats
) -> Floats | None:
    """Each cluster's part in every site's scores, (clusters, m, d), where clusters span sites.

    It is None if the fit did not keep them, or they are too many. `loading` is the scores'.
    """
    cells = summaries.spanning
    if cells is None or cells.scores is None:
        return None
    if (cells.cluster.max() + 1) * loading[:, :, 0].size > BATCH_NUMBERS:
        return None
    own, pooled = (
        cells.scores @ np.linalg.lstsq(summaries.transform, c)[0] for c in (columns, fitted)
    )
    parts = -np.tensordot(group_sums(cells.cluster, pooled), loading, (1, 2))
    parts[cells.cluster, cells.site] += own
    return parts


def scale_degrees(estimate: Estimate) -> float:
    """The degrees of freedom of a dispersion that all sites' scores are divided by.

    A robust variance has none to allow for: it is each site's own, and moves with its score.
    """
    if estimate.model.options.robust:
        return KNOWN
    degrees = estimate.model.family.dispersion.degrees(estimate.residual_degrees)
    return degrees if np.isfinite(degrees) else KNOWN


def site_clusters(estimate: Estimate, covariance: Floats) -> Floats:
    """About how many clusters each site has, given the covariance of its scores."""
    own = estimate.sites.degrees[:, estimate.model.design.own_names]
    if own.shape[1]:
        return own.max(axis=1) + 1
    values = np.linalg.eigvalsh(covariance)
    return (values > 1e-9 * values[:, -1:]).sum(axis=1).astype(float)


def block(summaries: Summaries, s: int) -> slice:
    """The columns of one curve or joint term in the fitted basis."""
    start = sum(summaries.widths[:s])
    return slice(start, start + summaries.widths[s])


def marked(summaries: Summaries, curves: Sequence[int]) -> Bools:
    """Marks the fitted functions of these curves."""
    marks = np.zeros(summaries.transform.shape[1], bool)
    for s in curves:
        marks[block(summaries, s)] = True
    return marks


def nuisance(
    units: Units, without: Bools, extra: Floats, extra_penalty: Floats | None = None
) -> Floats:
    """The fitted basis, less the marked functions and with `extra` columns, scaled so that H = I.

    Those are free, or are a curve with the diagonal `extra_penalty`, at the least lambda of the
    curves that it replaces.
    """
    summaries, size, more = units.summaries, len(without), extra.shape[1]
    each, lambdas = list(summaries.penalties), summaries.lambdas
    if extra_penalty is not None:
        lambdas = np.append(lambdas, lambdas[[without[p.start] for p in each]].min())
        each.append(Penalty(extra_penalty, size))
    penalties, kept = Penalties(each, size + more), np.append(~without, np.ones(more, bool))
    columns = np.hstack([summaries.transform[:, ~without], extra])
    crossed, old = columns.T @ (units.matrix @ extra), size - without.sum()
    matrix = np.block([[units.reduced[~without][:, ~without], crossed[:old]], [crossed.T]])
    count = 2 * float(resolution(units.rows.sum()))
    most = [_halving(np.diag(matrix), row, count) for row in penalties.diagonals()[:, kept]]
    total = penalties.total(UNDERSMOOTHING * np.minimum(lambdas, most))
    return whitened(columns, matrix + total[kept][:, kept])


def curve_basis(summaries: Summaries, s: int) -> tuple[Floats, Floats]:
    """The fitted functions of one curve in the common columns, and their penalty."""
    return summaries.transform[:, block(summaries, s)], summaries.penalties[s].diagonal


def directions(
    units: Units,
    columns: Floats,
    penalty: Floats,
    fitted: Floats,
    fixed: float | None,
    curves: int = 1,
) -> Floats:
    """Some `curves`' functions, smoothest first, scaled so that H = A + lambda S is the identity.

    What the `fitted` columns explain is taken out of them. Unless lambda is `fixed`, it gives
    the degrees of freedom of `resolution`, and so does not depend on the outcome.
    """
    penalty = penalty * (fixed != 0)
    # Drop the free functions that the fitted ones repeat, as a line does under a linear null.
    free = columns[:, penalty == 0]
    free = free @ inverse_root(free.T @ units.matrix @ free)
    overlap = fitted.T @ (units.matrix @ free)
    explained, vectors = np.linalg.eigh(overlap.T @ overlap)
    free = free @ vectors[:, explained < 1 - 1e-8]
    columns = np.hstack([free, columns[:, penalty > 0]])
    penalty = np.pad(penalty[penalty > 0], (free.shape[1], 0))

    overlap = fitted.T @ (units.matrix @ columns)
    matrix = columns.T @ units.matrix @ columns - overlap.T @ overlap
    target = curves * float(resolution(units.rows.sum()))
    start = _halving(np.diag(matrix), penalty, target) if fixed is None else fixed
    root = inverse_root(matrix + np.diag(start * penalty))
    influence, vectors = np.linalg.eigh(root.T @ matrix @ root)
    kept = np.flatnonzero(influence > 1e-8)[::-1]
    influence, vectors = np.minimum(influence[kept], 1.0), root @ vectors[:, kept]
    if fixed is None and len(kept):
        vectors /= np.sqrt(_rescaled(influence, min(target, 0.9 * len(kept))))
    return (columns - fitted @ overlap) @ vectors


def _rescaled(influence: Floats, target: float) -> Floats:
    """The diagonal of H, now 1, once lambda is moved to give `target` degrees of freedom."""

    def diagonal(shift: float) -> Floats:
        return influence + np.exp(shift) * (1 - influence)

    def excess(shift: float) -> float:
        return float((influence / diagonal(shift)).sum() - target)

    if excess(-12.0) * excess(12.0) > 0:  # No lambda within reach gives them.
        return diagonal(np.copysign(12.0, excess(0.0)))
    return diagonal(brentq(excess, -12.0, 12.0))


def _halving(data: Floats, penalty: Floats, count: float) -> float:
    """A lambda at which the data outweigh the penalty in about `count` directions."""
    ratios = -np.sort(-data[penalty > 0] / penalty[penalty > 0])
    ratios = ratios[ratios > 0]
    return float(ratios[min(int(count), len(ratios) - 1)]) if len(ratios) else 1.0
