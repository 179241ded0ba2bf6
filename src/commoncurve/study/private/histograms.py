"""What noised counts say of a variable: its law, and how far its upper tail reaches."""

from dataclasses import dataclass

import numpy as np

from commoncurve.linalg.arrays import Floats

# The equal bins of a range, and the halvings of the lowest.
BINS = (24, 5)
# The edges of the bins for people's scores, as multiples of the present bound.
SIZES = 2.0 ** (np.arange(-12, 10) / 3)


@dataclass(frozen=True)
class Law:
    """People at the two ends of the `edges`, and spread evenly between each pair of them."""

    edges: Floats
    counts: Floats

    @classmethod
    def of(cls, edges: Floats, counts: Floats, noise: float) -> "Law":
        """Empty bins show noise alone, and far from the rest they would rule any variance.

        So the inner bins are cut to the run in which counts most exceed the `noise`, with one more
        at each side. That run, and each end, must stand out by three times as much.
        """
        gains = np.append(0, np.cumsum(counts[1:-1] - noise))
        stop = int((gains - np.minimum.accumulate(gains)).argmax())
        start, kept = int(gains[: stop + 1].argmin()), np.zeros(len(counts))
        if gains[stop] - gains[start] > 3 * noise:
            run = slice(max(start, 1), min(stop + 2, len(counts) - 1))
            kept[run] = np.maximum(counts[run], noise / 2)
        kept[[0, -1]] = counts[[0, -1]] * (counts[[0, -1]] > 3 * noise)
        return cls(edges, kept)

    @property
    def people(self) -> float:
        return float(self.counts.sum())

    def quantiles(self, shares: Floats) -> Floats:
        below = np.append(0, np.cumsum(self.counts)) / self.people
        return np.asarray(np.interp(shares, below, np.pad(self.edges, 1, mode="edge")))


def _last_edge(counts: Floats, noise: float, people: float) -> int:
    """The last of `SIZES` above which so many `people` stand out of the `noise`, or -1."""
    above = np.cumsum(counts[:0:-1] - noise)[::-1]
    return int(np.flatnonzero(above >= people).max(initial=-1))


def squared_sizes(counts: Floats, noise: float) -> float:
    """The sum of the squared scores in these bins, each cut to 1. Far ones are only noise."""
    squares = counts.clip(0) * np.minimum(np.append(SIZES, 1) / 2 ** (1 / 6), 1) ** 2
    return float(squares[: _last_edge(counts, noise, 6 * noise) + 4].sum())


def least_bound(counts: Floats, noise: float, noise_per_bound: float) -> float:
    """The least bound on a score whose bias is under a third of a standard error.

    Cutting scores shifts their sum by at most the length that is cut off. Too few people lie that
    far out to be counted, so a Weibull tail is fitted to the top 40 times the counts' `noise`. With
    the bound c, the sum's own noise has the squared length `noise_per_bound` * c**2.
    """
    if (seen := _last_edge(counts, noise, 6 * noise)) < 0:
        return float(SIZES[0])
    first = max(_last_edge(counts, noise, 40 * noise), 0)
    rates, powers = (
        x.reshape(-1, 1) for x in np.meshgrid(np.geomspace(0.1, 30, 60), np.geomspace(0.4, 2, 20))
    )
    shapes = -np.diff(np.exp(rates * (1 - (SIZES[first:] / SIZES[first]) ** powers)), append=0)
    people = shapes @ counts[1 + first :] / np.vecdot(shapes, shapes)
    best = np.square(counts[1 + first :] - people[:, None] * shapes).sum(axis=1).argmin()
    bounds = SIZES[seen] * 2 ** (np.arange(48) / 8)
    beyond = people[best] * np.exp(rates[best] * (1 - (bounds / SIZES[first]) ** powers[best]))
    lost = np.cumsum((beyond * bounds * np.log(2) / 8)[::-1])[::-1]
    fine = (3 * lost) ** 2 <= squared_sizes(counts, noise) + noise_per_bound * bounds**2
    return float(bounds[fine.argmax()])
