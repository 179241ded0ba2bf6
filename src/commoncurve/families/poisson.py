"""Counts, rates and other amounts whose variance is proportional to the mean, with a log link."""

import numpy as np
from scipy.special import gammaln, xlogy

from commoncurve.engine.messages.residuals import ResidualTotals
from commoncurve.families.dispersion import Dispersion, OfCounts
from commoncurve.families.links import LogLink
from commoncurve.families.outcomes import Counts
from commoncurve.families.wording import Wording
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.design import Model


class Poisson(LogLink):
    outcome = Counts()
    dispersion: Dispersion = OfCounts()
    domain = "A Poisson outcome cannot be negative."
    overdispersed = " Use family='negative_binomial'."
    wording = Wording("Poisson", "the log of the mean of {response}", "log rate", "rate ratio")

    def variance(self, mean: Floats) -> Floats:
        return mean

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (self.loss(y, eta) + xlogy(y, y) - y)

    def impossible(self, y: Floats) -> Bools:
        return y < 0

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self.mean(eta) - y * eta

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        mean = self.mean(eta)
        return y - mean, mean

    def pseudo_row(self, y: Floats, score: Floats, information: Floats) -> tuple[Floats, Floats]:
        """Half an event, with no further exposure."""
        return np.full(1, 0.5), np.zeros(1)

    def saturated(self, y: Floats) -> Floats:
        return 2 * (y - xlogy(y, y) + gammaln(y + 1))

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        return deviance + saturated + 2 * parameters

    def null_deviance(self, model: Model, total: ResidualTotals) -> float | None:
        """A shift changes the sum of any rows' losses as it does that of one with their mean."""
        return self.shifted_deviance(total)
