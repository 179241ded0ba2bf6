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
# How far from its anchor a `_Line` is good enough to search, and to give the root in full.
FARTHEST = 25.0
NEAR = 6.0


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
    for _ in range(MAX_SWEEPS if len(free) > 1 else 1):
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


class _Line:
    """The fit at lambda_s = `anchor` * exp(x), with the other lambdas held.

    In the coordinates of `directions`, H at the anchor is I and lambda_s S_s is diag(d). Then H
    at x is diag(1 - d + d exp(x)), so each trial costs only a sum. Its rounding error grows with
    the exponential of |x|.
    """

    def __init__(self, system: System, lambdas: Floats, s: int, anchor: float) -> None:
        self._system, self.anchor = system, anchor
        lambdas = np.where(np.arange(len(lambdas)) == s, anchor, lambdas)
        penalised = np.flatnonzero(system.penalties[s])
        hessian = system.matrix + np.diag(lambdas @ system.penalties)
        root = cholesky(hessian, lower=True, check_finite=False)
        self._whiten = solve_triangular(root, np.eye(len(root)), lower=True, check_finite=False)
        self._half = self._whiten[:, penalised] * np.sqrt(
            lambdas[s] * system.penalties[s, penalised]
        )
        whitened = self._whiten @ system.vector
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
        return self._system.misfit(self.explained(x)) + determinants

    def slope(self, x: Floats) -> Floats:
        system, diagonal = self._system, self.diagonal(x)
        scale = system.scale or system.remainder(self.explained(x)) / system.degrees
        gain = np.exp(x) * ((self.loads / diagonal) ** 2).sum(axis=1)
        return gain / scale - ((1 - self.d) / diagonal).sum(axis=1)


def _best(system: System, lambdas: Floats, s: int) -> float:
    """Minimise over one lambda: search a grid, then find the root of the derivative."""
    line = _Line(system, lambdas, s, _balanced(system, s))
    grid = _grid(system, s)
    scores = line.score(grid)
    best = int(np.argmin(scores))
    for end in (-1, 0):  # Where the score is flat to an end of the grid, take that end.
        if scores[end] - scores[best] < 1e-5:
            return float(line.anchor * np.exp(grid[end]))
    left, right = grid[best - 1], grid[best + 1]
    if abs(grid[best]) > NEAR:
        line = _Line(system, lambdas, s, line.anchor * np.exp(grid[best]))
        left, right = -GRID_STEP, GRID_STEP
    for _ in range(9):  # Each step narrows the bracket 32-fold.
        trial = np.linspace(left, right, 33)
        crossing = min(max(int((line.slope(trial) < 0).sum()), 1), 32)
        left, right = trial[crossing - 1], trial[crossing]
    return float(line.anchor * np.exp((left + right) / 2))


def _grid(system: System, s: int) -> Floats:
    """The values of x to search, about the balanced lambda."""
    ratios = np.log(_ratios(system, s) / _balanced(system, s))
    high, low = min(ratios[0] + REACH, FARTHEST), max(ratios[-1] - REACH, -FARTHEST)
    return np.arange(high, low, -GRID_STEP)[::-1]


def smoothness_covariance(system: System, lambdas: Floats, s: int, scale: float) -> Floats:
    """What not knowing lambda_s adds to the covariance of theta.

    REML often takes a faint curve for a line, whose intervals allow no bend at all. So average
    over lambda, weighted by its restricted likelihood and a flat prior on lambda**-0.5: both the
    squared shift of theta, and the rise in `scale` * H^-1 in each direction where it rises.
    The covariance holds `scale` * H^-1 lambda S H^-1 for bias already, so only the excess counts.
    """
    line, grid = _Line(system, lambdas, s, _balanced(system, s)), _grid(system, s)
    chosen = np.log(lambdas[[s]] / line.anchor)
    diagonal, fitted = line.diagonal(grid), line.diagonal(chosen)[0]
    logs = -(line.score(grid) + grid) / 2
    # The prior stops where the data have all but their way, or few values of w would not tame it.
    edfs = ((1 - line.d) / diagonal).sum(axis=1)
    logs[(edfs > edfs[0] - 0.25) & (grid < chosen - 2)] = -np.inf
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    # From here on, in coordinates where the fitted H is I.
    change = (np.exp(chosen) - np.exp(grid))[:, None] / diagonal
    shifts = change * line.loads * np.sqrt(line.d / fitted) * np.sqrt(weights)[:, None]
    rise = line.d * (np.maximum(weights @ change, 0) - np.exp(chosen) / fitted)
    values, vectors = np.linalg.eigh(shifts.T @ shifts + np.diag(scale * rise))
    directions = (line.directions / np.sqrt(line.d * fitted)) @ vectors
    return (directions * np.maximum(values, 0)) @ directions.T
