"""A funnel plot (Spiegelhalter, 2005): each site's result against how precisely it is known."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.report.plots.axes import (
    finish,
    legend_above,
    literal,
    new_axes,
    null_line,
    ratio_ticks,
)
from commoncurve.report.plots.theme import THEME

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from commoncurve.inference.profile import Totals
    from commoncurve.inference.queries import Queries

LIMITS = {0.95: "--", 0.998: "-"}


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    data: Any = None,
    read: Any = None,
    color: str = "C0",
) -> Axes:
    if data is None:
        raise CommonCurveError("A funnel plot needs data=, the rows with their outcomes.")
    return draw_funnel(ax or new_axes(), fit.profile(data, read=read), color)


def draw_funnel(ax: Axes, table: pd.DataFrame, color: str = "C0") -> Axes:
    """The limits are for a site with the typical variance at its size. Its own test may differ."""
    from commoncurve.inference.profile import Totals  # Most summaries have no use for it.

    ratio, counted = "ratio" in table, table.attrs["counted"]
    sizes, values = (
        table["expected" if counted else "rows"],
        table["ratio" if ratio else "difference"],
    )
    relative = np.array(table.attrs["variance"]) / (table["expected"] ** 2 if ratio else 1.0)
    at = np.geomspace(max(sizes.min() / 1.1, sizes.max() / 1e3), sizes.max() * 1.1, 200)
    variance = float(np.median(relative * sizes)) / at
    unit = at if counted else 1.0
    law = Totals(unit * (0 * at + ratio), variance * unit**2, counted, not ratio)
    for level, style in LIMITS.items():
        for side, share in enumerate([(1 - level) / 2, (1 + level) / 2]):
            label = None if side else f"{100 * level:g}% limits"
            ax.plot(at, _quantile(law, share) / unit, style, color=THEME.grey, lw=0.9, label=label)
    outside = table["p_value"] < 1 - max(LIMITS)
    for marks, shade in (~outside, color), (outside, "C3"):
        ax.scatter(
            sizes[marks], values[marks], s=14, color=shade, alpha=0.7, linewidths=0, zorder=3
        )
    for place in table[outside].nsmallest(THEME.colors, "p_value").index:
        point, name = (sizes[place], values[place]), literal(table["site"][place], 20)
        ax.annotate(name, point, (4, 2), textcoords="offset points", fontsize="small")
    null_line(ax.axhline, ratio)
    shown = [
        values.min(),
        values.max(),
        *(
            _quantile(law, share)[len(at) // 2] / (at[len(at) // 2] if counted else 1)
            for share in (0.001, 0.999)
        ),
    ]
    ax.set_xscale("log")
    ax.set_ylim(min(shown) - np.ptp(shown) / 20, max(shown) + np.ptp(shown) / 20)
    ratio_ticks(ax.xaxis, *ax.get_xlim())
    legend_above(ax, ncols=2)
    up = "observed ÷ expected" if ratio else "observed less expected mean"
    return finish(ax, "expected events" if counted else "rows", up)


def _quantile(law: Totals, share: float) -> Floats:
    reach = 10 * np.sqrt(law.variance) + 10 * law.counted
    low, high = law.mean - reach if law.negative else 0 * reach, law.mean + reach
    for _ in range(40):
        short = law.below(middle := (low + high) / 2) < share
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.asarray(low)
