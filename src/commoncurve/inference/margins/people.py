"""One row for each person, where follow-up may be split over several."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import prediction_schema
from commoncurve.data.sources import Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.formula.syntax import Variable


@dataclass(frozen=True)
class People:
    """For each part of the data, the places of the rows that are a person's `first`."""

    first: list[Ints]
    others: int


def people_of(estimate: Estimate, source: Source, ids: tuple[str, ...]) -> People | None:
    """A person is an id at a site, whose first row is the earliest. None means every row."""
    formula = estimate.model.formula
    times = tuple(filter(None, (formula.start, formula.stop))) if formula.start else ()
    timed = bool(times) and all(source.find(c) is not None for v in times for c in v.columns)
    if not (ids or timed):
        return None
    if ids and (number := estimate.model.options.imputation) and source.find(number) is not None:
        ids = (*ids, number)
    found = pd.concat(_keys(estimate, source, ids, times * timed), ignore_index=True)
    if not ids:
        if _looks_split(found):
            raise CommonCurveError(
                "Rows begin where others end, as when follow-up is split. A mean over them would "
                "count long survivors most, so pass id=, the column that names the person. If each "
                "row is one person, give a column that numbers them."
            )
        return None
    ordered = found.sort_values("start", kind="stable") if timed else found
    first = ordered.drop_duplicates(["site", *map(str, range(len(ids)))]).sort_index()
    places = [first["row"][first["part"] == k].to_numpy() for k in range(len(source.parts))]
    return People(places, len(found) - len(first))


def _keys(
    estimate: Estimate, source: Source, ids: tuple[str, ...], times: tuple[Variable, ...]
) -> Iterator[pd.DataFrame]:
    """Each row's place, its times, and hashes of its site and its ids."""
    options = estimate.model.options
    named = [Variable(str(k), name, (name,), factor=True) for k, name in enumerate(ids)]
    variables = (*named, *(Variable(n, v.expression, v.columns) for n, v in _named(times)))
    by_site = source.named_sites or source.find(options.site or "") is not None
    labels = frozenset(v.label for v in named)
    schema = prediction_schema(source, options, variables, labels, (), by_site)
    for k, part in enumerate(source.parts):
        for chunk in read_chunks(part, schema):
            if lost := [n for n in ids for _, cause in chunk.dropped if cause == f"missing {n}"]:
                raise CommonCurveError(f"id= names the person, but {lost[0]!r} has gaps.")
            factors = chunk.factors | {"site": chunk.site}
            hashes = {name: factor.hashes(factor.codes) for name, factor in factors.items()}
            yield pd.DataFrame({"part": k, "row": chunk.rows} | hashes | chunk.numbers)


def _named(times: tuple[Variable, ...]) -> Iterator[tuple[str, Variable]]:
    return zip(("start", "stop"), times, strict=False)


def _looks_split(rows: pd.DataFrame) -> bool:
    """Whether rows begin where others end, more than rounded times of late entry would explain.

    Split rows follow one another in the table; or all but those from the origin follow some row; or
    many do, at times where nearly as many rows begin as end.
    """
    start, stop = (_rounded(rows[name].to_numpy()) for name in ("start", "stop"))
    if not (late := int((start > start.min(initial=np.inf)).sum())):
        return False
    begin, end = (pd.Series(each).value_counts() for each in (start, stop))
    shared = pd.concat([begin, end], axis=1, join="inner").to_numpy()
    matched, by_chance = shared.min(axis=1).sum(), shared.prod(axis=1).sum() / len(rows)
    following = (start[1:] == stop[:-1]).sum() > 2 * by_chance + 4
    balanced = matched > max(len(rows) / 4, 0.9 * shared.max(axis=1).sum())
    return bool(following or matched > 0.99 * late or balanced)


def _rounded(times: Floats) -> Floats:
    """Without the last digits, in which arithmetic leaves a start and a stop to differ."""
    fractions, exponents = np.frexp(times)
    return np.ldexp(fractions.round(11), exponents)
