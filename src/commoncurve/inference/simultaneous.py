"""P-values for the largest of many correlated normal scores."""

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from commoncurve.inference.quantiles import LEAST_P
from commoncurve.linalg.arrays import Bools, Floats, Ints

LEVELS = np.arange(0.0, 8.0, 0.05, dtype=np.float64)


def normal_scores(t: Floats, degrees: Floats) -> Floats:
    """The normal values with the same tail areas as these t statistics."""
    tail = stdtr(degrees, -np.abs(t))
    far = np.sqrt((degrees - 0.5) * np.log1p(t**2 / degrees))  # For tails that underflow.
    return np.sign(t) * np.where(tail > LEAST_P, -ndtri(np.maximum(tail, LEAST_P)), far)


def sidak(scores: Floats, count: int) -> Floats:
    """A bound on P(the largest of `count` exceeds each score), whatever their correlation."""
    single = np.clip(2 * ndtr(-np.abs(scores)), LEAST_P, 1 - 1e-16)
    return -np.expm1(count * np.log1p(-single))


class Maximum:
    """The distribution of the largest absolute score, from draws of all `count` of them.

    How many scores pass a level on average is known exactly. That number is a control variate,
    which leaves the draws only to say how often scores pass together, so few draws are needed.
    """

    def __init__(self, count: int, *, counted: int = 3) -> None:
        """Start with no draws of the `count` scores.

        To save work, scores are counted only above the level that `counted` of them pass in an
        average draw.
        """
        self._count = count
        self._floor = LEVELS[np.searchsorted(LEVELS, -ndtri(min(counted / count, 1.0) / 2))]
        self._reached: list[Bools] = []
        self._passing: list[Ints] = []

    def add(self, draws: Floats) -> None:
        """Take draws of shape (scores, draws)."""
        sizes, total = np.abs(draws), draws.shape[1]
        self._reached.append(sizes.max(axis=0)[:, None] > LEVELS)
        above = np.flatnonzero(sizes > self._floor)
        cell = above % total * len(LEVELS) + np.searchsorted(LEVELS, sizes.flat[above]) - 1
        counts = np.bincount(cell, minlength=total * len(LEVELS)).reshape(total, -1)
        self._passing.append(counts[:, ::-1].cumsum(axis=1)[:, ::-1])

    def tail(self, scores: Floats, *, min_exceeding: int = 20) -> Floats:
        """P(the largest exceeds each score). Beyond the draws' reach, it is Sidak's bound.

        They reach as far as `min_exceeding` of them pass. A count of 20 has a relative error of
        22%.
        """
        reached, passing = np.concatenate(self._reached), np.concatenate(self._passing)
        expected = self._count * 2 * ndtr(-np.maximum(LEVELS, self._floor))
        mean = passing.mean(axis=0)
        covariance = (reached * passing).mean(axis=0) - reached.mean(axis=0) * mean
        slope = covariance / np.maximum(passing.var(axis=0), 1e-12)
        tails = reached.mean(axis=0) - slope * (mean - expected)
        trusted = reached.sum(axis=0) >= min_exceeding
        tails = np.maximum(tails, sidak(LEVELS, 1))[trusted]
        tails = np.maximum.accumulate(tails[::-1])[::-1]
        simulated = np.exp(np.interp(np.abs(scores), LEVELS[trusted], np.log(tails)))
        return np.clip(simulated, sidak(scores, 1), sidak(scores, self._count))
