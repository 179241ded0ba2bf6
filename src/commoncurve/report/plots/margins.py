"""The plot of standardised means, or of their differences or ratios."""

from __future__ import annotations

from collections.abc import Mapping
from textwrap import wrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.errors import CommonCurveError
from commoncurve.report.margins import Margins, value_text
from commoncurve.report.plots.axes import (
    finish,
    legend_beside,
    literal,
    new_axes,
    null_line,
    ratio_ticks,
)
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import clip, clip_apart, p_value, percent
from commoncurve.report.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from commoncurve.inference.queries import Queries

# With fewer values than this, a line between them would suggest a shape that was not computed.
LINE_POINTS = 8
DEFAULT_POINTS = 41


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    data: Any = None,
    values: Mapping[str, Any] | None = None,
    reference: Mapping[str, Any] | None = None,
    scale: str | None = None,
    level: float | None = None,
    times: ArrayLike | None = None,
    risk: bool | None = None,
    rmst: bool | None = None,
    id: Any = None,
    by: str | None = None,
    rows: str | None = None,
    table: pd.DataFrame | None = None,
    color: str = "C0",
) -> Axes:
    if table is None:
        if data is None:
            raise CommonCurveError(
                "The margins plot needs data=, the rows to average over, or a table= from "
                "fit.margins()."
            )
        values = _default_values(fit, times) if values is None else values
        level = 0.95 if level is None else level
        timed: dict[str, Any] = {"times": times, "risk": bool(risk), "rmst": bool(rmst), "id": id}
        table = fit.margins(
            data, values, reference, scale=scale, level=level, by=by, rows=rows, **timed
        )
    elif any(
        x is not None
        for x in (data, values, reference, scale, level, times, risk, rmst, id, by, rows)
    ):
        raise CommonCurveError("table= holds the margins already, so it goes only with color=.")
    shown = Margins.of(table).forest()
    ax = ax or new_axes(height(shown) if can_draw(shown) else 1.0)
    return draw_margins(ax, View(fit), shown, color)


def _default_values(fit: Queries, times: ArrayLike | None) -> dict[str, Any]:
    """The range of the only smoothed variable, unless times fill the axis, for each group."""
    model = fit.estimate.model
    columns = [v.label for v in model.formula.predictors if v.expression == v.label]
    groups = {t.by: list(t.levels) for t in model.smooth_terms if t.levels and t.by in columns}
    values: dict[str, Any] = {str(by): levels for by, levels in groups.items()}
    if times is not None and (np.size(times) >= LINE_POINTS or not model.smooths):
        return values
    if len({term.label for term in model.smooths}) != 1 or model.smooths[0].label not in columns:
        raise CommonCurveError("The margins plot needs values=, as in {'age': range(40, 81)}.")
    smooth = model.smooths[0]
    along = np.linspace(smooth.spline.low, smooth.spline.high, DEFAULT_POINTS)
    return {smooth.label: along} | values


def can_draw(margins: Margins) -> bool:
    return _along(margins) is not None or len(margins.table) <= THEME.margin_rows


def height(margins: Margins) -> float:
    """In inches."""
    lines = len(margins.table) + len(margins.variables) + len(margins.reference)
    return THEME.height if _along(margins) else THEME.frame + THEME.row * lines


def draw_margins(ax: Axes, view: View, margins: Margins, color: str = "C0") -> Axes:
    """Lines along a number that has many values, and otherwise a row for each setting."""
    if not can_draw(margins):
        raise CommonCurveError(
            f"A plot of margins has room for {THEME.margin_lines} lines or {THEME.margin_rows} "
            "points. Give fewer values."
        )
    headings = margins.headings(view.model)
    if along := _along(margins):
        _lines(ax, margins, along, headings, color)
    else:
        _points(ax, margins, headings, color)
    axis, rule = (ax.yaxis, ax.axhline) if along else (ax.xaxis, ax.axvline)
    if margins.scale != "mean":
        null_line(rule, margins.scale == "ratio")
    if margins.scale == "ratio":
        (ax.set_yscale if along else ax.set_xscale)("log")
        ratio_ticks(axis, *axis.get_view_interval())
    finish(ax, clip(headings.get(along or "", ""), THEME.label_letters), "")
    lines = wrap(margins.meaning(view.model, THEME.name_letters), THEME.label_letters)
    if margins.table["se"].notna().any() and (not along or _groups(margins, along) <= THEME.shaded):
        lines.append(f"with {percent(margins.level)} intervals")
    axis.set_label_text("\n".join(map(literal, lines)))
    return ax


def _along(margins: Margins) -> str | None:
    """The numeric variable with the most values, if the table suits lines along it."""
    counts = margins.table[margins.variables].select_dtypes("number").nunique()
    if counts.empty or counts.max() < LINE_POINTS:
        return None
    return str(counts.idxmax()) if _groups(margins, counts.idxmax()) <= THEME.margin_lines else None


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
        shade, style = (
            f"C{k % THEME.colors}" if others else color,
            "-" if k < THEME.colors else "--",
        )
        lines += ax.plot(rows[along], rows["estimate"], color=shade, linestyle=style, zorder=3)
        if len(groups) <= THEME.shaded:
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
    if margins.interaction is not None:  # Once for each setting, beside the first subgroup's row.
        first = (table.iloc[:, 0] == table.iloc[0, 0]).to_numpy()
        right = ax.secondary_yaxis("right")
        right.set_yticks(places[first], map(p_value, margins.interaction[first]), fontsize="small")
        right.tick_params(length=0)
        right.spines["right"].set_visible(False)
        ax.set_title("p for interaction", loc="right", size="small", weight="bold", x=1.1)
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
