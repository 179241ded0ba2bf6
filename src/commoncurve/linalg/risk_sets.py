"""Sums over the rows at risk at each event, and over the events for which each row is at risk.

Both are products with one matrix R (events, rows), which is never formed. Its entry is 1 where
the row is at risk. Among d tied events, Efron's (1977) rule leaves each of their own rows at risk
for the share 1 - l / d at the l-th, counted from 0. Each product is a running sum along time.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.jit import compiled, kernel
from commoncurve.linalg.row_kernels import U


@dataclass(frozen=True)
class RiskSets:
    """For n rows that lie in runs, one for each stratum, with E events in all.

    `events` (E,) has their rows, in order of stratum and time. `rows` and `strata` give where each
    stratum begins among the rows and the events, and `ties` where each run of tied events does.
    Row i is at risk for the events from `first[i]` up to `last[i]`, and is itself event `own[i]`,
    or -1.
    """

    events: Ints
    rows: Ints
    strata: Ints
    ties: Ints
    first: Ints
    last: Ints
    own: Ints

    @cached_property
    def stratum(self) -> Ints:
        """That of each event."""
        return np.repeat(np.arange(len(self.strata) - 1), np.diff(self.strata))

    @cached_property
    def tied(self) -> Ints:
        """The number of events at each one's time."""
        return np.repeat(counts := np.diff(self.ties), counts)

    @cached_property
    def outlasted(self) -> Ints:
        """Like `last`, but without the events that a row's own is tied with."""
        found = self.last.copy()
        found[self.events] = np.repeat(self.ties[:-1], np.diff(self.ties))
        return found

    def at_risk(self, weights: Floats) -> Floats:
        """R @ weights, (E,)."""
        return self.sums(*self._constant, weights, 1, self._ones)[:, 0]

    def sums(self, index: Ints, value: Floats, weights: Floats, size: int, scale: Floats) -> Floats:
        """diag(scale) R diag(weights) U, (E, size), for U in the form of `sparse_rows`."""
        out = np.zeros((len(self.events), size))
        _scatter(out, *self._at_events, index, value, weights)
        _average_ties(out, self._runs)
        for moves in self._at_ends:
            _scatter(out, *moves, index, value, weights)
        _sum_backwards(out, np.empty(size), self.strata, scale)
        return out

    def exposed(self, scale: Floats, values: Floats | None = None) -> Floats:
        """R' diag(scale) values, (n, c) for values (E, c). With none, it is R' scale, (n,)."""
        if values is None:
            return self.exposed(scale, self._ones[:, None])[:, 0]
        running, out = np.empty(values.shape), np.zeros((len(self.own), values.shape[1]))
        total = np.empty(values.shape[1])
        _sum_forwards(running, total, self.strata, scale, np.ascontiguousarray(values))
        for moves in self._at_ends:
            _gather(out, *moves, running)
        _average_ties(running, self._runs)
        _gather(out, *self._at_events, running)
        return out

    def tied_means(self, values: Floats) -> Floats:
        """Give each event the mean of `values` (E, ...) over those that it is tied with."""
        if len(self.ties) > len(self.events):
            return values
        means = np.array(values, float, order="C")
        _average_ties(means if means.ndim > 1 else means[:, None], self._runs)
        return means

    @cached_property
    def _ones(self) -> Floats:
        return np.ones(len(self.events))

    @cached_property
    def _constant(self) -> tuple[Ints, Floats]:
        return np.zeros((1, len(self.own)), np.int32), np.ones((1, len(self.own)))

    @cached_property
    def _runs(self) -> Ints:
        """The first event and the number in each run of two or more, as columns."""
        runs = np.column_stack([self.ties[:-1], np.diff(self.ties)])
        return runs[runs[:, 1] > 1]

    @cached_property
    def _at_events(self) -> tuple[Ints, Ints, float]:
        return self.events, np.arange(len(self.events)), 1.0

    @cached_property
    def _at_ends(self) -> list[tuple[Ints, Ints, float]]:
        """A censored row adds at its last event, and a late one leaves at the last before entry."""
        exposed, earliest = self.first < self.last, self.strata[:-1].repeat(np.diff(self.rows))
        censored, late = (
            np.flatnonzero(exposed & m) for m in (self.own < 0, earliest < self.first)
        )
        return [(censored, self.last[censored] - 1, 1.0), (late, self.first[late] - 1, -1.0)]


@dataclass(frozen=True)
class Lingering(RiskSets):
    """Ties follow Breslow's rule, and the `staying` rows are in the risk sets after their time.

    Row i then counts for event e by `fading[e] / faded[i]`.
    """

    staying: Ints
    fading: Floats
    faded: Floats

    @classmethod
    def of(cls, sets: RiskSets, staying: Bools, curve: Floats) -> "Lingering":
        """`curve` has the value of both at each row's time."""
        rows = np.flatnonzero(staying & (sets.last < sets.strata[1:].repeat(np.diff(sets.rows))))
        plain = {field.name: getattr(sets, field.name) for field in fields(RiskSets)}
        return cls(**plain, staying=rows, fading=curve[sets.events], faded=curve)

    @cached_property
    def outlasted(self) -> Ints:
        found = super().outlasted
        found[self.staying] = self.strata[1:].repeat(np.diff(self.rows))[self.staying]
        return found

    def sums(self, index: Ints, value: Floats, weights: Floats, size: int, scale: Floats) -> Floats:
        joining, later = np.zeros((2, len(self.events), size))
        places = self.last[self.staying]
        _scatter(joining, self.staying, places, 1.0, index, value, weights / self.faded)
        _sum_forwards(later, np.empty(size), self.strata, self._ones, joining)
        later *= (scale * self.fading)[:, None]
        return later + super().sums(index, value, weights, size, scale)

    def exposed(self, scale: Floats, values: Floats | None = None) -> Floats:
        found = super().exposed(scale, values)
        if values is not None:
            rest = np.ascontiguousarray(values * (scale * self.fading)[:, None])
            _sum_backwards(rest, np.empty(values.shape[1]), self.strata, self._ones)
            found[self.staying] += rest[self.last[self.staying]] / self.faded[self.staying, None]
        return found

    @cached_property
    def _runs(self) -> Ints:
        return np.zeros((0, 2), np.int64)

    @cached_property
    def _at_events(self) -> tuple[Ints, Ints, float]:
        return self.events, self.last[self.events] - 1, 1.0


def risk_sets(
    stratum: Ints, start: Floats | None, stop: Floats, event: Bools, rounding: float
) -> RiskSets:
    """A row is at risk at t if `start` < t <= `stop`. A stratum's rows must lie together.

    Times within the share `rounding` of one another count as equal.
    """
    begins = np.diff(stratum, prepend=-1) != 0
    run, events = np.cumsum(begins) - 1, np.flatnonzero(event)
    same = np.diff(run[events]) == 0
    if (same & (np.diff(stop[events]) < 0)).any():
        events = events[np.lexsort((stop[events], run[events]))]
    times, rows = stop[events], np.append(np.flatnonzero(begins), len(run))
    strata = np.searchsorted(run[events], np.arange(len(rows)))
    new = np.ones(len(events) + 1, bool)
    new[1:-1] = ~same | (np.diff(times) > rounding * np.abs(times[:-1]))
    times = times[new[:-1]][np.cumsum(new[:-1]) - 1]
    times -= rounding * np.abs(times)
    own = np.full(len(run), -1)
    own[events] = np.arange(len(events))
    first = strata[run] if start is None else _count_up_to(start, rows, times, strata)
    last = _count_up_to(stop, rows, times, strata)
    return RiskSets(events, rows, strata, np.flatnonzero(new), first, last, own)


@compiled()
def _count_up_to(values: Floats, rows: Ints, times: Floats, strata: Ints) -> Ints:
    """The first of its stratum's events that comes after each value. Sorted values are quick."""
    out = np.empty(len(values), np.int64)
    for j in range(len(rows) - 1):
        low, high = strata[j], strata[j + 1]
        at = low
        for i in range(rows[j], rows[j + 1]):
            at += at < high and times[at] <= values[i]
            if (at < high and times[at] <= values[i]) or (at > low and times[at - 1] > values[i]):
                left, at = low, high
                while left < at:
                    middle = (left + at) // 2
                    left, at = (middle + 1, at) if times[middle] <= values[i] else (left, middle)
            out[i] = at
    return out


@kernel
def _scatter(
    out: Floats, rows: Ints, places: Ints, sign: float, index: Ints, value: Floats, weights: Floats
) -> None:
    """Add some of the weighted `rows` to their `places`."""
    for r in range(U(len(rows))):
        i = U(rows[r])
        for a in range(U(len(index))):
            out[U(places[r]), U(index[a, i])] += sign * weights[i] * value[a, i]


@kernel
def _gather(out: Floats, rows: Ints, places: Ints, sign: float, running: Floats) -> None:
    """The transpose of `_scatter`."""
    for r in range(U(len(rows))):
        for k in range(U(out.shape[1])):
            out[U(rows[r]), k] += sign * running[U(places[r]), k]


@kernel
def _average_ties(values: Floats, tied: Ints) -> None:
    for t in range(len(tied)):
        head, count = tied[t, 0], tied[t, 1]
        for e in range(head + 1, head + count):
            for k in range(U(values.shape[1])):
                values[U(head), k] += values[U(e), k]
        for e in range(head + count - 1, head - 1, -1):
            for k in range(U(values.shape[1])):
                values[U(e), k] = values[U(head), k] / count


@kernel
def _sum_backwards(values: Floats, total: Floats, strata: Ints, scale: Floats) -> None:
    """`total` is room for a row."""
    for j in range(len(strata) - 1):
        for k in range(U(len(total))):
            total[k] = 0.0
        for e in range(strata[j + 1] - 1, strata[j] - 1, -1):
            factor = scale[U(e)]
            for k in range(U(len(total))):
                total[k] += values[U(e), k]
                values[U(e), k] = factor * total[k]


@kernel
def _sum_forwards(out: Floats, total: Floats, strata: Ints, scale: Floats, values: Floats) -> None:
    for j in range(len(strata) - 1):
        for k in range(U(len(total))):
            total[k] = 0.0
        for e in range(U(strata[j]), U(strata[j + 1])):
            factor = scale[e]
            for k in range(U(len(total))):
                total[k] += factor * values[e, k]
                out[e, k] = total[k]
