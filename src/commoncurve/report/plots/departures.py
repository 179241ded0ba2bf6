"""Each site's departure from a curve that all share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.report.curves import Curve, one_curve
from commoncurve.report.plots.axes import (
    Key,
    critical,
    finish,
    folded,
    legend_beside,
    literal,
    name_group,
    new_axes,
    null_line,
)
from commoncurve.report.plots.sites import grey_lines
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import clip, count
from commoncurve.report.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from commoncurve.inference.queries import Queries

# The best-measured sites, this many of them, decide what error counts as noise.
BEST_SITES = 20
# A departure is noise where its error is beyond this multiple of the typical one.
NOISY = 2.0


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    by: object = None,
    level: float = 0.95,
) -> Axes:
    from commoncurve.inference.site_scores import check_by_site

    check_by_site(fit.estimate, "The plot of departures")
    if fit.estimate.model.design.site_curves:
        raise CommonCurveError(
            "The plot of departures needs curves that all sites share. For a random curve, use "
            "plot('sites')."
        )
    s = one_curve(fit.estimate.model, smooth, by)
    view, curve = View(fit, level), Curve(fit, s, level)
    test = fit.test_common_curve(smooth, by=by)
    return draw_departures(ax or new_axes(), view, curve, test.table, test.curves)


def draw_departures(
    ax: Axes, view: View, curve: Curve, table: pd.DataFrame, curves: pd.DataFrame
) -> Axes:
    """Name the sites that depart beyond chance, and shade the intervals of the first few.

    The rest are grey, and drawn only where they are measured about as well as the best sites.
    """
    points, z = curves.iloc[:, 1:].to_numpy(), critical(view.level)
    lines = {site: points[rows] for site, rows in curves.groupby("site").indices.items()}
    errors = {site: float(np.median(line[:, 2])) for site, line in lines.items()}
    noise = NOISY * float(np.median(sorted(errors.values())[:BEST_SITES] or [0.0]))
    departing = table[table["site"].isin(lines) & (table["p_value"] < 1 - view.level)]
    departing = departing.sort_values(["p_value", "departure"], ascending=[True, False])
    key: Key = []
    reach = z * noise
    for i, site in enumerate(departing["site"][: THEME.colors]):
        at, value, error = lines.pop(site).T
        key.append((ax.plot(at, value, color=f"C{i}", zorder=3)[0], literal(site, 24)))
        if i < THEME.shaded_sites:
            ax.fill_between(at, value - z * error, value + z * error, fc=f"C{i}", alpha=0.12, lw=0)
        reach = max(reach, (np.abs(value) + z * error)[error <= NOISY * errors[site]].max())
    others = [
        np.where(line[:, 2:] <= noise, line[:, :2], np.nan)
        for line in lines.values()
        if np.count_nonzero(line[:, 2] <= noise) > 1
    ]
    if others:
        key.append((grey_lines(ax, others), count(len(others), "other" if key else "site")))
    if hidden := len(lines) - len(others):
        key.append((ax.plot([], [], " ")[0], f"{hidden:,} too noisy\nto draw"))
    ax.set_xlim(curve.table.iloc[0, 0], curve.table.iloc[-1, 0])
    if reach > 0:
        ax.set_ylim(-1.05 * reach, 1.05 * reach)
    null_line(ax.axhline)
    verdict = f"{count(len(departing), 'site')} beyond" if len(departing) else "No site beyond"
    legend_beside(ax, key, f"{verdict}\nchance (p < {1 - view.level:.3g})")
    finish(ax, clip(curve.variable, 54), "")
    most = THEME.label_name_letters
    scale = view.scale(most)
    each = f" per unit of {clip(curve.multiplier, most)}" if curve.multiplier else ""
    ax.set_ylabel(folded(f"departure in {scale}{each}"))
    name_group(ax, curve.by, curve.group)
    return ax
