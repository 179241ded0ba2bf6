"""The sums that the sandwich needs in a Cox model, where a row is compared with its risk sets.

In the terms of `hazards`, with c_e = u_e - m, a row's score residual (Lin and Wei, 1989) is

    s event (u - c at its event) - mu v,   v = u - the mean of c_e over the row's expected events.

So v plays the part that u has in other families: it gives the row's leverage and its influence.

Residuals are also too small for having been compared with a mean that holds their own row. Among n
at risk that loses 1 / n of their variance, and half of it in a matched pair. The model supplies
that part, in place of any leverage on the site's level.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.linalg.arrow import each_times
from commoncurve.protocol.clustered import group_sums
from commoncurve.sites.hazards import Hazards
from commoncurve.sites.scores import Influence, RowScores, Variances


@dataclass(frozen=True)
class RiskScores(RowScores):
    """`information` is each row's at the fit. With `corrected`, the lost part is supplied."""

    hazards: Hazards
    information: Floats
    corrected: bool

    @cached_property
    def _lines(self) -> Floats:
        """Each row's v, (n, P). It is m for a row that was never at risk at an event."""
        hazards, rows = self.hazards, self.rows
        exposed = hazards.expected > 0
        scale = np.divide(hazards.relative, hazards.expected, out=0.0 * exposed, where=exposed)
        lines = hazards.sets.exposed(hazards.steps, hazards.means)
        lines *= -scale[:, None]
        for centre, (_, at, _) in zip(hazards.centres, hazards.spans, strict=True):
            lines[at] += centre
        starts = np.arange(len(lines)) * hazards.size
        for index, value in zip(*rows.entries, strict=True):
            lines.ravel()[starts + index] += value * exposed
        return lines

    def _residuals(self, score: Floats, first: int = 0) -> Floats:
        """Each row's score residual in the columns from `first` on, given s event - mu."""
        hazards, rows, events = self.hazards, self.rows, self.hazards.sets.events
        observed = np.zeros(len(score))
        observed[events] = rows.weighted(np.ones(len(score)))[events]
        residuals = self._lines[:, first:] * (score - observed)[:, None]
        gaps = hazards.sets.tied_means(hazards.means[:, first:])
        for centre, (_, _, at) in zip(hazards.centres, hazards.spans, strict=True):
            gaps[at] -= centre[first:]
        gaps *= observed[events, None]
        residuals[events] -= gaps
        slots = slice(rows.own if first else 0, None)
        for index, value in zip(rows.index[slots], rows.value[slots], strict=True):
            residuals[events, index[events] - first] += (observed * value)[events]
        return residuals

    def times(self, coefficients: Floats) -> Floats:
        spans = self.hazards.spans
        return np.concatenate([self._lines[at] @ coefficients[j] for j, at, _ in spans])

    def forms(self, matrices: Floats) -> Floats:
        return self._forms(self.layout.leading(matrices[self.hazards.sites], self.layout.size), 0)

    def own_forms(self, matrices: Floats) -> Floats:
        return self._forms(matrices[self.hazards.sites], self.rows.common)

    def _forms(self, matrices: Floats, first: int) -> Floats:
        lines, pairs = self._lines[:, first:], zip(matrices, self.hazards.spans, strict=True)
        forms = np.concatenate(
            [np.vecdot(lines[at] @ each, lines[at]) for each, (_, at, _) in pairs]
        )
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
            parts = [residuals[at].T @ residuals[at] for _, at, _ in self.hazards.spans]
            out[self.hazards.sites] += np.tril(parts).reshape(-1, *out.shape[1:])

    def add_cells(self, scores: Floats, totals: Floats, cell: Ints, found: Variances) -> None:
        robust = np.sqrt(1 - found.moderation)
        scores += group_sums(cell, self._residuals(found.score), len(scores), robust)
        totals += group_sums(cell, self._lines, len(totals), found.information)

    def add_influence(self, sums: Influence, group: Ints, found: Variances) -> None:
        site, columns = self.rows.site, slice(sums.place, sums.place + sums.maps.shape[2])
        squares = each_times(sums.maps, site, self._lines[:, sums.first :]) ** 2
        squares *= found.modelled[:, None]
        noisy = found.noisiness[:, None] * squares
        sums.numerators[:, columns] += group_sums(group, squares, len(sums.numerators))
        sums.denominators[:, columns] += group_sums(site, noisy * squares, len(sums.cubes))
        sums.cubes[:, columns] += group_sums(site, noisy**2 * squares, len(sums.cubes))
