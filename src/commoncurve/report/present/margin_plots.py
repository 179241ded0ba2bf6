"""The plot of standardised means, or of their differences or ratios."""

from textwrap import wrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from commoncurve.errors import CommonCurveError
from commoncurve.report.present.axes import GREY, finish, legend_beside, literal, ratio_ticks
from commoncurve.report.present.facts import Facts
from commoncurve.report.present.margins import Margins, meaning, value_text, variable_name
from commoncurve.report.present.text import clip, clip_apart, percent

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
    headings = {name: variable_name(facts, margins, name) for name in margins.variables}
    if along := _along(margins):
        _lines(ax, margins, along, headings, color)
    else:
        _points(ax, margins, headings, color)
    axis, rule = (ax.yaxis, ax.axhline) if along else (ax.xaxis, ax.axvline)
    if margins.scale != "mean":
        rule(float(margins.scale == "ratio"), color=GREY, linewidth=0.8, linestyle=":", zorder=1)
    if margins.scale == "ratio":
        (ax.set_yscale if along else ax.set_xscale)("log")
        ratio_ticks(axis, *axis.get_view_interval())
    finish(ax, clip(headings.get(along or "", ""), LABEL_LETTERS), "")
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
    numeric = [name for name in variables if pd.api.types.is_numeric_dtype(table[name])]
    each = max((most - 6 * len(numeric)) // max(len(variables) - len(numeric), 1), 9)
    columns = []
    for name in variables:
        texts = list(map(value_text, table[name]))
        distinct = list(dict.fromkeys(texts))
        short = dict(zip(distinct, clip_apart(distinct, each), strict=True))
        columns.append([literal(short[text]) for text in texts])
    return [", ".join(column[row] for column in columns) for row in range(len(table))]


def _lines(ax: Axes, margins: Margins, along: str, headings: dict[str, str], color: str) -> None:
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
        fixed = [name for name in others if table[name].nunique() == 1 < len(groups)]
        varied = [name for name in others if name not in fixed]
        names = _names(pd.concat([rows.iloc[:1] for rows in groups]), varied, 32)
        title = [
            f"{clip(headings[n], 20)} = {clip(value_text(table[n].iloc[0]), 12)}" for n in fixed
        ]
        title += [clip(headings[name], 28) for name in varied]
        legend_beside(ax, list(zip(lines, names, strict=True)), "\n".join(map(literal, title)))


def _points(ax: Axes, margins: Margins, headings: dict[str, str], color: str) -> None:
    table, places = margins.table, np.arange(len(margins.table))
    ax.hlines(places, table["lower"], table["upper"], color=color)
    ax.plot(table["estimate"], places, "o", color=color, markersize=4)
    names = [name or "all rows" for name in _names(table, margins.variables, 36)]
    ax.set_yticks(places, names, fontsize="small")
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=5)
    title = "\n".join(literal(name, 36) for name in headings.values())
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
