"""Penalised least squares from summaries, with the smoothness chosen by REML.

With H = A + sum(lambda_s S_s) and theta = H^-1 b, the score is

    fit(c - b'theta) + log|H| - sum(log|lambda_s S_s|+),

where fit(r) is df log r if the scale is unknown. If it is known, fit(r) is r / scale and c is
immaterial.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from commoncurve.linalg.arrays import Floats

MAX_SWEEPS = 200
GRID_STEP = 0.25
# The search ends where the penalty outweighs the data in every direction, or in none, by this.
REACH = np.log(1e7)
# How far from its anchor a `_Profile` is good enough to search, and to give the root in full.
FARTHEST = 25.0
NEAR = 6.0


@dataclass(frozen=True)
class Problem:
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
        if self.scale:
            return -explained / self.scale
        return self.degrees * np.log(self.remainder(explained))


@dataclass(frozen=True)
class PenalisedFit:
    """`influence` is the diagonal of H^-1 A: each direction's effective degrees of freedom."""

    lambdas: Floats
    theta: Floats
    inverse: Floats
    influence: Floats
    residual_squares: float
    score: float


def solve(problem: Problem, fixed: Sequence[float | None]) -> PenalisedFit:
    """Fit with the given lambdas, choosing by REML those that are None."""
    lambdas = np.array(
        [_balanced(problem, s) if value is None else value for s, value in enumerate(fixed)]
    )
    free = [s for s, value in enumerate(fixed) if value is None and problem.penalties[s].any()]
    for _ in range(MAX_SWEEPS if len(free) > 1 else 1):
        before = lambdas.copy()
        for s in free:
            lambdas[s] = _best(problem, lambdas, s)
        if np.allclose(lambdas, before, rtol=1e-9, atol=0):
            break
    penalty = lambdas @ problem.penalties
    root = cholesky(problem.matrix + np.diag(penalty), lower=True, check_finite=False)
    inverse = cho_solve((root, True), np.eye(len(root)), check_finite=False)
    theta = cho_solve((root, True), problem.vector, check_finite=False)
    explained = problem.vector @ theta
    determinants = 2 * np.log(np.diag(root)).sum() - np.log(penalty[penalty > 0]).sum()
    return PenalisedFit(
        lambdas,
        theta,
        (inverse + inverse.T) / 2,
        1 - np.diag(inverse) * penalty,
        float(problem.remainder(explained + penalty @ theta**2)),
        float(problem.misfit(explained) + determinants),
    )


def penalised_solve(matrix: Floats, vector: Floats, penalty: Floats) -> Floats:
    """(A + diag(penalty))^-1 b."""
    root = cholesky(matrix + np.diag(penalty), lower=True, check_finite=False)
    return np.asarray(cho_solve((root, True), vector, check_finite=False))


def _balanced(problem: Problem, s: int) -> float:
    """A lambda at which the data outweigh the penalty in about five directions."""
    ratios = _ratios(problem, s)
    return float(ratios[min(4, len(ratios) - 1)]) if len(ratios) else 1.0


def _ratios(problem: Problem, s: int) -> Floats:
    """For each penalised direction, the lambda that halves it, from the largest down."""
    penalty = problem.penalties[s]
    data = np.diag(problem.matrix)
    return -np.sort(-np.maximum(data, 1e-6 * data.mean())[penalty > 0] / penalty[penalty > 0])


class _Profile:
    """The fit at lambda_s = `anchor` * exp(x), with the other lambdas held.

    In the coordinates of `directions`, H at the anchor is I and lambda_s S_s is diag(d). Then H
    at x is diag(1 - d + d exp(x)), so each trial costs only a sum. Its rounding error grows with
    the exponential of |x|.
    """

    def __init__(self, problem: Problem, lambdas: Floats, s: int, anchor: float) -> None:
        self._problem, self.anchor = problem, anchor
        lambdas = np.where(np.arange(len(lambdas)) == s, anchor, lambdas)
        penalised = np.flatnonzero(problem.penalties[s])
        hessian = problem.matrix + np.diag(lambdas @ problem.penalties)
        root = cholesky(hessian, lower=True, check_finite=False)
        self._whiten = solve_triangular(root, np.eye(len(root)), lower=True, check_finite=False)
        self._half = self._whiten[:, penalised] * np.sqrt(
            lambdas[s] * problem.penalties[s, penalised]
        )
        whitened = self._whiten @ problem.vector
        d, self._vectors = np.linalg.eigh(self._half.T @ self._half)
        self.d = np.clip(d, 1e-15, 1.0)
        self.loads = self._vectors.T @ (self._half.T @ whitened)  # b's coordinates, times sqrt(d).
        self._explained = whitened @ whitened

    @property
    def directions(self) -> Floats:
        """The coordinates' directions in theta, times sqrt(d)."""
        return self._whiten.T @ (self._half @ self._vectors)

    def diagonal(self, x: Floats) -> Floats:
        return 1 - self.d + self.d * np.exp(x)[:, None]

    def explained(self, x: Floats) -> Floats:
        return self._explained - np.expm1(x) * (self.loads**2 / self.diagonal(x)).sum(axis=1)

    def score(self, x: Floats) -> Floats:
        determinants = np.log(self.diagonal(x)).sum(axis=1) - len(self.d) * x
        return self._problem.misfit(self.explained(x)) + determinants

    def slope(self, x: Floats) -> Floats:
        problem, diagonal = self._problem, self.diagonal(x)
        scale = problem.scale or problem.remainder(self.explained(x)) / problem.degrees
        gain = np.exp(x) * ((self.loads / diagonal) ** 2).sum(axis=1)
        return gain / scale - ((1 - self.d) / diagonal).sum(axis=1)


def _best(problem: Problem, lambdas: Floats, s: int) -> float:
    """Minimise over one lambda: search a grid, then find the root of the derivative.

    SciPy has such a root finder, but importing it would add a tenth to every small fit's time.
    """
    profile = _Profile(problem, lambdas, s, _balanced(problem, s))
    grid = _grid(problem, s)
    scores = profile.score(grid)
    best = int(np.argmin(scores))
    for end in (-1, 0):  # Where the score is flat to an end of the grid, take that end.
        if scores[end] - scores[best] < 1e-5:
            return float(profile.anchor * np.exp(grid[end]))
    left, right = grid[best - 1], grid[best + 1]
    if abs(grid[best]) > NEAR:
        profile = _Profile(problem, lambdas, s, profile.anchor * np.exp(grid[best]))
        left, right = -GRID_STEP, GRID_STEP
    for _ in range(9):  # Each step narrows the bracket 32-fold.
        trial = np.linspace(left, right, 33)
        crossing = min(max(int((profile.slope(trial) < 0).sum()), 1), 32)
        left, right = trial[crossing - 1], trial[crossing]
    return float(profile.anchor * np.exp((left + right) / 2))


def _grid(problem: Problem, s: int) -> Floats:
    """The values of x to search, about the balanced lambda."""
    ratios = np.log(_ratios(problem, s) / _balanced(problem, s))
    high, low = min(ratios[0] + REACH, FARTHEST), max(ratios[-1] - REACH, -FARTHEST)
    return np.arange(high, low, -GRID_STEP)[::-1]


def smoothness_covariance(problem: Problem, lambdas: Floats, s: int, scale: float) -> Floats:
    """What not knowing lambda_s adds to the covariance of theta.

    REML often takes a faint curve for a line, whose intervals allow no bend at all. So average
    over lambda, weighted by its restricted likelihood and a flat prior on lambda**-0.5: both the
    squared shift of theta, and the rise in `scale` * H^-1 in each direction where it rises.
    The covariance holds `scale` * H^-1 lambda S H^-1 for bias already, so only the excess counts.
    """
    profile, grid = _Profile(problem, lambdas, s, _balanced(problem, s)), _grid(problem, s)
    chosen = np.log(lambdas[[s]] / profile.anchor)
    diagonal, fitted = profile.diagonal(grid), profile.diagonal(chosen)[0]
    logs = -(profile.score(grid) + grid) / 2
    # The prior stops where the data have all but their way, or few values of w would not tame it.
    edfs = ((1 - profile.d) / diagonal).sum(axis=1)
    logs[(edfs > edfs[0] - 0.25) & (grid < chosen - 2)] = -np.inf
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    # From here on, in coordinates where the fitted H is I.
    change = (np.exp(chosen) - np.exp(grid))[:, None] / diagonal
    shifts = change * profile.loads * np.sqrt(profile.d / fitted) * np.sqrt(weights)[:, None]
    rise = profile.d * (np.maximum(weights @ change, 0) - np.exp(chosen) / fitted)
    values, vectors = np.linalg.eigh(shifts.T @ shifts + np.diag(scale * rise))
    directions = (profile.directions / np.sqrt(profile.d * fitted)) @ vectors
    return (directions * np.maximum(values, 0)) @ directions.T
