"""Where the table starts, and how it writes numbers, from the first rows of a text or sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile, zip_longest

import pyarrow as pa

from commoncurve.data.columns.numbers import decimal_mark
from commoncurve.data.columns.values import DOUBTFUL, NUMBER, NUMBER_GAPS, PADDED, Style

SAMPLE_LINES = 200
SAMPLE_CELLS = 20_000
WORDING = "If rows of wording or units lie under the header, count them in skip_after_header=."

Rows = Sequence[Sequence[str]]


def header_row(rows: Rows, wording: int) -> int | None:
    """Return the first row that fills most of the table's width, or None if all are blank.

    A note above the header can be that wide too, but is followed by a fuller row with no number.
    The last `wording` such rows are known to lie under the header.
    """
    filled = {i: len(row) - [*map(str.strip, row)].count("") for i, row in enumerate(rows)}
    remarks = _remarks(rows, [i for i, count in filled.items() if count])
    filled = {i: count for i, count in filled.items() if count and i not in remarks}
    if not filled:
        return None
    width = max(Counter(filled.values()).items(), key=lambda item: item[0] * item[1])[0]
    wide = [i for i, count in filled.items() if 2 * count > width]
    texts = list(
        takewhile(lambda i: not any(NUMBER.fullmatch(c.strip()) for c in rows[i]), wide[1:])
    )
    best = wide[0]
    for i in texts[: max(len(texts) - wording, 0)]:
        if filled[i] > filled[best] + (not rows[best][0].strip()):
            best = i
    return best


def _remarks(rows: Rows, filled: list[int]) -> list[int]:
    """The first rows, which begin with #. The last of them is the header if data follow it."""
    marked = list(takewhile(lambda i: rows[i][0].lstrip().startswith("#"), filled))
    if not marked or len(marked) == len(filled):
        return []
    last, below = rows[marked[-1]], rows[filled[len(marked)]]
    numbers = any(NUMBER.fullmatch(cell.strip()) for cell in below)
    return marked[:-1] if numbers or last[0].strip() in ("#FID", "#IID") else marked


def has_row_names(names: Sequence[str], body: Rows) -> bool:
    """Whether each row starts with a name of its own that the header has no field for, as in R.

    A delimiter at the end of every row, or decimals in the first field, would mean something else.
    """
    rows = [row for row in body if any(row)]
    return (
        all(len(row) == len(names) + 1 and not re.fullmatch(r"-?\d*\.\d+", row[0]) for row in rows)
        and len({row[0] for row in rows}) == len(rows)
        and any(row[-1].strip() for row in rows)
    )


def written_style(rows: Rows, given: Style) -> Style:
    """Find the decimal mark, and the words that stand for missing numbers, below the header."""
    width = max(1, SAMPLE_CELLS // max(len(rows), 1))
    cut = (row[:width] for row in rows)
    columns = [{cell.strip() for cell in cells} for cells in zip_longest(*cut, fillvalue="")]
    seen: set[str] = set()
    for cells in columns:
        if not (given.quoted or cells.isdisjoint(DOUBTFUL)):
            rest = cells.difference(NUMBER_GAPS)
            if rest and all(map(NUMBER.fullmatch, rest)) and not any(map(PADDED.fullmatch, rest)):
                seen |= cells.intersection(DOUBTFUL)
    texts = pa.array([cell for cells in columns for cell in cells], pa.string())
    decimal = given.decimal or decimal_mark(texts)
    if decimal == given.delimiter == "," and not given.decimal:
        decimal = None  # Here 1,2 is as likely to be two ticked boxes, so each column must show it.
    return replace(given, untyped=True, decimal=decimal, gaps_seen=tuple(sorted(seen)))
