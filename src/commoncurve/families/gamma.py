"""Costs and other positive amounts whose SD is proportional to the mean, with a log link."""

import numpy as np
from scipy.special import gammaln

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.families.links import LogLink
from commoncurve.families.wording import GammaWording
from commoncurve.linalg.arrays import Bools, Floats

# No gamma law with a shape over a half gives this multiple of its mean once in ten million rows.
WILD = 30.0


class Gamma(LogLink):
    """The dispersion is the squared coefficient of variation, or one over the shape."""

    domain = "A gamma outcome must be above 0. For costs with zeros, use family='poisson'."
    wording = GammaWording(
        "gamma", "the log of the mean of {response}", "log mean", "ratio of means"
    )

    def variance(self, mean: Floats) -> Floats:
        return mean**2

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (y / self.mean(eta) - 1 + eta - np.log(y))

    def impossible(self, y: Floats) -> Bools:
        return y <= 0

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The loss's curvature is y / mean. A wild row keeps it, or every step would overshoot."""
        ratio = y / self.mean(eta)
        return ratio - 1, np.maximum(ratio - WILD, 1.0)

    def curvature(self, score: Floats, information: Floats) -> Floats:
        return 1 + score

    def figures(self, estimate: Estimate) -> dict[str, float]:
        return {"shape": 1 / estimate.dispersion}

    def saturated(self, y: Floats) -> Floats:
        """The part of it that does not involve the shape."""
        return 2 * np.log(y)

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        """The shape is rows / deviance, as in R's `glm`, and counts as a parameter."""
        shape = rows / deviance
        constant = 2 * rows * (gammaln(shape) + shape - shape * np.log(shape))
        return float(shape * deviance + saturated + constant + 2 * (parameters + 1))
