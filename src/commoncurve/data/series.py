"""Each site's exposures along time, from which a row takes its history and its period.

A site's rows may lie in any order and in any files. So the times and the lagged variables of all
rows are gathered first, those of rows that the fit leaves out among them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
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

    def history(self, label: str, site: Factor, time: Floats) -> Floats:
        """Each row's values at the lags 0 to L, (rows, L + 1). A gap makes some of them NaN."""
        lag, steps = self.lags[label], np.nan_to_num(time - self.first, nan=-1).astype(np.int64)
        if len(self.keys) <= lag:
            return np.full((len(time), lag + 1), np.nan)
        numbers = np.array([*(self.sites.get(name, -1) for name in site.labels), -1])
        keys = numbers[site.codes] * self.span + steps
        start = np.searchsorted(self.keys, keys - lag).clip(max=len(self.keys) - lag - 1)
        whole = (steps >= lag) & (self.keys[start] == keys - lag) & (self.keys[start + lag] == keys)
        found = sliding_window_view(self.values[label], lag + 1)[:, ::-1][start]
        found[~whole] = np.nan
        return found


def gathered(chunks: Iterable[Chunk], column: str, lags: Mapping[str, int]) -> Series:
    """From chunks that keep their gaps. Times must be whole, and differ within a site."""
    sites: dict[str, int] = {}
    parts = [np.zeros((2 + len(lags), 0))]
    for chunk in chunks:
        chunk = chunk.take(np.flatnonzero((chunk.site.codes >= 0) & ~np.isnan(chunk.numbers[TIME])))
        numbers = np.array([sites.setdefault(name, len(sites)) for name in chunk.site.labels])
        parts.append(np.array([numbers[chunk.site.codes], *map(chunk.numbers.get, [TIME, *lags])]))
    site, time, *values = np.hstack(parts)
    first, span = (time.min(), np.ptp(time) + 1) if len(time) else (0.0, 1)
    if (time % 1).any() or span > MAX_SPAN:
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
