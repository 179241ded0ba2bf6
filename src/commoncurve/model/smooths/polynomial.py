"""The polynomial kernel (1 + wv)**degree, with w scaled to (0, 1)."""

from functools import cache, partial
from math import comb

import numpy as np

from commoncurve.model.smooths.basis import Basis, Candidates, Setting, from_features
from commoncurve.model.smooths.spline import Spline

# With no degree given, REML compares these.
DEGREES = (3, 6, 10)


def polynomial(setting: Setting) -> Candidates:
    degrees = (setting.degree,) if setting.degree else DEGREES
    spline = Spline(np.array([0.0, 1.0]), degrees[-1], setting.low, setting.high)
    return Candidates(spline, [[cache(partial(_basis, spline.degree, d))] for d in degrees])


def _basis(order: int, degree: int) -> Basis:
    """The features sqrt(C(degree, j)) w**j, in the Bernstein polynomials of `order`."""
    features = [
        [comb(degree, j) ** 0.5 * comb(i, j) / comb(order, j) for j in range(1, degree + 1)]
        for i in range(order + 1)
    ]
    return from_features(np.ones((order + 1, 1)), np.array(features), f"degree {degree}")
