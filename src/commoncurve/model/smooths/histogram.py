"""A histogram that is the same however its rows are chunked or ordered.

A value's bin is its floating-point bit pattern, less the last `shift` bits. The shift is the
smallest that leaves at most `MAX_BINS` bins occupied. That number only grows as rows are added,
so merging parts gives exactly the histogram of the whole. At shift 0 it holds the exact values.
"""

import numpy as np
import pyarrow as pa
from msgspec import Struct

from commoncurve.linalg.arrays import Bools, Floats, Ints

# It bounds the size of a survey's reply. Up to this many distinct values, quantiles are exact.
MAX_BINS = 8192
SAMPLE = 3 * MAX_BINS // 2
# Rounding a smooth law seldom gives a value this many times the rows of each neighbour.
HEAPED = 10
_MAGNITUDE = np.int64(2**63 - 1)


class Histogram(Struct, frozen=True, forbid_unknown_fields=True):
    """Occupied bins in increasing order, each given by its lowest value, and the exact range."""

    values: Floats
    counts: Ints
    shift: int
    low: float
    high: float

    @property
    def centres(self) -> Floats:
        """A value to stand for each bin."""
        middle = _reflect(_reflect(self.values.view(np.int64)) + ((1 << self.shift) >> 1))
        return np.clip(middle.view(np.float64), self.low, self.high)

    @property
    def step(self) -> float:
        """The mean gap from a repeated value to its nearest neighbour: 1 for whole numbers.

        Rounding repeats the neighbours too. So no value counts for more rows than the fuller of its
        two has, and a heap counts for one.
        """
        if self.shift or len(self.values) < 2:
            return 0.0
        gaps = np.diff(self.values, prepend=-np.inf, append=np.inf)
        counts = np.where(self.heaped, 1, np.minimum(self.counts, self._neighbours))
        return float((counts - 1) @ np.minimum(gaps[:-1], gaps[1:]) / counts.sum())

    def quantiles(self, shares: list[float]) -> Floats:
        return self.centres[
            np.searchsorted(self.counts.cumsum(), self.counts.sum() * np.array(shares))
        ]

    @property
    def heaped(self) -> Bools:
        """Marks the bins that dwarf both their neighbours, or both bins if there are only two."""
        return (self.counts > HEAPED * self._neighbours) | (len(self.counts) <= 2)

    @property
    def _neighbours(self) -> Ints:
        padded = np.pad(self.counts, 1)
        return np.maximum(padded[:-2], padded[2:])

    def edges(self, bins: Bools) -> Floats:
        """In order, the least value in each marked bin and the least above it."""
        floors = _reflect(self.values[bins].view(np.int64))
        return _reflect(np.add.outer(floors, [0, 1 << self.shift]).ravel()).view(np.float64)


def histogram(values: Floats, shift: int = 0) -> Histogram:
    """Count one or more values. `shift` is a lower bound, known from other rows."""
    if not shift and len(values) > 2 * SAMPLE:  # Its shift leaves few bins to sort.
        shift = histogram(values[:: len(values) // SAMPLE]).shift
    low, high = values.min() + 0.0, values.max() + 0.0
    # Negative zero has other bits than zero.
    bins = (values.view(np.int64) if low > 0 else _reflect((values + 0.0).view(np.int64))) >> shift
    first, last = (_reflect(np.array([low, high]).view(np.int64)) >> shift).tolist()
    if last - first < 2 * len(values):
        counts = np.bincount(np.subtract(bins, first, out=bins))
        bins = (counts > 0).nonzero()[0]
        bins, counts = bins + first, counts[bins]
    else:
        bins, counts = (each.to_numpy() for each in pa.array(bins).value_counts().flatten())
        bins, counts = bins[order := bins.argsort()], counts[order]
    return _binned(_reflect(bins << shift).view(np.float64), counts, shift, low, high)


def merge_histograms(one: Histogram, other: Histogram) -> Histogram:
    values = np.concatenate([one.values, other.values])
    order = np.argsort(values, kind="stable")
    counts = np.concatenate([one.counts, other.counts])[order]
    shift = max(one.shift, other.shift)
    return _binned(values[order], counts, shift, min(one.low, other.low), max(one.high, other.high))


def _reflect(bits: Ints) -> Ints:
    """Turn the bits of floats into integers in the same order, or back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


def _binned(ordered: Floats, counts: Ints, shift: int, low: float, high: float) -> Histogram:
    bits = ordered.view(np.int64)
    # Neighbours fall in different bins while they differ in a bit that the shift keeps.
    differences = (bits[1:] ^ bits[:-1]).view(np.uint64)
    while np.count_nonzero(steps := differences >= np.uint64(1 << shift)) >= MAX_BINS:
        shift += 1
    starts = np.concatenate([[0], steps.nonzero()[0] + 1])
    floors = _reflect(_reflect(bits[starts]) >> shift << shift).view(np.float64)
    return Histogram(floors, np.add.reduceat(counts, starts), shift, float(low), float(high))


def counted_quantiles(values: Floats, counts: Floats | Ints, shares: Floats) -> Floats:
    """Those of ordered `values` with these `counts`, by R's and NumPy's default rule."""
    below = np.cumsum(counts)
    ranks = shares * (below[-1] - 1)
    low, high = (values[np.searchsorted(below, at, "right")] for at in (ranks // 1, -(-ranks // 1)))
    return np.asarray(low + (high - low) * (ranks % 1))
