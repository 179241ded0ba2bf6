"""Sums for the score test that effects do not change with time (Grambsch and Therneau, 1994).

The further columns are T * g, for the T of `Trends`. g is an event's rank among its site's times,
so no time enters the sums. It depends only on the past: a rank among the events alone would tell
how many were still to come, which biases the score at small sites. Other terms are as in `hazards`.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.engine.messages.totals import TrendTotals
from commoncurve.families.cox.hazards import Hazards
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import each_times, generalised_inverse, summed_products
from commoncurve.linalg.groups import group_sums
from commoncurve.linalg.risk_sets import RiskSets
from commoncurve.model.design import Model

# Clusters that span sites are dealt at random into this many, which are as independent as they.
BUCKETS = 1024


@dataclass(frozen=True)
class Trends:
    """`columns` (P, d) maps the design to the tested ones, each of which is part of one of `terms`.

    Those whose effect is `common` to all sites are also summed with no trend, after the others.
    """

    columns: Floats
    terms: list[str]
    common: Bools

    @property
    def size(self) -> int:
        return len(self.terms) + int(self.common.sum())


def trends_of(model: Model) -> Trends:
    """A term that each site fits for itself is given one trend for all sites."""
    design, blocks, terms, common = model.design, [np.zeros((model.design.size, 0))], [], []
    for part, columns in design.penalised_parts:
        shapes = part.shapes()
        blocks.append(np.zeros((design.size, shapes.shape[1])))
        blocks[-1][columns] = shapes
        terms += [part.title] * shapes.shape[1]
        common += [True] * shapes.shape[1]
    for term, columns in design.linear_terms:
        if term.variables and not (term.random and term.scope == "common"):
            blocks.append(np.eye(design.size, term.width, -columns.start))
            terms += [term.label] * term.width
            common += [term.scope == "common"] * term.width
    return Trends(np.hstack(blocks), terms, np.array(common, bool))


@dataclass(frozen=True)
class _Columns:
    """`values` by row, with their `means` over each risk set and their `factors` at each event."""

    values: Floats
    means: Floats
    factors: Floats


class TrendSums:
    """Gathers the `TrendTotals` of one part."""

    def __init__(self, model: Model) -> None:
        self._model, self._trends = model, trends_of(model)
        size = self._trends.size
        self._score, self._buckets = np.zeros(size), np.zeros((BUCKETS * model.spanning, size))
        (self._information, self._meat), self._units = np.zeros((2, size, size)), 0.0

    def add(self, hazards: Hazards) -> None:
        """Add some sites' scores and information for the trends, less what their X explains."""
        rows, first, ranks = hazards.rows, self._model.design.common + 1, _ranks(hazards.sets)
        columns, design = self._trends.columns, rows.sparse(hazards.size)
        timed = _Columns(design @ columns, hazards.means @ columns, ranks)
        common, ones = self._trends.common, np.ones(len(ranks))
        tested = [timed, _Columns(timed.values[:, common], timed.means[:, common], ones)]
        information = np.block([[_hessians(hazards, a, b).sum(0) for b in tested] for a in tested])
        # The sum of the events' residuals is that of the rows', which only a sandwich needs.
        robust = rows.weights is not None or rows.chunk.cluster is not None
        residuals_of = _score_residuals if robust else _schoenfeld_residuals
        residuals = np.hstack([residuals_of(hazards, each) for each in tested])
        if first < hazards.size:
            own = _Columns(design[:, first:].toarray(), hazards.means[:, first:], ones)
            with_own = np.concatenate([_hessians(hazards, own, each) for each in tested], axis=2)
            on_own = generalised_inverse(_hessians(hazards, own, own))[0] @ with_own
            information -= summed_products(on_own, with_own)
            sites = hazards.run if robust else hazards.sets.stratum
            residuals -= each_times(on_own, sites, residuals_of(hazards, own))
        self._information += information
        self._score += residuals.sum(axis=0)
        if robust:
            self._add_squares(hazards, residuals)

    def _add_squares(self, hazards: Hazards, residuals: Floats) -> None:
        """Add the products of the score residuals, each summed over its cluster."""
        cluster, units = hazards.rows.chunk.cluster, len(hazards.weights)
        if cluster is not None and self._model.spanning:
            self._buckets += group_sums(cluster.hashes(cluster.codes) % BUCKETS, residuals, BUCKETS)
            return
        if cluster is not None:
            residuals = group_sums(cluster.codes, residuals)
            units = len(np.unique(cluster.codes[hazards.expected > 0]))
        self._meat += residuals.T @ residuals
        self._units += units

    def result(self) -> TrendTotals:
        return TrendTotals(
            score=self._score,
            information=self._information,
            meat=self._meat,
            units=self._units,
            buckets=self._buckets,
        )


def _ranks(sets: RiskSets) -> Floats:
    """The share of its site's rows that ended before each event."""
    sizes, stratum = np.diff(sets.rows), sets.stratum
    ends = sets.last + np.repeat(np.arange(len(sizes)), sizes)  # No two sites share a number.
    ended = np.bincount(ends, minlength=len(stratum) + len(sizes)).cumsum()
    return (ended[np.arange(len(stratum)) + stratum] - sets.rows[stratum]) / sizes[stratum]


def _hessians(hazards: Hazards, left: _Columns, right: _Columns) -> Floats:
    """Each site's sum over events of w times the two's covariance in the risk set."""
    factors = left.factors * right.factors
    values = (
        left.values * (hazards.relative * hazards.sets.exposed(hazards.steps * factors))[:, None]
    )
    means = left.means * (hazards.weights * factors)[:, None]
    spans = hazards.spans
    return np.array(
        [values[at].T @ right.values[at] - means[e].T @ right.means[e] for _, at, e in spans]
    )


def _score_residuals(hazards: Hazards, columns: _Columns) -> Floats:
    """Each row's sum over events of (its values - their means) (its event - its expected)."""
    sets, steps, events = hazards.sets, hazards.steps * columns.factors, hazards.sets.events
    residuals = sets.exposed(steps, columns.means) - columns.values * sets.exposed(steps)[:, None]
    residuals *= hazards.relative[:, None]
    residuals[events] += _schoenfeld_residuals(hazards, columns)
    return residuals


def _schoenfeld_residuals(hazards: Hazards, columns: _Columns) -> Floats:
    """Each event's values less their means, times its weight and its factor."""
    sets = hazards.sets
    weights = hazards.rows.weighted(np.ones(len(sets.own)))[sets.events] * columns.factors
    return weights[:, None] * (columns.values[sets.events] - sets.tied_means(columns.means))
