"""The compiled loops that evaluate B-splines at many points. See `Spline` for their arguments.

Finding the intervals in a loop of their own lets the processor work on more points at once.
"""

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.lanes import eight_from, eight_zeros, four_from, lane
from commoncurve.linalg.row_kernels import FOUR, ONE, THREE, TWO, U


@kernel
def find_intervals(out: Ints, unit: Floats, ends: Floats, lookup: Ints) -> bool:
    """Write each point's interval, given where each `ends`. Return whether all lie in [0, 1]."""
    cells, within = len(lookup) - 1, True
    for i in range(U(len(unit))):
        x = unit[i]
        if not 0.0 <= x <= 1.0:
            x, within = 1.0 if x > 1.0 else 0.0, False
        k = U(lookup[U(np.int64(x * cells))])
        k += U(x >= ends[k])
        while x >= ends[k]:
            k += ONE
        out[i] = k
    return within


@kernel
def fill_cubics(
    value: Floats, interval: Ints, unit: Floats, breaks: Floats, scales: Floats, powers: Floats
) -> None:
    """Write the four non-zero B-splines. `powers` (intervals, 4, 4) has the functions last."""
    for i in range(U(len(unit))):
        k = U(interval[i])
        t = (unit[i] - breaks[k]) * scales[k]
        high = four_from(powers, (k, 2, 0)) + t * four_from(powers, (k, 3, 0))
        found = four_from(powers, (k, 0, 0)) + t * (four_from(powers, (k, 1, 0)) + t * high)
        value[0, i], value[1, i] = lane(found, 0), lane(found, 1)
        value[2, i], value[3, i] = lane(found, 2), lane(found, 3)


@kernel
def fill_splines(
    value: Floats, interval: Ints, unit: Floats, breaks: Floats, scales: Floats, powers: Floats
) -> None:
    """The same for any degree, continued linearly outside (0, 1)."""
    for i in range(U(len(unit))):
        k, inside = U(interval[i]), min(max(unit[i], 0.0), 1.0)
        t = (inside - breaks[k]) * scales[k]
        for a in range(len(value)):
            total = slope = 0.0
            for p in range(len(value) - 1, -1, -1):
                slope, total = slope * t + total, total * t + powers[k, p, a]
            value[a, i] = total + slope * (unit[i] - inside) * scales[k]


@kernel
def fill_lagged(out: Floats, edges: Ints, latest: Ints, heights: Floats, weights: Floats) -> None:
    """Write out[k * J + j, i], the sum over lags l of heights[k, latest[i] - l] * weights[l, j].

    Between `edges` lie up to eight rows, whose `latest` rise by one. `heights` has room to read
    eight from each of those, and its functions are padded to fours.
    """
    lags, width = U(weights.shape[0]), U(weights.shape[1])
    for k in range(U(0), U(len(heights)), FOUR):
        for j in range(width):
            for t in range(U(len(edges) - 1)):
                a = b = c = d = eight_zeros()
                for lag in range(lags):
                    at, weight = U(latest[edges[t]]) - lag, weights[lag, j]
                    a += weight * eight_from(heights, (k, at))
                    b += weight * eight_from(heights, (k + ONE, at))
                    c += weight * eight_from(heights, (k + TWO, at))
                    d += weight * eight_from(heights, (k + THREE, at))
                for slot in range(k * width + j, min((k + FOUR) * width, U(len(out))), width):
                    for i in range(U(edges[t + ONE] - edges[t])):
                        out[slot, U(edges[t]) + i] = lane(a, i)
                    a, b, c = b, c, d
