"""CSV and its relatives: detected from a short sample, then parsed by PyArrow as text."""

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

from commoncurve.data.files import File, empty_part, unknown_format
from commoncurve.data.frames import whole
from commoncurve.data.layout import WORDING, has_row_names, header_row, written_style
from commoncurve.data.part import TILE_CELLS, Batch, Header, Part, Reader, Tile
from commoncurve.data.read_options import ReadOptions
from commoncurve.data.values import Column, Style
from commoncurve.errors import CommonCurveError

MB = 1 << 20
MAX_RECORD = 32 * MB
BLOCK, BLOCK_PER_COLUMN, MAX_BLOCK = MB, 1024, 16 * MB
SAMPLE_LINES = 200
# Offered more code pages, chardet takes a quarter of short Western tables for Cyrillic. So other
# scripts arrive as cp1252, and show as words with no plain letter.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
OTHER_SCRIPT = re.compile(r"(?<![A-Za-z\xa1-\xff])[\xa1-\xff]{4,}(?![A-Za-z\xa1-\xff])")
# Two characters that Unicode keeps out of text mark undecodable bytes and the end of a block.
UNDECODED, END = "\uffff", "\ufffe"
codecs.register_error("commoncurve", lambda error: (UNDECODED, error.end))  # type: ignore[attr-defined]


@dataclass(eq=False)
class DelimitedReader(Reader):
    """`skip` counts the lines before the first row of data, the header among them.

    Blocks of lines go to `pyarrow.csv.read_csv`. Its streaming twin, `open_csv`, reads 32 blocks
    ahead on threads of its own, which abort Python at exit if they hold a Python file or decoder.
    """

    file: File
    header: Header
    encoding: str
    skip: int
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
        size, done = max(min(BLOCK_PER_COLUMN * len(self.header.names), MAX_BLOCK), BLOCK), 0
        with self.file.opened() as stream:
            text = io.TextIOWrapper(stream, self.encoding, "commoncurve", newline="")
            for _ in range(self.skip):
                text.readline()
            while block := text.read(size):
                block += _line(text, self.file)
                while (table := self._parsed(block, positions, done)) is None:
                    block += self._rest_of_quote(text, block, size)
                done += len(table)
                yield table

    def _parsed(self, block: str, positions: Sequence[int], done: int) -> pa.Table | None:
        """Return None if the block ends inside quotes, which then swallow a row added below."""
        names, mark = list(map(str, range(len(self.header.names)))), self.style.delimiter
        wanted = list(dict.fromkeys([*(names[position] for position in positions), names[-1]]))
        ragged = []

        def judge(row: Any) -> str:
            if row.text.endswith(END) or not row.text.strip(" \t\x1a" + mark):
                return "skip"
            ragged.append(row)
            return "error"

        copy = pa.BufferOutputStream()  # Memory that PyArrow can free without the interpreter.
        copy.write(block.encode(errors="replace"))
        copy.write(f"\n{mark * (len(names) - 1)}{END}".encode())
        try:
            table = pyarrow.csv.read_csv(
                data := copy.getvalue(),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=data.size + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=mark, newlines_in_values=True, invalid_row_handler=judge
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                    null_values=["", "NA"] if self.style.quoted else [""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            if not ragged:
                raise
            row, number = ragged[0], done + ragged[0].number
            raise CommonCurveError(
                f"The header of {self.file.name} has {len(names)} fields, but row {number} below "
                f"it has {row.actual_columns}: {row.text[:60]!r}. Mend or remove the row, or set "
                f"delimiter= (now {mark!r}) or skip=, the lines above the header. "
                + (WORDING if number == 1 else "")
            ) from None
        last = whole(table[names[-1]])
        if not len(last) or last[-1].as_py() != END:
            return None
        used = table.columns[: len(positions)] if UNDECODED in block else ()
        if any(pc.any(pc.match_substring(values, UNDECODED)).as_py() for values in used):
            raise _undecodable(self.file, self.encoding)
        # Two stray quotes in the last column would swallow the rows between them unnoticed.
        for value in (
            last.filter(pc.match_substring(last, "\n")).to_pylist() if '"' in block else ()
        ):
            first, *below = value.splitlines()
            if below and all(line.count(mark) + 1 >= len(names) for line in below[:3]):
                raise self._open_quote(first)
        return table[:-1]

    def _rest_of_quote(self, text: io.TextIOWrapper, block: str, size: int) -> str:
        """Read on until the open quote closes, and far enough to keep further tries few."""
        rest, quotes, excess = io.StringIO(), 0, len(block) - size
        while excess + rest.tell() < MAX_RECORD and (not quotes % 2 or rest.tell() < excess):
            if not (line := _line(text, self.file)):
                break
            quotes += line.count('"')
            rest.write(line)
        if quotes:
            return rest.getvalue()
        raise self._open_quote(block[block.rfind('"') :])

    def _open_quote(self, start: str) -> CommonCurveError:
        return CommonCurveError(f"A quote in {self.file.name} is not closed, at {start[:40]!r}.")


def _line(text: io.TextIOWrapper, file: File) -> str:
    if len(line := text.readline(MAX_RECORD)) == MAX_RECORD:
        raise CommonCurveError(f"The lines of {file.name} run past {MAX_RECORD >> 20} MB.")
    return line


def _undecodable(file: File, encoding: str) -> CommonCurveError:
    return CommonCurveError(
        f"{file.name} is not all {encoding} text. Name its encoding, such as encoding='cp1252' "
        "(Western Europe), 'cp1251' (Cyrillic) or 'cp932' (Japanese)."
    )


def _encoding(file: File) -> str:
    import chardet

    with file.opened() as stream:
        sample = stream.read(MB + 1)  # The last byte tells chardet that the text goes on.
    found = chardet.detect(sample, max_bytes=MB, include_encodings=ENCODINGS)["encoding"]
    if found == "Windows-1252" and OTHER_SCRIPT.search(sample.decode("latin-1")):
        raise _undecodable(file, "UTF-8 or Western European")
    return "utf-8" if found in (None, "ascii") else str(found)


def _first_lines(file: File, encoding: str, skip: int, fewest: int) -> tuple[list[str], bool]:
    """Return up to SAMPLE_LINES, or fewer if they are long, and whether that is all."""
    lines: list[str] = []
    with file.opened() as stream:
        text, size = io.TextIOWrapper(stream, encoding, "commoncurve", newline=""), 0
        while (size < MB and len(lines) < skip + SAMPLE_LINES) or len(lines) < skip + fewest:
            if not (line := _line(text, file)):
                return lines[skip:], True
            if size < 1000 and "\0" in line[:1000]:
                raise unknown_format(file)
            lines.append(line if lines else line.removeprefix("\ufeff"))
            size += len(line)
    return lines[skip:], False


def _delimiter(lines: Sequence[str]) -> str:
    import clevercsv

    # Its time grows with the square of a line's length, so lines are cut, though not in quotes.
    starts = (re.match(r'(?:"[^"]*"|.){0,200}', line.rstrip("\r\n")) for line in lines)
    sample = "\n".join(islice((start[0] for start in starts if start and start[0].strip()), 40))
    from_r = re.match(r'"[^"\n]*" "', sample)  # By default, write.table parts names with spaces.
    found = clevercsv.Detector().detect(sample, delimiters=list(" " if from_r else ",;\t|"))
    return (found and found.delimiter) or ","


def delimited_parts(file: File, read: ReadOptions) -> list[Part]:
    """Detect the layout of a text file, which is one part."""
    skip, encoding = read.skip or 0, read.encoding or _encoding(file)
    lines, complete = _first_lines(file, encoding, skip, 4 + read.skip_after_header)
    delimiter = read.delimiter or _delimiter(lines)
    parser = csv.reader(lines, delimiter=delimiter)
    try:
        parsed = [(row, parser.line_num) for row in parser]
    except csv.Error as error:
        raise CommonCurveError(f"Cannot read {file.name}: {error}. Is a quote open?") from None
    rows = [row for row, _ in parsed]
    top = header_row(rows if read.skip is None else rows[:1], read.skip_after_header)
    if top is None:
        if not complete or any(map(str.strip, lines)):
            raise CommonCurveError(
                f"Found no header in {file.name}. Set skip= to the number of lines above it."
            )
        return [empty_part(file, ())]
    (names, header_end), last = parsed[top], top + read.skip_after_header
    if UNDECODED in "".join(names):
        raise _undecodable(file, encoding)
    if last >= len(rows) - 1 and not complete:
        raise CommonCurveError(f"Found no data in the first {len(lines)} lines of {file.name}.")
    body, end = rows[last + 1 :], parsed[min(last, len(rows) - 1)][1]
    if complete and not any(map(str.strip, lines[end:])):
        return [empty_part(file, names)]
    # R quotes every name and label, and leaves a missing value as a bare NA.
    quoted = lines[header_end - 1].count('"') >= 2 * len(names) and '"' in "".join(lines[end:])
    style = written_style(body, replace(read.style, delimiter=delimiter, quoted=quoted))
    if has_row_names(names, body if complete else body[:-1]):
        names = ["", *names]
    reader = DelimitedReader(file, Header(names), encoding, skip + end, style)
    return [Part(file.name, file.size, reader, is_file=True)]
