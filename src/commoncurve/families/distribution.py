"""The formulas for one row: a link, a variance and a deviance."""

from abc import ABC, abstractmethod

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats

# A trial step's linear predictor is held within this, so that the square of its exponential is
# a finite number.
LARGEST_PREDICTOR = 150.0


class Distribution(ABC):
    """A quasi-likelihood, with Var(y) = dispersion * variance(mean).

    All methods work row by row, on arrays of one shape.

    Attributes:
        unit: How far the predictor moves before a row's information changes by a factor of e.
        domain: A sentence on the values that `impossible` refuses.
    """

    unit = 1.0
    domain = ""

    @abstractmethod
    def link(self, mean: Floats) -> Floats:
        """The linear predictor eta that gives this mean."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse of the link."""

    @abstractmethod
    def slope(self, eta: Floats) -> Floats:
        """d mean / d eta."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The variance of y at a dispersion of 1."""

    @abstractmethod
    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """Twice the integral of (y - t) / variance(t) from the mean to y."""

    def impossible(self, y: Floats) -> Bools:
        """Mark the values that the outcome cannot take."""
        return np.zeros(y.shape, bool)

    def loss(self, y: Floats, eta: Floats) -> Floats:
        """Half the deviance, up to a term that does not involve eta."""
        return self.deviance(y, eta) / 2

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The score -d loss / d eta = (y - mean) slope / variance, and the Fisher information."""
        mean, slope = self.mean(eta), self.slope(eta)
        ratio = slope / self.variance(mean)
        return (y - mean) * ratio, slope * ratio

    def expansion(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """The loss and its `derivatives`, which a family may find more quickly together."""
        return self.loss(y, eta), *self.derivatives(y, eta)

    def curvature(self, score: Floats, information: Floats) -> Floats:
        """The loss's second derivative. With a canonical link it is the Fisher information."""
        return information

    def pseudo_row(self, y: Floats, score: Floats, information: Floats) -> tuple[Floats, Floats]:
        """What a row's score and information gain, for each unit of leverage, to reduce bias.

        Firth's (1993) adjustment to the score is mean'' / (2 mean'). By default there is none.
        """
        return np.zeros(1), np.zeros(1)

    def residual(self, y: Floats, eta: Floats) -> Floats:
        """Pearson's, whose variance is the dispersion."""
        score, information = self.derivatives(y, eta)
        return score / np.sqrt(information)

    def shape_terms(self, y: Floats, eta: Floats, leverage: Floats | float) -> list[Floats]:
        """Each row's part in each of the sums from which a shape is estimated."""
        return []

    def saturated(self, y: Floats) -> Floats:
        """-2 log likelihood where the mean is y itself, if `aic` needs it."""
        return np.zeros(1)

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        """Akaike's criterion, from the sums of `deviance` and `saturated`. By default NaN."""
        return np.nan
