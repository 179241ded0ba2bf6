"""Where to put knots, given the histogram of a variable."""

import numpy as np

from commoncurve.linalg.arrays import Floats
from commoncurve.model.smooths.crowding import LogScale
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
    counts: Histogram,
    low: float,
    high: float,
    intervals: int,
    even: float = 0.25,
    scale: LogScale | None = None,
) -> Floats:
    """Cut (0, 1) into intervals with similar numbers of rows. A tie counts for one at most.

    The share `even` of the knots is spread evenly, so that a gap or a long tail gets some. Any
    `scale` gets as many, spread evenly on it.
    """
    unit = (counts.centres - low) / (high - low)
    mass = np.minimum(counts.counts, max(counts.counts.sum() / intervals, 1.0))
    if scale is not None:
        first, last = scale(np.array([low, high]))
        edges = np.linspace(first, last, 4 * intervals + 1)
        unit = np.append(unit, (scale.inverse((edges[1:] + edges[:-1]) / 2) - low) / (high - low))
        added = np.full(4 * intervals, mass.sum() * even / (1 - even) / (4 * intervals))
        mass, even = np.append(mass, added)[order := unit.argsort()], even / (1 + even)
        unit = unit[order]
    return quantiles(unit, mass, np.linspace(0, 1, intervals + 1), even)


def at_most_breaks(
    counts: Histogram, low: float, high: float, intervals: int, scale: LogScale | None = None
) -> Floats:
    """The same, but a variable with few values gets a knot at each, which is all it can use."""
    if len(counts.values) > intervals - 1:
        return place_breaks(counts, low, high, intervals, scale=scale)
    unit = (counts.centres - low) / (high - low)
    apart = (np.diff(unit, prepend=0.0) > 1e-6) & (unit < 1 - 1e-6)
    return np.concatenate([[0.0], unit[apart], [1.0]])


def thin(breaks: Floats, intervals: int) -> Floats:
    """An evenly chosen subset of the breaks, so that its splines are among the finer ones."""
    return breaks[np.unique(np.linspace(0, len(breaks) - 1, intervals + 1).round().astype(int))]
