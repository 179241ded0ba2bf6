"""Columns of text on either side of a plot, level with its rows. Widths are in points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from commoncurve.report.plots.theme import THEME

if TYPE_CHECKING:
    from matplotlib.axes import Axes


SIZE = "small"
POINTS_PER_INCH = 72


@dataclass(frozen=True)
class Column:
    header: str
    cells: Sequence[str]

    @cached_property
    def width(self) -> float:
        """With the gap that parts it from the next."""
        from matplotlib.font_manager import FontProperties
        from matplotlib.textpath import text_to_path

        normal, bold = FontProperties(size=SIZE), FontProperties(size=SIZE, weight="bold")
        texts = [(self.header, bold), *((cell, normal) for cell in self.cells if cell)]
        measure = text_to_path.get_text_width_height_descent
        return THEME.column_gap + max(float(measure(text, font, False)[0]) for text, font in texts)


def room(ax: Axes) -> float:
    """The width that the plot and its columns can share."""
    return ax.bbox.width / ax.figure.dpi * POINTS_PER_INCH / _share_of_slot(ax)


def draw_columns(
    ax: Axes, rows: Sequence[float], names: Column, left: Sequence[Column], right: Sequence[Column]
) -> None:
    """The `names` come first, as the labels of the axis. The other columns align right."""
    before = names.width + sum(column.width for column in left)
    ax.set_yticks(rows, names.cells, fontsize=SIZE, ha="left")
    ax.tick_params(axis="y", length=0, pad=before)
    _header(ax, names.header, 0, -before, "left")
    for side, offset, columns in (
        (0, names.width - before - THEME.column_gap, left),
        (1, 0.0, right),
    ):
        for column in columns:
            offset += column.width
            _header(ax, column.header, side, offset, "right")
            for row, cell in zip(rows, column.cells, strict=True):
                ax.annotate(
                    cell,
                    (side, row),
                    (offset, 0),
                    ax.get_yaxis_transform(),
                    "offset points",
                    annotation_clip=False,
                    size=SIZE,
                    ha="right",
                    va="center_baseline",
                )
    if not _laid_out(ax):  # Nothing else will make room, so the plot gives up some of its own.
        box, whole = ax.get_position(), room(ax)
        taken = min((before + sum(column.width for column in right)) / whole, 0.9)
        start = box.x0 + box.width * before / whole
        line = (
            min(THEME.header_height / POINTS_PER_INCH * ax.figure.dpi / ax.bbox.height, 0.2)
            * box.height
        )
        ax.set_position((start, box.y0 + line, box.width * (1 - taken), box.height - 2 * line))
        ax.set_in_layout(True)


def _header(ax: Axes, text: str, side: int, offset: float, align: str) -> None:
    place = (side, 1), (offset, 3)
    ax.annotate(text, *place, "axes fraction", "offset points", size=SIZE, ha=align, weight="bold")


def _laid_out(ax: Axes) -> bool:
    return ax.figure.figure.get_layout_engine() is not None


def _share_of_slot(ax: Axes) -> float:
    """Axes start within margins, of which a layout engine gives most back."""
    return 0.8 if _laid_out(ax) else 1.0
