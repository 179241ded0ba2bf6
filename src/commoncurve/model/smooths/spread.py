"""How a number is distributed, in a summary that adds over rows. Rows may have weights."""

import numpy as np
from msgspec import Struct

from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.groups import group_sums
from commoncurve.model.smooths.histogram import (
    Histogram,
    counted_quantiles,
    histogram,
    merge_histograms,
)


class Spread(Struct, frozen=True, forbid_unknown_fields=True):
    """`squares` are about the `mean`. `masses` has the weight in each bin, if rows have weights."""

    counts: Histogram
    masses: Floats | None
    mean: float
    squares: float

    @property
    def rows(self) -> int:
        return int(self.counts.counts.sum())

    @property
    def weights(self) -> Floats:
        return self.counts.counts.astype(float) if self.masses is None else self.masses

    @property
    def sd(self) -> float:
        """With weights, that of the population, as `svyvar` estimates it."""
        total, rows = float(self.weights.sum()), self.rows
        return float(np.sqrt(self.squares / total * rows / (rows - 1))) if rows > 1 else np.nan

    def bins_of(self, shares: Floats) -> Floats:
        """The `edges` of the bins from which these quantiles come."""
        above = np.searchsorted(self.counts.values, self.quantiles(shares), "right")
        filled = np.zeros(len(self.counts.values) + 2, bool)
        filled[np.add.outer(above, [-1, 0, 1])] = True
        return self.counts.edges(filled[1:-1])

    def binned(self, finer: "Spread | None" = None) -> tuple[Floats, Floats]:
        """Ordered values and their weights, where some bins may have a `finer` summary."""
        values, weights = self.counts.centres, self.weights
        if finer is None:
            return values, weights
        kept = np.ones(len(values), bool)
        kept[np.searchsorted(self.counts.values, finer.counts.values, "right") - 1] = False
        values = np.append(values[kept], finer.counts.centres)
        return values[order := values.argsort()], np.append(weights[kept], finer.weights)[order]

    def quantiles(self, shares: Floats, finer: "Spread | None" = None) -> Floats:
        """By R's default rule or, with weights, as in `svyquantile`: the least to reach each."""
        values, weights = self.binned(finer)
        if self.masses is None:
            return counted_quantiles(values, weights, shares)
        return values[np.searchsorted(below := weights.cumsum(), shares * below[-1] * (1 - 1e-12))]


def spread(values: Floats, weights: Floats | None) -> Spread:
    """That of one or more values."""
    counts, mean = histogram(values), float(np.average(values, weights=weights))
    if weights is None:
        return Spread(counts, None, mean, float(np.square(values - mean).sum()))
    squares = float(weights @ np.square(values - mean))
    return Spread(counts, _masses(counts, values, weights), mean, squares)


def merge_spreads(one: Spread, other: Spread) -> Spread:
    """The squares join by the rule of Chan and others (1983)."""
    counts, masses = merge_histograms(one.counts, other.counts), None
    if one.masses is not None:
        values = np.append(one.counts.values, other.counts.values)
        masses = _masses(counts, values, np.append(one.weights, other.weights))
    first, second, step = one.weights.sum(), other.weights.sum(), other.mean - one.mean
    share = float(second / (first + second))
    squares = one.squares + other.squares + float(first) * share * step**2
    return Spread(counts, masses, one.mean + share * step, squares)


def _masses(counts: Histogram, values: Floats, weights: Floats) -> Floats:
    places = np.searchsorted(counts.values, values, "right") - 1
    return group_sums(places, weights, len(counts.values))
