"""The sums that the sandwich needs in a Cox model, where a row is compared with its risk sets.

In the terms of `hazards`, with c_e = u_e - m, a row's score residual (Lin and Wei, 1989) is

    s event (u - c at its event) - mu v,   v = u - the mean of c_e over the row's expected events.

So v plays the part that u has in other families: it gives the row's leverage and its influence.

Residuals are also too small for having been compared with a mean that holds their own row. Among n
at risk that loses 1 / n of their variance, and half of it in a matched pair. The model supplies
that part, in place of any leverage on the site's level.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from commoncurve.engine.sites.scores import RowScores, Variances
from commoncurve.families.cox.hazards import Hazards
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import Groups, group_sums
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.row_kernels import U
from commoncurve.linalg.site_products import add_lower, quadratic_forms
from commoncurve.linalg.sparse_rows import Influence, Maps, Slots, SparseRows


@dataclass(frozen=True)
class RiskScores(RowScores):
    """With `corrected`, the lost part is supplied."""

    hazards: Hazards
    corrected: bool

    @cached_property
    def _lines(self) -> Floats:
        """Each row's v, (n, P). It is m for a row that was never at risk at an event."""
        hazards, rows = self.hazards, self.rows
        exposed = hazards.expected > 0
        scale = np.divide(hazards.relative, hazards.expected, out=0.0 * exposed, where=exposed)
        lines = hazards.sets.exposed(hazards.steps, hazards.means)
        _finish_lines(lines, scale, hazards.centres, hazards.run, rows.index, rows.value)
        return lines

    def _residuals(self, score: Floats, first: int = 0) -> Floats:
        """Each row's score residual in the columns from `first` on, given s event - mu."""
        hazards, rows, events = self.hazards, self.rows, self.hazards.sets.events
        observed = np.zeros(len(score))
        observed[events] = rows.weighted(np.ones(len(score)))[events]
        residuals = self._lines * (score - observed)[:, None]
        means, centres = hazards.sets.tied_means(hazards.means), hazards.centres
        _add_events(
            residuals, events, observed, means, centres, hazards.run, rows.index, rows.value
        )
        return residuals[:, first:]

    def times(self, coefficients: Floats) -> Floats:
        spans = self.hazards.spans
        return np.concatenate([self._lines[at] @ coefficients[j] for j, at, _ in spans])

    def forms(self, matrices: Floats) -> Floats:
        size = self.hazards.size  # No column is banded, so the packed rows are whole.
        return self._forms(matrices[self.hazards.sites].reshape(-1, size, size), 0)

    def own_forms(self, matrices: Floats) -> Floats:
        return self._forms(matrices[self.hazards.sites], self.rows.common)

    def _forms(self, matrices: Floats, first: int) -> Floats:
        forms = quadratic_forms(self._lines[:, first:], self.hazards.sets.rows, matrices)
        return forms - self._level_forms

    @cached_property
    def _level_forms(self) -> Floats:
        """The part of a form that is the site's level, which is one over its information."""
        return 1 / np.bincount(self.hazards.run, self.information)[self.hazards.run]

    @cached_property
    def _lost(self) -> Floats:
        """The mean of 1 / n over each row's expected events."""
        hazards, sets = self.hazards, self.hazards.sets
        sums = hazards.relative * sets.exposed(hazards.steps / sets.at_risk(np.ones(len(sets.own))))
        return np.divide(sums, hazards.expected, out=0 * sums, where=hazards.expected > 0)

    def add_modelled(self, out: Floats, variances: Floats, first: int = 0) -> None:
        information = self.hazards.information
        factors = np.divide(variances, information, out=0 * variances, where=information > 0)
        self.hazards.add_spread(out, factors, first)

    def add_meat(self, out: Floats, found: Variances) -> None:
        self._add_moderated(out, found, found.moderation, 0)

    def add_own_meat(self, out: Floats, found: Variances) -> None:
        if out.shape[1] > 1:
            self._add_moderated(out, found, found.own_moderation, self.rows.common)
        else:  # The level of a site, for which v is 1 in every row.
            super().add_own_meat(out, found)

    def _add_moderated(self, out: Floats, found: Variances, shares: Floats, first: int) -> None:
        if self.corrected:
            self.add_modelled(out, (shares + (1 - shares) * self._lost) * found.modelled, first)
        if (shares < 1).any():
            residuals = self._residuals(found.score, first)
            residuals *= np.sqrt((1 - shares) * found.inflation)[:, None]
            sites, bounds = self.hazards.sites, self.hazards.sets.rows
            add_lower(out.reshape(len(out), -1), sites, bounds, residuals, residuals)

    def add_cells(self, scores: Floats, totals: Floats, cell: Ints, found: Variances) -> None:
        robust = np.sqrt(1 - found.moderation)
        scores += group_sums(cell, self._residuals(found.score), len(scores), robust)
        totals += group_sums(cell, self._lines, len(totals), found.information)

    def add_influence(self, sums: Influence, group: Ints, found: Variances) -> None:
        """Each row's influences stand in for its columns, with a map that leaves them alone."""
        lines, maps = self._lines[:, sums.first :], sums.maps.whole
        value = np.hstack([maps[j].T @ lines[at].T for j, at, _ in self.hazards.spans])
        count, plain = len(value), Maps(len(maps), len(value), len(value))
        plain.whole[:] = np.eye(count)
        index = np.repeat(np.arange(count, dtype=np.int32)[:, None], len(lines), axis=1)
        design = SparseRows(
            Groups(group), index, np.ascontiguousarray(value), Slots(0, (True,) * count)
        )
        sums = replace(sums, maps=plain, first=0)
        design.add_influence(sums, self.rows.site, found.modelled, found.noisiness)


@kernel
def _finish_lines(
    lines: Floats, scale: Floats, centres: Floats, run: Ints, index: Ints, value: Floats
) -> None:
    """Replace each row's sum of the means by u + m - `scale` times that, or by m if that is 0."""
    for i in range(U(len(lines))):
        for k in range(U(lines.shape[1])):
            lines[i, k] = centres[U(run[i]), k] - scale[i] * lines[i, k]
        for a in range(U(len(index) if scale[i] else 0)):
            lines[i, U(index[a, i])] += value[a, i]


@kernel
def _add_events(
    out: Floats,
    events: Ints,
    weights: Floats,
    means: Floats,
    centres: Floats,
    run: Ints,
    index: Ints,
    value: Floats,
) -> None:
    """Add s (u - c_e) to the row of each event."""
    for e in range(U(len(events))):
        i = U(events[e])
        for k in range(U(out.shape[1])):
            out[i, k] += weights[i] * (centres[U(run[i]), k] - means[e, k])
        for a in range(U(len(index))):
            out[i, U(index[a, i])] += weights[i] * value[a, i]
