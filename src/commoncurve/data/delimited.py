"""CSV and its relatives: detected from a short sample, then streamed by PyArrow as text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from commoncurve.data.files import File, empty_part
from commoncurve.data.frames import whole
from commoncurve.data.layout import header_row, written_style
from commoncurve.data.part import TILE_CELLS, Batch, Header, Part, Reader, Tile
from commoncurve.data.read_options import ReadOptions
from commoncurve.data.values import Column, Style
from commoncurve.errors import CommonCurveError

MB = 1 << 20
SAMPLE_LINES = 200
MAX_LINE_BYTES = 32 * MB
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@dataclass(eq=False)
class DelimitedReader(Reader):
    """`skip` counts the lines before the first row of data, the header among them."""

    file: File
    header: Header
    encoding: str
    delimiter: str
    skip: int
    block: int
    style: Style

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        held: list[pa.RecordBatch] = []
        for batch in self._blocks(positions):
            held.append(batch)
            if sum(map(len, held)) >= rows:
                yield self._joined(held, len(positions))
                held = []
        if held:
            yield self._joined(held, len(positions))

    def tiles(self, positions: Sequence[int], band: int) -> Iterator[Tile]:
        row = 0
        for count, columns in self.batches(positions, max(1, TILE_CELLS // 2 // len(positions))):
            for first in range(0, len(positions), band):
                yield row, first, columns[first : first + band]
            row += count

    def _joined(self, batches: list[pa.RecordBatch], width: int) -> Batch:
        table = batches[0] if len(batches) == 1 else pa.Table.from_batches(batches)
        return len(table), [Column(whole(values), self.style) for values in table.columns[:width]]

    def _blocks(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        names = [str(i) for i in range(len(self.header.names))]
        wanted = [names[position] for position in positions]
        types = {names[-1]: pa.binary()} | dict.fromkeys(wanted, pa.string())
        ragged: list[Any] = []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f"{self.delimiter} \t\r\n\x1a"):
                return "skip"
            ragged.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=self.block,
            skip_rows=self.skip,
            column_names=names,
            encoding=self.encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=wanted if names[-1] in wanted else [*wanted, names[-1]],
            null_values=["", "NA"] if self.style.quoted else [""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        with self.file.opened() as stream:
            try:
                with pyarrow.csv.open_csv(stream, reading, parsing, converting) as reader:
                    for batch in reader:
                        self._check_quotes(batch.column(names[-1]))
                        yield batch
            except (pa.ArrowInvalid, UnicodeError) as error:
                if ragged:
                    raise self._ragged(ragged[0]) from None
                if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                    raise _undecodable(self.file, self.encoding) from None
                raise

    def _ragged(self, row: Any) -> CommonCurveError:
        return CommonCurveError(
            f"Line {row.number} of {self.file.name} has {row.actual_columns} fields, but the "
            f"header has {row.expected_columns}: {row.text[:60]!r}. Mend or remove the line, or "
            f"set delimiter= (now {self.delimiter!r}) or skip=, the lines above the header."
        )

    def _check_quotes(self, last: pa.Array) -> None:
        """A quote left open in the last column would swallow the rows below it unnoticed."""
        for value in last.cast(pa.binary()).filter(pc.match_substring(last, "\n")).to_pylist():
            lines = value.decode(errors="replace").splitlines()
            fields = [line.count(self.delimiter) + 1 for line in lines[1:]]
            if fields and min(fields[:3]) >= len(self.header.names):
                raise CommonCurveError(
                    f"A quote in {self.file.name} is not closed, at {lines[0][:60]!r}."
                )


def _undecodable(file: File, encoding: str) -> CommonCurveError:
    return CommonCurveError(
        f"{file.name} is not all {encoding} text. Name its encoding, as in encoding='cp1252'."
    )


def _sample(file: File, lines: int) -> tuple[bytes, bool]:
    """Return the start of a file, enough for a header and some rows, and whether that is all."""
    with file.opened() as stream:
        sample = b""
        while len(sample) < MAX_LINE_BYTES:
            more = stream.read(MB)
            sample += more
            if len(more) < MB or max(sample.count(b"\n"), sample.count(b"\r")) > lines:
                return sample, len(more) < MB
    raise CommonCurveError(f"The first lines of {file.name} exceed {MAX_LINE_BYTES // MB} MB.")


def _encoding(sample: bytes) -> str:
    import chardet

    found = chardet.detect(sample, max_bytes=max(len(sample), 1), include_encodings=ENCODINGS)
    return "utf-8" if found["encoding"] in (None, "ascii") else str(found["encoding"])


def _dialect(lines: Sequence[str], delimiter: str | None) -> str:
    import clevercsv

    # A long line is cut short, though not between quotes.
    starts = (re.match(r'(?:"[^"]*"|.){0,200}', line.rstrip("\r\n")) for line in lines)
    sample = "\n".join(islice((start[0] for start in starts if start and start[0].strip()), 40))
    found = clevercsv.Detector().detect(sample, delimiters=list(delimiter or ",;\t|"))
    return delimiter or (found and found.delimiter) or ","


def delimited_parts(file: File, read: ReadOptions) -> list[Part]:
    """Detect the layout of a text file, which is one part."""
    skip = read.skip or 0
    sample, complete = _sample(file, skip + 4)
    encoding = read.encoding or _encoding(sample)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(sample).removeprefix("\ufeff")
    except UnicodeError:
        raise _undecodable(file, encoding) from None
    if "\0" in text[:1000]:
        raise CommonCurveError(
            f"Cannot read {file.name}: it is not {encoding} text. Give it the suffix of its "
            "format, such as .parquet, .xlsx or .csv.gz, or set encoding=."
        )
    lines = io.StringIO(text, newline="").readlines()
    lines = lines[skip : None if complete else -1]
    complete, lines = complete and len(lines) <= SAMPLE_LINES, lines[:SAMPLE_LINES]
    delimiter = _dialect(lines, read.delimiter)
    parser = csv.reader(lines, delimiter=delimiter)
    try:
        parsed = [(row, parser.line_num) for row in parser]
    except csv.Error as error:
        raise CommonCurveError(f"Cannot read {file.name}: {error}. Is a quote open?") from None
    rows = [row for row, _ in parsed]
    top = header_row(rows if read.skip is None else rows[:1])
    if top is None:
        if not complete or any(map(str.strip, lines)):
            raise CommonCurveError(
                f"Found no header in {file.name}. Set skip= to the number of lines above it."
            )
        return [empty_part(file, ())]
    names, end = parsed[top]
    if complete and not any(map(str.strip, lines[end:])):
        return [empty_part(file, names)]
    style = written_style(rows[top + 1 :], read.style)
    # R quotes every name and label, and leaves a missing value as a bare NA.
    quoted = lines[end - 1].count('"') >= 2 * len(names) and '"' in "".join(lines[end:])
    style = replace(
        style,
        european=delimiter == ";",
        quoted=quoted,
        gaps_seen=() if quoted else style.gaps_seen,
    )
    block = max(MB, min(512 * len(names), 8 * MB), 4 * sum(map(len, lines[: end + 1])))
    reader = DelimitedReader(file, Header(names), encoding, delimiter, skip + end, block, style)
    return [Part(file.name, file.size, reader, is_file=True)]
