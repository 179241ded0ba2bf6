"""The sites' baseline hazards on a coarse grid of times, in the terms of `hazards`."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from commoncurve.data.chunk import Chunk
from commoncurve.engine.messages.rounds import FamilyRequest, Point
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import Rows, Stretch, outcome, recode
from commoncurve.families.cox.hazards import ROUNDING, Hazards, follow_up, risk_sets_of
from commoncurve.families.cox.messages import (
    Baselines,
    SiteHazards,
    SiteTimes,
    Times,
)
from commoncurve.families.cox.time_grid import MIN_PEOPLE, SITE_TIMES, coarsened
from commoncurve.families.cox.trends import TrendSums
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import Groups, group_sums


class TimesRequest(FamilyRequest, frozen=True, kw_only=True):
    """Asks where in time each site's events lie. A study never does."""

    def answer(self, chunks: Iterable[Chunk], blocks: Iterable[Rows | Stretch]) -> Times:
        return _times(self, chunks)


class HazardsRequest(FamilyRequest, frozen=True, kw_only=True):
    """Asks for the trends at the fit's `point`, and for the baselines at any `times`."""

    point: Point
    times: Floats

    def answer(self, chunks: Iterable[Chunk], blocks: Iterable[Rows | Stretch]) -> SiteHazards:
        return _hazards(self, blocks)


def _times(request: TimesRequest, chunks: Iterable[Chunk]) -> Times:
    """Each site's event times, in at most `SITE_TIMES` groups, and its latest times of any kind."""
    model, names, found = request.model, [], SiteTimes(times=[], events=[], latest=[])
    assert model.formula.stop is not None
    for chunk in chunks:
        chunk = recode(model, Directory(request.names), chunk)
        stop, event = chunk.numbers[model.formula.stop.label], outcome(model, chunk) > 0
        for left, right in pairwise(Groups(chunk.site.codes).edges.tolist()):
            times = stop[left:right][event[left:right]]
            counts: Ints = np.ones(len(times), np.int64)
            if len(times) > SITE_TIMES:
                times, counts = coarsened(times, counts, SITE_TIMES, 1)
            names.append(request.names[chunk.site.codes[left]])
            found.times.append(times)
            found.events.append(counts)
            found.latest.append(np.sort(stop[left:right], kind="stable")[-MIN_PEOPLE:])
    return Times(names=names, local=found)


def _hazards(request: HazardsRequest, blocks: Iterable[Rows | Stretch]) -> SiteHazards:
    """The sums of `Baselines` and `TrendTotals`, over blocks of whole sites."""
    model, size, point = request.model, request.model.design.size, request.point.stacked()
    shape, trends = (len(request.names), len(request.times)), TrendSums(model)
    sums = Baselines(
        level=np.zeros(shape[0]),
        hazard=np.zeros(shape),
        variance=np.zeros(shape),
        loading=np.zeros((*shape, size)),
        step=np.zeros(shape),
        reach=np.zeros(shape[0], np.int64),
    )
    for rows in blocks:
        assert isinstance(rows, Rows)
        hazards = Hazards.at(rows, risk_sets_of(model, rows), size, rows.offset + rows.times(point))
        trends.add(hazards)
        if len(request.times):
            _add_baselines(sums, hazards, request.times, *follow_up(model, rows))
    return SiteHazards(names=request.names, total=trends.result(), local=sums)


def _add_baselines(
    sums: Baselines, hazards: Hazards, times: Floats, start: Floats | None, stop: Floats
) -> None:
    """Breslow's estimate, sum(w / S) up to each time, with the sums for its error."""
    rows, sets, sites, width = hazards.rows, hazards.sets, hazards.sites, len(times) + 1
    edges = times + ROUNDING * np.abs(times)
    leaves = np.searchsorted(edges, stop)  # The first time of the grid that is not before it.
    enters = 0 * leaves if start is None else np.searchsorted(edges, start, "right")

    def running(cell: Ints, values: Floats, weights: Floats | None = None) -> Floats:
        """Sums for each site up to each time, from cells numbered by site and interval."""
        totals = group_sums(cell, values, len(sites) * width, weights)
        return totals.reshape(len(sites), width, *values.shape[1:]).cumsum(axis=1)[:, :-1]

    cell, weights = sets.stratum * width + leaves[sets.events], rows.weighted(np.ones(len(stop)))
    sums.level[sites], sums.hazard[sites] = hazards.top, running(cell, hazards.steps)
    sums.loading[sites] = running(cell, hazards.means, hazards.steps)
    sums.variance[sites] = running(cell, (weights[sets.events] / hazards.total) ** 2)
    if rows.chunk.cluster is not None:
        sums.variance[sites] *= _design_effects(hazards, rows.chunk.cluster.codes)[:, None]
    relative = hazards.relative
    risks = np.column_stack([relative, weights * relative, np.ones(len(stop))])
    gone = running(hazards.run * width + np.minimum(leaves + 1, width - 1), risks)
    total, squares, people = (running(hazards.run * width + enters, risks) - gone).transpose(
        2, 0, 1
    )
    sums.step[sites] = squares / np.where(people > 0, total, np.nan) ** 2
    sums.reach[sites] = np.maximum.reduceat(leaves, sets.rows[:-1])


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
