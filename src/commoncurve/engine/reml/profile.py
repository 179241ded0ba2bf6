"""The criterion along one lambda, from end to end, with the others held.

REML can have several minima, and is flat where a curve is a line. Newton's method sees neither.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commoncurve.engine.reml.criterion import PenalisedFit, Problem
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.factors import Cholesky

GRID_STEP = 0.25
# The range ends where the penalty outweighs the data in every direction, or in none, by this.
REACH = np.log(1e7)
# This far from its anchor in log lambda, a `Profile` still has five good digits.
FARTHEST = 25.0


@dataclass(frozen=True)
class Range:
    """The values of one lambda that are searched: `anchor` * exp(`grid`)."""

    anchor: float
    grid: Floats

    @classmethod
    def of(cls, problem: Problem, k: int) -> "Range":
        """At the anchor, the data outweigh penalty k in about five directions."""
        penalty, data = problem.penalties.each[k], np.diag(problem.matrix)
        data, diagonal = np.maximum(data, 1e-6 * data.mean())[penalty.columns], penalty.diagonal
        ratios = -np.sort(-data[diagonal > 0] / diagonal[diagonal > 0])
        anchor = float(ratios[min(4, len(ratios) - 1)])
        high = min(np.log(ratios[0] / anchor) + REACH, FARTHEST)
        low = max(np.log(ratios[-1] / anchor) - REACH, -FARTHEST)
        return cls(anchor, np.arange(high, low, -GRID_STEP)[::-1])

    @cached_property
    def ends(self) -> Floats:
        return self.anchor * np.exp(self.grid[[0, -1]])

    def lowest(self, values: Floats, flat: float) -> tuple[Floats, Bools, Floats]:
        """For each column of a criterion on the grid: its best x, if that is inside, and its least.

        An end of the range wins if it is within `flat` of that.
        """
        best, each = values.argmin(axis=0), np.arange(values.shape[1])
        top, bottom = values[[-1, 0]] - values[best, each] < flat
        best, inner = np.where(top, len(values) - 1, np.where(bottom, 0, best)), ~(top | bottom)
        near = values[best + np.outer([-1, 0, 1], inner), each]
        return self.grid[best] + GRID_STEP * vertex(near), inner, near[1]


def vertex(values: Floats) -> Floats:
    """Where the parabola through three `values` at -1, 0 and 1 is lowest, or 0 if it has no dip."""
    before, here, after = values
    bend = 2 * (before - 2 * here + after)
    return np.divide(before - after, bend, out=np.zeros(bend.shape), where=bend > 0)


class Profile:
    """The fit at lambda_k = anchor * exp(x). Its rounding error grows as exp(|x|).

    In the coordinates of `directions`, H at the anchor is I and lambda_k S_k is diag(d). Then H at
    x is diag(1 - d + d exp(x)), so each trial costs only a sum. The same goes for S, with the
    eigenvalues of the penalty's share of it in place of d.
    """

    def __init__(self, problem: Problem, lambdas: Floats, k: int, span: Range) -> None:
        self._problem, self.span, penalty = problem, span, problem.penalties.each[k]
        lambdas = np.where(np.arange(len(lambdas)) == k, span.anchor, lambdas)
        hessian = problem.matrix + problem.penalties.total(lambdas)
        self._whiten = Cholesky(hessian).inverse_root()
        self._root = np.sqrt(span.anchor) * penalty.root
        self._half = self._whiten[:, penalty.columns] @ self._root
        whitened = self._whiten @ problem.vector
        d, self._vectors = np.linalg.eigh(self._half.T @ self._half)
        self.d = np.clip(d, 1e-15, 1.0)
        self.loads = self._vectors.T @ (self._half.T @ whitened)  # b's coordinates, times sqrt(d).
        self._explained = problem.explained + whitened @ whitened
        share = problem.penalties.determinant(lambdas)[1][k]
        shares = np.sort(share) if share.ndim == 1 else np.linalg.eigvalsh(share)
        self._shares = np.clip(shares[-len(d) :], 1e-15, 1.0)

    @property
    def directions(self) -> Floats:
        """The coordinates' directions in theta, times sqrt(d)."""
        return self._whiten.T @ (self._half @ self._vectors)

    def coordinates(self, functions: Floats) -> Floats:
        """Those of columns with these coefficients in the penalty's term, times sqrt(d)."""
        return self._vectors.T @ (self._root.T @ functions)

    def diagonal(self, x: Floats) -> Floats:
        return 1 - self.d + self.d * np.exp(x)[:, None]

    def gains(self, x: Floats) -> Floats:
        """What H^-1 loses along each of the `directions`, from the anchor to each x."""
        return np.expm1(x)[:, None] / self.diagonal(x)

    def determinants(self, x: Floats) -> Floats:
        """log|H| - log|S|+, less that at the anchor."""
        prior = 1 - self._shares + self._shares * np.exp(x)[:, None]
        return np.log(self.diagonal(x) / prior).sum(axis=1)

    def criterion(self, x: Floats) -> Floats:
        """Up to a constant."""
        return self.misfit(x)[:, 0] + self.determinants(x)

    def misfit(self, x: Floats, gains: Floats | float = 0.0) -> Floats:
        """That part of it, (x, n), where each of n further columns `gains` a sum of squares."""
        explained = self._explained - self.gains(x) @ self.loads**2
        return self._problem.misfit(explained[:, None] + gains)

    def lowest(self, flat: float) -> tuple[float, float]:
        """The best lambda and its criterion, as `Range.lowest` finds them."""
        x, _, value = self.span.lowest(self.criterion(self.span.grid)[:, None], flat)
        return float(self.span.anchor * np.exp(x)[0]), float(value[0])


def profiles(fit: PenalisedFit, spans: dict[int, Range]) -> Iterator[tuple[int, Profile, Floats]]:
    """For each lambda with a span: its profile through the fit, and the map of `alone`."""
    for places in fit.problem.penalties.terms:
        if chosen := [k for k in places if k in spans]:
            problem, follow = fit.alone(places)
            for k in chosen:
                yield k, Profile(problem, fit.lambdas[places], places.index(k), spans[k]), follow


def ranges(problem: Problem, fixed: Sequence[float | None]) -> dict[int, Range]:
    """That of each lambda that is not fixed, and has something to penalise."""
    pairs = enumerate(zip(fixed, problem.penalties.each, strict=True))
    return {k: Range.of(problem, k) for k, (given, s) in pairs if given is None and s.values.any()}
