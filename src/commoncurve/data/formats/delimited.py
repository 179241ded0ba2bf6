"""CSV and its relatives: the encoding, delimiter and header, from a short sample."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, islice, takewhile

from commoncurve.data.columns.values import NUMBER
from commoncurve.data.formats.layout import SAMPLE_LINES, has_row_names, header_row, written_style
from commoncurve.data.formats.records import (
    MB,
    UNDECODED,
    DelimitedReader,
    decoded,
    next_line,
    undecodable,
    unpadded,
)
from commoncurve.data.locations.files import File, empty_part, suffixes, unknown_format
from commoncurve.data.part import Header, Part
from commoncurve.data.read_options import ReadOptions
from commoncurve.errors import CommonCurveError

# Offered more code pages, chardet takes a quarter of short Western tables for Cyrillic. So other
# scripts arrive as cp1252, and show as words with no plain letter.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
OTHER_SCRIPT = re.compile(r"(?<![A-Za-z\xa1-\xff])[\xa1-\xff]{4,}(?![A-Za-z\xa1-\xff])")


def _encoding(file: File) -> str:
    import chardet

    with file.opened() as stream:
        sample = stream.read(MB + 1)  # The last byte tells chardet that the text goes on.
    found = chardet.detect(sample, max_bytes=MB, include_encodings=ENCODINGS)["encoding"]
    if found == "Windows-1252" and OTHER_SCRIPT.search(sample.decode("latin-1")):
        raise undecodable(file, "UTF-8 or Western European")
    return "utf-8" if found in (None, "ascii") else str(found)


def _first_lines(file: File, encoding: str, skip: int, fewest: int) -> tuple[list[str], bool]:
    """Return up to SAMPLE_LINES, or fewer if they are long, and whether that is all."""
    lines: list[str] = []
    with file.opened() as stream:
        text, size = decoded(stream, encoding), 0
        while (size < MB and len(lines) < skip + SAMPLE_LINES) or len(lines) < skip + fewest:
            if not (line := next_line(text, file)):
                return lines[skip:], True
            if size < 1000 and "\0" in line[:1000]:
                raise unknown_format(file)
            lines.append(line if lines else line.removeprefix("\ufeff"))
            size += len(line)
    return lines[skip:], False


def _delimiter(lines: Sequence[str]) -> str:
    import clevercsv

    lines = list(dropwhile(_is_remark, lines)) or lines
    # clevercsv is slow on long lines, so they are cut, though not between quotes.
    starts = (re.match(r'(?:"[^"]*"|.){0,200}', line.rstrip("\r\n")) for line in lines)
    sample = "\n".join(islice((start[0] for start in starts if start and start[0].strip()), 40))
    from_r = re.match(r'"[^"\n]*" "', sample)  # By default, write.table parts names with spaces.
    found = clevercsv.Detector().detect(sample, delimiters=list(" " if from_r else ",;\t|"))
    if found and found.delimiter:
        return str(found.delimiter)
    spaced = [" " in line.strip() for line in sample.splitlines()]
    return " " if spaced and all(spaced[len(spaced) // 2 :]) else ","


def _is_remark(line: str) -> bool:
    return line.startswith("#") or not line.strip()


def _is_padded(lines: Sequence[str]) -> bool:
    """Whether spaces align the columns. In rows of one length, two may enclose an empty cell."""
    rows = [x.rstrip("\r\n").split(" ") for x in dropwhile(_is_remark, lines) if x.strip()]
    uneven = len(set(map(len, rows))) > 1 or any("" in row[1:] for row in rows[:1])
    return uneven and any("" in row for row in rows)


def delimited_parts(file: File, read: ReadOptions) -> list[Part]:
    """Detect the layout of a text file, which is one part."""
    skip, encoding = read.skip or 0, read.encoding or _encoding(file)
    lines, complete = _first_lines(file, encoding, skip, 4 + read.skip_after_header)
    remarks = [i for i, line in enumerate(takewhile(_is_remark, lines)) if line.strip()]
    if read.skip is None and not all(map(_is_remark, lines)):
        for i in remarks[:-1]:  # Only the last can be the header, and any may hold a quote.
            lines[i] = "\n"
    delimiter = read.delimiter or _delimiter(lines)
    if padded := delimiter == " " and _is_padded(lines):
        lines = list(map(unpadded, lines))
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
    if suffixes(file.path)[0] == ".eigenvec" and NUMBER.fullmatch(names[-1]):
        # PLINK 1.9 writes no header unless it is asked to.
        header = Header(["FID", "IID", *(f"PC{k}" for k in range(1, len(names) - 1))])
        style = replace(read.style, untyped=True, decimal=".", delimiter=delimiter)
        reader = DelimitedReader(file, header, encoding, skip + header_end - 1, style, padded)
        return [Part(file.name, file.size, reader, is_file=True)]
    if UNDECODED in "".join(names):
        raise undecodable(file, encoding)
    if last >= len(rows) - 1 and not complete:
        raise CommonCurveError(f"Found no data in the first {len(lines)} lines of {file.name}.")
    body, end = rows[last + 1 :], parsed[min(last, len(rows) - 1)][1]
    if complete and not any(map(str.strip, lines[end:])):
        return [empty_part(file, names)]
    # R quotes every name and label, and leaves a missing value as a bare NA.
    quoted = lines[header_end - 1].count('"') >= 2 * len(names) and '"' in "".join(lines[end:])
    style = written_style(body, replace(read.style, delimiter=delimiter, quoted=quoted))
    # Between spaces, a further field in each row is as likely to be a second word of some text.
    trusted = delimiter != " " or read.delimiter or lines[header_end - 1].startswith('"')
    if trusted and has_row_names(names, body if complete else body[:-1]):
        names = ["", *names]
    reader = DelimitedReader(file, Header(names), encoding, skip + end, style, padded)
    return [Part(file.name, file.size, reader, is_file=True)]
