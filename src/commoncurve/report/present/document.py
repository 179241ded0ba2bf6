"""Sections of sentences, tables and pictures, and their form as plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from commoncurve.errors import plain
from commoncurve.report.present.text import clip, wrap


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
    svg: bytes
    caption: str


Part = str | Table | Picture


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


def as_text(sections: Sequence[Section]) -> str:
    """Lay out sections for a terminal, leaving out pictures and sections with nothing to say."""
    blocks = []
    for section in sections:
        lines, after_table = [plain(section.title)], False
        for part in section.parts:
            if isinstance(part, Table):
                lines += [""] * (len(lines) > 1) + _aligned(part)
            elif isinstance(part, str):
                lines += [""] * after_table + [wrap(plain(part), "  ")]
            after_table = isinstance(part, Table)
        if section.parts:
            blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _aligned(table: Table) -> list[str]:
    rows = [[clip(plain(cell)) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        space = " " * (widths[place] - cell_len(cell))
        return cell + space if place in table.words else space + cell

    return ["  " + "  ".join(map(padded, range(len(row)), row)).rstrip() for row in rows]
