"""Write a table of any length to Parquet or CSV, a piece at a time."""

import codecs
import gzip
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from commoncurve.errors import CommonCurveError
from commoncurve.storage.atomic import replacing

# Text that a spreadsheet would run, unless it is only a negative number.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
FORMULA, NEGATIVE_NUMBER = f"^[{_SPACES}]*[-=+@＝＋－＠]", r"^-[0-9]+(\.[0-9]+)?$"
_TEXT = pa.string(), pa.large_string()


def write_stream(path: str | os.PathLike[str], tables: Iterator[pa.Table]) -> None:
    """The file appears only once it is whole. Its name decides its format."""
    name = Path(path).name.lower()
    if not name.endswith((".parquet", ".csv", ".csv.gz")):
        raise CommonCurveError(f"out= must end in .parquet, .csv or .csv.gz, unlike {name!r}.")
    with replacing(path) as file, ExitStack() as stack:
        writer, as_text = None, not name.endswith(".parquet")
        for table in map(_inert, tables) if as_text else tables:
            if writer is None:
                begin = _csv_writer if as_text else _parquet_writer
                writer = stack.enter_context(begin(_sink(file, name, stack), table))
            writer.write_table(table)


def as_csv(table: pa.Table) -> bytes:
    """The file that `write_stream` would write."""
    sink, table = io.BytesIO(), _inert(table)
    with _csv_writer(sink, table) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _sink(file: BinaryIO, name: str, stack: ExitStack) -> Any:
    """Closing it leaves the file open, to be synced."""
    if not name.endswith(".gz"):
        return file
    return stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=file))


def _parquet_writer(sink: Any, first: pa.Table) -> Any:
    """A dictionary of numbers that seldom repeat would double the time."""
    return pq.ParquetWriter(sink, first.schema, use_dictionary=_texts(first))


def _csv_writer(sink: Any, first: pa.Table) -> Any:
    """Excel needs a byte-order mark to read UTF-8, so a file that begins beyond ASCII has one."""
    texts = [pa.array(first.column_names), *(first[name] for name in _texts(first))]
    if not all(pc.all(pc.string_is_ascii(each), min_count=0).as_py() for each in texts):
        sink.write(codecs.BOM_UTF8)
    return pyarrow.csv.CSVWriter(sink, first.schema)


def _texts(table: pa.Table) -> list[str]:
    return [column.name for column in table.schema if column.type in _TEXT]


def _inert(table: pa.Table) -> pa.Table:
    columns = [_inert_text(each) if each.type in _TEXT else each for each in table.columns]
    return pa.table(columns, _inert_text(pa.array(table.column_names)).to_pylist())


def _inert_text(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Text that a spreadsheet would run gets a leading apostrophe."""
    texts = texts.cast(pa.string())
    runs, number = (pc.match_substring_regex(texts, each) for each in (FORMULA, NEGATIVE_NUMBER))
    return pc.if_else(pc.and_not(runs, number), pc.binary_join_element_wise("'", texts, ""), texts)
