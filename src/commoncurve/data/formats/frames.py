"""Tables in memory: pandas, Arrow (and so Polars), and the partitions of a Dask DataFrame."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from commoncurve.data.columns.values import Column, Style, label
from commoncurve.data.part import TILE_CELLS, Batch, Header, Part, Reader, Tile
from commoncurve.errors import CommonCurveError

PART_ROWS = 1 << 19


def is_declared(column: pa.Field) -> bool:
    """Whether the user chose the levels' order. That of a Polars Categorical is an accident."""
    accidental = any(key.startswith(b"_PL_CATEGORICAL") for key in column.metadata or ())
    return pa.types.is_dictionary(column.type) and not accidental


def whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one array, without a copy if there is one already."""
    if isinstance(values, pa.Array):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


@dataclass(eq=False)
class ArrowReader(Reader):
    """`named` holds value labels by position."""

    table: pa.Table
    header: Header
    style: Style
    named: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    in_memory = True

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        table = self.table.select(positions)
        declared = [is_declared(column) for column in table.schema]
        for start in range(0, len(table), rows):
            some = table.slice(start, rows)
            columns = zip(some.columns, declared, strict=True)
            yield len(some), [Column(whole(values), self.style, d) for values, d in columns]

    def restricted(self, positions: Sequence[int]) -> Reader:
        table = self.table.select(positions)
        for i, column in enumerate(table.schema):
            if column.type == pa.string_view():  # A view keeps the text of all rows alive.
                table = table.set_column(i, column.name, table[i].cast(pa.large_string()))
        return ArrowReader(table, _header(self.header, positions), self.style)

    def __getstate__(self) -> dict[str, Any]:
        # Pickling a slice would write the whole of the buffers that it looks into.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return vars(self) | {"table": sink.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, table=pa.ipc.open_stream(state["table"]).read_all())


@dataclass(eq=False)
class PandasReader(Reader):
    frame: Any
    header: Header
    style: Style
    in_memory = True

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        columns, count = list(map(self._series, positions)), len(self.frame)
        for start in range(0, count, rows):
            cut = columns if count <= rows else (c.iloc[start : start + rows] for c in columns)
            yield min(rows, count - start), list(map(self._column, cut))

    def _series(self, position: int) -> Any:
        """A name finds a column in a third of the time that a position takes."""
        names = self.frame.columns
        plain = names.is_unique and isinstance(name := names[position], str)
        return self.frame[name] if plain else self.frame.iloc[:, position]

    def tiles(self, positions: Sequence[int], band: int) -> Iterator[Tile]:
        rows = max(1, TILE_CELLS // min(band, len(positions)))
        for first in range(0, len(positions), band):
            some = np.array(positions[first : first + band])
            index = slice(some[0], some[-1] + 1) if (np.diff(some) == 1).all() else some
            for start in range(0, len(self.frame), rows):
                frame = self.frame.iloc[start : start + rows].iloc[:, index]
                kinds = {t.kind if isinstance(t, np.dtype) else "O" for t in set(frame.dtypes)}
                if kinds <= set("iuf") or kinds == {"b"}:
                    yield start, first, frame.to_numpy().T
                else:
                    yield start, first, [self._column(series) for _, series in frame.items()]

    def restricted(self, positions: Sequence[int]) -> Reader:
        frame = self.frame.iloc[:, list(positions)].reset_index(drop=True)
        return PandasReader(frame, _header(self.header, positions), self.style)

    def _column(self, series: Any) -> Column:
        if _is(series.dtype, "pandas", "SparseDtype"):
            series = series.sparse.to_dense()
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
            dtype = series.dtype.newbyteorder("=") if series.dtype.itemsize <= 8 else np.float64
            return Column(pa.array(np.ascontiguousarray(series.to_numpy(), dtype)), self.style)
        declared = series.dtype.name == "category"
        try:
            values = whole(pa.array(series, from_pandas=True))
        except (pa.ArrowException, TypeError, OverflowError):
            values = None
        if values is None or isinstance(getattr(values, "dictionary", values), pa.ExtensionArray):
            # Mixed objects, and pandas' own types such as intervals, are known by their text.
            codes, distinct = (
                (series.cat.codes.to_numpy(), series.cat.categories)
                if declared
                else series.astype(str).where(series.notna()).factorize()
            )
            if series.dtype == object:
                distinct = series.iloc[np.unique(codes, return_index=True)[1][-len(distinct) :]]
            labels = pa.array([label(value) for value in distinct], pa.string())
            values = pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels)
        return Column(values, self.style, declared or pa.types.is_dictionary(_arrow_type(series)))


def _arrow_type(series: Any) -> pa.DataType:
    return getattr(series.dtype, "pyarrow_dtype", pa.null())


@dataclass(eq=False)
class DaskReader(Reader):
    """One partition, computed only when it is read."""

    delayed: Any
    header: Header
    style: Style

    def bound(self, frame: Any) -> Reader:
        return PandasReader(frame, Header(frame.columns), self.style)

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        return self._computed(positions).batches(range(len(positions)), rows)

    def sample(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        return self._computed(positions, rows).batches(range(len(positions)), rows)

    def tiles(self, positions: Sequence[int], band: int) -> Iterator[Tile]:
        return self._computed(positions).tiles(range(len(positions)), band)

    def _computed(self, positions: Sequence[int], rows: int | None = None) -> Reader:
        some = self.delayed.take(list(positions), axis=1)
        return self.bound((some if rows is None else some.head(rows)).compute())


def _header(header: Header, positions: Sequence[int]) -> Header:
    return Header(header.names[position] for position in positions)


def _is(data: object, module: str, name: str) -> bool:
    """Test for a library's type without importing the library."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def arrow_parts(reader: ArrowReader, name: str, is_file: bool = False) -> list[Part]:
    """Cut an Arrow table into parts."""
    parts = []
    for start in range(0, max(len(reader.table), 1), PART_ROWS):
        some = replace(reader, table=reader.table.slice(start, PART_ROWS))
        parts.append(Part(name, 8 * len(some.table) * some.table.num_columns, some, start, is_file))
    return parts


def frame_parts(data: Any, name: str, style: Style) -> list[Part]:
    """Cut any table into parts, without copying it."""
    if _is(data, "pandas", "DataFrame"):
        header, parts = Header(data.columns.tolist()), []
        for start in range(0, max(len(data), 1), PART_ROWS):
            some = data if len(data) <= PART_ROWS else data.iloc[start : start + PART_ROWS]
            parts.append(Part(name, 8 * some.size, PandasReader(some, header, style), start))
        return parts
    if _is(data, "dask.dataframe", "DataFrame"):
        header = Header(data.columns.tolist())
        return [
            Part(f"partition {i} of {name}", 1, DaskReader(delayed, header, style))
            for i, delayed in enumerate(data.to_delayed())
        ]
    if _is(data, "polars", "LazyFrame"):
        try:  # Only once, since a query need not give its rows in the same order twice.
            data = data.collect()
        except sys.modules["polars"].exceptions.PolarsError as error:
            raise CommonCurveError(f"Cannot read {name} as a table: {error}") from error
    if _is(data, "pyarrow.dataset", "Dataset"):
        data = data.scanner().to_reader()
    if hasattr(data, "__arrow_c_stream__"):
        try:
            table = data if isinstance(data, pa.Table) else pa.table(data)
        except (pa.ArrowException, OSError, TypeError) as error:
            raise CommonCurveError(f"Cannot read {name} as a table: {error}") from error
        return arrow_parts(ArrowReader(table, Header(table.column_names), style), name)
    raise CommonCurveError(
        "data must be a pandas, Polars, Arrow or Dask table, a path, a list of paths, or a mapping "
        f"from site names to those, but {name} is of type {type(data).__name__}."
    )
