"""Divide and conquer (Cheng, 2015): average the sites' own fits, with lambda chosen for all rows.

Piece u, with a share s_u of the rows, has H_u = A_u + s_u lambda S and the fit H_u^-1 b_u.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.assembly import assemble
from commoncurve.engine.fitting.census import Census
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.pooled import fit_formula
from commoncurve.engine.fitting.sandwich import ask_meat
from commoncurve.engine.fitting.solution import Solution
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import RANK_TOLERANCE, Arrow, batches, eliminate, scaled_eigh

# The average counts as far from the pooled fit at this root mean square, in standard errors.
FAR = 0.5


@dataclass(frozen=True)
class Pieces:
    """Some pieces: their shares, (X'X)^- X'Z, b_u, and their influence s_u H_u^-1 on the mean."""

    index: Ints
    shares: Floats
    z_on_x: Floats
    vectors: Floats
    influence: Floats


def average(census: Census) -> Exchange[Estimate]:
    """The mean of the pieces' fits by size, theta = sum(s_u H_u^-1 b_u), with its covariance.

    The pooled fit comes first and supplies lambda, since a piece's own would oversmooth, and its
    bias would not average out. With V_u = Cov(b_u) from the residuals at the mean,

        Cov(theta) = sum(s_u**2 H_u^-1 (V_u + noise s_u lambda S) H_u^-1),

    where the penalty's term allows for smoothing bias, as in the pooled fit.
    """
    solution = yield from fit_formula(census)
    assert isinstance(solution, Solution)
    design, transform = solution.plan.model.design, solution.basis.transform
    mean = np.zeros(transform.shape[1])
    for pieces in _pieces(solution):
        mean += np.einsum("uij,uj->i", pieces.influence, pieces.vectors)
    meat = yield from ask_meat(solution, solution.with_theta(transform @ mean))
    packed = meat.reply.local.meat.reshape(-1, design.layout.length)
    covariance, crossed = np.zeros((len(mean),) * 2), np.zeros((*meat.own.shape[:2], len(mean)))
    for pieces in _pieces(solution):
        part = Arrow(design.layout, packed[pieces.index], design.common)
        middle = part.each(pieces.z_on_x, transform, transform)
        middle += solution.noise * pieces.shares[:, None, None] * solution.fit.penalty
        covariance += (pieces.influence @ middle @ pieces.influence).sum(axis=0)
        site = pieces.index // census.options.splits
        np.add.at(crossed, site, part.crossed(pieces.z_on_x) @ transform @ pieces.influence)
    estimate = assemble(solution, meat, transform @ covariance @ transform.T, crossed @ transform.T)
    note = _distance_note(solution, meat.point.theta)
    return structs.replace(estimate, notes=[note, *estimate.notes])


def _pieces(solution: Solution) -> Iterator[Pieces]:
    """The pieces that have rows, a few at a time, since each needs a dense matrix."""
    plan, sums, transform = solution.plan, solution.working.sums, solution.basis.transform
    design, shares = plan.model.design, sums.rows.ravel() / plan.rows.sum()
    filled = np.flatnonzero(shares)
    for batch in batches(len(filled), design.common**2):
        index = filled[batch]
        gram = Arrow(design.layout, sums.gram.reshape(len(shares), -1)[index], design.common)
        schur = eliminate(gram, sums.gradient.reshape(len(shares), -1)[index])
        matrices = gram.each(schur.sites.z_on_x, transform, transform)
        _check_supported(solution, index, matrices)
        # The inverse of H_u / s_u, scaled first because the penalty spans many magnitudes.
        hessians = matrices / shares[index, None, None] + solution.fit.penalty
        scale = np.einsum("uii->ui", hessians) ** -0.5
        outer = scale[:, :, None] * scale[:, None, :]
        influence = np.linalg.inv(hessians * outer) * outer
        yield Pieces(index, shares[index], schur.sites.z_on_x, schur.vectors @ transform, influence)


def _check_supported(solution: Solution, index: Ints, matrices: Floats) -> None:
    """Refuse a piece whose H_u is singular: its rows do not determine the unpenalised functions.

    `matrices` holds A_u for the pieces in `index`. They are scaled by the diagonal of all pieces'
    A, since on its own scale a piece's rounding error would pass for information.
    """
    plan, free = solution.plan, np.flatnonzero(np.diag(solution.fit.penalty) == 0)
    squares = np.diag(solution.fit.problem.matrix)[free]
    values = scaled_eigh(matrices[:, free[:, None], free], squares)[0]
    if len(lacking := index[(values < RANK_TOLERANCE).any(axis=1)]):
        splits = plan.model.pieces
        raise CommonCurveError(
            f"{'A split of site' if splits > 1 else 'Site'} {plan.names[lacking[0] // splits]!r} "
            "has too few rows to fit a curve alone, as method='average' needs. Use fewer splits, "
            "or method='pooled'."
        )


def _distance_note(solution: Solution, theta: Floats) -> str:
    """Say how far the average lies from the fit to all rows, which the oracle rule equates."""
    plan, scale = solution.plan, solution.dispersion
    spline, columns = plan.model.smooths[0].spline, plan.model.design.smooths[0]
    basis = spline.unit_matrix(np.linspace(0, 1, 201))
    variances = scale * ((basis @ solution.inverse[columns, columns]) * basis).sum(axis=1)
    gaps = basis @ (theta - solution.point.theta)[columns]
    distance = np.sqrt(np.mean(gaps**2 / np.maximum(variances, 1e-6 * variances.max())))
    count = np.count_nonzero(solution.working.sums.rows)
    verdict = (
        "The splits are too many, or too unlike, for the oracle rule: use method='pooled'."
        if distance > FAR
        else "The oracle rule holds."
    )
    return (
        f"The average of {count:,} fits lies {distance:.2f} standard errors from the pooled curve "
        f"(root mean square). {verdict}"
    )
