"""The sites' baseline hazards, in the terms of `hazards`.

Breslow's estimate steps by w / S at each event, with the variance (w / S)**2. By Efron's rule, tied
rows leave S evenly over their events, and so do those with a competing event then. With no
covariates, the step is the one that makes exp(-H) the estimate of Kaplan and Meier, with
Greenwood's variance.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from commoncurve.data.chunk import Chunk
from commoncurve.engine.messages.rounds import FamilyRequest, Point
from commoncurve.engine.messages.stacks import Fold, add
from commoncurve.engine.sites.rows import Rows, Stretch
from commoncurve.families.cox.hazards import Hazards, follow_up, later, risk_sets_of, timed
from commoncurve.families.cox.messages import Baselines, SiteHazards
from commoncurve.families.cox.trends import TrendSums
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import group_sums
from commoncurve.model.design import Model

# Steps are joined while they add less than this share to the hazard so far. That moves a survival
# by under 1 / e times as much, and a cumulative incidence by twice that: both under 0.001.
THINNING = 0.00125
# The step where everyone at risk has an event. It leaves a survival at the rounding of 1.
CERTAIN = -float(np.log(np.finfo(float).epsneg))


class HazardsRequest(FamilyRequest, frozen=True, kw_only=True):
    """Asks for the trends at the fit's `point` and, except in a study, for the `baselines`."""

    point: Point
    baselines: bool

    def answer(self, chunks: Iterable[Chunk], blocks: Iterable[Rows | Stretch]) -> SiteHazards:
        """The sums over blocks of whole sites."""
        model, point, fold = self.model, self.point.stacked(), Fold[SiteHazards](add)
        for rows in blocks:
            assert isinstance(rows, Rows)
            eta, trends = rows.offset + rows.times(point), TrendSums(model)
            hazards = Hazards.at(rows, risk_sets_of(model, rows), model.design.size, eta)
            trends.add(hazards)
            names = [self.names[j] for j in hazards.sites.tolist()]
            local = _baselines(model, hazards) if self.baselines else None
            fold.push(SiteHazards(names=names, total=trends.result(), local=local))
        return fold.result()


def is_product_limit(model: Model) -> bool:
    """Whether all of a site's rows have one risk."""
    return not model.formula.predictors


def _baselines(model: Model, hazards: Hazards) -> Baselines:
    """Sum the events' steps over each time, and then over those that thinning joins."""
    rows, sets, (start, stop) = hazards.rows, hazards.sets, follow_up(model, hazards.rows)
    weights, firsts = rows.weighted(np.ones(len(stop))), sets.ties[:-1]
    tie, site = np.repeat(np.arange(len(firsts)), np.diff(sets.ties)), sets.stratum[firsts]
    competing, spans = _tied_competing(model, hazards, tie), _spans(sets.rows, start, stop)
    total = hazards.total - competing[tie] * (np.arange(len(tie)) - firsts[tie] + 0.5) / sets.tied
    steps = np.add.reduceat(hazards.weights / total, firsts)
    variance = np.add.reduceat((weights[sets.events] / total) ** 2, firsts)
    kept = _thinned(site, steps, np.diff(sets.ties))
    step = np.repeat(np.arange(len(kept)), np.diff(np.append(kept, len(firsts))))
    means = group_sums(step[tie], hazards.means, len(kept), hazards.weights / total)
    means /= np.add.reduceat(steps, kept)[:, None]
    if is_product_limit(model):
        steps, variance, certain = _product_limit(hazards, competing)
        for j, time in zip(site[certain], stop[sets.events[firsts[certain]]], strict=True):
            spans[j] = spans[j][spans[j][:, 0] <= time]
            spans[j][-1, 1] = np.inf  # The survival is known from then on.
    if rows.chunk.cluster is not None:
        variance = variance * _design_effects(hazards, rows.chunk.cluster.codes)[site]
    bounds = np.searchsorted(site[kept], np.arange(len(hazards.sites) + 1)).tolist()

    def by_site(values: Floats) -> list[Floats]:
        return [values[left:right] for left, right in pairwise(bounds)]

    return Baselines(
        level=hazards.top,
        worth=_worth(hazards, start, stop),
        typical=np.bincount(hazards.run, hazards.relative) / np.bincount(hazards.run, weights),
        times=by_site(stop[sets.events[firsts[kept]]]),
        hazard=by_site(np.add.reduceat(steps, kept)),
        variance=by_site(np.add.reduceat(variance, kept)),
        means=by_site(means),
        spans=spans,
    )


def _thinned(site: Ints, steps: Floats, events: Ints) -> Ints:
    """The steps that stay. Each takes in those after it, up to the next.

    Nor do those hold more than sqrt(n) / 10 of the n events so far, which is a tenth of an error.
    """
    cuts = np.flatnonzero(np.diff(site)) + 1
    hazard = np.concatenate([each.cumsum() for each in np.split(steps, cuts)])
    count = events.cumsum() - (events.cumsum() - events)[np.searchsorted(site, site)]
    bins = np.floor(np.log(hazard) / THINNING + 20 * np.sqrt(count))
    return np.flatnonzero((np.diff(bins, prepend=np.nan) != 0) | (np.diff(site, prepend=-1) > 0))


def _tied_competing(model: Model, hazards: Hazards, tie: Ints) -> Floats:
    """At each time of an event, the sum of r over the rows that have a competing one then."""
    sets, stop = hazards.sets, follow_up(model, hazards.rows)[1]
    rows = np.flatnonzero(timed(model).competes(model, hazards.rows) & (sets.first < sets.last))
    rows = rows[~later(stop[rows], stop[sets.events[sets.last[rows] - 1]])]
    return group_sums(tie[sets.last[rows] - 1], hazards.relative[rows], len(sets.ties) - 1)


def _product_limit(hazards: Hazards, competing: Floats) -> tuple[Floats, Floats, Ints]:
    """Each time's step and its variance, and the times at which nobody is left.

    Of n at risk, d have this event and c a `competing` one. The two share -log(1 - (d + c) / n).
    """
    firsts, weights = hazards.sets.ties[:-1], hazards.relative[hazards.sets.events]
    own, squares = (np.add.reduceat(weights**power, firsts) for power in (1, 2))
    at_risk, both = hazards.total[firsts], own + competing
    left = np.where(both < (1 - 1e-12) * at_risk, at_risk - both, np.nan)
    steps = np.nan_to_num(np.log(at_risk / left), nan=CERTAIN) * own / both
    variance = squares * np.where(left > 0, 1 / (at_risk * left), (CERTAIN / both) ** 2)
    return steps, variance, np.flatnonzero(np.isnan(left))


def _spans(bounds: Ints, start: Floats | None, stop: Floats) -> list[Floats]:
    """Each site's stretches of time with somebody at risk."""
    if start is None:
        ends = np.maximum.reduceat(stop, bounds[:-1])
        return list(np.column_stack([0 * ends - 1e-300, ends])[:, None])  # 0 is a time too.
    found = []
    for at in map(slice, bounds[:-1], bounds[1:]):
        entries, exits = np.sort(start[at]), np.sort(stop[at])
        gaps = np.flatnonzero(later(entries[1:], exits[:-1]))
        found.append(np.column_stack([entries[np.r_[0, gaps + 1]], exits[np.r_[gaps, -1]]]))
    return found


def _worth(hazards: Hazards, start: Floats | None, stop: Floats) -> Floats:
    """The step of an event at the site's first or, if that is earlier, at its middle exit."""
    sets, run = hazards.sets, hazards.run
    time = stop[(sets.rows[:-1] + sets.rows[1:]) // 2]
    some = np.flatnonzero(np.diff(sets.strata))
    time[some] = np.minimum(time[some], stop[sets.events[sets.strata[some]]])
    at_risk = (stop >= time[run]) & (True if start is None else start < time[run])
    risks = hazards.relative * at_risk
    return np.bincount(run, hazards.rows.weighted(risks)) / np.bincount(run, risks) ** 2


def _design_effects(hazards: Hazards, cluster: Ints) -> Floats:
    """How far clusters multiply the variance of each site's count of events, and at least 1.

    Each residual counts as the baseline's does. A site that lies in one cluster shows nothing.
    """
    sets, rows = hazards.sets, hazards.rows
    residuals = -hazards.expected
    residuals[sets.events] += rows.weighted(np.ones(len(cluster)))[sets.events]
    pairs, cell = np.unique(hazards.run * (cluster.max() + 1) + cluster, return_inverse=True)
    site, information = pairs // (cluster.max() + 1), hazards.information
    left = 1 - np.bincount(cell, information) / np.bincount(hazards.run, information)[site]
    squares = np.divide(np.bincount(cell, residuals) ** 2, left, out=0 * left, where=left > 1e-6)
    alone = np.bincount(hazards.run, rows.weighted(information))
    return np.maximum(np.bincount(site, squares) / alone, 1.0)
