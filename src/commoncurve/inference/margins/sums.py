"""One pass over the rows, for the mean of a prediction and its gradient at each setting."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.sources import Part, Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import recode
from commoncurve.errors import CommonCurveError, nearest
from commoncurve.inference.averages import Linearised, with_groups
from commoncurve.inference.margins.gradients import Gradients
from commoncurve.inference.margins.measures import Mean
from commoncurve.inference.margins.people import People
from commoncurve.inference.margins.settings import Setter, Setting
from commoncurve.inference.prediction.new_rows import NewRows
from commoncurve.linalg.arrays import Floats, Ints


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
        model, measure.settings = estimate.model, len(settings)
        self._estimate, self._settings, self._measure = estimate, settings, measure
        self._setter, self._names = Setter(model, list(settings[0])), Directory(estimate.names)
        self._reader = NewRows(estimate, source, self._setter.inputs, weighted=True)
        self._limits = {
            site: measure.limits[cause]
            for site, cause, _ in estimate.accounts.dropped
            if cause in measure.limits
        }
        count, self.rows_by_site = len(settings) * measure.count, np.zeros(len(estimate.names), int)
        self.weight, self._values = 0.0, np.zeros(count)
        self._causes = [
            Gradients(cause, count, idle)
            for cause, idle in zip(estimate.causes, measure.idle, strict=True)
        ]
        self.tally = Tally(
            self._reader.weights is not None, {label: np.zeros(0) for label, *_ in model.bounded}
        )

    def add(self, people: People | None) -> None:
        """Add every row or, if there are `people`, the first of each."""
        for k, part in enumerate(self._reader.parts):
            chunks = self._chunks(part, people.first[k] if people else None)
            for block in self._reader.blocks(part, chunks):
                if len(block := self._determined(block)):
                    self._add(block)

    def averages(self) -> Linearised:
        """Those for each setting in turn, with their gradients in every cause."""
        measure, weight, result = self._measure, self.weight, None
        for c, sums in reversed(list(enumerate(self._causes))):
            found = sums.of(self._values / weight, weight)
            finished = measure.finished(c, found, weight)
            if sums.estimate.groups is not None:
                levels = measure.in_levels(c, found, sums.levels / weight)
                finished = with_groups(sums.estimate, finished, levels)
            result = replace(finished, competing=result)
        assert result is not None
        return result

    def _chunks(self, part: Part, kept: Ints | None) -> Iterator[Chunk]:
        for chunk in self._reader.chunks(part):
            for (_, cause), count in chunk.dropped.items():
                self.tally.incomplete[cause] += count
            yield self._coded(
                chunk if kept is None else chunk.take(np.flatnonzero(np.isin(chunk.rows, kept)))
            )

    def _coded(self, chunk: Chunk) -> Chunk:
        """The rows at the fit's sites, in its coding. The others are accounted for."""
        model, labels, codes = self._estimate.model, chunk.site.labels, chunk.site.codes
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
            self.weight += weight
            self.tally.at_limit[site] += count
            self.tally.used += count
        elif site in self._estimate.accounts.used:
            self.tally.undetermined[site] += count
        else:
            raise CommonCurveError(
                f"Margins are for the fit's own sites, and it has not seen {site!r}."
                + nearest(site, self._estimate.names)
            )

    def _determined(self, block: Chunk) -> Chunk:
        """The rows that have a prediction at every setting, for every cause."""
        lost = np.zeros(len(block), bool)
        for cause in self._causes:
            if len(at := np.flatnonzero(cause.doubtful[block.site.codes])):
                for setting in self._settings:
                    rows = cause.rows(self._setter.apply(block.take(at), setting))
                    lost[at] |= cause.undetermined(rows)
        for j, count in zip(*np.unique(block.site.codes[lost], return_counts=True), strict=True):
            self.tally.undetermined[self._estimate.names[j]] += int(count)
        return block.take(np.flatnonzero(~lost)) if lost.any() else block

    def _add(self, block: Chunk) -> None:
        """Add sum(s m) and its gradient in the coefficients, for each setting's means m."""
        weights = np.ones(len(block)) if block.weights is None else block.weights
        tally, count = self.tally, self._measure.count
        self.weight += float(weights.sum())
        tally.used += len(block)
        self.rows_by_site += np.bincount(block.site.codes, minlength=len(self.rows_by_site))
        for place, setting in enumerate(self._settings):
            chunk = self._setter.apply(block, setting)
            built = [cause.rows(chunk) for cause in self._causes]
            eta = np.array([self._reader.linear_predictor(r, c) for c, r in enumerate(built)])
            values, slopes = self._measure.of_rows(place, built[0].site, eta, weights)
            self._values[place * count : (place + 1) * count] += values @ weights
            for cause, rows, each in zip(self._causes, built, slopes, strict=True):
                cause.add(place * count, rows, weights * each)
            for label, ends in tally.extremes.items():
                seen = np.r_[ends, built[0].chunk.numbers[label]]
                tally.extremes[label] = np.array([seen.min(), seen.max()])
