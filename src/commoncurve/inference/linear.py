"""The standard error of a predicted mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.limits import MIN_CLUSTERS
from commoncurve.engine.fitting.variance_law import predictive_root
from commoncurve.engine.sites.groups import level_rows
from commoncurve.engine.sites.rows import Rows, values_of
from commoncurve.inference.coefficients import undetermined
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.bordered import LevelRows
from commoncurve.model.design import Design, width
from commoncurve.model.levels import Block, blocks_of


def mean_errors(
    estimate: Estimate, site: int, common: Floats, own: Floats, further: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """Standard errors and degrees of freedom for rows of one site, given their dense Z and X.

    Any groups add the `further` variance.
    """
    sites, shared = estimate.sites, width(estimate.model.design.shared)
    loading = common - own @ sites.z_on_x[site]
    from_site = np.maximum(((own @ sites.covariance[site]) * own).sum(axis=1) + further, 0)
    from_curve = np.maximum(((loading @ estimate.covariance) * loading).sum(axis=1), 0)
    variance = from_site + from_curve + 2 * ((own @ sites.cross[site]) * loading).sum(axis=1)
    # A row leans on the least certain of the site's coefficients that it involves.
    named = sites.degrees[site, shared:]
    involved = (own[:, : len(named)] != 0) & (named > 0)
    site_degrees = np.where(involved, named, np.inf).min(axis=1, initial=estimate.residual_degrees)
    spread = from_site**2 / site_degrees + from_curve**2 / estimate.theta_degrees
    degrees = (from_site + from_curve) ** 2 / np.maximum(spread, 1e-300)  # Satterthwaite
    if estimate.clusters and len(named) and named.max() < 1:
        variance = np.full(len(own), np.nan)
    if estimate.periods is not None:  # A period's residuals say nothing of a term that lies in it.
        used = np.hstack([common[:, estimate.model.design.shared], own[:, : len(named)]]) != 0
        variance[(used & (sites.degrees[site] < MIN_CLUSTERS - 1)).any(axis=1)] = np.nan
    return np.sqrt(np.maximum(variance, 0)), np.minimum(
        degrees, estimate.most_degrees if estimate.strata else np.inf
    )


def mean_levels(estimate: Estimate, site: Ints) -> Floats:
    """These sites' mean rows of the groups' design, (sites, N), weighted by their information."""
    assert estimate.groups is not None
    own = next(block for block in blocks_of(estimate.model, len(estimate.names)) if block.own)
    found = estimate.groups.inverse.gram.matrix[own.start + own.width * site].toarray()
    found /= np.maximum(found[np.arange(len(site)), own.start + own.width * site], 1e-300)[:, None]
    found[:, own.columns] = 0.0
    return np.asarray(found)


@dataclass(frozen=True)
class RowErrors:
    """Those of a block of new `rows`. A new group's range has the confidence `level`."""

    estimate: Estimate
    rows: Rows
    level: float = 0.95

    @cached_property
    def _blocks(self) -> list[Block]:
        return blocks_of(self.estimate.model, len(self.estimate.names))

    @cached_property
    def levels(self) -> LevelRows:
        """Their design for the groups and the sites. A new site has no place in it."""
        known = self.rows.site < len(self.estimate.names)
        found = level_rows(self._blocks, self.rows, self.rows.site * known)
        found.value[np.ix_(~known, self._own)] = 0.0
        return found

    @cached_property
    def _own(self) -> Ints:
        return np.flatnonzero([block.own for block in self._blocks for _ in range(block.width)])

    @cached_property
    def new(self) -> list[Bools]:
        """For each grouped term, the rows at a level that had none in the fit."""
        values, site = values_of(self.rows.chunk), self.rows.site
        return [
            (term.level(values, site) < 0) & ~term.at_baseline(term.cell(values, site))
            for term in self.estimate.model.groups
        ]

    @cached_property
    def _unseen(self) -> Floats:
        """The variance of the effects of new levels."""
        assert self.estimate.groups is not None
        values, found = values_of(self.rows.chunk), np.zeros(len(self.rows.site))
        each = zip(self.estimate.model.groups, self.new, self.estimate.groups.random, strict=False)
        for term, new, random in (each for each in each if each[1].any()):
            root = predictive_root(random, Design(list(term.terms)), self.level)
            found += new * np.square(term.values(values, len(found)) @ root).sum(axis=1)
        return found

    @cached_property
    def lost(self) -> Bools:
        """In a fit with groups, the rows that need a coefficient which was not determined."""
        assert self.estimate.groups is not None
        moves = self.levels.value * self.estimate.groups.null[self.levels.index]
        found = np.abs(moves.sum(axis=1)) > 1e-6 * np.abs(moves).sum(axis=1)
        fixed = [
            new
            for term, new in zip(self.estimate.model.groups, self.new, strict=True)
            if not term.random
        ]
        return np.asarray(np.any([found, *fixed], axis=0))

    def undetermined(self, j: int, at: Ints, design: Floats) -> Bools:
        """The same in any fit, for the rows `at` site j, which have this dense `design`."""
        if self.estimate.groups is not None:
            return self.lost[at]
        return undetermined(design[:, self.rows.common :], self.estimate.sites.null[j])

    def errors(
        self, j: int, at: Ints, design: Floats, centred: bool = False
    ) -> tuple[Floats, Floats]:
        """As `mean_errors`. If the design is `centred` on a mean row, so are the groups."""
        estimate, (common, own) = self.estimate, np.split(design, [self.rows.common], axis=1)
        if (groups := estimate.groups) is None:
            return mean_errors(estimate, j, common, own)
        levels = LevelRows(self.levels.index[at], self.levels.value[at], self.levels.size)
        levels.value[:, self._own] = own * (j < len(estimate.names))
        variance = groups.inverse.forms(levels) - np.vecdot(own @ estimate.sites.inverse[j], own)
        common = common - levels.matrix @ groups.loadings + own @ estimate.sites.z_on_x[j]
        if centred:
            pulled = groups.inverse.solve(mean := mean_levels(estimate, np.array([j]))[0])
            variance += mean @ pulled - 2 * levels.matrix @ pulled
            common += mean @ groups.loadings
        return mean_errors(estimate, j, common, own, estimate.noise * variance + self._unseen[at])
