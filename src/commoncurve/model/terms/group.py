"""Coefficients for each level of a factor with many, which no site's sums could hold densely."""

from functools import cached_property
from math import prod

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.terms.base import Term, Values
from commoncurve.model.terms.linear import LinearTerm
from commoncurve.model.terms.site_curve import SiteCurveTerm


class GroupTerm(Term, frozen=True, kw_only=True):
    """Each level has a coefficient for each column of the `terms`. They are `random`, or fixed.

    A level is a cell of the `factors`, which have this `shape` in levels, and of the site if
    `by_site`. Cells are numbered with the last factor fastest, and `cells` lists those that have
    rows. A fixed factor's baseline is no level. The term has no columns in the design: see
    `model.levels`.

    Once it is fitted it has `effects` (levels, columns), which enter each row's offset. So do its
    `shifts` (levels,), which average the mean over the effects' posterior.
    """

    factors: tuple[str, ...]
    shape: tuple[int, ...]
    by_site: bool = False
    terms: list[LinearTerm | SiteCurveTerm]
    cells: Ints
    effects: Floats | None = None
    shifts: Floats | None = None

    @property
    def width(self) -> int:
        return 0

    @property
    def columns(self) -> int:
        """How many coefficients each level has."""
        return sum(term.width for term in self.terms)

    @cached_property
    def _complete(self) -> bool:
        return not self.by_site and len(self.cells) == prod(self.shape)

    def cell(self, values: Values, site: Ints) -> Ints:
        """Each row's number, which is negative if a factor has a level that is new."""
        found = site.astype(np.int64) * self.by_site
        for factor, size in zip(self.factors, self.shape, strict=True):
            code = values.codes[factor]
            found = np.where((code < 0) | (found < 0), -1, found * size + code)
        return found

    def at_baseline(self, cell: Ints) -> Bools:
        """Whether each cell lies at a fixed factor's baseline, and so has no coefficient."""
        return np.asarray((cell >= 0) & (cell % self.shape[-1] == 0) & (not self.random))

    def level(self, values: Values, site: Ints) -> Ints:
        """Each row's place among the `cells`, or -1."""
        cell = self.cell(values, site)
        if self._complete:
            return cell
        place = np.minimum(np.searchsorted(self.cells, cell), len(self.cells) - 1)
        return np.where(self.cells[place] == cell, place, -1)

    def values(self, values: Values, rows: int) -> Floats:
        """What multiplies its level's coefficients in each row, (rows, columns)."""
        found, start = np.zeros((rows, self.columns)), 0
        for term in self.terms:
            index, value = np.empty((term.slots, rows), np.int32), np.empty((term.slots, rows))
            term.fill(values, start, index, value)
            np.put_along_axis(found, index.T, value.T, axis=1)
            start += term.width
        return found

    def offset(self, values: Values, site: Ints) -> Floats:
        """What the fitted term adds to each row's predictor. A new level adds nothing."""
        assert self.effects is not None and self.shifts is not None
        level = self.level(values, site)
        added = np.vecdot(self.values(values, len(site)), self.effects[level]) + self.shifts[level]
        return np.asarray(added * (level >= 0))

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        pass
