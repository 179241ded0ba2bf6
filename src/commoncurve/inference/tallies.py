"""The summaries of a first table, from one pass over the rows.

With a survey's design, a mean or a share m has the error of R's `svymean`: that of the units'
totals of s (y - m) / sum(s). Over imputations each figure is a mean, and errors follow `rubin`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.imputations import refuse_stacked
from commoncurve.data.reading import read_values
from commoncurve.data.schema import DEFAULT_SITE_COLUMN, column_schema
from commoncurve.data.sources import Source
from commoncurve.errors import CommonCurveError
from commoncurve.inference.description import (
    EVERYONE,
    QUARTILES,
    Summary,
    first_table,
    named_variable,
    ordered,
)
from commoncurve.inference.rubin import departures
from commoncurve.inference.units import Totals, Units
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import members
from commoncurve.model.coding import MAX_GROUPS
from commoncurve.model.formula.syntax import Variable
from commoncurve.model.names import is_original
from commoncurve.model.smooths.spread import Spread, merge_spreads, spread


def describe_source(
    source: Source,
    columns: Sequence[str],
    by: str | None,
    subset: Variable | None,
    design: Mapping[str, str | None],
) -> pd.DataFrame:
    """`design` is as in `column_schema`. A row with no value of `by` counts only among all."""
    if not columns or not isinstance(by, str | None):
        raise CommonCurveError("Give one or more columns to describe, and at most one as by=.")
    variables = [
        *{v.label: v for v in (named_variable(source, c, "columns") for c in columns)}.values()
    ]
    by_part = source.named_sites and by == DEFAULT_SITE_COLUMN and source.find(by) is None
    dividers = [named_variable(source, by, "by=")] if by and not by_part else []
    dividers = [replace(divider, label=" by", factor=True) for divider in dividers]
    schema = column_schema(source, [*variables, *dividers], subset=subset, design=design)
    used = [c for v in (*variables, *dividers) for c in v.columns]
    refuse_stacked(source, [*used, design["imputation"] or ""], subset)
    labels, order = [variable.label for variable in variables], dict[str, list[str]]()
    tables = defaultdict[str, _Table](lambda: _Table(labels, any(design.values())))
    for k, part in enumerate(source.parts):
        for chunk in (c for c in read_values(part, schema) if not is_original(c.imputation)):
            order |= {label: f.labels for label, f in chunk.factors.items() if f.declared}
            if chunk.imputation or not design["imputation"]:
                tables[chunk.imputation].add(chunk, k, part.site if by_part else None)
    if design["imputation"] and (len(tables) < 2 or len({t.read for t in tables.values()}) > 1):
        raise CommonCurveError(
            f"{design['imputation']!r} must number two or more imputations, each with every row."
        )
    each = [*tables.values()]
    groups = ordered({g for table in each for g in table.groups} - {EVERYONE}, order.get(" by", []))
    return first_table(
        {
            label: {g: _summary(each, label, g, order.get(label, [])) for g in [EVERYONE, *groups]}
            for label in labels
        }
    )


@dataclass
class _Tally:
    """One variable in one group. `totals` has the units' weights at each level.

    For a number it has their weights, and their weighted values, under the key None.
    """

    missing: int = 0
    levels: Counter[str] = field(default_factory=Counter)
    weights: Counter[str] = field(default_factory=Counter)
    spread: Spread | None = None
    totals: dict[str | None, Totals] = field(default_factory=lambda: defaultdict(lambda: Totals(2)))

    def add(self, chunk: Chunk, label: str, placed: tuple[Ints, Floats] | None) -> None:
        """Add some rows, with each one's unit and sign if errors are wanted."""
        factor, weights = chunk.factors.get(label), chunk.weights
        values = chunk.numbers[label] if factor is None else np.where(factor.codes < 0, np.nan, 1)
        self.missing += len(values) - len(known := np.flatnonzero(~np.isnan(values)))
        if not len(known):
            return
        each: list[tuple[str | None, Ints]] = [(None, known)]
        if factor is None:
            more = spread(values[known], None if weights is None else weights[known])
            self.spread = merge_spreads(self.spread, more) if self.spread else more
        else:
            each = [(factor.labels[code], known[at]) for code, at in members(factor.codes[known])]
        for level, at in each:
            sizes = np.ones(len(at)) if weights is None else weights[at]
            if level is not None:
                self.levels[level] += len(at)
                self.weights[level] += sizes.sum()
            if placed is not None:
                signed = sizes * placed[1][at]
                self.totals[level].add(
                    placed[0][at], np.column_stack([signed, signed * values[at]])
                )

    def estimate(self, level: str | None, units: Units | None) -> tuple[float, float]:
        """A level's share or the mean, and its variance."""
        if not (total := self.spread.weights.sum() if self.spread else self.weights.total()):
            return np.nan, np.nan
        value = self.spread.mean if self.spread else self.weights[level or ""] / total
        if units is None:
            return value, np.nan
        own = units.padded(self.totals[level].sums)[:, 1]
        sizes = sum(units.padded(each.sums)[:, 0] for each in self.totals.values())
        return value, float(
            np.square(units.contrasts((own - value * sizes)[:, None] / total)).sum()
        )


class _Table:
    """The tallies of one imputation, by variable and group."""

    def __init__(self, labels: list[str], sampled: bool) -> None:
        self.tallies = defaultdict[tuple[str, str], _Tally](_Tally)
        self._labels, self.groups, self.read = labels, set[str](), 0
        self.units = Units(20 * len(labels)) if sampled else None

    def add(self, chunk: Chunk, part: int, site: str | None) -> None:
        """Tally a chunk's rows in each group that they belong to."""
        self.read += len(chunk) + sum(chunk.dropped.values())
        if self.units is not None:
            self.units.see(chunk, part)
        for group, rows in _groups(chunk, site):
            self.groups.add(group)
            placed = self.units.places(rows, part) if self.units else None
            for label in self._labels:
                (tally := self.tallies[label, group]).add(rows, label, placed)
                if max(len(tally.levels), len(self.groups) - 1) > 20 * MAX_GROUPS:
                    raise CommonCurveError(
                        f"A column has over {20 * MAX_GROUPS:,} levels. Does it identify people?"
                    )


def _groups(chunk: Chunk, site: str | None) -> Iterator[tuple[str, Chunk]]:
    yield from ((name, chunk) for name in (EVERYONE, site) if name)
    if isinstance(by := chunk.factors.get(" by"), Factor) and len(chunk):
        yield from (
            (by.labels[code], chunk.take(at)) for code, at in members(by.codes) if code >= 0
        )


def _summary(tables: list[_Table], label: str, group: str, declared: list[str]) -> Summary:
    """One variable in one group, pooled over the `tables` of any imputations."""
    each = [table.tallies[label, group] for table in tables]
    levels = ordered(
        {x for table in tables for x in table.tallies[label, EVERYONE].levels}, declared
    )
    shares, errors = {}, dict[str | None, float]()
    for level in [*levels] if levels else (None,):
        pairs = zip(each, tables, strict=True)
        values, variances = np.array([tally.estimate(level, t.units) for tally, t in pairs]).T
        between = np.square(departures(values)).sum() if len(each) > 1 else 0.0
        shares[level or ""], errors[level] = values.mean(), np.sqrt(variances.mean() + between)
    found = [[s.rows, s.mean, s.sd, *s.quantiles(QUARTILES)] for t in each if (s := t.spread)]
    return Summary(
        missing=float(np.mean([tally.missing for tally in each])),
        levels={level: float(np.mean([tally.levels[level] for tally in each])) for level in levels},
        figures=np.mean(found, axis=0).tolist() if found else (),
        shares=shares,
        errors=errors,
    )
