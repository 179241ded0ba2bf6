"""Where a variable's rows crowd: at one end of a long tail, or on a heap at an end of the range.

Both are read from the histogram alone, so the outcome plays no part in them.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.linalg.arrays import Floats
from commoncurve.model.smooths.histogram import Histogram

# A tail is long if it reaches this many times as far from the median as the other does.
LONG = 2.0
# An end value is a heap if it has this share of the rows, and twice those of each of the next five.
HEAP = 0.02


@dataclass(frozen=True)
class LogScale:
    """t = log(1 + d / `offset`), for the distance d from `anchor`. It is negative below that.

    It is nearly w itself within the offset, and nearly log(w) far beyond it.
    """

    anchor: float
    offset: float
    upper: bool

    def __call__(self, values: Floats) -> Floats:
        distance = values - self.anchor
        return np.sign(distance) * np.log1p(np.abs(distance) / self.offset)

    def inverse(self, t: Floats) -> Floats:
        return self.anchor + np.sign(t) * self.offset * np.expm1(np.abs(t))

    def stretch(self, values: Floats) -> Floats:
        """dw / dt, over its value at the anchor."""
        return 1 + np.abs(values - self.anchor) / self.offset


@dataclass(frozen=True)
class Heap:
    """The `share` of the rows has the end `value`. The `nearest` other value is where it stops."""

    value: float
    nearest: float
    share: float


def heaps(counts: Histogram, forced: bool = False) -> list[Heap]:
    """Those at the least and the greatest value. If `forced`, the fuller end is one in any case."""
    rows, centres, found = counts.counts.sum(), counts.centres, []
    ends = (counts.low, slice(None)), (counts.high, slice(None, None, -1))
    fuller = int(counts.counts[-1] > counts.counts[0])
    for side, (value, inwards) in enumerate(ends):
        size, *others = counts.counts[inwards][:6]
        heaped = len(others) == 5 and size >= max(HEAP * rows, 10) and size > 2 * max(others)
        if heaped or (forced and side == fuller):
            apart = np.abs(centres - value) > 1e-7 * (counts.high - counts.low)
            nearest = centres[inwards][1:][apart[inwards][1:]][0]
            found.append(Heap(value, float(nearest), float(size / rows)))
    return found


def log_scale(counts: Histogram, forced: bool = False) -> LogScale | None:
    """The scale for a long tail on either side, judged without the `heaps`.

    The anchor is the end at which the rows crowd, but no further from the 10th percentile than the
    median is, so that a few values beyond do not count. The offset makes the 2nd and 98th
    percentiles equally far from the median. It is at least the way from the anchor to the 10th,
    since a logarithm would spread the few rows before that over most of the scale.
    """
    kept = counts.counts.copy()
    for heap in heaps(counts):
        kept[0 if heap.value == counts.low else -1] = 0
    places = np.searchsorted(kept.cumsum(), kept.sum() * np.array([0.02, 0.1, 0.5, 0.9, 0.98]))
    marks = counts.centres[places]
    upper = bool(marks[4] - marks[2] >= marks[2] - marks[0])
    sign, end = (1, counts.low) if upper else (-1, counts.high)
    least, tenth, median, _, most = sign * marks[::sign]
    short, long = median - least, most - median
    if not (forced or (len(counts.values) > 5 and long > LONG * short)):
        return None
    anchor = max(sign * end, 2 * tenth - median)
    distances = np.abs(sign * counts.centres - anchor)
    even = 0.0 if long <= short else short * long / (long - short) - (median - anchor)
    offset = max(even, tenth - anchor, distances[distances > 0].min(), 1e-6 * distances.max())
    return LogScale(float(sign * anchor), float(offset), upper)
