"""Measurements, fitted by least squares."""

import numpy as np

from commoncurve.families.base import Likelihood, Wording
from commoncurve.linalg.arrays import Floats


class Gaussian(Likelihood):
    quadratic = True
    shifts_alike = True
    unit = np.inf
    wording = Wording("", "the mean of {response}", "{response}", residual="residual")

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

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        """The variance takes its most likely value, and counts as a parameter."""
        return rows * (float(np.log(2 * np.pi * deviance / rows)) + 1) + 2 * (parameters + 1)
