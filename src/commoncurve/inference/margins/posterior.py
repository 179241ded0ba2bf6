"""Margins where there are random effects: each row's mean is averaged over their posterior.

A prediction takes each effect at its posterior mean, with one shift for its site or level. That
gives the right total where rows stay as they were, but at another setting it is too extreme: a
risk difference would be far too large at a few rows a person.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce
from itertools import product
from operator import mul

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.rounds import Posterior
from commoncurve.engine.sites.averaged import STILL, Spread
from commoncurve.engine.sites.groups import level_in, level_spread
from commoncurve.inference.linear import RowErrors
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.bordered import Inverse
from commoncurve.model.levels import averaged_block, blocks_of


class Posteriors:
    """Those of an estimate's causes, which are independent. A cause may have none."""

    def __init__(self, estimate: Estimate) -> None:
        self._causes = estimate.causes

    @cached_property
    def _inverses(self) -> list[Inverse | None]:
        return [
            Inverse(cause.groups.inverse.gram, cause.posterior.roots)
            if cause.groups and cause.posterior
            else None
            for cause in self._causes
        ]

    def nodes(self, built: list[RowErrors], eta: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The rows' predictors (C, rows) at each node, with its weights. `eta` is as predicted."""
        spreads = map(_spread, built, self._inverses)
        for each in product(*(zip(s.moves, s.weights, strict=True) for s in spreads)):
            moves, weights = zip(*each, strict=True)
            yield eta + np.array(moves), reduce(mul, weights)


def _spread(each: RowErrors, inverse: Inverse | None) -> Spread:
    """How far each row's predictor moves from that of a prediction, which has a shift."""
    estimate, rows = each.estimate, each.rows
    if (held := estimate.posterior) is None:
        return STILL
    if inverse is None:
        noise, level = np.full(len(held.shifts), held.noise), rows.site
        found = Spread.of(rows, Posterior(inverse=held.inverse, noise=noise, nodes=held.nodes))
    else:
        blocks, levels = blocks_of(estimate.model, len(estimate.names)), each.levels
        variances = held.noise * inverse.forms(levels)
        found = level_spread(blocks, levels, variances, held.nodes, held.blurred)
        level = level_in(blocks, levels, averaged_block(blocks))
    return replace(found, moves=found.moves - held.shifts[level])


def given_variances(estimate: Estimate) -> Estimate:
    """The estimate whose errors a margin takes.

    Along theta's `coupling`, the effects and their spread grow together. That leaves the means.
    """
    if estimate.posterior is None:
        return estimate
    return structs.replace(estimate, covariance=estimate.covariance - estimate.posterior.coupling)
