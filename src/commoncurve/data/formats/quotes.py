"""Tell a cell of several lines from rows that two stray quotes have swallowed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from commoncurve.data.columns.values import NUMBER


def may_hide_rows(text: bytes, rows: int, fields: int, mark: str) -> bool:
    """Whether lines outnumber `rows`, and one with an odd quote and the next each make a row.

    It spares most text that has cells of several lines a second parsing.
    """
    codes, end = np.frombuffer(text, np.uint8), b"\n" if b"\n" in text else b"\r"
    if np.count_nonzero(ends := codes == ord(end)) + (not text.endswith(end)) == rows:
        return False
    bounds = np.concatenate([[0], ends.nonzero()[0] + 1, [len(text)] * 2])
    quoted = bounds.searchsorted((codes == ord('"')).nonzero()[0], "right") - 1
    lines, quotes = np.unique(quoted, return_counts=True)
    for start, middle, stop in bounds[lines[quotes % 2 == 1, None] + np.arange(3)].tolist():
        if text.count(ord(mark), start, middle) + 1 >= fields:
            below = text[middle:stop]
            if below.count(ord(mark)) + 1 >= fields or not below.strip():
                return True
    return False


def swallowing_cell(table: pa.Table, mark: str) -> str | None:
    """The first cell whose lines would be whole rows if its quotes were plain text."""
    for place, column in enumerate(table.columns):
        for row in table.filter(pc.match_substring_regex(column, "[\r\n]")).to_pylist():
            if _are_rows(cells := [cell or "" for cell in row.values()], place, mark):
                return cells[place]
    return None


def _are_rows(cells: list[str], place: int, mark: str) -> bool:
    """An address may have enough commas, but then has no numbers where this row has them."""
    text = mark * place + cells[place] + mark * (len(cells) - place - 1)
    lines = [line.split(mark) for line in text.splitlines() if line.strip(" ")]
    if len(lines) < 2 or any(len(fields) < len(cells) for fields in (*lines[:3], lines[-1])):
        return False
    numeric = [i for i, cell in enumerate(cells) if NUMBER.fullmatch(cell.strip())]
    found = (fields[i].strip() for fields in lines for i in numeric if i < len(fields))
    return not numeric or any(map(NUMBER.fullmatch, found))
