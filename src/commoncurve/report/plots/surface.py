"""A surface as filled contours, where there are rows to support it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.report.plots.axes import finish, folded, legend_above, new_axes
from commoncurve.report.plots.theme import THEME
from commoncurve.report.surfaces import Surface, surface_of
from commoncurve.report.text import clip, percent

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

    from commoncurve.inference.queries import Queries


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    reference: Mapping[str, float] | float | str | None = None,
    level: float = 0.95,
    scale: str | None = None,
) -> Axes:
    surface = surface_of(fit, smooth, level, reference, scale)
    if len(surface.variables) != 2:
        raise CommonCurveError(
            f"The surface plot needs a term of two variables, unlike {surface.term.title}."
        )
    return draw_surface(ax or new_axes(THEME.surface_height), surface)


def draw_surface(ax: Axes, surface: Surface) -> Axes:
    """White is no difference. Only the places with rows near set the range of the colours."""
    from matplotlib.colors import CenteredNorm
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    table = surface.table
    x, y = (table.iloc[:, k].unique() for k in (0, 1))
    near = table["rows_near"].to_numpy().reshape(len(x), len(y)).T
    value, lower, upper = (
        _on_link_scale(surface, table[name]).reshape(len(x), len(y)).T
        for name in ("estimate", "band_lower", "band_upper")
    )
    empty = near < 1
    levels = _levels(value if empty.all() else value[~empty], bool(surface.ratio))
    # The least and the greatest colour stretch over whatever lies beyond, under the grey.
    value = value.clip(np.nextafter(levels[0], np.inf), levels[-1])
    norm = CenteredNorm(halfrange=1.1 * np.abs(levels).max())
    filled = ax.contourf(x, y, value, levels, cmap=THEME.diverging, norm=norm, zorder=0)
    bar = ax.figure.colorbar(filled, ax=ax)
    ticks = np.exp(levels) if surface.ratio else levels
    bar.set_ticks(levels.tolist(), labels=[f"{tick:z.6g}" for tick in ticks])
    what, against, where = surface.meaning(THEME.name_letters).partition(" against ")
    bar.set_label("\n".join(folded(line.strip()) for line in (what, against + where) if line))

    key: list[Artist] = []
    for side, excess, style in ("above", lower, "-"), ("below", -upper, "--"):
        if (excess[~empty] > 0).any():
            ax.contour(x, y, excess, [0], colors="k", linewidths=1, linestyles=style, zorder=1)
            label = f"{percent(surface.level)} band {side} {int(bool(surface.ratio))}"
            key.append(Line2D([], [], color="k", lw=1, ls=style, label=label))
    if empty.any():
        # Rows thin out by orders of magnitude, so their logarithm gives the smoother edge.
        support = np.log1p(near.clip(0))
        ax.contourf(x, y, support, [-1, np.log1p(1)], colors=THEME.blank, zorder=1.5)
        key.append(Patch(color=THEME.blank, label="no rows near"))
    if len(surface.point) == 2:
        key += ax.plot(*surface.point.values(), "ko", mfc="white", clip_on=False, label="reference")
    if key:
        legend_above(ax, handles=key, ncols=2)
    return finish(ax, *(clip(name, THEME.label_letters) for name in surface.variables))


def _on_link_scale(surface: Surface, column: pd.Series) -> Floats:
    values, limits = column.to_numpy(), np.finfo(np.float32)
    return np.log(values.clip(limits.tiny, limits.max)) if surface.ratio else values


def _levels(values: Floats, ratio: bool) -> Floats:
    """The edges of the colours, on the link scale. They are round on the scale that is shown."""
    from matplotlib import ticker

    low, high = min(values.min(), 0.0), max(values.max(), 0.0)
    even = ticker.MaxNLocator(THEME.contours, steps=[1, 2, 5, 10])
    if not ratio:
        return np.asarray(even.tick_values(low, high))
    if high - low < np.log(3):
        return np.log(even.tick_values(np.exp(low), np.exp(high)))
    decades = 10 ** np.arange(np.floor(low / np.log(10)), np.ceil(high / np.log(10)) + 2)
    for steps in (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6.5, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3):
        edges = np.log(np.outer(decades, steps).ravel())
        edges = edges[edges.searchsorted(low, "right") - 1 : edges.searchsorted(high) + 1]
        if len(edges) <= THEME.contours:
            return edges
    return np.log(10) * np.asarray(even.tick_values(low / np.log(10), high / np.log(10)))
