"""Contrasts between the sampling units of each stratum.

With the totals g of a stratum's n units, a survey's variance is n / (n - 1) sum((g - mean g)**2).
That is the sum of squares of n - 1 contrasts, which are uncorrelated as clusters are. Haar's halve
the stratum again and again, so that a unit is in at most log2(n) + 1 of them.

A stratum of one unit is its own contrast. Totals that add up to zero are thereby centred on their
grand mean, as with `survey.lonely.psu = "adjust"` in R.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import group_sums


def distinct_units(*designs: Ints) -> Ints:
    """Join tables (2, U) that name units and their strata. The units come out in order."""
    both = np.hstack(designs)
    return both[:, np.unique(both[0], return_index=True)[1]]


@dataclass(frozen=True)
class Strata:
    """The `design` is as `distinct_units` gives it. Methods take some of its units, by name."""

    design: Ints

    @cached_property
    def _codes(self) -> Ints:
        return np.asarray(pd.factorize(self.design[1], sort=True)[0])

    @cached_property
    def _sizes(self) -> Ints:
        return np.bincount(self._codes)

    def of(self, units: Ints) -> Ints:
        """Each one's stratum, numbered from 0."""
        return self._codes[np.searchsorted(self.design[0], units)]

    def sizes(self, units: Ints) -> Ints:
        """The number of units in each one's stratum."""
        return self._sizes[self.of(units)]

    def factors(self, units: Ints) -> Floats:
        """Each one's n / (n - 1)."""
        return (sizes := self.sizes(units)) / np.maximum(sizes - 1, 1)

    def contrasts(self, units: Ints) -> tuple[Ints, Ints, Floats]:
        """The entries of orthonormal contrasts: a number for each, a place in `units`, a value."""
        distinct, inverse = np.unique(units, return_inverse=True)
        strata, sizes = self.of(distinct), self.sizes(distinct)[inverse]
        order, place = np.argsort(strata, kind="stable"), np.empty(len(distinct), np.int64)
        place[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
        place, first = place[inverse], (self._sizes.cumsum() - self._sizes)[strata][inverse]
        lone = np.flatnonzero(sizes == 1)
        found = [(first[lone], lone, np.ones(len(lone)))]
        for half in 1 << np.arange(int(sizes.max() - 1).bit_length()):
            middle = place // (2 * half) * 2 * half + half
            right = np.minimum(sizes - middle, half)[at := np.flatnonzero(sizes > middle)]
            values = np.where(place[at] < middle[at], right, -half)
            found.append(
                ((first + middle)[at], at, values / np.sqrt(half * right * (half + right)))
            )
        numbers, places, values = map(np.concatenate, zip(*found, strict=True))
        return numbers, places, values

    def centred(self, units: Ints, totals: Floats) -> Floats:
        """The contrasts of these units' totals (U, G), whose squares add up to the variance."""
        numbers, places, values = self.contrasts(units)
        values, rows = values * np.sqrt(self.factors(units))[places], pd.factorize(numbers)[0]
        return np.asarray(
            csr_array((values, (rows, places)), (rows.max() + 1, len(units))) @ totals
        )

    def spread(self, units: Ints, variances: Floats, group: Ints, count: int) -> Floats:
        """Half the variance of that estimate in each of `count` groups, for Satterthwaite's rule.

        Normal totals with the `variances` v give sum(v**2) + (sum(v)**2 - sum(v**2)) / (n - 1)**2.
        """
        layer, pairs = pd.factorize(group * len(self._sizes) + self.of(units))
        where, stratum = np.divmod(pairs, len(self._sizes))
        sums, squares = (group_sums(layer, variances**power) for power in (1, 2))
        crossed = (sums**2 - squares) / np.maximum(self._sizes[stratum] - 1, 1)[:, None] ** 2
        return group_sums(where, squares + crossed, count)
