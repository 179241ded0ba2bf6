"""The residuals' mean and spread along a curve's variable, and their spread by site."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.report.curves import chosen_curves
from commoncurve.report.plots.axes import critical, finish, name_group, new_axes, null_line
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import clip
from commoncurve.report.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.inference.queries import Queries


@dataclass(frozen=True, eq=False)
class Bins:
    """The `left`, `right`, `rows`, `mean` and `sd` of each bin, for one `group` or for all rows."""

    table: pd.DataFrame
    variable: str
    by: str | None = None
    group: str | None = None


def binned(estimate: Estimate, curves: Sequence[int]) -> Bins | None:
    """Those of one term's `curves` together. A bin of one row has no spread to show."""
    found = [bins for s in curves if (bins := estimate.curves[s].residuals) is not None]
    if not found:
        return None
    term = estimate.model.smooths[curves[0]]
    cuts = term.spline.from_unit(np.concatenate([[0], term.bins, [1]]))
    moments = np.sum(found, axis=0)
    kept = moments[:, 0] > 1
    rows, sums, squares = moments[kept].T
    sd = np.sqrt(np.maximum(squares - sums**2 / rows, 0) / (rows - 1))
    edges = {"left": cuts[:-1][kept], "right": cuts[1:][kept]}
    table = pd.DataFrame(edges | {"rows": rows, "mean": sums / rows, "sd": sd})
    if term.levels and len(curves) == 1:
        return Bins(table, term.label, term.by, term.levels[0])
    return Bins(table, term.label)


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    show: str = "mean",
    smooth: str | None = None,
    by: object = None,
    level: float = 0.95,
    color: str = "C0",
) -> Axes:
    if show not in ("mean", "spread", "sites"):
        raise CommonCurveError(f"show must be 'mean', 'spread' or 'sites', not {show!r}.")
    view = View(fit, level)
    if show != "mean" and not view.words.spread:
        raise CommonCurveError(
            f"The spread of a {view.words.residual} checks nothing, so with "
            f"family={view.options.family!r} there is only show='mean'."
        )
    if show == "sites":
        return draw_site_spread(ax or new_axes(), view, color)
    if (bins := binned(fit.estimate, chosen_curves(view.model, smooth, by))) is None:
        method = view.options.method
        raise CommonCurveError(f"This fit, by method={method!r}, kept no binned residuals.")
    ax = ax or new_axes()
    name_group(ax, bins.by, bins.group)
    return (draw_means if show == "mean" else draw_spread)(ax, view, bins, color)


def draw_means(ax: Axes, view: View, bins: Bins, color: str = "C0") -> Axes:
    table = bins.table
    half = critical(view.level) * table["sd"] / np.sqrt(table["rows"])
    middle = (table["left"] + table["right"]) / 2
    ax.errorbar(middle, table["mean"], half, fmt="o", color=color, markersize=4, linewidth=1)
    null_line(ax.axhline)
    return finish(ax, clip(bins.variable), f"{view.words.average} {view.words.residual}")


def draw_spread(ax: Axes, view: View, bins: Bins, color: str = "C0") -> Axes:
    ax.hlines(bins.table["sd"], bins.table["left"], bins.table["right"], color=color, linewidth=2)
    _from_zero(ax)
    return finish(ax, clip(bins.variable), view.words.spread)


def draw_site_spread(ax: Axes, view: View, color: str = "C0") -> Axes:
    from matplotlib import ticker

    sites = view.spread.dropna(subset="sd")
    many = len(sites) > THEME.raster_above
    size, alpha = (8, 0.4) if many else (20, 0.9)
    ax.scatter(sites["rows"], sites["sd"], size, color=color, alpha=alpha, lw=0, rasterized=many)
    if sites["rows"].max() > 30 * sites["rows"].min():
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    _from_zero(ax)
    return finish(ax, "rows at the site", view.words.spread)


def _from_zero(ax: Axes) -> None:
    top = ax.dataLim.ymax
    ax.set_ylim(0, 1.1 * top if top > 0 else 1)
