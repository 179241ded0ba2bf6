"""Stacked imputations, whose copies of a person would pass for more people."""

from collections.abc import Collection

import numpy as np

from commoncurve.data.reading import read_values
from commoncurve.data.schema import column_schema
from commoncurve.data.sources import Source
from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.syntax import Variable

# What mice, Stata's mi and ice, SPSS and SAS call the column that numbers them, in lower case.
NAMES = frozenset({".imp", "_mi_m", "_mj", "imputation_", "_imputation_"})


def refuse_stacked(source: Source, used: Collection[str], subset: Variable | None) -> None:
    """Refuse several imputations in the `subset`, unless their column is among those `used`."""
    named = {source.find(name) for name in used}
    for name in (c for c in source.columns if c.lower() in NAMES and c not in named):
        schema = column_schema(source, [Variable(name, name, (name,), True)], subset=subset)
        seen: set[str] = set()
        for chunk in (each for part in source.parts for each in read_values(part, schema)):
            values = chunk.factors[name]
            seen |= {values.labels[code] for code in np.unique(values.codes) if code >= 0}
            if len(seen) > 1:
                raise CommonCurveError(
                    f"The column {name!r} numbers stacked imputations, whose copies would count as "
                    f"more people. Pool them with imputation={name!r}, or take one with "
                    f"subset='`{name}` == 1'. If it means something else, drop or rename it."
                )
