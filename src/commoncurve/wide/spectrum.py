"""How much of a target the unchosen columns predict between them: REML on K's eigenvalues.

G holds the standardised sparse columns, less what the fit already adjusts for, and the kinship is
K = GG'. If a target r sums many small effects of them, Var(r) is a multiple of I + K / ridge, and
the best predictor of that sum is f(K) r, with f(k) = k / (k + ridge).
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from commoncurve.linalg.arrays import Floats

# Random vectors that stand in for traces, and for targets that have nothing to do with G.
PROBES = 12
# The bounds of the ridge, over K's mean eigenvalue: G predicts from 98% to 0.1% of a target.
RIDGES = (0.02, 1000.0)


@dataclass(frozen=True)
class Spectrum:
    """Some vectors x (rows, d), of which the last are the probes, as K sees them.

    `gram` is x'x, and `loads` (L, d) are their coordinates on eigenvectors with the eigenvalues
    `nodes`. What those leave of x lies where K is zero. The rows have `degrees` dimensions.
    """

    nodes: Floats
    loads: Floats
    gram: Floats
    degrees: float

    def trace(self, values: Floats, at_zero: float = 0.0) -> float:
        """The trace of g(K), as the probes estimate it."""
        squares = np.square(self.loads[:, -PROBES:]).sum(axis=1)
        mean = (values - at_zero) @ squares / np.trace(self.gram[-PROBES:, -PROBES:])
        return float(self.degrees * (mean + at_zero))

    def shrinkage(self, ridge: float) -> Floats:
        return self.nodes / (self.nodes + ridge)

    def ridge(self, squares: Floats, total: float) -> float:
        """REML's ridge for a vector with these `squares` at the nodes, and this `total` in all.

        With few rows the likelihood is often highest at a bound, where G predicts all of the vector
        or none. A flat prior on that share h gives the log ridge the density h (1 - h), whose
        posterior mode keeps away from both.
        """
        log_mean = np.log(self.trace(self.nodes) / self.degrees)

        def score(log_ridge: float) -> float:
            left = total - squares @ self.shrinkage(np.exp(log_ridge))
            determinant = self.trace(np.log1p(self.nodes / np.exp(log_ridge)))
            prior = 4 * np.log(np.cosh((log_ridge - log_mean) / 2))  # -2 log(4 h (1 - h))
            misfit = self.degrees * np.log(np.maximum(left, 1e-12 * total))
            return float(misfit + determinant + prior)

        bounds = np.log(RIDGES) + log_mean
        found = minimize_scalar(score, bounds=bounds, method="bounded", options={"xatol": 1e-8})
        return float(np.exp(found.x))

    def ridges(self, directions: Floats, censored: Floats) -> Floats:
        """REML's ridge for each column of x @ `directions`.

        The columns that were chosen for a target are the largest of its effects. Without them the
        rest would look weaker than they are, so they count as censored at the threshold of choice:
        each target regains a chi-square of `censored`, spread over the nodes as a column is.
        """
        totals = np.vecdot(directions.T, directions.T @ self.gram)
        column = self.nodes * np.square(self.loads[:, -PROBES:]).sum(axis=1)
        regained = totals * censored / self.degrees
        squares = np.square(self.loads @ directions) + np.outer(column / column.sum(), regained)
        return np.array([self.ridge(*x) for x in zip(squares.T, totals + regained, strict=True)])
