"""Survival curves with the numbers at risk, as a table to print or to draw."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.data.schema import DEFAULT_SITE_COLUMN
from commoncurve.errors import CommonCurveWarning
from commoncurve.families.cox.coverage import MAX_EMPTY, MAX_MISSED, Coverage
from commoncurve.families.cox.hazards import later
from commoncurve.families.cox.incidence import checked_times
from commoncurve.linalg.arrays import Floats, Ints

if TYPE_CHECKING:
    from commoncurve.families.cox.followed import Followed


def curves_table(
    rows: Followed,
    times: ArrayLike | None,
    margins: Callable[[Floats], pd.DataFrame],
    predict: Callable[[pd.DataFrame, Floats], pd.DataFrame] | None,
) -> pd.DataFrame:
    """The table of `margins` or, given `predict`, each site's own. See `Fit.survival`."""
    at = checked_times(rows.estimate, rows.event_times[:1] if times is None else times)
    marks = at = np.unique(at)
    if times is None:
        at, marks = _telling_times(rows, predict is None)
    if predict is None:
        table = margins(at)
    else:
        column = rows.estimate.model.options.site or DEFAULT_SITE_COLUMN
        with warnings.catch_warnings(action="ignore", category=CommonCurveWarning):
            table = predict(pd.DataFrame({column: rows.names}), at)
        table.insert(0, "site", rows.names[table.index])
    settings = table.iloc[:: len(at), :-5].to_dict("records") or [{}]
    counts, everyone = np.array([_at_risk(rows, at, s) for s in settings]), _at_risk(rows, at, {})
    parted = bool((counts.sum(axis=0) == everyone).all())
    table["at_risk"] = counts.ravel() if parted else np.tile(everyone, len(settings))
    table.attrs |= {"parted": parted, "marks": marks[:: 1 + len(marks) // 9].tolist()}
    return table.reset_index(drop=True)


def _telling_times(rows: Followed, averaged: bool, most: int = 240) -> tuple[Floats, Floats]:
    """The origin, up to `most` times of events, and the end; and the round numbers among them.

    An `averaged` curve has only the times at which margins can be given.
    """
    events = np.unique(rows.event_times)
    if len(events) > most:
        events = np.quantile(rows.event_times, np.linspace(0, 1, most), method="nearest")

    def known(times: Floats) -> Floats:
        if not averaged:
            return times
        coverage = Coverage.of(rows.estimate, times)
        shares = np.bincount(rows.places, minlength=len(coverage.empty)) / len(rows.stop)
        kept = (shares @ coverage.empty <= MAX_EMPTY) & (shares @ coverage.missed < MAX_MISSED / 2)
        return times[kept]

    times = known(
        np.unique([0.0 if rows.start is None else rows.start.min(), *events, rows.stop.max()])
    )
    length = float(np.ptp(times)) or 1.0
    steps = 10 ** np.floor(np.log10(length)) * np.array([0.2, 0.5, 1.0, 2.0])
    step = steps[length / steps < 7][0]
    marks = step * np.arange(np.ceil(times[0] / step), np.floor(times[-1] / step) + 1)
    marks = known(marks.round(12 - int(np.log10(length))))
    return np.union1d(times, marks), marks


def _at_risk(rows: Followed, times: Floats, setting: Mapping[Any, Any]) -> Ints:
    """How many rows are followed at each time, among those that have these values."""
    chunk, kept = rows.rows.chunk, np.ones(len(rows.stop), bool)
    predictors = rows.estimate.model.formula.predictors
    for name, value in setting.items():
        label = next((v.label for v in predictors if v.expression == name), name)
        if not predictors:
            kept &= rows.names[rows.site] == value
        elif label in chunk.factors:
            kept &= (np.array(chunk.factors[label].labels) == value)[chunk.factors[label].codes]
        else:
            kept &= chunk.numbers.get(label, np.nan) == value
    start = 0 * rows.stop if rows.start is None else rows.start
    start, stop = (
        np.where(start > start.min(), start, min(times.min(), 0) - 1)[kept],
        rows.stop[kept],
    )
    return np.array([(later(time, start) & ~later(time, stop)).sum() for time in times])
