"""Formats that are read whole: spreadsheets and Feather."""

import importlib
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.feather

from commoncurve.data.columns.values import Style, label
from commoncurve.data.formats.frames import ArrowReader, arrow_parts
from commoncurve.data.formats.layout import SAMPLE_LINES, header_row, written_style
from commoncurve.data.locations.files import File, empty_part
from commoncurve.data.part import Batch, Header, Part
from commoncurve.data.read_options import ReadOptions
from commoncurve.errors import CommonCurveError, all_of, nearest


@dataclass(eq=False)
class LoadedReader(ArrowReader):
    """A table that came from `file`."""

    file: File | None = None

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if self.file is not None:
            self.file.check()
        return super().batches(positions, rows)


def library(module: str, extra: str, file: File) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise CommonCurveError(
            f"Reading {file.name} needs the {extra!r} extra: pip install 'commoncurve[{extra}]'."
        ) from None


def contents(file: File) -> io.BytesIO:
    with file.opened() as stream:
        return io.BytesIO(stream.read())


def loaded_parts(
    file: File, table: pa.Table, style: Style, named: Mapping[int, Mapping[str, str]] | None = None
) -> list[Part]:
    reader = LoadedReader(table, Header(table.column_names), style, named or {}, file)
    return arrow_parts(reader, file.name, is_file=True)


def feather_parts(file: File, read: ReadOptions) -> list[Part]:
    """Read Feather 1 or 2, or an Arrow stream, which alone starts with no name of its format."""
    with file.opened() as stream:
        data = pa.BufferOutputStream()
        data.write(stored := stream.read())
        if stored.startswith((b"FEA1", b"ARROW1")):
            table = pyarrow.feather.read_table(pa.BufferReader(data.getvalue()), use_threads=False)
        else:
            table = pa.ipc.open_stream(data.getvalue()).read_all()
    return loaded_parts(file, table, read.style)


def sheet_parts(file: File, read: ReadOptions) -> list[Part]:
    """Read one sheet. Cells become text, since any column may mix text and numbers."""
    calamine = library("python_calamine", "excel", file)
    try:
        with calamine.CalamineWorkbook.from_filelike(contents(file)) as book:
            sheet = _sheet(calamine, book, read.sheet, file)
            cells = sheet.to_python(skip_empty_area=False)
            merged = sheet.merged_cell_ranges or ()
    except (calamine.CalamineError, OverflowError) as error:
        raise CommonCurveError(f"Cannot read {file.name}: {error}") from error
    rows = [[label(cell) for cell in row] for row in cells]
    skip = read.skip or 0
    wording = read.skip_after_header
    top = header_row(rows[skip : skip + SAMPLE_LINES], wording) if read.skip is None else 0
    if top is None or skip >= len(rows):
        if any(map(any, rows)):
            raise CommonCurveError(
                f"Found no header in {file.name}. Set skip= to the number of rows above it."
            )
        return [empty_part(file, ())]
    top += skip
    names = rows[top]
    for (first, left), (last, right) in merged:
        if top < first < len(rows) and left < len(names):
            down, across = range(first, min(last + 1, len(rows))), range(len(names))
            for row, column in product(down, across[left : right + 1]):
                rows[row][column] = rows[first][left]
    body = [row for row in rows[top + 1 + wording :] if any(row)]
    if not body:
        return [empty_part(file, names)]
    columns = [pa.array([c or None for c in cs], pa.string()) for cs in zip(*body, strict=True)]
    style = written_style(body[:SAMPLE_LINES], read.style)
    return loaded_parts(file, pa.table(columns, names=names), style)


def _sheet(calamine: Any, book: Any, wanted: str | int | None, file: File) -> Any:
    names, named = book.sheet_names, partial(book.get_sheet_by_name, load_merged_cells=True)
    if wanted is None:
        shown = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
        usable = [
            about.name for about in book.sheets_metadata if (about.typ, about.visible) == shown
        ]
        filled = [sheet for sheet in map(named, usable) if sheet.height]
        filled = [sheet for sheet in filled if sheet.width > 1] or filled  # Notes are no table.
        if len(filled) > 1:
            raise CommonCurveError(
                f"{file.name} has several sheets: {all_of(sheet.name for sheet in filled)}. "
                "Choose one with sheet=."
            )
        if not filled and usable != names:
            raise CommonCurveError(
                f"No visible sheet of {file.name} has a table. Choose one of {all_of(names)} "
                "with sheet=."
            )
        return filled[0] if filled else named(names[0])
    if wanted in names:
        return named(wanted)
    if str(wanted).isdecimal() and int(wanted) < len(names):
        return named(names[int(wanted)])
    hint = nearest(str(wanted), names) or f" It has {all_of(names)}."
    raise CommonCurveError(f"There is no sheet {wanted!r} in {file.name}.{hint}")
