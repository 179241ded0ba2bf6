"""One pass over the rows, for the mean of a prediction and its gradient at each setting."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.sources import Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import Rows, build_rows, recode
from commoncurve.errors import CommonCurveError, nearest
from commoncurve.inference.averages import Linearised, with_groups
from commoncurve.inference.linear import RowErrors
from commoncurve.inference.margins.measures import Mean
from commoncurve.inference.margins.settings import Setter, Setting
from commoncurve.inference.prediction.new_rows import NewRows
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.formula.syntax import Variable


@dataclass
class Tally:
    """Rows: `used` in all, `incomplete` by cause, and `at_limit` or `undetermined` by site.

    `extremes` holds the least and greatest value that each variable with a range was given.
    """

    weighted: bool
    extremes: dict[str, Floats]
    used: int = 0
    incomplete: Counter[str] = field(default_factory=Counter)
    at_limit: Counter[str] = field(default_factory=Counter)
    undetermined: Counter[str] = field(default_factory=Counter)


class Averager:
    """Sums s * value and s * derivative * u over rows u with the sampling weights s.

    A row that any setting leaves undetermined is left out of all, so that they compare like with
    like.
    """

    def __init__(
        self, estimate: Estimate, source: Source, settings: list[Setting], measure: Mean
    ) -> None:
        model, design = estimate.model, estimate.model.design
        self._estimate, self._settings, self._measure = estimate, settings, measure
        self._setter, self._names = Setter(model, list(settings[0])), Directory(estimate.names)
        weights, inputs = model.options.weights, self._setter.inputs
        if weights is not None and source.find(weights) is not None:
            inputs = (*inputs, Variable(" weights", weights, (weights,)))
        else:
            weights = None
        self._reader = NewRows(estimate, source, inputs, weights)
        self._limits = {
            site: measure.limits[cause]
            for site, cause, _ in estimate.accounts.dropped
            if cause in measure.limits
        }
        null = estimate.sites.null
        self._null = np.ascontiguousarray(null[:, :, null.any(axis=(0, 1))].transpose(2, 0, 1))
        self._doubtful = np.asarray(null.any(axis=(1, 2))) & ~measure.idle
        self._doubtful |= estimate.groups is not None
        count, self._rows_by_site = len(settings) * measure.count, np.zeros(len(null), np.int64)
        self._weight, self._values = 0.0, np.zeros(count)
        self._common = np.zeros((count, 1, design.common))
        self._own = np.zeros((count, *estimate.sites.values.shape))
        self._levels = np.zeros((count, len(estimate.groups.null) if estimate.groups else 0))
        self.tally = Tally(weights is not None, {label: np.zeros(0) for label, *_ in model.bounded})

    def run(self) -> tuple[Linearised, list[str]]:
        """The averages, and the measure's notes."""
        for part in self._reader.parts:
            for block in self._reader.blocks(part, map(self._coded, self._reader.chunks(part))):
                if len(block := self._determined(block)):
                    self._add(block)
        total = self._weight or np.nan
        sums = (self._values, self._common[:, 0], self._own, 0 * self._own[:, :, :1].sum(axis=2))
        found = Linearised(*(s / total for s in sums))
        finished, notes = self._measure.finished(found, self._rows_by_site)
        if self._estimate.groups is not None:
            finished = with_groups(
                self._estimate, finished, self._measure.in_levels(found, self._levels / total)
            )
        return finished, notes

    def _coded(self, chunk: Chunk) -> Chunk:
        """The rows at the fit's sites, in its coding. The others are accounted for."""
        model, labels, codes = self._estimate.model, chunk.site.labels, chunk.site.codes
        for (_, cause), count in chunk.dropped.items():
            self.tally.incomplete[cause] += count
        places = self._names.places(labels)
        if model.same_at_sites:  # Every site has the same predictions.
            places = np.zeros_like(places)
        counts, weights = np.bincount(codes), np.bincount(codes, chunk.weights)
        for code in np.unique(codes[places[codes] < 0]):
            self._absent(labels[code], int(counts[code]), float(weights[code]))
        chunk = chunk.take(np.flatnonzero(places[codes] >= 0))
        site = Factor(places[chunk.site.codes], [])
        return replace(recode(model, Directory(labels), chunk), site=site)

    def _absent(self, site: str, count: int, weight: float) -> None:
        """Count rows, of total `weight`, at a site that has no coefficients in the fit."""
        if site in self._limits:
            self._values += weight * self._limits[site]
            self._weight += weight
            self.tally.at_limit[site] += count
            self.tally.used += count
        elif site in self._estimate.accounts.used:
            self.tally.undetermined[site] += count
        else:
            raise CommonCurveError(
                f"Margins are for the fit's own sites, and it has not seen {site!r}."
                + nearest(site, self._estimate.names)
            )

    def _rows(self, block: Chunk) -> Iterator[Rows]:
        model, setup = self._estimate.model, self._estimate.setup
        for setting in self._settings:
            yield build_rows(model, setup, self._setter.apply(block, setting), block.site.codes)

    def _determined(self, block: Chunk) -> Chunk:
        if not len(at := np.flatnonzero(self._doubtful[block.site.codes])):
            return block
        lost = np.zeros(len(block), bool)
        for rows in self._rows(block.take(at)):
            lost[at] |= self._moves_along_null(rows)
        for j, count in zip(*np.unique(block.site.codes[lost], return_counts=True), strict=True):
            self.tally.undetermined[self._estimate.names[j]] += int(count)
        return block.take(np.flatnonzero(~lost))

    def _moves_along_null(self, rows: Rows) -> Bools:
        """`coefficients.undetermined`, for sparse rows of many sites."""
        if self._estimate.groups is not None:
            each = RowErrors(self._estimate, rows)
            for term, new in zip(self._estimate.model.groups, each.new, strict=True):
                if term.random and new.any():
                    raise CommonCurveError(
                        f"Margins are for the fit's own groups, and {new.sum():,} row(s) have a "
                        f"new level of {term.label!r}."
                    )
            return each.lost
        own = rows.design.part(slice(rows.own, None), rows.common)
        moves, sizes = np.zeros(len(rows.site), bool), replace(own, value=np.abs(own.value))
        for direction in self._null:
            moves |= np.abs(own.times(direction)) > 1e-6 * sizes.times(np.abs(direction))
        return moves

    def _add(self, block: Chunk) -> None:
        """Add sum(a m) and its gradient in the coefficients, for each setting's means m."""
        weights = np.ones(len(block)) if block.weights is None else block.weights
        together, tally = np.zeros(len(block), np.int64), self.tally
        self._weight += float(weights.sum())
        tally.used += len(block)
        self._rows_by_site += np.bincount(block.site.codes, minlength=len(self._rows_by_site))
        for place, rows in enumerate(self._rows(block)):
            found = self._measure.of_rows(rows.site, self._reader.linear_predictor(rows))
            common = rows.design.part(slice(rows.own)).by(together)
            own = rows.design.part(slice(rows.own, None), rows.common)
            levels = RowErrors(self._estimate, rows).levels if self._levels.size else None
            for g, (values, slopes) in enumerate(zip(*found, strict=True), place * len(found[0])):
                self._values[g] += weights @ values
                slopes = weights * slopes
                common.add_to(self._common[g], slopes)
                own.add_to(self._own[g], slopes)
                if levels is not None:
                    self._levels[g] += slopes @ levels.matrix
            for label, ends in tally.extremes.items():
                seen = np.r_[ends, rows.chunk.numbers[label]]
                tally.extremes[label] = np.array([seen.min(), seen.max()])
