"""Each column's range or levels, which are agreed before any site is asked for anything."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pandas as pd
from msgspec import Struct

from commoncurve.data.columns.codings import by_loose_spelling, names_ids
from commoncurve.data.columns.times import DATE, DAY
from commoncurve.data.columns.values import label
from commoncurve.engine.fitting.levels import in_order
from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.coding import MAX_GROUPS

T = TypeVar("T")


class Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A number has a `range`, a factor `levels`, and the column of people the most `rows` of one.

    Each site's median must lie within any `median`, which catches a wrong `unit` inside the range.
    """

    range: tuple[float, float] | None = None
    levels: tuple[str, ...] | None = None
    rows: int | None = None
    median: tuple[float, float] | None = None
    unit: str = ""

    def __post_init__(self) -> None:
        """msgspec names the entry in any error."""
        if [self.range, self.levels, self.rows].count(None) != 2:
            raise ValueError("Give one of range, levels and rows")
        if self.range and not 1e-9 * max(map(abs, self.range)) < np.diff(self.range)[0] < 1e30:
            raise ValueError("A range is two different finite numbers, the lower first")
        if self.levels is not None:
            distinct = by_loose_spelling(filter(None, self.levels))
            if not 0 < len(distinct) == len(self.levels) <= 4 * MAX_GROUPS:
                raise ValueError(f"Give from 1 to {4 * MAX_GROUPS} levels, all different")
        if self.rows is not None and self.rows < 1:
            raise ValueError("A person has at least one row")

    def __str__(self) -> str:
        if self.range:
            return f"from {self.range[0]:g} to {self.range[1]:g} {self.unit}".rstrip()
        return listing(self.levels, 12) if self.levels else f"a person, of up to {self.rows} rows"

    def categorical(self, codes: np.ndarray) -> pd.Categorical:
        return pd.Categorical.from_codes(codes, list(self.levels or ()))

    def example(self, rows: int) -> Any:
        """A column that shows what kind this is: every level, or every whole value of a few."""
        if self.levels:
            return self.categorical(np.arange(rows) % len(self.levels))
        low, high = self.range or (0, 1)
        whole = low % 1 == high % 1 == 0 and high - low < MAX_GROUPS
        return np.resize(np.linspace(low, high, int(high - low) + 1 if whole else 8), rows)


Codebook = dict[str, Entry]


def read_toml(given: Any, what: str) -> dict[str, Any]:
    """A mapping as it is, or that in a TOML file."""
    if isinstance(given, Mapping):
        return dict(given)
    if not isinstance(given, str | os.PathLike):
        raise CommonCurveError(f"{what} is a mapping or the path of a TOML file, not {given!r}.")
    try:
        return tomllib.loads(Path(given).read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or error
        raise CommonCurveError(f"{what} {os.fspath(given)!r} cannot be read: {reason}.") from None


def converted(given: Any, kind: type[T], what: str) -> T:
    """A user's plain values as a `kind`, or an error that names `what` they are."""
    try:
        plain = msgspec.to_builtins(given, enc_hook=lambda value: value.tolist())
        return msgspec.convert(plain, kind)
    except (msgspec.ValidationError, AttributeError, TypeError) as error:
        raise CommonCurveError(f"{what} cannot be used: {error}.") from None


def make_codebook(given: Any) -> Codebook:
    """From a mapping, or a TOML file that may hold it under `[codebook]`."""
    found, codebook = read_toml(given, "The codebook"), {}
    for name, entry in found["codebook"].items() if [*found] == ["codebook"] else found.items():
        levels = entry.get("levels") if isinstance(entry, Mapping) else None
        if levels is not None and np.ndim(levels) == 1:
            entry = {**entry, "levels": list(map(label, levels))}
        if isinstance(entry, Mapping) and isinstance(ends := entry.get("range"), list | tuple):
            entry = {**entry, "range": list(map(_as_days, ends))}
        codebook[label(name)] = converted(entry, Entry, f"The codebook's entry for {name!r}")
    return codebook


def _as_days(end: Any) -> Any:
    """A date as the days since 1970, in which times are read. Anything else stays."""
    if isinstance(end, date) or (isinstance(end, str) and DATE.fullmatch(end)):
        with suppress(ValueError):
            return float((np.datetime64(end, "s") - np.datetime64(0, "D")) / DAY)
    return end


def drafted(columns: Mapping[str, pd.Series], person: str | None) -> dict[str, Any]:
    """Entries for some columns. Those that are empty, or look like ids, get none."""
    entries = {}
    for name, column in columns.items():
        values = column.dropna()
        if name == person:
            entries[name] = Entry(rows=int(values.value_counts().max()))
        elif names_ids(name) or values.nunique() < 2:
            continue
        elif values.dtype != "category":
            entries[name] = _drafted_number(values.to_numpy())
        elif values.nunique() <= MAX_GROUPS:
            entries[name] = Entry(levels=tuple(in_order(values.unique().tolist())))
    plain: dict[str, Any] = msgspec.to_builtins(entries)
    return plain


def _drafted_number(values: np.ndarray) -> Entry:
    """The range is rounded outwards, so that it shows nobody's value."""
    low, high = values.min(), values.max()
    if (values % 1 == 0).all() and high - low <= 10:
        return Entry(range=(float(low), float(high)))
    step = 10 ** np.floor(np.log10((high - low) / 2))

    def outwards(least: float, most: float, step: float) -> tuple[float, float]:
        ends = np.floor(least / step) * step, (np.floor(most / step) + 1) * step
        return float(f"{ends[0]:.12g}"), float(f"{ends[1]:.12g}")

    usual = np.quantile(values, [0.02, 0.98])
    return Entry(range=outwards(low, high, step), median=outwards(usual[0], usual[1], step / 10))
