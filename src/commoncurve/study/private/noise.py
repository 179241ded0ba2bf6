"""The one way out of a site in a private study: a sum of bounded vectors, with Gaussian noise.

One person moves a `bounded` sum by at most 1 in Euclidean length. Noise of SD sigma then costs
1 / sigma**2, which is twice the rho of zero-concentrated privacy, and costs add (Bun and Steinke,
2016). Sums are whole multiples of 1 / UNIT, and OpenDP draws and prices the discrete Gaussian noise
(Canonne, Kamath and Steinke, 2020). At this scale, sites' shares of it add up to one such draw, to
far below the last digit (Kairouz, Liu and Steinke, 2021, Theorem 1).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from opendp import combinators, domains, measurements, metrics, mod
from scipy.optimize import brentq

from commoncurve.data.chunk import Chunk
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.study.protocol.checks import RefusedError

DELTA = 1e-6
# Each factor of a product has 19 bits, so floats add a block of people exactly, and 64-bit whole
# numbers add any site's.
UNIT, BLOCK_PEOPLE, MAX_PEOPLE = 1 << 38, 1 << 13, 1 << 24


def blocks(chunk: Chunk) -> Iterator[tuple[Chunk, Ints]]:
    """The rows in blocks that split nobody, each with its people numbered from 0."""
    person = np.arange(len(chunk))
    if chunk.cluster is not None:
        person = np.unique(chunk.cluster.codes, return_inverse=True)[1]
    for first in range(0, person.max(initial=0) + 1, BLOCK_PEOPLE):
        at = np.flatnonzero((person >= first) & (person < first + BLOCK_PEOPLE))
        yield chunk.take(at), person[at] - first


def bounded(left: Floats, right: Floats, person: Ints | None = None) -> Ints:
    """UNIT * sum(l r') over the rows of (n, a) and (n, b), where no person adds more than 1.

    A person whose sum(|l| |r|) is over 1 is scaled down to that, and one with a value that is not
    finite adds nothing. Rounding is towards zero, so it lengthens no vector.
    """
    with np.errstate(all="ignore"):
        lengths = [np.linalg.norm(each, axis=1) for each in (left, right)]
        sizes = lengths[0] * lengths[1]
        whole = sizes if person is None else np.bincount(person, sizes)[person]
        root = np.sqrt(UNIT * (1 - 1e-9) * sizes / np.maximum(whole, 1))
        one, other = (
            np.trunc(np.nan_to_num(each * (root / length)[:, None], posinf=0, neginf=0))
            for each, length in zip((left, right), lengths, strict=True)
        )
    return np.asarray(one.T @ other).astype(np.int64)


def summed(vectors: Floats, person: Ints | None = None) -> Ints:
    return bounded(vectors, np.ones((len(vectors), 1)), person)[:, 0]


def indicators(places: Ints, count: int) -> Floats:
    """A row of zeros, for a place of -1, counts nowhere."""
    return np.asarray(places[:, None] == np.arange(count), float)


def share_of(sites: int) -> float:
    """Each site's part of the variance, so that a total less any one site's has it all."""
    return 1 / max(sites - 1, 1)


def noise_sd(cost: float, sites: int = 1) -> float:
    """That of a total over these sites, or of one site's own sum, where the bound is 1."""
    return float(np.sqrt(sites * share_of(sites) / cost))


def _gaussian(sd: float) -> Any:
    mod.enable_features("contrib")
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l2_distance(T="i64")
    return measurements.make_gaussian(*space, scale=float(sd * UNIT))


def draw(total: Ints, sd: float) -> Ints:
    """From the operating system's entropy. No seed reaches it."""
    return np.array(_gaussian(sd)(total.ravel().tolist()), np.int64).reshape(total.shape)


def epsilon_of(cost: float) -> float:
    if not cost:
        return 0.0
    return float(combinators.make_zCDP_to_approxDP(_gaussian(cost**-0.5)).map(UNIT).epsilon(DELTA))


@cache
def cost_of(epsilon: float) -> float:
    """The most that can be spent within this epsilon."""
    return float(brentq(lambda cost: epsilon_of(cost) - epsilon, 1e-6, 2 * epsilon)) * (1 - 1e-8)


@dataclass
class Purse:
    """One analysis's `budget` at one of so many `sites`, and what has been `spent` of it."""

    budget: float
    sites: int
    spent: float = 0.0

    @property
    def left(self) -> float:
        """Less a hair, for the rounding of the costs that it is divided into."""
        return self.budget * (1 - 1e-9) - self.spent

    def own(self, total: Ints, cost: float) -> Floats:
        """A sum with all its noise, as real numbers."""
        return self._release(total, cost, 1.0) / UNIT

    def pooled(self, total: Ints, cost: float) -> Ints:
        """A sum with this site's share of the noise. It may leave the site only under a mask."""
        return self._release(total, cost, share_of(self.sites))

    def _release(self, total: Ints, cost: float, share: float) -> Ints:
        charge = 2 * _gaussian(cost**-0.5).map(UNIT) if cost > 1e-9 * self.budget else np.inf
        if self.spent + charge > self.budget:
            raise RefusedError("The request is refused: it asks for more than the plan's budget.")
        self.spent += charge
        return draw(total, np.sqrt(share / cost))
