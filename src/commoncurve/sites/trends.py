"""Sums for the score test that effects do not change with time (Grambsch and Therneau, 1994).

The further columns are T * g, where T is `trend_columns` and g is an event's rank among its site's,
scaled to run from -1/2 to 1/2. So no time enters the sums. Other terms are as in `hazards`.
"""

import numpy as np
from pandas.util import hash_array

from commoncurve.arrays import Floats
from commoncurve.linalg.arrow import each_times, generalised_inverse, summed_products
from commoncurve.model.design import Model
from commoncurve.model.trends import trend_columns
from commoncurve.protocol.clustered import group_sums
from commoncurve.protocol.survival import TrendTotals
from commoncurve.sites.hazards import Hazards

# Clusters that span sites are dealt at random into this many, which are as independent as they.
BUCKETS = 1024


class TrendSums:
    """Gathers the `TrendTotals` of one part."""

    def __init__(self, model: Model) -> None:
        self._model, self._columns = model, trend_columns(model)[0]
        count, common = self._columns.shape[1], model.design.common
        self._score, self._crossed = np.zeros(count), np.zeros((count, common))
        self._information, self._meat = np.zeros((2, count, count))
        self._buckets, self._units = np.zeros((BUCKETS * model.spanning, count)), 0.0

    def add(self, hazards: Hazards) -> None:
        rows, sets, common = hazards.rows, hazards.sets, self._model.design.common
        sizes = np.diff(sets.strata)[sets.stratum]
        ranks = sets.tied_means((np.arange(len(sizes)) - sets.strata[sets.stratum] + 0.5) / sizes)
        g, design, means = ranks - 0.5, rows.dense(hazards.size), hazards.means
        tested, tested_means = design @ self._columns, means @ self._columns
        own, own_means = design[:, common + 1 :], means[:, common + 1 :]

        def hessians(power: int, *pairs: tuple[Floats, Floats]) -> Floats:
            """Each site's sum over events of w g**power Cov(left, right) in the risk set."""
            (left, left_means), (right, right_means) = pairs
            left = left * (hazards.relative * sets.exposed(hazards.steps * g**power))[:, None]
            left_means = left_means * (hazards.weights * g**power)[:, None]
            return np.array(
                [
                    left[at].T @ right[at] - left_means[events].T @ right_means[events]
                    for _, at, events in hazards.spans
                ]
            )

        crossed = hessians(1, (tested, tested_means), (design, means))
        information = hessians(2, (tested, tested_means), (tested, tested_means)).sum(axis=0)
        residuals = _score_residuals(hazards, tested, tested_means, g)
        self._crossed += crossed[:, :, :common].sum(axis=0)
        if own.shape[1]:
            arms = hessians(0, (own, own_means), (design, means))
            with_own = crossed[:, :, common + 1 :].swapaxes(1, 2)
            on_own = generalised_inverse(arms[:, :, common + 1 :])[0] @ with_own
            information -= summed_products(on_own, with_own)
            self._crossed -= summed_products(on_own, arms[:, :, :common])
            own_residuals = _score_residuals(hazards, own, own_means, np.ones(len(g)))
            residuals -= each_times(on_own, hazards.run, own_residuals)
        self._information += information
        self._score += residuals.sum(axis=0)
        self._add_squares(hazards, residuals)

    def _add_squares(self, hazards: Hazards, residuals: Floats) -> None:
        cluster, units = hazards.rows.chunk.cluster, len(hazards.weights)
        if cluster is not None and self._model.spanning:
            bucket = (hash_array(np.array(cluster.labels, object)) % BUCKETS).astype(np.int64)
            self._buckets += group_sums(bucket[cluster.codes], residuals, BUCKETS)
            return
        if cluster is not None:
            residuals = group_sums(cluster.codes, residuals)
            units = len(np.unique(cluster.codes[hazards.expected > 0]))
        if cluster is not None or hazards.rows.weights is not None:
            self._meat += residuals.T @ residuals
            self._units += units

    def result(self) -> TrendTotals:
        return TrendTotals(
            score=self._score,
            information=self._information,
            crossed=self._crossed,
            meat=self._meat,
            units=self._units,
            buckets=self._buckets,
        )


def _score_residuals(hazards: Hazards, values: Floats, means: Floats, g: Floats) -> Floats:
    """Each row's sum over events of g (its `values` - their `means`) (its event - its expected)."""
    sets, steps, events = hazards.sets, hazards.steps * g, hazards.sets.events
    residuals = sets.exposed(steps, means) - values * sets.exposed(steps)[:, None]
    residuals *= hazards.relative[:, None]
    weights = hazards.rows.weighted(np.ones(len(values)))[events] * g
    residuals[events] += weights[:, None] * (values[events] - sets.tied_means(means))
    return residuals
