"""Sums over the rows at risk at each event, and over the events for which each row is at risk.

Both are products with one matrix R (events, rows), which is never formed. Its entry is 1 where
the row is at risk. Among d tied events, Efron's (1977) rule leaves each of their own rows at risk
for the share 1 - l / d at the l-th, counted from 0. Each product is a running sum along time.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commoncurve.arrays import Bools, Floats, Ints
from commoncurve.linalg.jit import compiled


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

    def at_risk(self, weights: Floats) -> Floats:
        """R @ weights, (E,)."""
        return self.sums(*self._constant, weights, 1, np.ones(len(self.events)))[:, 0]

    def sums(self, index: Ints, value: Floats, weights: Floats, size: int, scale: Floats) -> Floats:
        """diag(scale) R diag(weights) U, (E, size), for U in the form of `sparse_rows`."""
        out = np.zeros((len(self.events), size))
        _scatter_events(out, self.events, index, value, weights)
        _average_ties(out, self.ties)
        _scatter_others(out, self.rows, self.strata, *self._spans, index, value, weights)
        _sum_backwards(out, self.strata, scale)
        return out

    def exposed(self, scale: Floats, values: Floats | None = None) -> Floats:
        """R' diag(scale) values, (n, c) for values (E, c). With none, it is R' scale, (n,)."""
        if values is None:
            return self.exposed(scale, np.ones((len(scale), 1)))[:, 0]
        running, out = np.empty(values.shape), np.zeros((len(self.own), values.shape[1]))
        _sum_forwards(running, self.strata, scale, np.ascontiguousarray(values))
        _gather_others(out, self.rows, self.strata, *self._spans, running)
        _average_ties(running, self.ties)
        _gather_events(out, self.events, running)
        return out

    def tied_means(self, values: Floats) -> Floats:
        """Give each event the mean of `values` (E, ...) over those that it is tied with."""
        if len(self.ties) > len(self.events):
            return values
        means = np.array(values, float, order="C")
        _average_ties(means if means.ndim > 1 else means[:, None], self.ties)
        return means

    @cached_property
    def _constant(self) -> tuple[Ints, Floats]:
        return np.zeros((1, len(self.own)), np.int32), np.ones((1, len(self.own)))

    @property
    def _spans(self) -> tuple[Ints, Ints, Ints]:
        return self.first, self.last, self.own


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


@compiled()
def _scatter_events(out: Floats, events: Ints, index: Ints, value: Floats, weights: Floats) -> None:
    for e, i in enumerate(events):
        for a in range(len(index)):
            out[e, index[a, i]] += weights[i] * value[a, i]


@compiled()
def _scatter_others(
    out: Floats,
    rows: Ints,
    strata: Ints,
    first: Ints,
    last: Ints,
    own: Ints,
    index: Ints,
    value: Floats,
    weights: Floats,
) -> None:
    """Add a censored row at its last event, and take any row away at the one before its entry."""
    for j in range(len(rows) - 1):
        for i in range(rows[j], rows[j + 1]):
            if first[i] < last[i] and own[i] < 0:
                for a in range(len(index)):
                    out[last[i] - 1, index[a, i]] += weights[i] * value[a, i]
            if strata[j] < first[i] < last[i]:
                for a in range(len(index)):
                    out[first[i] - 1, index[a, i]] -= weights[i] * value[a, i]


@compiled()
def _gather_events(out: Floats, events: Ints, running: Floats) -> None:
    for e, i in enumerate(events):
        for k in range(out.shape[1]):
            out[i, k] += running[e, k]


@compiled()
def _gather_others(
    out: Floats, rows: Ints, strata: Ints, first: Ints, last: Ints, own: Ints, running: Floats
) -> None:
    """The transpose of `_scatter_others`."""
    for j in range(len(rows) - 1):
        for i in range(rows[j], rows[j + 1]):
            if first[i] < last[i] and own[i] < 0:
                for k in range(out.shape[1]):
                    out[i, k] += running[last[i] - 1, k]
            if strata[j] < first[i] < last[i]:
                for k in range(out.shape[1]):
                    out[i, k] -= running[first[i] - 1, k]


@compiled()
def _average_ties(values: Floats, ties: Ints) -> None:
    for t in range(len(ties) - 1):
        head, count = ties[t], ties[t + 1] - ties[t]
        for e in range(head + 1, head + count):
            for k in range(values.shape[1]):
                values[head, k] += values[e, k]
        for e in range(head + count - 1, head - 1 if count > 1 else head, -1):
            for k in range(values.shape[1]):
                values[e, k] = values[head, k] / count


@compiled()
def _sum_backwards(values: Floats, strata: Ints, scale: Floats) -> None:
    for j in range(len(strata) - 1):
        total = np.zeros(values.shape[1])
        for e in range(strata[j + 1] - 1, strata[j] - 1, -1):
            for k in range(len(total)):
                total[k] += values[e, k]
                values[e, k] = scale[e] * total[k]


@compiled()
def _sum_forwards(out: Floats, strata: Ints, scale: Floats, values: Floats) -> None:
    for j in range(len(strata) - 1):
        total = np.zeros(values.shape[1])
        for e in range(strata[j], strata[j + 1]):
            for k in range(len(total)):
                total[k] += scale[e] * values[e, k]
                out[e, k] = total[k]
