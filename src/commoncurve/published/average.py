"""Divide and conquer (Cheng, 2015): average the sites' own fits, with lambda chosen for all rows.

Piece u, with a share s_u of the rows, has H_u = A_u + s_u lambda S and the fit H_u^-1 b_u.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.errors import CommonCurveError
from commoncurve.fitting.estimate import Estimate
from commoncurve.fitting.plan import Plan
from commoncurve.fitting.pooled import plan_and_solve
from commoncurve.fitting.sandwich import conclude
from commoncurve.fitting.working import Solution
from commoncurve.linalg.arrow import eliminate, projected
from commoncurve.model.options import Options
from commoncurve.protocol.exchange import Exchange
from commoncurve.protocol.messages import Survey

BATCH_NUMBERS = 2_000_000
# The average counts as far from the pooled fit at this root mean square, in standard errors.
FAR = 0.5


@dataclass(frozen=True)
class Pieces:
    """Some pieces: their shares, (X'X)^- X'Z, b_u, and their influence s_u H_u^-1 on the mean."""

    index: Ints
    shares: Floats
    gain: Floats
    vectors: Floats
    influence: Floats


def average(options: Options, survey: Survey) -> Exchange[Estimate]:
    plan, solution = yield from plan_and_solve(options, survey)
    layout, transform = plan.model.design.layout, solution.frame.transform
    mean = np.zeros(transform.shape[1])
    for pieces in _pieces(plan, solution):
        mean += np.einsum("uij,uj->i", pieces.influence, pieces.vectors)

    def sandwich(meat: Floats, prior_scale: float) -> tuple[Floats, Floats]:
        covariance = np.zeros((len(mean), len(mean)))
        cross = np.zeros((*solution.own.alone.shape, len(mean)))
        for pieces in _pieces(plan, solution):
            matrices = meat.reshape(-1, layout.length)[pieces.index]
            middle = projected(layout, matrices, pieces.gain, transform)
            middle += prior_scale * pieces.shares[:, None, None] * np.diag(solution.penalty)
            covariance += (pieces.influence @ middle @ pieces.influence).sum(axis=0)
            mixed, own = layout.trailing(matrices, len(transform))
            crossed = (mixed - own @ pieces.gain) @ transform @ pieces.influence
            np.add.at(cross, pieces.index // options.splits, crossed)
        return transform @ covariance @ transform.T, cross @ transform.T

    plan = replace(plan, notes=(*plan.notes, _distance_note(plan, solution, transform @ mean)))
    return (yield from conclude(plan, solution, transform @ mean, sandwich))


def _pieces(plan: Plan, solution: Solution) -> Iterator[Pieces]:
    """The pieces that have rows, a few at a time, since each needs a dense matrix."""
    design, products, transform = plan.model.design, solution.products, solution.frame.transform
    shares, common = products.rows.ravel() / plan.rows.sum(), design.common
    filled, step = np.flatnonzero(shares), max(1, BATCH_NUMBERS // common**2)
    for start in range(0, len(filled), step):
        index = filled[start : start + step]
        gram = products.gram.reshape(len(shares), -1)[index]
        rhs = products.rhs.reshape(len(shares), -1)[index]
        own = eliminate(design.layout, gram, rhs, common)
        matrices = projected(design.layout, gram, own.gain, transform)
        _check_supported(plan, solution, index, matrices)
        vectors = (rhs[:, :common] - np.einsum("uqk,uq->uk", own.mixed, own.alone)) @ transform
        # The inverse of H_u / s_u, scaled first because the penalty spans many magnitudes.
        hessians = matrices / shares[index, None, None] + np.diag(solution.penalty)
        scale = np.einsum("uii->ui", hessians) ** -0.5
        outer = scale[:, :, None] * scale[:, None, :]
        yield Pieces(
            index, shares[index], own.gain, vectors, np.linalg.inv(hessians * outer) * outer
        )


def _check_supported(plan: Plan, solution: Solution, index: Ints, matrices: Floats) -> None:
    free = np.flatnonzero(solution.penalty == 0)
    scale = np.diag(solution.system.matrix)[free] ** -0.5
    values = np.linalg.eigvalsh(matrices[:, free[:, None], free] * np.outer(scale, scale))
    if len(lacking := index[(values < 1e-11).any(axis=1)]):
        splits = plan.model.pieces
        raise CommonCurveError(
            f"{'A split of site' if splits > 1 else 'Site'} {plan.names[lacking[0] // splits]!r} "
            "has too few rows to fit a curve alone, as method='average' needs. Use fewer splits, "
            "or method='pooled'."
        )


def _distance_note(plan: Plan, solution: Solution, theta: Floats) -> str:
    """Say how far the average lies from the fit to all rows, which the oracle rule equates."""
    scale = solution.solved.residual_squares / solution.residual_degrees
    spline, columns = plan.model.splines[0], plan.model.design.smooths[0]
    basis = spline.unit_matrix(np.linspace(0, 1, 201))
    variances = scale * ((basis @ solution.inverse[columns, columns]) * basis).sum(axis=1)
    gaps = basis @ (theta - solution.theta)[columns]
    distance = np.sqrt(np.mean(gaps**2 / np.maximum(variances, 1e-6 * variances.max())))
    count = np.count_nonzero(solution.products.rows)
    verdict = (
        "The splits are too many, or too unlike, for the oracle rule: use method='pooled'."
        if distance > FAR
        else "The oracle rule holds."
    )
    return (
        f"The average of {count:,} fits lies {distance:.2f} standard errors from the pooled curve "
        f"(root mean square). {verdict}"
    )
