"""Each site's random curve, round their mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.inference.random_effects import site_curve
from commoncurve.linalg.arrays import Floats
from commoncurve.report.curves import Curve, chosen_curves
from commoncurve.report.plots.axes import Key, legend_beside, literal, new_axes
from commoncurve.report.plots.curves import finish_curve
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import count, percent

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

    from commoncurve.inference.queries import Queries


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    by: object = None,
    reference: float | str | None = None,
    span: str = "central",
    level: float = 0.95,
    color: str = "C0",
    distribution: bool = True,
) -> Axes:
    model = fit.estimate.model
    random = [term.label for term, _ in model.design.site_curves]
    if smooth is None and len(random) < 2:
        smooth = next(iter(random or fit.smooths), None)
    s = chosen_curves(model, smooth, by)[0]
    if site_curve(fit.estimate, s) is None:
        term = model.smooths[s]
        advice = f" Fit with random='s({term.label})' to give each its own." * (not term.multiplier)
        raise CommonCurveError(f"{term.title} is the same at every site.{advice}")
    curve = Curve(fit, s, level, reference, span=span)
    return draw_sites(ax or new_axes(), curve, color, distribution)


def draw_sites(ax: Axes, curve: Curve, color: str = "C0", distribution: bool = True) -> Axes:
    """A few sites are named, and more are grey."""
    lines = curve.site_lines()
    table, at, named = curve.shown, curve.shown.iloc[:, 0], lines.shape[1] <= THEME.colors
    (mean,) = ax.plot(at, table["estimate"], color="black" if named else color, lw=2.2, zorder=4)
    key: Key = [(mean, "mean curve")]
    if curve.has_intervals:
        shade = THEME.grey if named else color
        band = ax.fill_between(at, table["new_lower"], table["new_upper"], fc=shade, alpha=0.16)
        key.append((band, f"{percent(curve.level)} range for\na new site"))
    if named:
        for i, site in enumerate(lines):
            (line,) = ax.plot(lines.index, lines[site], color=f"C{i}", lw=1.1, zorder=3)
            key.append((line, literal(site, 24)))
    else:
        grey = grey_lines(ax, [np.c_[lines.index, values] for values in lines.to_numpy().T])
        ax.update_datalim([(at.iloc[0], lines.min().min()), (at.iloc[-1], lines.max().max())])
        ax.autoscale_view()
        key.append((grey, count(lines.shape[1], "site")))
    finish_curve(ax, curve, distribution)
    # With no variance between them, the mean curve covers the sites' lines.
    covered = np.ptp(lines.to_numpy(), axis=1).max() <= 1e-3 * np.ptp(lines.to_numpy())
    legend_beside(ax, key, f"Site curves, shrunken\n{'onto' if covered else 'towards'} the mean")
    return ax


def grey_lines(ax: Axes, lines: Sequence[Floats]) -> Artist:
    """Draw lines of shape (points, 2), fainter if they are many. Return one for the legend."""
    from matplotlib.collections import LineCollection

    alpha = float(np.clip(3 / np.sqrt(len(lines)), 0.05, 0.7))
    grey = LineCollection(lines, colors=THEME.grey, linewidths=0.7, alpha=alpha, zorder=2)
    grey.set_rasterized(len(lines) > THEME.raster_above)
    ax.add_collection(grey, autolim=False)
    return ax.plot([], [], color=THEME.grey, linewidth=0.7)[0]
