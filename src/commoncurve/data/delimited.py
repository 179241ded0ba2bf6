"""CSV and its relatives: detected from a short sample, then streamed by PyArrow as text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from commoncurve.data.files import File, empty_part
from commoncurve.data.frames import whole
from commoncurve.data.layout import header_row, written_style
from commoncurve.data.part import TILE_CELLS, Batch, Header, Part, Reader, Tile
from commoncurve.data.read_options import ReadOptions
from commoncurve.data.records import MAX_RECORD_BYTES, record_blocks, too_long
from commoncurve.data.values import Column, Style
from commoncurve.errors import CommonCurveError

MB = 1 << 20
SAMPLE_LINES = 200
# Western text seldom has three accented letters in a row, but other scripts read as cp1252 do.
GARBLED = re.compile(r"[^\x00-\xa0]{3}")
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
        held: list[pa.Table] = []
        for table in self._tables(positions):
            held.append(table)
            if sum(map(len, held)) >= rows:
                yield self._joined(held, len(positions))
                held = []
        if held:
            yield self._joined(held, len(positions))

    def tiles(self, positions: Sequence[int], band: int) -> Iterator[Tile]:
        row = 0
        for count, columns in self.batches(positions, max(1, TILE_CELLS // 4 // len(positions))):
            for first in range(0, len(positions), band):
                yield row, first, columns[first : first + band]
            row += count

    def _joined(self, tables: list[pa.Table], width: int) -> Batch:
        table = pa.concat_tables(tables)
        return len(table), [Column(whole(values), self.style) for values in table.columns[:width]]

    def _tables(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        """Yield the columns as text and, after them, the file's last column if it is not one."""
        names = [str(i) for i in range(len(self.header.names))]
        wanted = [names[position] for position in positions]
        converting = pyarrow.csv.ConvertOptions(
            column_types={names[-1]: pa.binary()} | dict.fromkeys(wanted, pa.string()),
            include_columns=wanted if names[-1] in wanted else [*wanted, names[-1]],
            null_values=["", "NA"] if self.style.quoted else [""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        parsing = pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True)
        blank = re.compile(rb"^[ \t\x1a%b]+(?=\r?$)" % re.escape(self.delimiter.encode()), re.M)

        def parse(block: bytes) -> pa.Table:
            reading = pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 2, column_names=names
            )
            # PyArrow gets memory of its own, which it can free without the interpreter.
            copy = pa.BufferOutputStream()
            copy.write(block)
            copy.write(b"\n")
            return pyarrow.csv.read_csv(copy.getvalue(), reading, parsing, converting)

        done = 0
        try:
            for block in record_blocks(
                self.file, self.encoding, self.delimiter, self.skip, self.block
            ):
                try:
                    table = parse(block)
                except pa.ArrowInvalid:
                    table = parse(blank.sub(b"", block))  # A line of spaces is not a short row.
                self._check_quotes(whole(table[names[-1]]))
                done += len(table)
                yield table
        except (pa.ArrowInvalid, UnicodeError) as error:
            self.file.check()
            raise self._explained(error, done) from None

    def _explained(self, error: Exception, done: int) -> CommonCurveError:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            return _undecodable(self.file, self.encoding)
        ragged = re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+): (.*)", str(error))
        if ragged is None:
            return CommonCurveError(f"Cannot read {self.file.name}: {error}")
        row, expected, found, text = ragged.groups()
        return CommonCurveError(
            f"The header of {self.file.name} has {expected} fields, but row {done + int(row)} "
            f"below it has {found}: {text[:60]!r}. Mend or remove the row, or set delimiter= "
            f"(now {self.delimiter!r}) or skip=, the lines above the header."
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
        f"{file.name} is not all {encoding} text. Name its encoding, such as encoding='cp1252' "
        "(Western Europe), 'cp1251' (Cyrillic) or 'cp932' (Japanese)."
    )


def _sample(file: File, lines: int) -> tuple[bytes, bool]:
    """Return the start of a file, enough for a header and some rows, and whether that is all."""
    with file.opened() as stream:
        sample = b""
        while len(sample) < MAX_RECORD_BYTES:
            more = stream.read(MB)
            sample += more
            if len(more) < MB or max(sample.count(b"\n"), sample.count(b"\r")) > lines:
                return sample, len(more) < MB
    raise too_long(file)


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
    if not read.encoding and codecs.lookup(encoding).name == "cp1252" and GARBLED.search(text):
        raise _undecodable(file, "UTF-8 or Western European")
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
    block = max(len(sample), min(1024 * len(names), 16 * MB), MB)
    reader = DelimitedReader(file, Header(names), encoding, delimiter, skip + end, block, style)
    return [Part(file.name, file.size, reader, is_file=True)]
