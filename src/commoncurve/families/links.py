"""The links that several families share."""

from collections.abc import Callable

import numpy as np

from commoncurve.families.base import Family
from commoncurve.families.distribution import LARGEST_PREDICTOR
from commoncurve.linalg.arrays import Floats


class LogLink(Family):
    """Effects multiply the mean."""

    def check_attributable(self) -> None:
        """Its effects are ratios of means, so they give shares of the total."""

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.clip(eta, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))

    def slope(self, eta: Floats) -> Floats:
        return self.mean(eta)


class LeastSquares(Family):
    """Effects add to the mean, and the loss is (y - eta)**2 / 2. One Newton step minimises it."""

    unit = np.inf

    def link(self, mean: Floats) -> Floats:
        return mean

    def mean(self, eta: Floats) -> Floats:
        return eta

    def slope(self, eta: Floats) -> Floats:
        return np.ones_like(eta)

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta) ** 2

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        return y - eta, np.ones_like(eta)

    def expansion(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        residual = y - eta
        return 0.5 * residual * residual, residual, np.ones_like(eta)

    def residual(self, y: Floats, eta: Floats) -> Floats:
        return y - eta

    def left_after(self, step: float = np.inf, before: float = 0.0) -> float:
        return 0.0

    def working_response(
        self, y: Floats, offset: Floats, weights: Floats, basis: Callable[[], Floats]
    ) -> tuple[Floats, Floats]:
        return y - offset, weights
