"""A slice of an exposure's effects: along the lags at one value, or along values at one lag."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.inference.curve import percentiles, smooth_index
from commoncurve.report.plots.axes import finish, legend_above, new_axes, null_line, ratio_ticks
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import clip, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from commoncurve.inference.queries import Queries


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    at: float | None = None,
    lag: int | None = None,
    smooth: str | None = None,
    reference: float | str = "median",
    level: float = 0.95,
    color: str = "C0",
) -> Axes:
    if (at is None) == (lag is None) or np.ndim(np.array(lag if at is None else at)):
        raise CommonCurveError("Give one value as at=, or else one lag as lag=.")
    model = fit.estimate.model
    label = model.smooths[s := smooth_index(model, smooth)].label
    low, _, high = percentiles(fit.estimate, s)
    values = np.linspace(low, high, 101) if at is None else at
    lags = np.arange(model.formula.lags.get(label, 0) + 1) if lag is None else lag
    table = fit.curve(values, level, reference, smooth=smooth, lag=lags)
    along, ax = table.iloc[:, int(lag is None)], ax or new_axes(THEME.height)
    ax.plot(along, table["estimate"], color=color, label="estimate", zorder=3)
    key = f"{percent(level)} pointwise interval"
    ax.fill_between(along, table["lower"], table["upper"], color=color, alpha=0.3, lw=0, label=key)
    ratio = model.family.wording.ratio
    if ratio:
        ax.set_yscale("log")
        ratio_ticks(ax.yaxis, *ax.get_ylim())
    null_line(ax.axhline, bool(ratio))
    legend_above(ax, ncols=2)
    name, origin = clip(label, THEME.label_name_letters), table.attrs["reference"]
    where = f"at lag {lag}" if at is None else f"for {name} = {table.iloc[0, 0]:.4g}"
    meaning = f"{ratio or 'difference'} {where}, against {origin:.4g}"
    return finish(ax, "lag" if lag is None else name, meaning)
