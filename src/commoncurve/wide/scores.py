"""Partial correlations as normal scores, and how far they pass a test."""

import numpy as np
from scipy.special import chdtri

from commoncurve.linalg.arrays import Floats, Ints

# A column with less than this share of its sum of squares left repeats other columns.
COLLINEAR = 1e-7
# A correlation in d dimensions has a t on d - 1 degrees of freedom, and is scored only if d rounds
# to 3 or more. Unequal weights make d fractional.
MIN_DEGREES = 2.5


def normal_scores(correlations: Floats, degrees: Floats, inflation: Floats) -> Floats:
    """Scores that are standard normal for unrelated vectors in `degrees` dimensions.

    This is Wallace's (1959) approximation to Student's t. Too few dimensions give 0.
    """
    scores = np.log1p(-np.minimum(correlations**2, 1 - 1e-12))
    scores *= np.where(degrees >= MIN_DEGREES, 1.5 - degrees, 0.0)
    scores /= inflation
    return np.copysign(np.sqrt(scores, out=scores), correlations, out=scores)


def excess(statistic: Floats, degrees: Ints, level: float) -> Floats:
    """A chi-squared statistic on a scale where its mean is 0 and its critical value is 1."""
    counts = np.arange(degrees.max(initial=0) + 1)
    used = np.flatnonzero(np.bincount(degrees.ravel()))
    used = used[used > 0]
    margin = np.full(len(counts), np.inf)
    margin[used] = chdtri(used, min(level, 0.2)) - used
    return (statistic - degrees) / margin[degrees]
