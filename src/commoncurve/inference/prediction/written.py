"""Predictions as pieces of a file, beside any columns of the data that are kept."""

import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from commoncurve.data.columns.values import plain
from commoncurve.data.part import Part
from commoncurve.data.sources import Source
from commoncurve.errors import CommonCurveError


def check_out(out: object, source: Source, keep: Sequence[str]) -> None:
    """Refuse, before any row is read, to write over the data or to keep what they lack."""
    if not isinstance(out, str | os.PathLike):
        raise CommonCurveError("out= takes the path of a file, such as 'predictions.parquet'.")
    parts = [*source.parts, *(source.apart.parts if source.apart else ())]
    files = (getattr(part.reader, "file", None) for part in parts)
    local = {file.path for file in files if file is not None and file.filesystem is None}
    if os.path.exists(out) and any(os.path.samefile(out, path) for path in local):
        raise CommonCurveError(f"out= would replace the input file {os.fspath(out)!r}.")
    for part in source.parts:
        part.require(keep)


def pieces(
    results: Iterable[tuple[int, pd.DataFrame]], parts: list[Part], keep: Sequence[str]
) -> Iterator[pa.Table]:
    """Each result is of so many more rows, and its index says which of those each line is of."""
    batches, first = _kept(parts, keep), 0
    held = pa.schema([(name, pa.string()) for name in keep]).empty_table()
    for count, table in results:
        place = table.index.to_numpy()
        columns = {"row": first + place} | {name: _column(table[name]) for name in table}
        if clash := columns.keys() & keep:
            raise CommonCurveError(f"keep= names {min(clash)!r}, which the predictions have too.")
        while keep and len(held) < count:
            held = pa.concat_tables([held, next(batches)])
        yield pa.table({name: held[name].take(place) for name in keep} | columns)
        held, first = held.slice(count), first + count


def _column(values: pd.Series) -> pa.Array:
    numeric = isinstance(values.dtype, np.dtype) and values.dtype.kind == "f"
    return pa.array(values.to_numpy(), None if numeric else pa.string(), from_pandas=True)


def _kept(parts: list[Part], keep: Sequence[str]) -> Iterator[pa.Table]:
    """As text, since files may differ in their types, and a text file has none."""
    for part in parts:
        for _, columns in part.batches(keep):
            try:
                texts = {name: plain(columns[name].values).cast(pa.string()) for name in keep}
            except pa.ArrowException as error:
                raise CommonCurveError(f"keep= takes only plain columns: {error}") from None
            yield pa.table(texts)
