"""The plot of standardised means, or of their differences or ratios."""

from textwrap import wrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from commoncurve.errors import CommonCurveError
from commoncurve.present.axes import GREY, finish, literal, ratio_ticks
from commoncurve.present.facts import Facts
from commoncurve.present.margins import Margins, meaning, value_text
from commoncurve.present.text import clip, percent

# With fewer values than this, a line between them would suggest a shape that was not computed.
LINE_POINTS = 8
MOST_LINES = 12
MOST_POINTS = 60
# With more lines than this, their shaded intervals would hide one another.
MOST_SHADED = 4
COLORS = 10
ROW_INCHES, FRAME_INCHES, LINE_INCHES = 0.26, 1.4, 4.0
NAME_LETTERS, LABEL_LETTERS = 27, 42


def can_draw(margins: Margins) -> bool:
    return _along(margins) is not None or len(margins.table) <= MOST_POINTS


def height(margins: Margins) -> float:
    """In inches."""
    lines = len(margins.table) + len(margins.variables) + len(margins.reference)
    return LINE_INCHES if _along(margins) else FRAME_INCHES + ROW_INCHES * lines


def draw_margins(ax: Axes, facts: Facts, margins: Margins, color: str = "C0") -> Axes:
    """Lines along a number that has many values, and otherwise a row for each setting."""
    if not can_draw(margins):
        raise CommonCurveError(
            f"A plot of margins has room for {MOST_LINES} lines or {MOST_POINTS} points. Give "
            "fewer values."
        )
    if along := _along(margins):
        _lines(ax, margins, along, color)
    else:
        _points(ax, margins, color)
    axis, rule = (ax.yaxis, ax.axhline) if along else (ax.xaxis, ax.axvline)
    if margins.scale != "mean":
        rule(float(margins.scale == "ratio"), color=GREY, linewidth=0.8, linestyle=":", zorder=1)
    if margins.scale == "ratio":
        (ax.set_yscale if along else ax.set_xscale)("log")
        ratio_ticks(axis, *axis.get_view_interval())
    finish(ax, clip(along or "", LABEL_LETTERS), "")
    lines = wrap(meaning(facts, margins, NAME_LETTERS), LABEL_LETTERS)
    if margins.table["se"].notna().any() and (not along or _groups(margins, along) <= MOST_SHADED):
        lines.append(f"with {percent(margins.level)} intervals")
    axis.set_label_text("\n".join(map(literal, lines)))
    return ax


def _along(margins: Margins) -> str | None:
    """The numeric variable with the most values, if the table suits lines along it."""
    counts = margins.table[margins.variables].select_dtypes("number").nunique()
    if counts.empty or counts.max() < LINE_POINTS:
        return None
    return str(counts.idxmax()) if _groups(margins, counts.idxmax()) <= MOST_LINES else None


def _groups(margins: Margins, along: str) -> int:
    others = [name for name in margins.variables if name != along]
    return len(margins.table[others].drop_duplicates()) if others else 1


def _names(table: pd.DataFrame, variables: list[str], most: int) -> list[str]:
    """Each row's values, in about `most` characters."""
    each = max(most // max(len(variables), 1), 9)
    rows = table[variables].to_numpy(object)
    return [", ".join(literal(value_text(value), each) for value in row) for row in rows]


def _lines(ax: Axes, margins: Margins, along: str, color: str) -> None:
    others = [name for name in margins.variables if name != along]
    table = margins.table
    groups = [rows for _, rows in table.groupby(others, sort=False)] if others else [table]
    lines = []
    for k, rows in enumerate(group.sort_values(along) for group in groups):
        shade, style = f"C{k % COLORS}" if others else color, "-" if k < COLORS else "--"
        lines += ax.plot(rows[along], rows["estimate"], color=shade, linestyle=style, zorder=3)
        if len(groups) <= MOST_SHADED:
            ax.fill_between(rows[along], rows["lower"], rows["upper"], color=shade, alpha=0.2, lw=0)
    if others:
        ax.legend(
            lines,
            [_names(rows.iloc[:1], others, 28)[0] for rows in groups],
            title="\n".join(literal(name, 28) for name in others),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize="small",
            title_fontsize="small",
            alignment="left",
        )


def _points(ax: Axes, margins: Margins, color: str) -> None:
    table, places = margins.table, np.arange(len(margins.table))
    ax.hlines(places, table["lower"], table["upper"], color=color)
    ax.plot(table["estimate"], places, "o", color=color, markersize=4)
    names = [name or "all rows" for name in _names(table, margins.variables, 36)]
    ax.set_yticks(places, names, fontsize="small")
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=5)
    title = "\n".join(literal(name, 36) for name in margins.variables)
    ax.annotate(
        title,
        (0, 1),
        (-7, 3),
        "axes fraction",
        "offset points",
        ha="right",
        size="small",
        weight="bold",
    )
