"""Where the table starts, and how it writes numbers, from the first rows of a text or sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import pyarrow as pa

from commoncurve.data.values import DOUBTFUL, NUMBER_GAPS, PADDED, Style, decimal_mark

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
SAMPLE_CELLS = 20_000

Rows = Sequence[Sequence[str]]


def header_row(rows: Rows) -> int | None:
    """Return the first row that fills most of the table's width, or None if all are blank.

    A note above the header can be that wide too, but is followed by a fuller row with no number.
    """
    filled = {i: sum(bool(cell.strip()) for cell in row) for i, row in enumerate(rows)}
    filled = {i: count for i, count in filled.items() if count}
    if not filled:
        return None
    width = max(Counter(filled.values()).items(), key=lambda item: item[0] * item[1])[0]
    wide = [i for i, count in filled.items() if 2 * count > width]
    best = wide[0]
    for i in wide[1:]:
        if any(NUMBER.fullmatch(cell.strip()) for cell in rows[i]):
            break
        if filled[i] > filled[best] + (not rows[best][0].strip()):
            best = i
    return best


def written_style(rows: Rows, given: Style) -> Style:
    """Find the decimal mark, and the words that stand for missing numbers, below the header."""
    width = max(1, SAMPLE_CELLS // max(len(rows), 1))
    cut = (row[:width] for row in rows)
    columns = [{cell.strip() for cell in cells} for cells in zip_longest(*cut, fillvalue="")]
    seen: set[str] = set()
    for cells in columns:
        if not cells.isdisjoint(DOUBTFUL):
            rest = cells.difference(NUMBER_GAPS)
            if rest and all(map(NUMBER.fullmatch, rest)) and not any(map(PADDED.fullmatch, rest)):
                seen |= cells.intersection(DOUBTFUL)
    texts = pa.array([cell for cells in columns for cell in cells], pa.string())
    decimal = given.decimal or decimal_mark(texts)
    return replace(given, untyped=True, decimal=decimal, gaps_seen=tuple(sorted(seen)))
