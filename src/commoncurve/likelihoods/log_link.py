"""The link of the families whose effects multiply the mean."""

import numpy as np

from commoncurve.arrays import Floats
from commoncurve.likelihoods.base import LARGEST_PREDICTOR, Likelihood


class LogLink(Likelihood):
    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.clip(eta, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))

    def slope(self, eta: Floats) -> Floats:
        return self.mean(eta)
