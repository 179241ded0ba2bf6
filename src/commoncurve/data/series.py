"""Each site's exposures along time, from which a row takes its history and its period.

A site's rows may lie in any order and in any files. So the times and the lagged variables of all
rows are gathered first, those of rows that the fit leaves out among them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.history import History
from commoncurve.model.names import MAX_PERIODS

# The label of a row's time among the numbers. No variable's begins with a space.
TIME = " time"
MAX_SPAN = 10**12


@dataclass(frozen=True)
class Series:
    """A row's key is its site's number times `span`, plus the steps since the `first` time.

    The `keys` are in order, and each variable with `lags` has its `values` beside them.
    """

    sites: Mapping[str, int]
    first: float
    span: int
    keys: Ints
    values: Mapping[str, Floats]
    lags: Mapping[str, int]

    def periods(self, time: Floats) -> Factor:
        """Equal stretches of about 4 sqrt(span) steps, within limits. A label is a place.

        Correlation across their edges is lost, so they are long.
        """
        count = min(max(round(self.span**0.5 / 4), MAX_PERIODS // 2), MAX_PERIODS)
        place = (np.nan_to_num(time - self.first) * count // self.span).astype(np.int32)
        used, codes = np.unique(place, return_inverse=True)
        return Factor(codes.astype(np.int32), list(map(str, used.tolist())))

    def histories(self, site: Factor, time: Floats) -> dict[str, History]:
        """Those of each variable with lags. Where a row's has a gap, its `latest` is -1."""
        if not self.lags:
            return {}
        numbers = np.array([*(self.sites.get(name, -1) for name in site.labels), -1])[site.codes]
        steps = np.nan_to_num(time - self.first, nan=-1).astype(np.int64)
        place = np.searchsorted(self.keys, numbers * self.span + steps)
        place[(steps < 0) | (numbers < 0)] = len(self.keys)
        return {
            label: History(self.values[label], np.where(self._whole[label][place], place, -1), lag)
            for label, lag in self.lags.items()
        }

    @cached_property
    def _whole(self) -> dict[str, Bools]:
        """Whether each key has a value at every lag. One more entry stands for no key."""
        found, place = {}, np.arange(len(self.keys))
        begins = (np.diff(self.keys, prepend=-2) > 1) | (self.keys % self.span == 0)
        for label, lag in self.lags.items():
            start = np.where(np.isnan(self.values[label]), place + 1, place * begins)
            found[label] = np.append(place - np.maximum.accumulate(start) >= lag, False)
        return found


def history_gap(label: str) -> str:
    """The cause under which such rows are dropped."""
    return f"a gap in the history of {label}"


def gathered(
    chunks: Iterable[Chunk], column: str, lags: Mapping[str, int], ends: Sequence[float] = ()
) -> Series:
    """From chunks that keep their gaps. Times must be whole, and differ within a site.

    The span takes in any `ends`, so that sites which are read apart have the same periods.
    """
    sites: dict[str, int] = {}
    parts = [np.zeros((2 + len(lags), 0))]
    for chunk in chunks:
        chunk = chunk.take(np.flatnonzero((chunk.site.codes >= 0) & ~np.isnan(chunk.numbers[TIME])))
        numbers = np.array([sites.setdefault(name, len(sites)) for name in chunk.site.labels])
        parts.append(np.array([numbers[chunk.site.codes], *map(chunk.numbers.get, [TIME, *lags])]))
    site, time, *values = np.hstack(parts)
    reached = np.append(time, ends)
    first, span = (reached.min(), np.ptp(reached) + 1) if len(reached) else (0.0, 1)
    if (reached % 1).any() or span > MAX_SPAN:
        raise CommonCurveError(
            f"time={column!r} needs dates with no time of day, or whole numbers that count steps. "
            "For hours, give the number of hours since a start."
        )
    if _spell_dates(time):
        raise CommonCurveError(
            f"time={column!r} holds numbers such as {first:.0f}, which spell dates and are not "
            "steps. Write days as 2024-12-31, or give the number of each month since a start."
        )
    keys = site.astype(np.int64) * int(span) + (time - first).astype(np.int64)
    keys = keys[order := np.argsort(keys, kind="stable")]
    if len(repeats := np.flatnonzero(np.diff(keys) == 0)):
        number, step = divmod(int(keys[repeats[0]]), int(span))
        raise CommonCurveError(
            f"Site {list(sites)[number]!r} has two rows with the same {column!r}, {step:,} step(s) "
            "after the earliest. Give each series its own label in site=, or add up such rows."
        )
    ordered = {label: each[order] for label, each in zip(lags, values, strict=True)}
    return Series(sites, float(first), int(span), keys, ordered, lags)


def _spell_dates(time: Floats) -> bool:
    """Whether all are of the form 20241231, or all of the form 202412."""
    if not len(time):
        return False
    months, days = np.divmod(time, 100) if time.min() > 10**7 else (time, np.ones(1))
    parts = (months // 100, 1800, 2200), (months % 100, 1, 12), (days, 1, 31)
    return all(low <= each.min() and each.max() <= high for each, low, high in parts)
