"""Sections of sentences, tables and pictures, and their form as plain text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rich.cells import cell_len

from commoncurve.errors import plain
from commoncurve.report.text import clip, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes


OPEN_ROWS = 15  # A longer table by site is folded away.
MOST_ROWS = 2000  # A longer one is cut, so that the page stays quick to open.
MOST_PICTURES = 6  # Of one kind. With more to choose from, those that show most are drawn.


@dataclass(frozen=True)
class Form:
    """How much a kind of document shows.

    It lists this many `terms`, `selected` sparse columns and rows of `margins`, and sets this many
    `columns` side by side. It is `text` for a terminal, or else may be the whole `report`.
    """

    terms: int
    columns: int
    selected: int
    margins: int
    text: bool = False
    report: bool = False


NOTEBOOK = Form(terms=12, columns=4, selected=8, margins=24)
SUMMARY = replace(NOTEBOOK, text=True)
REPORT = Form(terms=40, columns=5, selected=20, margins=MOST_ROWS, report=True)


@dataclass(frozen=True)
class Table:
    """Cells as text. The columns in `words` align left, and the rest right.

    A page shows a table that has a `folded` title only when the reader opens it.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: tuple[int, ...] = (0,)
    folded: str | None = None


@dataclass(frozen=True)
class Picture:
    """Panels, each `height` inches tall and `across` to a row. Only a page draws them."""

    panels: Sequence[Callable[[Axes], object]]
    height: float
    caption: str
    across: int = 1


Part = str | Table | Picture


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


def long_table(
    header: list[str],
    rows: list[list[str]],
    total: int,
    title: str,
    words: int = 1,
    open_rows: int = OPEN_ROWS,
) -> Table:
    """The first `rows` of `total`. Their last column is a remark, left out if it is all blank."""
    left: tuple[int, ...] = (*range(words), len(header) - 1)
    if not any(row[-1] for row in rows):
        header, rows, left = header[:-1], [row[:-1] for row in rows], left[:-1]
    size = f"the first {len(rows):,} of {total:,}" if total > len(rows) else f"{total:,}"
    return Table(header, rows, left, f"{title} ({size})" if total > open_rows else None)


def as_text(sections: Sequence[Section]) -> str:
    """Lay out sections for a terminal, leaving out pictures and sections with nothing to say."""
    blocks = []
    for section in sections:
        lines, after_table = [plain(section.title)], False
        for part in section.parts:
            if isinstance(part, Table):
                lines += [""] * (len(lines) > 1) + _aligned(part)
                after_table = True
            elif isinstance(part, str):
                lines += [""] * after_table + [wrap(plain(part), "  ")]
                after_table = False
        if len(lines) > 1:
            blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _aligned(table: Table) -> list[str]:
    rows = [[clip(plain(cell)) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        space = " " * (widths[place] - cell_len(cell))
        return cell + space if place in table.words else space + cell

    return ["  " + "  ".join(map(padded, range(len(row)), row)).rstrip() for row in rows]
