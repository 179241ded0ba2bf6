"""The standard error of a predicted mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commoncurve.data.wide.panels import as_slice
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.limits import MIN_CLUSTERS
from commoncurve.engine.fitting.variance_law import predictive_root
from commoncurve.engine.sites.groups import level_rows
from commoncurve.engine.sites.rows import Rows, values_of
from commoncurve.inference.coefficients import undetermined
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.bordered import LevelRows
from commoncurve.linalg.groups import Groups, members
from commoncurve.linalg.row_variances import Variances
from commoncurve.linalg.sparse_rows import SparseRows
from commoncurve.model.design import Design, width
from commoncurve.model.levels import Block, blocks_of


def mean_errors(
    estimate: Estimate, site: int, common: Floats, own: Floats, further: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """Standard errors and degrees of freedom for rows of one site, given their dense Z and X.

    Any groups add the `further` variance.
    """
    parts = _variances(estimate, [site]).of_dense(0, common, own)
    parts[0] += further
    least = np.where(own != 0, _own_degrees(estimate, [site]), np.inf).min(axis=1, initial=np.inf)
    blind = (np.hstack([common, own]) != 0) @ _unjudged(estimate, [site])[0]
    return _from_parts(estimate, parts, least, blind | _in_one_cluster(estimate, [site]))


def _variances(estimate: Estimate, at: Ints | list[int]) -> Variances:
    sites = estimate.sites
    return Variances(estimate.covariance, sites.z_on_x[at], sites.cross[at], sites.covariance[at])


def _own_degrees(estimate: Estimate, at: Ints | list[int]) -> Floats:
    """Those of these sites' own columns, and infinity for one that has none."""
    named = estimate.sites.degrees[at, width(estimate.model.design.shared) :]
    found = np.full((len(at), estimate.sites.values.shape[1]), np.inf)
    found[:, : named.shape[1]] = np.where(named > 0, named, np.inf)
    return found


def _in_one_cluster(estimate: Estimate, at: Ints | list[int]) -> Bools:
    named = estimate.sites.degrees[at, width(estimate.model.design.shared) :]
    return np.asarray(bool(estimate.clusters and named.shape[1]) & (named < 1).all(axis=1))


def _unjudged(estimate: Estimate, at: Ints | list[int]) -> Bools:
    """Marks the columns that lie within a period, whose residuals say nothing of them, (m, P)."""
    design = estimate.model.design
    found = np.zeros((len(at), design.size), bool)
    if estimate.periods is not None:
        named = np.r_[design.shared, design.common : design.size][: len(design.names)]
        found[:, named] = estimate.sites.degrees[at] < MIN_CLUSTERS - 1
    return found


def _from_parts(
    estimate: Estimate, parts: Floats, least: Floats, blind: Bools
) -> tuple[Floats, Floats]:
    """Satterthwaite's degrees, where a row leans on the `least` certain of its site's terms."""
    from_site, from_curve = np.maximum(parts[:2], 0)
    both, least = from_site + from_curve, np.minimum(least, estimate.residual_degrees)
    spread = from_site**2 / least + from_curve**2 / estimate.theta_degrees
    degrees = both**2 / np.maximum(spread, 1e-300)
    errors = np.sqrt(np.maximum(both + parts[2], 0))
    errors[blind] = np.nan
    return errors, np.minimum(degrees, estimate.most_degrees) if estimate.strata else degrees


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

    def undetermined(self, j: int, at: Ints) -> Bools:
        """The same in any fit, for the rows `at` site j."""
        if self.estimate.groups is not None:
            return self.lost[at]
        if not (null := self.estimate.sites.null[j]).any():
            return np.zeros(len(at), bool)
        dense = self.rows.dense(self.estimate.model.design.size, at)
        return undetermined(dense[:, self.rows.common :], null)

    def of_all(self) -> tuple[Floats, Floats]:
        """As `mean_errors`, for every row."""
        if self.estimate.groups is None:
            return _from_parts(self.estimate, self._parts[:3], self._parts[3], self._blind)
        found = np.empty((2, len(self.rows.site)))
        for j, at in members(self.rows.site):
            found[:, at] = self.errors(j, at, np.zeros((1, self.estimate.model.design.size)))
        return found[0], found[1]

    def errors(
        self, j: int, at: Ints, less: Floats, centred: bool = False
    ) -> tuple[Floats, Floats]:
        """The same for the rows `at` site j, `less` one dense row or one for each.

        If they are `centred` on a mean row by that, so are the groups.
        """
        estimate, groups = self.estimate, self.estimate.groups
        if groups is None and len(less) == 1 and estimate.periods is None:
            return self._shifted(j, as_slice(at), less[0])
        design = self.rows.dense(estimate.model.design.size, at) - less
        common, own = np.split(design, [self.rows.common], axis=1)
        if groups is None:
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

    def _shifted(self, j: int, at: "Ints | slice", less: Floats) -> tuple[Floats, Floats]:
        """(u - c)'M(u - c) = u'Mu - 2 u'Mc + c'Mc, which needs no dense u."""
        pulled, parts = _variances(self.estimate, [j]).times(0, less), self._parts[:, at]
        design = SparseRows(
            Groups(np.zeros(parts.shape[1], np.int64)),
            np.ascontiguousarray(self.rows.index[:, at]),
            np.ascontiguousarray(self.rows.value[:, at]),
            self.rows.design.slots,
        )
        moved = np.array([less @ each - 2 * design.times(each[None]) for each in pulled.T])
        used = _own_degrees(self.estimate, [j])[0, less[self.rows.common :] != 0]
        least = np.minimum(parts[3], used.min(initial=np.inf))
        return _from_parts(self.estimate, parts[:3] + moved, least, self._blind[at])

    @cached_property
    def _present(self) -> tuple[Ints, Ints]:
        """The sites that have rows, and each row's place among them."""
        has = np.bincount(self.rows.site) > 0
        return np.flatnonzero(has), self.rows.sites.spread(has.cumsum() - 1)

    @cached_property
    def _parts(self) -> Floats:
        (present, place), rows = self._present, self.rows
        degrees = _own_degrees(self.estimate, present)
        return _variances(self.estimate, present).of_sparse(rows.design, place, rows.own, degrees)

    @cached_property
    def _blind(self) -> Bools:
        """The rows whose errors cannot be known."""
        (present, place), rows = self._present, self.rows
        found = _in_one_cluster(self.estimate, present)[place]
        if (marks := _unjudged(self.estimate, present)).any():
            found |= (marks[place, rows.index] & (rows.value != 0)).any(axis=0)
        return found
