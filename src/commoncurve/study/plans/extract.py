"""A site's rows in the codebook's names, units and levels, and the check that they are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct

from commoncurve.data.chunk import Factor
from commoncurve.data.columns.codings import by_loose_spelling, loosely
from commoncurve.data.columns.factors import BITS
from commoncurve.data.columns.values import label
from commoncurve.data.imputations import refuse_stacked
from commoncurve.data.reading import read_values
from commoncurve.data.schema import column_schema
from commoncurve.data.sources import ReadOptions, Source, open_source
from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.formula.parser import parse_formula, parse_variable
from commoncurve.model.formula.syntax import Variable
from commoncurve.study.plans.codebook import Entry, converted, read_toml
from commoncurve.study.plans.plan import Plan, columns_used, id_columns

# More values outside a range than this share, and than three, point to another unit or code.
STRAYS = 0.01


class Origin(Struct, frozen=True, forbid_unknown_fields=True, rename={"source": "from"}):
    """The site's column, or arithmetic on its columns, and new labels. An empty one is a gap."""

    source: str | None = None
    recode: dict[str, str | int | bool] = {}


@dataclass(frozen=True)
class Extract:
    """The checked `frame`, from the columns `read`. Any sparse ones stay in the `source`."""

    site: str
    frame: pd.DataFrame
    source: Source
    read: tuple[str, ...]
    notes: list[str]

    @property
    def fingerprint(self) -> str:
        """Of the values in any order. It never leaves the site."""
        hashes = pd.util.hash_pandas_object(self.frame, index=False).to_numpy()
        return sha256(np.sort(hashes).tobytes()).hexdigest()

    def people(self, plan: Plan) -> int:
        return int(self.frame[plan.cluster].nunique()) if plan.cluster else len(self.frame)


def own_source(data: Any, read: ReadOptions | None) -> Source:
    if isinstance(data, Mapping):
        raise CommonCurveError("A site answers from its own table or files, and not a mapping.")
    return open_source(data, read or ReadOptions())


def read_columns(
    source: Source, variables: Sequence[Variable], times: Sequence[str] = (), subset: Any = None
) -> dict[str, pd.Series]:
    """Whole columns with their gaps, by label: numbers, or categories."""
    schema = column_schema(source, variables, subset=subset, times=times)
    parts: list[dict[str, Any]] = []
    for part in source.parts:
        parts += [{**chunk.numbers, **chunk.factors} for chunk in read_values(part, schema)]

    def joined(pieces: list[Any]) -> Any:
        if not isinstance(pieces[0], Factor):
            return np.concatenate(pieces)
        each = [pd.Categorical.from_codes(f.codes, pd.Index(f.labels, object)) for f in pieces]
        return pd.api.types.union_categoricals(each)

    return {v.label: pd.Series(joined([each[v.label] for each in parts])) for v in variables}


def read_extract(plan: Plan, site: str, source: Source, columns: Any) -> Extract:
    """Bring every column that the plan reads to the codebook, or list all that stands in the way.

    `columns` is the site's own mapping or file of `Origin`s, by the codebook's names.
    """
    origins, names, ids = _origins(plan, columns), columns_used(plan), id_columns(plan)
    variables = [
        _variable(name, origins.get(name, Origin()), source, name in ids, plan.codebook.get(name))
        for name in dict.fromkeys([*names, *ids])
    ]
    formulas = [parse_formula(model.options.formula) for model in plan.models.values()]
    timed = {c for f in formulas for v in (f.start, f.stop) if v for c in v.columns}
    timed |= (steps := {model.options.time for model in plan.models.values() if model.options.time})
    refuse_stacked(source, (), None)
    found = read_columns(
        source, variables, [c for v in variables if v.label in timed for c in v.columns]
    )
    faults, notes = list[str](), list[str]()
    for name in names:
        entry, column = plan.codebook[name], found[name]
        if entry.levels:
            found[name], unknown = _in_levels(column, entry, origins.get(name, Origin()).recode)
            faults += [f"{name!r} holds {listing(unknown)}, and may hold {entry}."] * bool(unknown)
        elif entry.range:
            faults += _out_of_range(name, column.dropna(), entry, exact=name in steps)
            found[name] = column.clip(*entry.range) + 0.0
            moved = int((found[name] != column).sum() - column.isna().sum())
            notes += [f"{moved:,} value(s) of {name!r} were moved into its range."] * bool(moved)
        faults += [f"{name!r} has no values."] * bool(column.isna().all())
    if faults:
        raise CommonCurveError(
            "\n- ".join([f"The rows of {site!r} do not fit the study's codebook:", *faults])
            + "\nNothing was written. Give the site's own names, units and codes with columns= "
            "(--columns), and its codes for a missing value with missing= (--missing)."
        )
    for name in ids:  # No id leaves the site, and none is the same as another site's.
        labels = found[name].cat.categories
        ranks = labels.argsort().argsort()
        found[name] = found[name].cat.rename_categories([f"{site} {rank}" for rank in ranks])
    return Extract(
        site, pd.DataFrame(found), source, tuple(c for v in variables for c in v.columns), notes
    )


def _origins(plan: Plan, columns: Any) -> dict[str, Origin]:
    """The site's own file of `columns`, by the codebook's names."""
    origins = {}
    for name, given in ({} if columns is None else read_toml(columns, "The columns")).items():
        if isinstance(given, Mapping) and isinstance(given.get("recode"), Mapping):
            given = {**given, "recode": {label(k): v for k, v in given["recode"].items()}}
        found = Origin(given) if isinstance(given, str) else given
        origins[name] = converted(found, Origin, f"The site's entry for {name!r}")
        if origins[name].recode and name in plan.codebook and not plan.codebook[name].levels:
            raise CommonCurveError(
                f"{name!r} is a number, so it takes arithmetic and no recode, as in "
                f"{name} = \"STATUS == 'dead'\"."
            )
    return origins


def _variable(
    name: str, origin: Origin, source: Source, is_id: bool, entry: Entry | None
) -> Variable:
    """What to read for one of the codebook's columns: labels as they are, and else a number."""
    text = origin.source or name
    bare = origin.source is None or source.find(text)
    found = (
        Variable(text, text, (text,)) if bare else parse_variable(text, f"The entry for {name!r}")
    )
    if (is_id or (entry and entry.levels)) and isinstance(found.expression, str):
        return replace(found, label=name, factor=True)
    return Variable(name, ("+", found.expression, 0.0), found.columns)


def _in_levels(
    column: pd.Series, entry: Entry, recode: Mapping[str, Any]
) -> tuple[pd.Series, list[str]]:
    """The column in the codebook's levels, and its labels that are none of them."""
    levels, column = entry.levels or (), column.astype("category").cat.remove_unused_categories()
    known = by_loose_spelling(levels)
    for bit, truth in BITS.items():
        known = {bit: known.get(loosely(truth), ""), loosely(truth): known.get(bit, "")} | known
    recoded = {loosely(old): label(new) for old, new in recode.items()}
    texts = [recoded.get(loosely(text), text) for text in map(label, column.cat.categories)]
    places = [levels.index(x) if (x := known.get(loosely(text))) else -1 for text in texts]
    unknown = [text for text, place in zip(texts, places, strict=True) if text and place < 0]
    return pd.Series(entry.categorical(np.array([*places, -1])[column.cat.codes])), unknown


def _out_of_range(name: str, values: pd.Series, entry: Entry, exact: bool) -> Iterator[str]:
    """Any sign that the column is in another unit. A few values are none, unless it is `exact`."""
    assert entry.range is not None
    outside = int((~values.between(*entry.range)).sum())
    if outside > (0 if exact else min(max(3, STRAYS * len(values)), len(values) / 2)):
        yield (
            f"{name!r} runs from {values.min():g} to {values.max():g}, and {outside:,} of its "
            f"{len(values):,} values are not {entry}. Is it in another unit?"
        )
    elif (
        entry.median
        and len(values) >= 10
        and not entry.median[0] <= values.median() <= entry.median[1]
    ):
        yield (
            f"{name!r} has the median {values.median():g}, which is not "
            f"{Entry(entry.median, unit=entry.unit)}. Is it in another unit?"
        )
