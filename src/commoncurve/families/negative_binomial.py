"""Counts with the variance mean + alpha mean**2, and a log link. R's theta is 1 / alpha."""

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.plan import Reshaping
from commoncurve.engine.messages.residuals import ResidualTotals
from commoncurve.families.base import Family
from commoncurve.families.dispersion import Known
from commoncurve.families.poisson import Poisson
from commoncurve.families.wording import NegativeBinomialWording
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.design import Model

# Below this, differences of gamma functions lose their digits, and their limits serve instead.
SMALL_ALPHA = 1e-5
# The score's slope is measured over this share of alpha.
SPAN = 0.05
# Alpha stands once its step is under this many standard errors.
SETTLED = 0.05


class NegativeBinomial(Poisson):
    """The shape is (alpha,). It starts at zero, which is the Poisson."""

    dispersion = Known()
    shape_sums = 4
    domain = "A negative binomial outcome cannot be negative."
    wording = NegativeBinomialWording(
        "negative binomial", "the log of the mean of {response}", "log rate", "rate ratio"
    )

    def __init__(self, alpha: float = 0.0) -> None:
        self.alpha = alpha

    def with_shape(self, shape: tuple[float, ...]) -> "NegativeBinomial":
        return type(self)(*shape)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 + self.alpha * mean)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (self.loss(y, eta) + xlogy(y, y) - self._cumulant(y, y))

    def impossible(self, y: Floats) -> Bools:
        return y < 0

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self._cumulant(y, self.mean(eta)) - y * eta

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        mean = self.mean(eta)
        excess = 1 + self.alpha * mean
        return (y - mean) / excess, mean / excess

    def curvature(self, score: Floats, information: Floats) -> Floats:
        return information * (1 + self.alpha * score)

    def shape_terms(self, y: Floats, eta: Floats, leverage: Floats | float) -> list[Floats]:
        """The score for alpha and its rough information, here and at a slightly larger alpha."""
        mean, alphas = self.mean(eta), (self.alpha, self.alpha * (1 + SPAN))
        return [term for alpha in alphas for term in _alpha_score(y, mean, alpha, leverage)]

    def reshaped(self, sums: Floats, rows: int, edf: float, explained: float) -> Reshaping | None:
        """A secant step on score / information, which is nearly a straight line in alpha."""
        here, beside = sums[0] / sums[1], sums[2] / sums[3]
        slope = (here - beside) / (SPAN * self.alpha) if self.alpha else 1.0
        alpha = max(self.alpha + here / (slope if slope > 0 else 1.0), 0.0)
        if not alpha and self.alpha**2 * sums[1] > 1:  # Zero is too far off to trust the line.
            alpha = self.alpha / 10
        settled = abs(alpha - self.alpha) * np.sqrt(sums[1]) < SETTLED
        return None if settled else Reshaping((float(alpha),))

    def null_deviance(self, model: Model, total: ResidualTotals) -> float | None:
        return Family.null_deviance(self, model, total)

    def figures(self, estimate: Estimate) -> dict[str, float]:
        return {"shape": 1 / self.alpha if self.alpha else np.inf}

    def saturated(self, y: Floats) -> Floats:
        """With theta = 1 / alpha, `rising` is log(Gamma(y + theta) / Gamma(theta) / theta**y)."""
        alpha, rising = self.alpha, np.zeros(1)
        if alpha > SMALL_ALPHA:
            rising = gammaln(y + 1 / alpha) - gammaln(1 / alpha) + y * np.log(alpha)
        elif alpha:  # Stirling's formula.
            rising = self._cumulant(y - 0.5, y) - y
        return 2 * (self._cumulant(y, y) - xlogy(y, y) + gammaln(y + 1) - rising)

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        return deviance + saturated + 2 * (parameters + 1)

    def _cumulant(self, y: Floats, mean: Floats) -> Floats:
        """(y + 1 / alpha) log(1 + alpha mean)."""
        return (y + 1 / self.alpha) * np.log1p(self.alpha * mean) if self.alpha else mean


def _alpha_score(
    y: Floats, mean: Floats, alpha: float, leverage: Floats | float
) -> tuple[Floats, Floats]:
    """d log likelihood / d alpha, and what its information would be for a normal outcome.

    The term in the leverage is Cox and Reid's (1987) allowance for the sites' own coefficients.
    """
    excess = 1 + alpha * mean
    if alpha > SMALL_ALPHA:
        gap = np.log1p(alpha * mean) - digamma(y + 1 / alpha) + digamma(1 / alpha)
        score = gap / alpha**2 + (y - mean) / (alpha * excess)
    else:
        score = ((y - mean) ** 2 - y - alpha * mean**2) / (2 * excess**2)
    return score + leverage * mean / (2 * excess), (mean / excess) ** 2 / 2
