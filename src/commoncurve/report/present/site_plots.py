"""Plots with a line for each site: random curves, and departures from a common curve."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from commoncurve.linalg.arrays import Floats
from commoncurve.report.present.axes import GREY, finish, folded, legend_beside, literal, zero_line
from commoncurve.report.present.facts import Curve, Facts
from commoncurve.report.present.plots import (
    NAME_LETTERS,
    RASTER_ABOVE,
    critical,
    finish_curve,
    name_group,
)
from commoncurve.report.present.text import clip, count, percent

MOST_NAMED = 10  # The colours in Matplotlib's cycle.
MOST_SHADED = 5
# The best-measured sites, this many of them, decide what error counts as noise.
BEST_SITES = 20
# A departure is noise where its error is beyond this multiple of the typical one.
NOISY = 2.0

Key = list[tuple[Artist, str]]


def draw_site_curves(
    ax: Axes,
    facts: Facts,
    curve: Curve,
    lines: pd.DataFrame,
    color: str = "C0",
    distribution: bool = True,
) -> Axes:
    """`lines` has a column for each site. A few are named, and more are grey."""
    table, at, named = curve.table, curve.table.iloc[:, 0], lines.shape[1] <= MOST_NAMED
    (mean,) = ax.plot(at, table["estimate"], color="black" if named else color, lw=2.2, zorder=4)
    key: Key = [(mean, "mean curve")]
    if curve.has_intervals:
        shade = GREY if named else color
        band = ax.fill_between(at, table["new_lower"], table["new_upper"], fc=shade, alpha=0.16)
        key.append((band, f"{percent(facts.level)} range for\na new site"))
    if named:
        for i, site in enumerate(lines):
            (line,) = ax.plot(lines.index, lines[site], color=f"C{i}", lw=1.1, zorder=3)
            key.append((line, literal(site, 24)))
    else:
        grey = _grey_lines(ax, [np.c_[lines.index, values] for values in lines.to_numpy().T])
        ax.update_datalim([(at.iloc[0], lines.min().min()), (at.iloc[-1], lines.max().max())])
        ax.autoscale_view()
        key.append((grey, count(lines.shape[1], "site")))
    finish_curve(ax, facts, curve, distribution)
    # With no variance between them, the mean curve covers the sites' lines.
    covered = np.ptp(lines.to_numpy(), axis=1).max() <= 1e-3 * np.ptp(lines.to_numpy())
    legend_beside(ax, key, f"Site curves, shrunken\n{'onto' if covered else 'towards'} the mean")
    return ax


def draw_departures(
    ax: Axes, facts: Facts, curve: Curve, table: pd.DataFrame, curves: pd.DataFrame
) -> Axes:
    """Name the sites that depart beyond chance, and shade the intervals of the first few.

    The rest are grey, and drawn only where they are measured about as well as the best sites.
    """
    points, z = curves.iloc[:, 1:].to_numpy(), critical(facts)
    lines = {site: points[rows] for site, rows in curves.groupby("site").indices.items()}
    errors = {site: float(np.median(line[:, 2])) for site, line in lines.items()}
    noise = NOISY * float(np.median(sorted(errors.values())[:BEST_SITES] or [0.0]))
    departing = table[table["site"].isin(lines) & (table["p_value"] < 1 - facts.level)]
    departing = departing.sort_values(["p_value", "departure"], ascending=[True, False])
    key: Key = []
    reach = z * noise
    for i, site in enumerate(departing["site"][:MOST_NAMED]):
        at, value, error = lines.pop(site).T
        key.append((ax.plot(at, value, color=f"C{i}", zorder=3)[0], literal(site, 24)))
        if i < MOST_SHADED:
            ax.fill_between(at, value - z * error, value + z * error, fc=f"C{i}", alpha=0.12, lw=0)
        reach = max(reach, (np.abs(value) + z * error)[error <= NOISY * errors[site]].max())
    others = [
        np.where(line[:, 2:] <= noise, line[:, :2], np.nan)
        for line in lines.values()
        if np.count_nonzero(line[:, 2] <= noise) > 1
    ]
    if others:
        key.append((_grey_lines(ax, others), count(len(others), "other" if key else "site")))
    if hidden := len(lines) - len(others):
        key.append((ax.plot([], [], " ")[0], f"{hidden:,} too noisy\nto draw"))
    ax.set_xlim(curve.table.iloc[0, 0], curve.table.iloc[-1, 0])
    if reach > 0:
        ax.set_ylim(-1.05 * reach, 1.05 * reach)
    zero_line(ax)
    verdict = f"{count(len(departing), 'site')} beyond" if len(departing) else "No site beyond"
    legend_beside(ax, key, f"{verdict}\nchance (p < {1 - facts.level:.3g})")
    finish(ax, clip(curve.variable, 54), "")
    scale = facts.wording.scale.format(response=clip(facts.response, NAME_LETTERS))
    each = f" per unit of {clip(curve.multiplier, NAME_LETTERS)}" if curve.multiplier else ""
    ax.set_ylabel(folded(f"departure in {scale}{each}"))
    name_group(ax, curve)
    return ax


def _grey_lines(ax: Axes, lines: Sequence[Floats]) -> Artist:
    """Draw lines of shape (points, 2), fainter if they are many. Return one for the legend."""
    alpha = float(np.clip(3 / np.sqrt(len(lines)), 0.05, 0.7))
    grey = LineCollection(lines, colors=GREY, linewidths=0.7, alpha=alpha, zorder=2)
    grey.set_rasterized(len(lines) > RASTER_ABOVE)
    ax.add_collection(grey, autolim=False)
    return ax.plot([], [], color=GREY, linewidth=0.7)[0]
