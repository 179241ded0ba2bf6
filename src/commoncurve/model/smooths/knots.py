"""Where to put knots, given the histogram of a variable."""

import numpy as np

from commoncurve.linalg.arrays import Floats
from commoncurve.model.smooths.histogram import Histogram


def quantiles(
    unit: Floats, mass: Floats, probabilities: Floats, even: float = 0.0, *, min_gap: float = 1e-9
) -> Floats:
    """Quantiles of masses at increasing points of (0, 1), mixed with an `even` uniform share.

    Points within `min_gap` of either end are left out, since knots that close would cost the
    penalty its precision.
    """
    cumulative = (np.cumsum(mass) - mass / 2) / mass.sum()
    inner = (unit > min_gap) & (unit < 1 - min_gap)
    points = np.concatenate([[0.0], unit[inner], [1.0]])
    cumulative = np.concatenate([[0.0], cumulative[inner], [1.0]])
    return np.interp(probabilities, (1 - even) * cumulative + even * points, points)


def place_breaks(
    counts: Histogram, low: float, high: float, intervals: int, even: float = 0.25
) -> Floats:
    """Cut (0, 1) into intervals with similar numbers of rows. A tie counts for one at most.

    The share `even` of the knots is spread evenly, so that a gap or a long tail gets some.
    """
    unit = (counts.centres - low) / (high - low)
    mass = np.minimum(counts.counts, max(counts.counts.sum() / intervals, 1.0))
    return quantiles(unit, mass, np.linspace(0, 1, intervals + 1), even)


def at_most_breaks(counts: Histogram, low: float, high: float, intervals: int) -> Floats:
    """The same, but a variable with few values gets a knot at each, which is all it can use."""
    if len(counts.values) > intervals - 1:
        return place_breaks(counts, low, high, intervals)
    unit = (counts.centres - low) / (high - low)
    apart = (np.diff(unit, prepend=0.0) > 1e-6) & (unit < 1 - 1e-6)
    return np.concatenate([[0.0], unit[apart], [1.0]])


def thin(breaks: Floats, intervals: int) -> Floats:
    """An evenly chosen subset of the breaks, so that its splines are among the finer ones."""
    return breaks[np.unique(np.linspace(0, len(breaks) - 1, intervals + 1).round().astype(int))]
