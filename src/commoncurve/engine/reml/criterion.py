"""Penalised least squares from summaries, with REML's criterion and its derivatives.

With S = sum(lambda_k S_k), H = A + S and theta = H^-1 b, the criterion is

    misfit(c - b'theta) + log|H| - log|S|+,

where misfit(r) is df log r if the scale is unknown. If it is known, misfit(r) is r / scale and c is
immaterial. The derivatives by log lambda are those of Wood (2011, JRSS B 73).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.factors import Cholesky
from commoncurve.linalg.penalties import Penalties, Penalty


@dataclass(frozen=True)
class Problem:
    """A (K, K), b (K,) and c, of which coefficients already eliminated have `explained` some.

    `degrees` is the residual degrees of freedom before the penalised directions are fitted.
    """

    matrix: Floats
    vector: Floats
    squares: float
    penalties: Penalties
    degrees: float
    scale: float | None = None
    explained: float = 0.0

    def remainder(self, explained: Floats | float) -> Floats:
        """c - b'theta, kept above its rounding error."""
        return np.maximum(self.squares - explained, 1e-13 * self.squares + 1e-300)

    def misfit(self, explained: Floats | float) -> Floats:
        if self.scale:
            return np.divide(explained, -self.scale)
        return self.degrees * np.log(self.remainder(explained))

    def noise(self, explained: float) -> float:
        """The scale: as it is known, or as REML estimates it."""
        return self.scale or float(self.remainder(explained)) / self.degrees


class PenalisedFit:
    """The solution of a problem at these `lambdas`. `penalty` is S, and `inverse` is H^-1."""

    def __init__(self, problem: Problem, lambdas: Floats) -> None:
        self.problem, self.lambdas = problem, lambdas
        self.penalty = problem.penalties.total(lambdas)
        self._factor = Cholesky(problem.matrix + self.penalty)
        self.theta = self._factor.solve(problem.vector)
        self.explained = problem.explained + float(problem.vector @ self.theta)
        determinant, self._shares = problem.penalties.determinant(lambdas)
        determinants = self._factor.log_determinant - determinant
        self.criterion = float(problem.misfit(self.explained)) + determinants

    def restricted(self, share: float) -> float:
        """The criterion, with only this share of log|H|."""
        return self.criterion - (1 - share) * self._factor.log_determinant

    @cached_property
    def inverse(self) -> Floats:
        return self._factor.inverse()

    @cached_property
    def influence(self) -> Floats:
        """The diagonal of H^-1 A: each coefficient's effective degrees of freedom."""
        return np.asarray(1 - np.vecdot(self.inverse, self.penalty))

    @property
    def residual_squares(self) -> float:
        penalty = float(self.theta @ self.penalty @ self.theta)
        return float(self.problem.remainder(self.explained + penalty))

    def derivatives(self, places: list[int]) -> tuple[Floats, Floats]:
        """The criterion's gradient and Hessian in the log lambdas at these `places`.

        With P_k = lambda_k S_k and its share E_k of S, the gradient is

            theta'P_k theta / scale + tr(H^-1 P_k) - tr(E_k).
        """
        each, count = [self.problem.penalties.each[k] for k in places], len(places)
        noise, weights = self.problem.noise(self.explained), self.lambdas[places]
        pulls, gradient = np.zeros((count, len(self.theta))), np.zeros(count)
        products, hessian = list[Floats](), np.zeros((count, count))
        for i, (k, penalty) in enumerate(zip(places, each, strict=True)):
            pulls[i, penalty.columns] = weights[i] * penalty.times(self.theta)
            products.append(weights[i] * penalty.times(self.inverse))  # Its rows of P_k H^-1.
            share = self._shares[k]
            prior = share.sum() if share.ndim == 1 else share.trace()
            gradient[i] = products[i][:, penalty.columns].trace() - prior
            for j, other in enumerate(each[: i + 1]):
                found = -np.vdot(products[i][:, other.columns], products[j][:, penalty.columns].T)
                if other.start == penalty.start:
                    found += np.vdot(share, self._shares[places[j]])
                hessian[i, j] = hessian[j, i] = found
        roughness = pulls @ self.theta / noise
        gradient += roughness
        hessian += np.diag(gradient) - 2 * pulls @ self.inverse @ pulls.T / noise
        if not self.problem.scale:
            hessian -= np.outer(roughness, roughness) / self.problem.degrees
        return gradient, hessian

    def alone(self, places: list[int]) -> tuple[Problem, Floats]:
        """The problem left for the term with these penalties, once all else is eliminated.

        It needs no further factor of H. With it comes the map (K, width) from a change in the
        term's coefficients to that in theta.
        """
        problem, each = self.problem, [self.problem.penalties.each[k] for k in places]
        columns = each[0].columns
        follow = Cholesky(self.inverse[columns, columns]).solve(self.inverse[columns])
        # Subtracting S from the inverse of that block would lose A wherever lambda is large.
        matrix, vector = follow @ problem.matrix[:, columns], follow @ problem.vector
        penalties = Penalties([Penalty(penalty.values) for penalty in each], len(vector))
        explained = self.explained - float(vector @ self.theta[columns])
        rest = problem.degrees, problem.scale, explained
        return Problem((matrix + matrix.T) / 2, vector, problem.squares, penalties, *rest), follow.T
