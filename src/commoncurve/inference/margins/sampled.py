"""What a margin's error gains if its rows stand for a population.

Each sampling unit moves the mean in two ways: by a, through its rows' predictions, and by c,
through the coefficients. The variance gains that of a, and twice its covariance with c (Graubard
and Korn, 1999). In the terms of `averages`, c is the unit's score times

    H^-1 a for the common columns, and (X'WX)^- h_j - z_on_x_j H^-1 a for its site's own.

It is zero unless the data are the fit's own rows, with their outcomes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.sources import Part, Source
from commoncurve.data.spread import Spread, merged
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.expansion import Predictors
from commoncurve.engine.sites.rows import build_rows, outcome
from commoncurve.inference.averages import Linearised
from commoncurve.inference.prediction.new_rows import predictor_of
from commoncurve.inference.prediction.observed import Observed
from commoncurve.inference.units import Totals, Units
from commoncurve.linalg.arrays import Floats

T = TypeVar("T")


def with_scores(
    estimate: Estimate,
    source: Source,
    means: Sequence[Linearised],
    units: Sequence[Units],
    spread: Spread,
) -> list[Linearised]:
    """Each imputation's `means`, with the contrasts of c, from one more pass over the rows."""
    model = estimate.model
    needed = [
        column for v in (*model.formula.outcomes, *model.formula.predictors) for column in v.columns
    ]
    unknown = estimate.inverse is None or model.design.dense or estimate.sparse
    if unknown or any(source.find(column) is None for column in needed):
        return list(means)
    reader = Observed(estimate, source, grouped=True, stacked=True)
    work = partial(_of_parts, reader, list(zip(estimate.each, means, units, strict=True)))
    return [influence.result() for influence in merged(spread(work, reader.parts, reader.schema))]


def _of_parts(
    reader: Observed, fits: list[tuple[Estimate, Linearised, Units]], first: int, parts: list[Part]
) -> list["_Influence"]:
    """Each imputation's influences by sampling unit, over parts numbered from `first`."""
    each, names = {fit[0].imputation: _Influence(*fit) for fit in fits}, Directory(fits[0][0].names)
    for k, part in enumerate(parts, first):
        for chunk in reader.checked(part):
            site = names.places(chunk.site.labels)[chunk.site.codes]
            placed = replace(chunk, site=Factor(site, [])).take(np.flatnonzero(site >= 0))
            for block in reader.blocks(part, [placed]):
                for influence in for_chunk(each, chunk):
                    influence.add(block, k)
    return list(each.values())


def for_chunk(each: Mapping[str, T], chunk: Chunk) -> Iterator[T]:
    """That of the chunk's imputation or, if the data are not stacked, those of all."""
    return (one for number, one in each.items() if chunk.imputation in ("", number))


class _Influence:
    def __init__(self, estimate: Estimate, means: Linearised, units: Units) -> None:
        sites, self._estimate, self._means, self._units = estimate.sites, estimate, means, units
        assert estimate.inverse is not None
        self._common = (means.common - np.tensordot(means.own, sites.z_on_x, 2)) @ estimate.inverse
        self._own = np.einsum("jab,gjb->gja", sites.inverse, means.own)
        self._own -= np.tensordot(self._common, sites.z_on_x, (1, 2))
        self._predictor, self._totals = predictor_of(estimate), Totals(len(means.values))
        self._rows = 0

    def add(self, chunk: Chunk, part: int) -> None:
        """Add each row's move c of every mean to the total of its sampling unit."""
        model, sites = self._estimate.model, len(self._estimate.names)
        rows = build_rows(model, self._estimate.setup, chunk, chunk.site.codes)
        eta, theta = self._predictor(rows), self._estimate.theta
        at = Predictors(model, outcome(model, chunk), eta, eta, None, (theta, theta))
        design, score = model.family.score_rows(rows, at)
        moves: list[Floats] = [
            design.times(np.hstack([np.tile(common, (sites, 1)), own]))
            for common, own in zip(self._common, self._own, strict=True)
        ]
        unit, sign = self._units.places(chunk, part)
        self._totals.add(unit, (np.array(moves) * (score * sign)).T)
        self._rows += len(chunk)

    def merge(self, other: "_Influence") -> None:
        self._totals.add(np.arange(len(other._totals.sums)), other._totals.sums)
        self._rows += other._rows

    def result(self) -> Linearised:
        assert self._estimate.summaries is not None and self._means.sampled is not None
        if self._rows != self._estimate.summaries.rows.sum():
            return self._means
        sampled = self._means.sampled.copy()
        sampled[:, 1] = self._units.contrasts(self._totals.sums).T
        return replace(self._means, sampled=sampled)
