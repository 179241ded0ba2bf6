"""Margins where there are random effects: each row's mean is averaged over their posterior.

A prediction takes each effect at its posterior mean, with one shift for its site or level. That
gives the right total where rows stay as they were, but at another setting it is too extreme: a
risk difference would be far too large at a few rows a person.
"""

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.rounds import Posterior
from commoncurve.engine.sites.averaged import Spread
from commoncurve.engine.sites.groups import level_in, level_rows, level_spread
from commoncurve.engine.sites.rows import Rows
from commoncurve.inference.margins.measures import Mean, RowValues
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.bordered import Inverse
from commoncurve.model.levels import averaged_block, blocks_of


class OverPosterior:
    """Averages a measure over the `posterior` of an estimate that has one."""

    def __init__(self, estimate: Estimate) -> None:
        assert estimate.posterior is not None
        self._held, self._inverse = estimate.posterior, None
        if estimate.groups is not None:
            self._blocks = blocks_of(estimate.model, len(estimate.names))
            self._inverse = Inverse(estimate.groups.inverse.gram, self._held.roots)

    def values(
        self, measure: Mean, setting: int, rows: Rows, eta: Floats, weights: Floats
    ) -> RowValues:
        """As `measure.of_rows`, where `eta` has the shifts of predictions."""
        spread, shifts = self._spread(rows)
        values, slopes = 0.0 * eta, 0.0 * eta
        for move, share in zip(spread.moves, spread.weights, strict=True):
            found = measure.of_rows(setting, rows.site, eta + (move - shifts), share * weights)
            values, slopes = values + share * found.values, slopes + share * found.slopes
        return RowValues(values, slopes)

    def _spread(self, rows: Rows) -> tuple[Spread, Floats]:
        """With each row's shift."""
        held = self._held
        if self._inverse is None:
            noise = np.full(len(held.shifts), held.noise)
            posterior = Posterior(inverse=held.inverse, noise=noise, nodes=held.nodes)
            return Spread.of(rows, posterior), held.shifts[rows.site]
        levels = level_rows(self._blocks, rows, rows.site)
        variances = held.noise * self._inverse.forms(levels)
        spread = level_spread(self._blocks, levels, variances, held.nodes, held.blurred)
        return spread, held.shifts[level_in(self._blocks, levels, averaged_block(self._blocks))]


def given_variances(estimate: Estimate) -> Estimate:
    """The estimate whose errors a margin takes.

    Along theta's `coupling`, the effects and their spread grow together. That leaves the means.
    """
    if estimate.posterior is None:
        return estimate
    return structs.replace(estimate, covariance=estimate.covariance - estimate.posterior.coupling)
