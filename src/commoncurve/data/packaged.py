"""Formats that are read whole: spreadsheets, Stata, SPSS, SAS and Feather."""

import importlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pyarrow as pa

from commoncurve.data.files import File, empty_part, suffixes
from commoncurve.data.frames import ArrowReader, arrow_parts
from commoncurve.data.layout import header_row, written_style
from commoncurve.data.part import Batch, Header, Part
from commoncurve.data.read_options import ReadOptions
from commoncurve.data.values import label
from commoncurve.errors import CommonCurveError, listing, nearest

STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
SAMPLE_ROWS = 200


@dataclass(eq=False)
class LoadedReader(ArrowReader):
    """A table that came from `file`."""

    file: File | None = None

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if self.file is not None:
            self.file.check()
        return super().batches(positions, rows)


def _library(module: str, extra: str, file: File) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise CommonCurveError(
            f"Reading {file.name} needs the {extra!r} extra: pip install 'commoncurve[{extra}]'."
        ) from None


def _contents(file: File) -> io.BytesIO:
    with file.opened() as stream:
        return io.BytesIO(stream.read())


def feather_parts(file: File, read: ReadOptions) -> list[Part]:
    with file.opened() as stream:
        serial = pa.ipc.IpcReadOptions(use_threads=False)
        table = pa.ipc.open_file(stream.read(), options=serial).read_all()
    reader = LoadedReader(table, Header(table.column_names), read.style, file=file)
    return arrow_parts(reader, file.name, is_file=True)


def sheet_parts(file: File, read: ReadOptions) -> list[Part]:
    """Read one sheet. Cells become text, since any column may mix text and numbers."""
    calamine = _library("python_calamine", "excel", file)
    try:
        with calamine.CalamineWorkbook.from_filelike(_contents(file)) as book:
            sheet = _sheet(book, read.sheet, file)
            cells = sheet.to_python(skip_empty_area=False)
            merged = sheet.merged_cell_ranges or ()
    except calamine.CalamineError as error:
        raise CommonCurveError(f"Cannot read {file.name}: {error}") from error
    rows = [[label(cell) for cell in row] for row in cells]
    skip = read.skip or 0
    top = header_row(rows[skip : skip + SAMPLE_ROWS]) if read.skip is None else 0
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
    body = [row for row in rows[top + 1 :] if any(row)]
    if not body:
        return [empty_part(file, names)]
    columns = [pa.array([c or None for c in cs], pa.string()) for cs in zip(*body, strict=True)]
    style = written_style(body[:SAMPLE_ROWS], read.style)
    reader = LoadedReader(pa.table(columns, names=names), Header(names), style, file=file)
    return arrow_parts(reader, file.name, is_file=True)


def _sheet(book: Any, wanted: str | int | None, file: File) -> Any:
    names = book.sheet_names
    if wanted is None:
        filled = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
        filled = [sheet for sheet in filled if sheet.width > 1] or filled  # Notes are no table.
        if len(filled) > 1:
            raise CommonCurveError(
                f"{file.name} has several sheets: {listing(sheet.name for sheet in filled)}. "
                "Choose one with sheet=."
            )
        return filled[0] if filled else book.get_sheet_by_index(0)
    if wanted in names:
        return book.get_sheet_by_name(wanted)
    if str(wanted).isdecimal() and int(wanted) < len(names):
        return book.get_sheet_by_index(int(wanted))
    hint = nearest(str(wanted), names) or f" It has {listing(names)}."
    raise CommonCurveError(f"There is no sheet {wanted!r} in {file.name}.{hint}")


def statistical_parts(file: File, read: ReadOptions) -> list[Part]:
    """Read a Stata, SPSS or SAS file, in which pyreadstat blanks the declared missing codes."""
    pyreadstat = _library("pyreadstat", "stats", file)
    suffix = suffixes(file.path)[0]
    options: dict[str, Any] = {"encoding": read.encoding} if read.encoding else {}
    if suffix == ".por":
        options.clear()
    try:
        frame, about = getattr(pyreadstat, STATISTICAL[suffix])(_contents(file), **options)
        formats = about.value_labels
        if suffix == ".sas7bdat" and (catalog := _catalog(file)):
            formats = pyreadstat.read_sas7bcat(catalog, **options)[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise CommonCurveError(f"Cannot read {file.name}: {error}") from error
    columns, named = [], {}
    for i, (name, series) in enumerate(frame.items()):
        columns.append(pa.array(series, from_pandas=True))
        # Stata's labels for .a to .z are keyed by a letter, in a column of numbers.
        is_text = about.readstat_variable_types[name] == "string"
        labels = formats.get(about.variable_to_label.get(name), {})
        labels = {code: text for code, text in labels.items() if isinstance(code, str) == is_text}
        if labels:
            named[i] = labels
    table = pa.table(columns, names=list(frame.columns))
    reader = LoadedReader(table, Header(frame.columns), read.style, named, file)
    return arrow_parts(reader, file.name, is_file=True)


def _catalog(file: File) -> io.BytesIO | None:
    """SAS keeps value labels apart, in a catalog named after the table or `formats`."""
    folder, _, name = file.path.rpartition("/")
    for stem in (name.partition(".")[0], "formats"):
        path = f"{folder}/{stem}.sas7bcat"
        try:
            found = File.found(path, path, file.filesystem)
        except CommonCurveError:
            continue
        return _contents(found)
    return None
