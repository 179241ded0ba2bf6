"""Penalised least squares from summaries, with the smoothness chosen by REML.

With H = A + sum(lambda_s S_s) and theta = H^-1 b, the score is

    fit(c - b'theta) + log|H| - sum(log|lambda_s S_s|+),

where fit(r) is df log r if the scale is unknown, and r / scale if it is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from commoncurve.arrays import Floats

MAX_SWEEPS = 200
GRID_STEP = 0.25
# The search ends where the penalty outweighs the data in every direction, or in none, by this.
REACH = np.log(1e7)


@dataclass(frozen=True)
class System:
    """A, b and c, with the diagonal of each S as a row of `penalties`.

    `degrees` is the residual degrees of freedom before the penalised directions are fitted.
    """

    matrix: Floats
    vector: Floats
    squares: float
    penalties: Floats
    degrees: float
    scale: float | None = None

    def remainder(self, explained: Floats) -> Floats:
        """c - b'theta, kept above its rounding error."""
        return np.maximum(self.squares - explained, 1e-13 * self.squares + 1e-300)

    def misfit(self, explained: Floats) -> Floats:
        remainder = self.remainder(explained)
        return remainder / self.scale if self.scale else self.degrees * np.log(remainder)


@dataclass(frozen=True)
class Solved:
    """`influence` is the diagonal of H^-1 A: each direction's effective degrees of freedom."""

    lambdas: Floats
    theta: Floats
    inverse: Floats
    influence: Floats
    residual_squares: float
    score: float


def solve(system: System, fixed: Sequence[float | None]) -> Solved:
    """Fit with the given lambdas, choosing by REML those that are None."""
    lambdas = np.array(
        [_balanced(system, s) if value is None else value for s, value in enumerate(fixed)]
    )
    free = [s for s, value in enumerate(fixed) if value is None and system.penalties[s].any()]
    for _ in range(MAX_SWEEPS if len(free) > 1 else 2):  # A second sweep polishes the first.
        before = lambdas.copy()
        for s in free:
            lambdas[s] = _best(system, lambdas, s)
        if np.allclose(lambdas, before, rtol=1e-9, atol=0):
            break
    penalty = lambdas @ system.penalties
    root = cholesky(system.matrix + np.diag(penalty), lower=True, check_finite=False)
    inverse = cho_solve((root, True), np.eye(len(root)), check_finite=False)
    theta = cho_solve((root, True), system.vector, check_finite=False)
    explained = system.vector @ theta
    determinants = 2 * np.log(np.diag(root)).sum() - np.log(penalty[penalty > 0]).sum()
    return Solved(
        lambdas,
        theta,
        (inverse + inverse.T) / 2,
        1 - np.diag(inverse) * penalty,
        float(system.remainder(explained + penalty @ theta**2)),
        float(system.misfit(explained) + determinants),
    )


def _balanced(system: System, s: int) -> float:
    """A lambda at which the data outweigh the penalty in about five directions."""
    ratios = _ratios(system, s)
    return float(ratios[min(4, len(ratios) - 1)]) if len(ratios) else 1.0


def _ratios(system: System, s: int) -> Floats:
    """For each penalised direction, the lambda that halves it, from the largest down."""
    penalty = system.penalties[s]
    data = np.diag(system.matrix)
    return -np.sort(-np.maximum(data, 1e-6 * data.mean())[penalty > 0] / penalty[penalty > 0])


def _best(system: System, lambdas: Floats, s: int) -> float:
    """Minimise over one lambda: search a grid, then find the root of the derivative.

    In coordinates where the present H is I and lambda_s S_s is diag(d), multiplying lambda_s by
    exp(x) makes H diag(1 - d + d exp(x)), so each trial costs only a sum.
    """
    penalised = np.flatnonzero(system.penalties[s])
    hessian = system.matrix + np.diag(lambdas @ system.penalties)
    root = cholesky(hessian, lower=True, check_finite=False)
    inverse_root = solve_triangular(root, np.eye(len(root)), lower=True, check_finite=False)
    half = inverse_root[:, penalised] * np.sqrt(lambdas[s] * system.penalties[s, penalised])
    whitened = inverse_root @ system.vector
    d, vectors = np.linalg.eigh(half.T @ half)
    d = np.clip(d, 1e-300, 1.0)
    loads = (vectors.T @ (half.T @ whitened)) ** 2  # d times the squared coordinates of b.
    explained_now = whitened @ whitened

    def terms(x: Floats) -> tuple[Floats, Floats]:
        diagonal = 1 - d + d * np.exp(x)[:, None]
        return diagonal, explained_now - np.expm1(x) * (loads / diagonal).sum(axis=1)

    def slope(x: Floats) -> Floats:
        diagonal, explained = terms(x)
        weight = 1 / system.scale if system.scale else system.degrees / system.remainder(explained)
        gain = np.exp(x) * (loads / diagonal**2).sum(axis=1)
        return weight * gain - ((1 - d) / diagonal).sum(axis=1)

    ratios, now = np.log(_ratios(system, s)), np.log(lambdas[s])
    # Anchored to the data and not to the present lambda, so that every sweep sees one grid.
    low = max(ratios[-1] - REACH, ratios[min(4, len(ratios) - 1)] - 25)
    grid = np.arange(ratios[0] + REACH, low, -GRID_STEP)[::-1] - now
    diagonal, explained = terms(grid)
    scores = system.misfit(explained) + np.log(diagonal).sum(axis=1) - len(d) * grid
    best = int(np.argmin(scores))
    falling = slope(grid[best:]) < 0
    if falling.all() or scores[-1] - scores[best] < 1e-5:  # Flat to the end: the least curvature.
        return float(np.exp(now + grid[-1]))
    if scores[0] - scores[best] < 1e-5:
        return float(np.exp(now + grid[0]))
    left, right = grid[best - 1], grid[best + 1]
    for _ in range(9):  # Each step narrows the bracket 32-fold.
        trial = np.linspace(left, right, 33)
        crossing = min(max(int((slope(trial) < 0).sum()), 1), 32)
        left, right = trial[crossing - 1], trial[crossing]
    return float(np.exp(now + (left + right) / 2))
