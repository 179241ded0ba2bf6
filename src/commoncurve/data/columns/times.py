"""Dates and durations as the times of `Surv(...)` and `time=`, in days."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from commoncurve.data.columns.factors import to_factor
from commoncurve.data.columns.kinds import MANY_NUMBERS, SAMPLE_ROWS
from commoncurve.data.columns.values import NUMBER_GAPS, BadValueError, Column, Rule, is_text, plain
from commoncurve.linalg.arrays import Floats

DAY = np.timedelta64(1, "D")
# Only a date that begins with its year can be read in one way.
DATE = re.compile(r"\d{4}-\d\d-\d\d([ T].+)?")
# As pandas, Python and R write a duration, as ISO 8601 does, and as a spreadsheet shows one.
DURATION = re.compile(
    r"-?[\d.]+ days?(,? \+?[\d:.]+)?|-?P(?=.)([\d.]+D)?(T[\d.HMS]+)?|-?\d+:\d\d:[\d.]+"
)
NO_TIME = (*NUMBER_GAPS, "NaT")


def to_days(column: Column, rule: Rule) -> tuple[Floats, bool] | None:
    """Days, counted from 1970 if they are dates, and whether they are. None for plain numbers."""
    values = plain(column.values)
    kind = values.type
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        if not (rule.missing or rule.named):
            return _days(values.to_numpy(zero_copy_only=False))
    elif not (is_text(getattr(kind, "value_type", kind)) and _has_times(values)):
        return None
    factor = to_factor(column, rule)
    texts = pd.Series(factor.labels, dtype=object).where(lambda s: ~s.isin(NO_TIME))
    dates = any(map(DATE.fullmatch, factor.labels))
    written = texts.where(texts.str.fullmatch(DATE if dates else DURATION, na=False))
    if dates:
        parsed = pd.to_datetime(written, format="ISO8601", utc=True, errors="coerce")
        days = _days(parsed.dt.tz_localize(None).to_numpy())[0]
    else:
        days = _days(pd.to_timedelta(written, errors="coerce").to_numpy())[0]
    if (bad := np.append(np.isnan(days) & texts.notna(), False)[factor.codes]).any():
        text = factor.labels[factor.codes[bad.argmax()]]
        raise BadValueError(
            int(bad.argmax()),
            f"holds {text!r}, which is not a {'date' if dates else 'duration'} as the others are,",
            f"Correct it or, if it stands for a missing value, pass missing=[{text!r}].",
        )
    return np.append(days, np.nan)[factor.codes], dates


def _has_times(values: pa.Array) -> bool:
    """Judged from the first different values, since some may be words such as "ongoing"."""
    texts = values.drop_null()[:SAMPLE_ROWS].unique()[:MANY_NUMBERS].to_pylist()
    return any(DATE.fullmatch(text.strip()) or DURATION.fullmatch(text.strip()) for text in texts)


def _days(times: np.ndarray) -> tuple[Floats, bool]:
    dates = times.dtype.kind == "M"
    return (times - np.datetime64(0, "D") if dates else times) / DAY, dates
