"""The link of the families whose effects multiply the mean."""

import numpy as np

from commoncurve.families.base import LARGEST_PREDICTOR, Likelihood
from commoncurve.linalg.arrays import Floats


class LogLink(Likelihood):
    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.clip(eta, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))

    def slope(self, eta: Floats) -> Floats:
        return self.mean(eta)
