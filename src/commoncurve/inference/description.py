"""A paper's first table, from the summaries of one table's rows or of a study's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from commoncurve.data.sources import Source
from commoncurve.engine.fitting.levels import in_order
from commoncurve.model.formula.parser import parse_variable
from commoncurve.model.formula.syntax import Variable

EVERYONE = "(all)"
QUARTILES = np.array([0.25, 0.5, 0.75])
FIGURES = ["n", "missing", "percent", "mean", "sd", "q1", "median", "q3"]


@dataclass(frozen=True)
class Summary:
    """One variable in one group: the rows at each of its `levels`, or a number's `figures`.

    Those are its count, mean, SD and quartiles. `noise` is the SD of what a private study added to
    the mean, or to each percentage. With weights, the levels have these `shares`. `errors` has the
    standard error of each share, or under None of the mean.
    """

    missing: float
    levels: Mapping[str, float] = field(default_factory=dict)
    figures: Sequence[float] = ()
    noise: float = 0.0
    shares: Mapping[str, float] | None = None
    errors: Mapping[str | None, float] = field(default_factory=dict)


def first_table(summaries: Mapping[str, Mapping[str, Summary]]) -> pd.DataFrame:
    """A row for each variable or level in each group. Percentages are of the rows with a value."""
    rows = []
    for variable, groups in summaries.items():
        for level in groups[EVERYONE].levels or [None]:
            for group, found in groups.items():
                if level is None:
                    count, *figures = [*found.figures] or [0, *[np.nan] * 5]
                    share, error = np.nan, found.errors.get(None, np.nan)
                else:
                    count, figures = found.levels.get(level, 0), [np.nan] * 5
                    sizes = found.levels if found.shares is None else found.shares
                    share = 100 * sizes.get(level, 0) / (sum(sizes.values()) or np.nan)
                    error = 100 * found.errors.get(level, np.nan)
                counts = round(count), round(found.missing)
                rows.append([variable, level, group, *counts, share, *figures, error, found.noise])
    table = pd.DataFrame(rows, columns=["variable", "level", "group", *FIGURES, "se", "noise"])
    return table.drop(columns=[name for name in ("se", "noise") if not table[name].any()])


def named_variable(source: Source, text: str, option: str) -> Variable:
    """A column by its very name, or else an expression."""
    return Variable(text, text, (text,)) if source.find(text) else parse_variable(text, option)


def ordered(found: set[str], declared: list[str]) -> list[str]:
    return [x for x in declared if x in found] if found <= {*declared} else in_order(found)
