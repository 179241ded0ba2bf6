"""One pass over the rows, for the mean of a prediction and its gradient at each setting."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.sources import Part, Source
from commoncurve.data.spread import Spread, here, merged
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import recode
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.inference.averages import Linearised, with_groups
from commoncurve.inference.linear import RowErrors
from commoncurve.inference.margins.gradients import Gradients
from commoncurve.inference.margins.measures import Mean, RowValues
from commoncurve.inference.margins.people import People
from commoncurve.inference.margins.posterior import Posteriors
from commoncurve.inference.margins.sampled import for_chunk
from commoncurve.inference.margins.settings import Setter, Setting
from commoncurve.inference.margins.subgroups import BY, Subgroups
from commoncurve.inference.prediction.new_rows import NewRows, predictor_of
from commoncurve.inference.units import Totals, Units
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.groups import members
from commoncurve.model.design import Model
from commoncurve.model.names import is_original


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

    def widen(self, label: str, values: Floats) -> None:
        if len(seen := np.r_[self.extremes[label], values]):
            self.extremes[label] = np.array([seen.min(), seen.max()])

    def merge(self, other: "Tally") -> None:
        self.weighted, self.used = self.weighted or other.weighted, self.used + other.used
        self.incomplete.update(other.incomplete)
        self.at_limit.update(other.at_limit)
        self.undetermined.update(other.undetermined)
        for label, ends in other.extremes.items():
            self.widen(label, ends)


class Averager:
    """Sums s * value and s * derivative * u over rows u with the sampling weights s.

    The values run through the measure's, then the settings, then the `groups`. A row that any
    setting leaves undetermined is left out of all, so that they compare like with like. If the rows
    are `sampled`, s and s * value are summed by unit too.
    """

    def __init__(
        self, estimate: Estimate, settings: list[Setting], measure: Mean, groups: int, sampled: bool
    ) -> None:
        model, measure.settings = estimate.model, len(settings) * groups
        self.estimate, self._settings, self.measure = estimate, settings, measure
        self.setter, self._names = Setter(model, list(settings[0])), Directory(estimate.names)
        self._limits = {
            site: measure.limits[cause]
            for site, cause, _ in estimate.accounts.dropped
            if cause in measure.limits
        }
        self._each, self.rows_by_site = (
            len(settings) * measure.count,
            np.zeros(len(estimate.names), int),
        )
        self.weights, self._values = np.zeros(groups), np.zeros(count := groups * self._each)
        self._causes = [
            Gradients(cause, count, idle)
            for cause, idle in zip(estimate.causes, measure.idle, strict=True)
        ]
        self._predictors = list(map(predictor_of, estimate.causes))
        self._posteriors = Posteriors(estimate)
        self.units = Units(count + groups) if sampled else None
        self._by_unit, self._unit_weights = Totals(count), Totals(groups)
        self.tally = Tally(False, {label: np.zeros(0) for label, *_ in model.bounded})

    def averages(self) -> Linearised:
        """All the values, with their gradients in every cause."""
        measure, weights, result = self.measure, np.repeat(self.weights, self._each), None
        means = self._values / weights
        for c, sums in reversed(list(enumerate(self._causes))):
            found = sums.of(means, weights)
            finished = measure.finished(c, found, weights[:: measure.count])
            if sums.estimate.groups is not None:
                levels = measure.in_levels(c, found, sums.levels / weights[:, None])
                finished = with_groups(sums.estimate, finished, levels)
            result = replace(finished, competing=result)
        assert result is not None
        if (units := self.units) is None:
            return result
        sizes = np.repeat(units.padded(self._unit_weights.sums), self._each, axis=1)
        moves = units.contrasts((units.padded(self._by_unit.sums) - sizes * means) / weights).T
        return replace(result, sampled=np.stack([moves, 0 * moves], 1), unit_degrees=units.degrees)

    def at_sites(self, chunk: Chunk, part: int) -> Chunk:
        """The rows at the fit's sites, with their places in it. The others are accounted for."""
        labels, codes = chunk.site.labels, chunk.site.codes
        places = self._names.places(labels)
        if self.estimate.model.same_at_sites:  # Every site has the same predictions.
            places = np.zeros_like(places)
        absent = np.flatnonzero(places[codes] < 0)
        for code, at in members(codes[absent]) if len(absent) else ():
            self._absent(labels[code], chunk.take(absent[at]), part)
        chunk = chunk.take(np.flatnonzero(places[codes] >= 0))
        return replace(chunk, site=Factor(places[chunk.site.codes], []))

    def _absent(self, site: str, chunk: Chunk, part: int) -> None:
        """Count rows at a site that has no coefficients in the fit."""
        if site in self._limits:
            for group, _, weights in self._counted(chunk, part):
                limits = np.resize(self._limits[site], self._each)
                values = np.broadcast_to(limits[:, None], (len(limits), len(weights)))
                self._add_values(group * self._each, RowValues(values, 0 * values[None]), weights)
            self.tally.at_limit[site] += len(chunk)
        elif site in self.estimate.accounts.used:
            self.tally.undetermined[site] += len(chunk)
        else:
            raise CommonCurveError(
                f"Margins are for the fit's own sites, and it has not seen {site!r}."
                + nearest(site, self.estimate.names)
            )

    def _determined(self, block: Chunk) -> Chunk:
        """The rows that have a prediction at every setting, for every cause."""
        lost = np.zeros(len(block), bool)
        for cause in self._causes:
            if len(at := np.flatnonzero(cause.doubtful[block.site.codes])):
                for setting in self._settings:
                    rows = cause.rows(self.setter.apply(block.take(at), setting))
                    lost[at] |= cause.undetermined(rows)
        for j, count in zip(*np.unique(block.site.codes[lost], return_counts=True), strict=True):
            self.tally.undetermined[self.estimate.names[j]] += int(count)
        return block.take(np.flatnonzero(~lost)) if lost.any() else block

    def _counted(self, chunk: Chunk, part: int) -> Iterator[tuple[int, Chunk, Floats]]:
        """Count the rows, and yield each subgroup's with their weights."""
        self.tally.used += len(chunk)
        by = chunk.factors.get(BY) if len(chunk) else None
        groups = ((g, chunk.take(at)) for g, at in members(by.codes)) if by else [(0, chunk)]
        for group, rows in groups if len(chunk) else ():
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights
            self.weights[group] += weights.sum()
            if self.units is not None:
                unit, sign = self._placed = self.units.places(rows, part)
                self._unit_weights.add(unit, (sign * weights)[:, None], slice(group, group + 1))
            yield group, rows, weights

    def _add_values(self, first: int, found: RowValues, weights: Floats) -> None:
        """Add the values from the `first` on, for the rows that were last counted."""
        self._values[columns := slice(first, first + len(found.values))] += found.total(weights)
        if self.units is not None:
            unit, sign = self._placed
            self._by_unit.add(unit, (found.by_row * (sign * weights)).T, columns)

    def add(self, block: Chunk, part: int) -> None:
        """Add sum(s m) and its gradient in the coefficients, for each setting's means m."""
        tally = self.tally
        for group, rows, weights in self._counted(self._determined(block), part):
            self.rows_by_site += np.bincount(rows.site.codes, minlength=len(self.rows_by_site))
            for place, setting in enumerate(self._settings, group * len(self._settings)):
                chunk = self.setter.apply(rows, setting)
                built = [RowErrors(cause.estimate, cause.rows(chunk)) for cause in self._causes]
                eta = np.array([of(b.rows) for of, b in zip(self._predictors, built, strict=True)])
                for at, share in self._posteriors.nodes(built, eta):
                    self._add_node(place, built, at, share * weights)
                for label in tally.extremes:
                    tally.widen(label, built[0].rows.chunk.numbers[label])

    def _add_node(self, place: int, built: list[RowErrors], eta: Floats, weights: Floats) -> None:
        """Add the rows of the setting at this `place`, at one node of the posterior."""
        found = self.measure.of_rows(place, built[0].rows.site, eta, weights)
        first = place * self.measure.count
        self._add_values(first, found, weights)
        for cause, design, each in zip(self._causes, built, found.slopes, strict=True):
            if found.spread is None:
                cause.add(first, design, weights * each)
            else:
                cause.add_spread(first, design, each, found.spread.T * weights)

    def merge(self, other: "Averager") -> None:
        """Add the sums of the rows that come next."""
        self.weights += other.weights
        self._values += other._values
        self.rows_by_site += other.rows_by_site
        self.tally.merge(other.tally)
        self.measure.merge(other.measure)
        for ours, theirs in zip(self._causes, other._causes, strict=True):
            ours.merge(theirs)
        if self.units is not None and other.units is not None:
            places = self.units.merge(other.units)
            self._by_unit.add(places, other.units.padded(other._by_unit.sums))
            self._unit_weights.add(places, other.units.padded(other._unit_weights.sums))


def average(
    estimate: Estimate,
    source: Source,
    blank: Callable[[], list[Averager]],
    people: People | None,
    by: Subgroups | None = None,
    spread: Spread = here,
) -> list[Averager]:
    """Give each imputation's `blank` averager its rows: all, or the first of the `people`'s."""
    first, model = blank()[0], by.within(estimate.model) if by else estimate.model
    reader = NewRows(
        structs.replace(estimate, model=model),
        source,
        (*first.setter.inputs, by.variable) if by else first.setter.inputs,
        weighted=True,
        clustered=first.units is not None,
        stacked=True,
    )
    work = partial(_of_parts, model, reader, blank, people)
    return merged(spread(work, reader.parts, reader.schema))


def _of_parts(
    model: Model,
    reader: NewRows,
    blank: Callable[[], list[Averager]],
    people: People | None,
    first: int,
    parts: list[Part],
) -> list[Averager]:
    """Each imputation's sums over parts numbered from `first`. This is one worker's task."""
    each = {averager.estimate.imputation: averager for averager in blank()}
    for k, part in enumerate(parts, first):
        for averager, chunks in _shared_out(reader.chunks(part), each, k):
            averager.tally.weighted = reader.weights is not None
            if people is not None:
                chunks = (c.take(np.flatnonzero(np.isin(c.rows, people.first[k]))) for c in chunks)
            coded = (
                replace(recode(model, Directory(c.site.labels), c), site=c.site) for c in chunks
            )
            for block in reader.blocks(part, (averager.at_sites(chunk, k) for chunk in coded)):
                averager.add(block, k)
    return list(each.values())


def _shared_out(
    chunks: Iterator[Chunk], each: dict[str, Averager], part: int
) -> Iterator[tuple[Averager, Iterator[Chunk]]]:
    """Each averager with its chunks. One alone gets them all together, as sparse columns need."""

    def counted(averager: Averager, chunk: Chunk) -> Chunk:
        for (_, cause), count in chunk.dropped.items():
            averager.tally.incomplete[cause] += count
        if averager.units is not None:
            averager.units.see(chunk, part)
        return chunk

    if "" in each:
        yield each[""], (counted(each[""], chunk) for chunk in chunks)
        return
    for chunk in chunks:
        if chunk.imputation not in ("", *each) and not is_original(chunk.imputation):
            raise CommonCurveError(
                f"The fit has no imputation {chunk.imputation}, only {listing(each)}."
            )
        yield from ((one, iter([counted(one, chunk)])) for one in for_chunk(each, chunk))
