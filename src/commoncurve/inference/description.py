"""A paper's first table, from summaries that add over rows: for one table's, and for a study's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from commoncurve.data.chunk import Factor
from commoncurve.data.imputations import refuse_stacked
from commoncurve.data.reading import read_values
from commoncurve.data.schema import DEFAULT_SITE_COLUMN, column_schema
from commoncurve.data.sources import Source
from commoncurve.engine.fitting.levels import in_order
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.groups import members
from commoncurve.model.coding import MAX_GROUPS
from commoncurve.model.formula.parser import parse_variable
from commoncurve.model.formula.syntax import Variable
from commoncurve.model.smooths.histogram import (
    Histogram,
    counted_quantiles,
    histogram,
    merge_histograms,
)

EVERYONE = "(all)"
QUARTILES = np.array([0.25, 0.5, 0.75])
FIGURES = ["n", "missing", "percent", "mean", "sd", "q1", "median", "q3"]


@dataclass(frozen=True)
class Summary:
    """One variable in one group: the rows at each of its `levels`, or a number's `figures`.

    Those are its count, mean, SD and quartiles. `noise` is the SD of what a private study added to
    the mean, or to each percentage.
    """

    missing: float
    levels: Mapping[str, float] = field(default_factory=dict)
    figures: Sequence[float] = ()
    noise: float = 0.0


def first_table(summaries: Mapping[str, Mapping[str, Summary]]) -> pd.DataFrame:
    """A row for each variable or level in each group. Percentages are of the rows with a value."""
    rows = []
    for variable, groups in summaries.items():
        for level in groups[EVERYONE].levels or [None]:
            for group, found in groups.items():
                if level is None:
                    count, *figures = [*found.figures] or [0, *[np.nan] * 5]
                    share = np.nan
                else:
                    count, figures = found.levels.get(level, 0), [np.nan] * 5
                    share = 100 * count / (sum(found.levels.values()) or np.nan)
                counts = round(count), round(found.missing)
                rows.append([variable, level, group, *counts, share, *figures, found.noise])
    table = pd.DataFrame(rows, columns=["variable", "level", "group", *FIGURES, "noise"])
    return table if table["noise"].any() else table.drop(columns="noise")


def describe_source(
    source: Source, columns: Sequence[str], by: str | None, subset: Variable | None
) -> pd.DataFrame:
    """The table of some data, in one pass. A row with no value of `by` counts only among all."""
    if not columns or not isinstance(by, str | None):
        raise CommonCurveError("Give one or more columns to describe, and at most one as by=.")

    def named(text: str, option: str) -> Variable:
        return Variable(text, text, (text,)) if source.find(text) else parse_variable(text, option)

    variables = list({v.label: v for v in (named(c, "columns") for c in columns)}.values())
    by_part = source.named_sites and by == DEFAULT_SITE_COLUMN and source.find(by) is None
    dividers = [replace(named(by, "by="), label=" by", factor=True)] if by and not by_part else []
    schema = column_schema(source, [*variables, *dividers], subset=subset)
    refuse_stacked(source, [c for v in (*variables, *dividers) for c in v.columns], subset)
    tallies = {variable.label: defaultdict[str, _Tally](_Tally) for variable in variables}
    order: dict[str, list[str]] = {}
    for part in source.parts:
        for values in read_values(part, schema):
            order |= {
                k: v.labels for k, v in values.items() if isinstance(v, Factor) and v.declared
            }
            for group, at in _groups(values.get(" by"), part.site if by_part else None):
                for name, each in tallies.items():
                    each[group].add(values[name], at)
            most = max(len(each[EVERYONE].levels) for each in tallies.values())
            if max(most, len(tallies[variables[0].label]) - 1) > 20 * MAX_GROUPS:
                raise CommonCurveError(
                    f"A column has over {20 * MAX_GROUPS:,} levels. Does it identify people?"
                )
    groups = _ordered({*tallies[variables[0].label]} - {EVERYONE}, order.get(" by", []))
    return first_table(
        {
            name: {g: each[g].summary(order.get(name, [])) for g in [EVERYONE, *groups]}
            for name, each in tallies.items()
        }
    )


def _groups(by: object, site: str | None) -> Iterator[tuple[str, np.ndarray | slice]]:
    yield from ((name, slice(None)) for name in (EVERYONE, site) if name)
    if isinstance(by, Factor) and len(by.codes):
        yield from ((by.labels[code - 1], at) for code, at in members(by.codes + 1) if code)


def _ordered(found: set[str], declared: list[str]) -> list[str]:
    return [x for x in declared if x in found] if found <= {*declared} else in_order(found)


@dataclass
class _Tally:
    """`squares` are about the `mean`. Parts join by the rule of Chan and others (1983)."""

    missing: int = 0
    levels: Counter[str] = field(default_factory=Counter)
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    counts: Histogram | None = None

    def add(self, column: Floats | Factor, at: np.ndarray | slice) -> None:
        """Add the rows `at` these places."""
        if isinstance(column, Factor):
            gaps, *counts = np.bincount(column.codes[at] + 1, minlength=1).tolist()
            self.missing += gaps
            self.levels += Counter(dict(zip(column.labels, counts, strict=False)))
            return
        values = column[at][~np.isnan(column[at])]
        self.missing += len(column[at]) - len(values)
        if count := len(values):
            step, self.count = values.mean() - self.mean, self.count + count
            self.squares += count * (values.var() + step**2 * (1 - count / self.count))
            self.mean += step * count / self.count
            more = histogram(values)
            self.counts = merge_histograms(self.counts, more) if self.counts else more

    def summary(self, declared: list[str]) -> Summary:
        if self.counts is None:
            levels = _ordered({*self.levels}, declared)
            return Summary(self.missing, {level: self.levels[level] for level in levels})
        sd = np.sqrt(self.squares / (self.count - 1)) if self.count > 1 else np.nan
        middle = counted_quantiles(self.counts.centres, self.counts.counts.astype(float), QUARTILES)
        return Summary(self.missing, figures=[self.count, self.mean, sd, *middle])
