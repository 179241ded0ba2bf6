"""P-values for the largest of many correlated normal scores."""

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from commoncurve.arrays import Floats
from commoncurve.inference.outcome import LEAST_P

# Draws are trusted as far into the tail as this many of them reach.
MIN_EXCEEDING = 20
# Scores are counted above the level that this many of them pass in an average draw.
COUNTED = 3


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

    How many scores pass a level on average is known exactly. The draws have only to say how
    often they pass it together, which takes far fewer than a plain count would.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._floor = -ndtri(min(COUNTED / count, 1.0) / 2)
        self._maxima: list[Floats] = []
        self._passing: list[Floats] = []

    def add(self, draws: Floats) -> None:
        """Take draws of shape (scores, draws). Rows of zeros are ignored."""
        sizes = np.abs(draws)
        self._maxima.append(sizes.max(axis=0))
        self._passing.append(sizes[sizes > self._floor])

    def tail(self, scores: Floats) -> Floats:
        maxima, passing = (np.sort(np.concatenate(a)) for a in (self._maxima, self._passing))
        levels = np.linspace(0, maxima[-MIN_EXCEEDING], 400)
        reached = len(maxima) - np.searchsorted(maxima, levels)
        counted = len(passing) - np.searchsorted(passing, levels)
        tails = np.where(
            levels > self._floor,
            reached / counted * self._count * 2 * ndtr(-levels),
            reached / len(maxima),
        )
        tails = np.maximum.accumulate(tails[::-1])[::-1]
        simulated = np.exp(np.interp(np.abs(scores), levels, np.log(tails)))
        return np.clip(simulated, sidak(scores, 1), sidak(scores, self._count))
