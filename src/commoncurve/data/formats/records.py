"""The rows of a delimited file, parsed by PyArrow as text."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from commoncurve.data.columns.values import Column, Style
from commoncurve.data.formats.frames import whole
from commoncurve.data.formats.layout import WORDING
from commoncurve.data.formats.quotes import may_hide_rows, swallowing_cell
from commoncurve.data.locations.files import File
from commoncurve.data.part import TILE_CELLS, Batch, Header, Reader, Tile
from commoncurve.errors import CommonCurveError

MB = 1 << 20
MAX_RECORD = 32 * MB
BLOCK, BLOCK_PER_COLUMN, MAX_BLOCK = MB, 1024, 16 * MB
# Two characters that Unicode keeps out of text mark undecodable bytes and the end of a block.
UNDECODED, END = "\uffff", "\ufffe"
PADDING = re.compile(r'((?<!\S)"[^"]*(?:""[^"]*)*")|(?<=\S)([ \t]+)(?=\S)|[ \t]+')
codecs.register_error("commoncurve", lambda error: (UNDECODED, error.end))  # type: ignore[attr-defined]


@dataclass(eq=False)
class DelimitedReader(Reader):
    """`skip` counts the lines before the first row of data, the header among them.

    In a `padded` file, any run of spaces parts two fields.

    Blocks of lines go to `pyarrow.csv.read_csv`. Its streaming twin, `open_csv`, reads 32 blocks
    ahead on threads of its own, which abort Python at exit if they hold a Python file or decoder.
    """

    file: File
    header: Header
    encoding: str
    skip: int
    style: Style
    padded: bool = False
    parses = True

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        held: list[pa.Table] = []
        for table in self._tables(positions):
            held.append(table)
            if sum(map(len, held)) >= rows:
                yield from self._joined(held, len(positions))
                held = []
        if held:
            yield from self._joined(held, len(positions))

    def tiles(self, positions: Sequence[int], band: int) -> Iterator[Tile]:
        row = 0
        for count, columns in self.batches(positions, max(1, TILE_CELLS // 4 // len(positions))):
            for first in range(0, len(positions), band):
                yield row, first, columns[first : first + band]
            row += count

    def _joined(self, tables: list[pa.Table], width: int) -> Iterator[Batch]:
        for batch in pa.concat_tables(tables).combine_chunks().to_batches():
            yield len(batch), [Column(values, self.style) for values in batch.columns[:width]]

    def _tables(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        """Yield the columns as text and, after them, the file's last column if it is not one."""
        size, done = max(min(BLOCK_PER_COLUMN * len(self.header.names), MAX_BLOCK), BLOCK), 0
        with self.file.opened() as stream:
            text = decoded(stream, self.encoding)
            for _ in range(self.skip):
                text.readline()
            while block := text.read(size):
                block += next_line(text, self.file)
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
        copy.write(text := (unpadded(block) if self.padded else block).encode(errors="replace"))
        copy.write(f"\n{mark * (len(names) - 1)}{END}".encode())
        data = copy.getvalue()

        def parse(wanted: list[str]) -> pa.Table:
            """These columns of the block, as text."""
            return pyarrow.csv.read_csv(
                data,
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

        try:
            table = parse(wanted)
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
            raise undecodable(self.file, self.encoding)
        if '"' in block and may_hide_rows(text, len(table) - 1, len(names), mark):
            self._refuse_swallowed(parse(names))
        return table[:-1]

    def _refuse_swallowed(self, table: pa.Table) -> None:
        if (cell := swallowing_cell(table, self.style.delimiter)) is not None:
            raise CommonCurveError(
                f"A quote in {self.file.name} is not closed on its line, and takes in the rows "
                f"below it, at {cell[:40]!r}. Remove stray quotes and ditto marks."
            )

    def _rest_of_quote(self, text: io.TextIOWrapper, block: str, size: int) -> str:
        """Read on until the open quote closes, and far enough to keep further tries few."""
        rest, quotes, excess = io.StringIO(), 0, len(block) - size
        while excess + rest.tell() < MAX_RECORD and (not quotes % 2 or rest.tell() < excess):
            if not (line := next_line(text, self.file)):
                break
            quotes += line.count('"')
            rest.write(line)
        if quotes:
            return rest.getvalue()
        start = block[block.rfind('"') :]
        raise CommonCurveError(f"A quote in {self.file.name} is not closed, at {start[:40]!r}.")


def unpadded(text: str) -> str:
    """Leave one space between fields, and none at a line's ends. Quoted text stays as it is."""
    if '"' not in text:
        return "".join(" ".join(line.split()) + "\n" for line in io.StringIO(text, newline=None))
    return PADDING.sub(lambda found: found[1] or (" " if found[2] else ""), text)


def decoded(stream: Any, encoding: str) -> io.TextIOWrapper:
    """Bad bytes are marked and not refused, since they may lie in a column that is not used."""
    return io.TextIOWrapper(stream, encoding, "commoncurve", newline="")


def next_line(text: io.TextIOWrapper, file: File) -> str:
    if len(line := text.readline(MAX_RECORD)) == MAX_RECORD:
        raise CommonCurveError(f"The lines of {file.name} run past {MAX_RECORD >> 20} MB.")
    return line


def undecodable(file: File, encoding: str) -> CommonCurveError:
    return CommonCurveError(
        f"{file.name} is not all {encoding} text. Name its encoding, such as encoding='cp1252' "
        "(Western Europe), 'cp1251' (Cyrillic) or 'cp932' (Japanese)."
    )
