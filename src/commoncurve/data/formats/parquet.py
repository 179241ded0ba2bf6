"""Parquet files, cut into runs of row groups."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from commoncurve.data.columns.values import Column, Style, is_text, plain
from commoncurve.data.formats.frames import is_declared
from commoncurve.data.locations.files import File, suffixes
from commoncurve.data.part import TILE_CELLS, Batch, Header, Part, Reader, Tile
from commoncurve.data.read_options import ReadOptions

PART_ROWS = 2_000_000
LONG_GROUP = 10_000
BUFFER_BYTES = 1 << 16

# This makes pandas register its types with PyArrow, which would else read a month as a number.
pa.array(pd.array([], dtype="period[M]"))


@dataclass(eq=False)
class ParquetReader(Reader):
    """`stored` are the names as the file spells them. The sets hold positions."""

    file: File
    groups: range
    header: Header
    stored: Sequence[str]
    texts: frozenset[int]
    declared: frozenset[int]
    categories: frozenset[int]
    style: Style

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        with self.file.opened(seekable=True) as stream:
            yield from self._read(self._open(stream, positions), positions, rows)

    def tiles(self, positions: Sequence[int], band: int) -> Iterator[Tile]:
        with self.file.opened(seekable=True) as stream:
            parquet = self._open(stream, ())  # The footer of a wide file is slow to parse.
            for first in range(0, len(positions), band):
                some, row = positions[first : first + band], 0
                for count, columns in self._read(parquet, some, max(1, TILE_CELLS // len(some))):
                    yield row, first, columns
                    row += count

    def _open(self, stream: Any, positions: Sequence[int]) -> pq.ParquetFile:
        return pq.ParquetFile(
            stream,
            read_dictionary=[self.stored[p] for p in positions if p in self.texts],
            pre_buffer=False,
            buffer_size=BUFFER_BYTES if self.file.filesystem is None else 16 * BUFFER_BYTES,
            page_checksum_verification=True,
        )

    def _read(
        self, parquet: pq.ParquetFile, positions: Sequence[int], rows: int
    ) -> Iterator[Batch]:
        if not self.groups:
            return
        names = [self.stored[position] for position in positions]
        for batch in parquet.iter_batches(rows, list(self.groups), names, use_threads=False):
            columns = zip(batch.select(names).columns, positions, strict=True)
            yield len(batch), [self._column(values, position) for values, position in columns]

    def _column(self, values: pa.Array, position: int) -> Column:
        if position in self.categories:
            values = plain(values).dictionary_encode()
        return Column(values, self.style, position in self.declared)


def parquet_parts(file: File, read: ReadOptions) -> list[Part]:
    """Read the footer, and cut the file between row groups."""
    with file.opened(seekable=True) as stream:
        parquet = pq.ParquetFile(stream)
        schema: pa.Schema = parquet.schema_arrow
        categories = _lost_categories(parquet.metadata.metadata or {}, schema)
        counts = [parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)]
    names = schema.names
    header = Header(names)
    texts = frozenset(i for i, kind in enumerate(schema.types) if is_text(kind))
    if sum(counts) < LONG_GROUP * len(counts):
        texts = frozenset()  # Reading text as a dictionary ends a batch at every row group.
    declared = frozenset(i for i, column in enumerate(schema) if is_declared(column))
    parts, first, start, rows, total = [], 0, 0, 0, max(sum(counts), 1)
    most = total if suffixes(file.path)[1] else PART_ROWS  # Each part would unpack the whole file.
    for stop, count in enumerate(counts or [0], start=1):
        rows += count
        if rows >= most or stop >= len(counts):
            groups = range(first, min(stop, len(counts)))
            reader = ParquetReader(
                file, groups, header, names, texts, declared, categories, read.style
            )
            parts.append(Part(file.name, file.size * rows // total, reader, start, is_file=True))
            first, start, rows = stop, start + rows, 0
    return parts


def _lost_categories(metadata: dict[bytes, bytes], schema: pa.Schema) -> frozenset[int]:
    """Find the categorical columns of numbers or dates, which PyArrow reads back as plain ones."""
    if b"ARROW:schema" not in metadata:
        return frozenset()
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[b"ARROW:schema"])))
    pairs = enumerate(zip(written.types, schema.types, strict=False))
    return frozenset(
        i for i, (was, now) in pairs if pa.types.is_dictionary(was) > pa.types.is_dictionary(now)
    )
