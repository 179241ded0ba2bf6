"""The plots of a Cox model: survival with the numbers at risk, and Schoenfeld's residuals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.inference.quantiles import check_level, t_critical
from commoncurve.linalg.arrays import Floats
from commoncurve.report.margins import value_text
from commoncurve.report.plots.axes import finish, legend_beside, literal, new_axes
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import clip, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from commoncurve.inference.queries import Queries


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    data: Any = None,
    values: Mapping[str, Any] | None = None,
    times: ArrayLike | None = None,
    risk: bool | None = None,
    level: float = 0.95,
    id: Any = None,
    read: Any = None,
) -> Axes:
    """A line for each curve of `Fit.survival`."""
    model, what = fit.estimate.model, "The survival plot"
    risk = model.formula.competing is not None if risk is None else risk
    table = fit.survival(
        _needed(data, what), values, times, risk=risk, level=level, id=id, read=read
    )
    count, columns = table["time"].nunique(), list(table.columns[:-6])
    curves = [table.iloc[k : k + count] for k in range(0, len(table), count)]
    if len(curves) > THEME.shaded:
        raise CommonCurveError(
            f"{what} has room for {THEME.shaded} lines, not {len(curves):,}. Give fewer values or "
            "sites, or draw their mean with plot('margins')."
        )
    ax, lines = ax or new_axes(THEME.height + 0.17 * len(curves)), []
    for k, rows in enumerate(curves):
        style: dict[str, Any] = {"color": f"C{k}", "step": "post", "alpha": 0.2, "lw": 0}
        lines += ax.step(rows["time"], rows["estimate"], color=f"C{k}", where="post", zorder=3)
        ax.fill_between(rows["time"], rows["lower"], rows["upper"], **style)
    names = [literal(", ".join(map(value_text, c[columns].iloc[0])), 24) for c in curves]
    if len(curves) > 1:
        legend_beside(ax, list(zip(lines, names, strict=True)), literal(", ".join(columns), 28))
    words = model.family.wording
    label = clip(words.timed(model, "risk" if risk else "survival"), THEME.label_letters)
    finish(ax, clip(words.time_heading(model, "time"), THEME.label_letters), "")
    ax.set_ylabel(f"{literal(label)}\nwith {percent(level)} intervals")
    ax.set_xticks(marks := table.attrs["marks"])
    shown = curves if table.attrs["parted"] else curves[:1]
    _numbers_at_risk(ax, [rows[rows["time"].isin(marks)] for rows in shown], names)
    return ax


def _numbers_at_risk(ax: Axes, curves: list[pd.DataFrame], names: list[str]) -> None:
    """A line of counts under the axis for each curve."""
    text: dict[str, Any] = {"textcoords": "offset points", "va": "top", "size": "small"}
    ax.annotate("Number at risk", (0, 0), (0, -38), "axes fraction", weight="bold", **text)
    for k, rows in enumerate(curves):
        text["color"], down = f"C{k}" if len(curves) > 1 else None, (0, -51 - 12 * k)
        for time, count in zip(rows["time"], rows["at_risk"], strict=True):
            ax.annotate(
                f"{count:,}", (time, 0), down, ax.get_xaxis_transform(), ha="center", **text
            )
        if len(curves) > 1:
            ax.annotate(names[k], (1, 0), (12, down[1]), "axes fraction", **text)


def plot_schoenfeld(
    fit: Queries,
    ax: Axes | None,
    *,
    data: Any = None,
    term: str | None = None,
    level: float = 0.95,
    read: Any = None,
    color: str = "C0",
) -> Axes:
    """The residuals, their smoothed mean with an interval, and the constant that was fitted."""
    check_level(level)
    table = fit.schoenfeld(_needed(data, "The Schoenfeld plot"), read=read).sort_values("time")
    names = list(table.columns[2:])
    found = [n for n in names if n == term] or [n for n in names if term in (None, n.split("[")[0])]
    if len(found) != 1:
        raise CommonCurveError(
            f"The Schoenfeld plot needs term=, one of {listing(found or names, 8)}."
            + nearest(str(term or ""), names)
        )
    times, values = table["time"].to_numpy(), table[found[0]].to_numpy()
    ax, (mean, half) = ax or new_axes(THEME.height), _smoothed(times, values, level)
    shown = slice(None, None, 1 + len(times) // 2000)
    ax.plot(times[shown], values[shown], ".", color="0.6", markersize=3)
    ax.axhline(values.mean(), color="0.3", linestyle="--", linewidth=1)
    ax.plot(times[shown], mean[shown], color=color, zorder=3)
    ax.fill_between(
        times[shown], (mean - half)[shown], (mean + half)[shown], color=color, alpha=0.2, lw=0
    )
    model = fit.estimate.model
    time = clip(model.family.wording.time_heading(model, "time"), THEME.label_letters)
    finish(ax, time, f"coefficient of {clip(found[0], THEME.name_letters)}")
    return ax


def _smoothed(times: Floats, values: Floats, level: float) -> tuple[Floats, Floats]:
    """A cubic in the rank of time, and the half-width of its robust interval."""
    ranks = pd.Series(times).rank(pct=True).to_numpy()
    degree = min(3, len(np.unique(times)) - 1, (len(times) - 1) // 3)
    basis = np.linalg.qr(np.vander(ranks, degree + 1))[0]
    mean = basis @ (basis.T @ values)
    scores = basis * (values - mean)[:, None]
    spare = max(len(times) - degree - 1, 1)
    errors = np.sqrt(np.vecdot(basis @ (scores.T @ scores), basis).clip(0) * len(times) / spare)
    return mean, t_critical(level, spare) * errors


def _needed(data: Any, what: str) -> Any:
    if data is None:
        raise CommonCurveError(f"{what} needs data=, the rows with their times and events.")
    return data
