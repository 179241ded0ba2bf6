"""Plots along a smooth's variable: the curve, the sites' departures from it, and residuals."""

from statistics import NormalDist
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from commoncurve.present.axes import GREY, finish, literal, zero_line
from commoncurve.present.facts import Curve, Facts
from commoncurve.present.summary import curve_meaning
from commoncurve.present.text import count, percent

STRIP = 0.1  # The share of the height that the histogram takes.
ALL_NAMED, NAMED_OF_MANY = 10, 5
RASTER_ABOVE = 100  # With more lines than this, a vector file holds them as an image.


def draw_curve(
    ax: Axes, facts: Facts, curve: Curve, color: str = "C0", distribution: bool = True
) -> Axes:
    table, level = curve.table, percent(facts.level)
    at = table.iloc[:, 0]
    ax.plot(at, table["estimate"], color=color, label="estimate", zorder=3)
    if curve.has_intervals:
        for low, high, alpha, label in (
            ("lower", "upper", 0.3, f"{level} pointwise interval"),
            ("band_lower", "band_upper", 0.14, f"{level} simultaneous band"),
        ):
            ax.fill_between(
                at, table[low], table[high], color=color, alpha=alpha, lw=0, label=label
            )
    if curve.ratio:
        _ratio_axis(ax)
    if curve.reference is not None:
        zero_line(ax, 1.0 if curve.ratio else 0.0)
    if distribution:
        _distribution(ax, curve.density)
    above: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    ax.legend(ncols=4, frameon=False, fontsize="small", handlelength=1.2, columnspacing=1, **above)
    finish(ax, curve.variable, "")
    ax.set_ylabel(fill(literal(curve_meaning(facts, curve), 120), 42, break_long_words=False))
    return ax


def draw_departures(
    ax: Axes, facts: Facts, curve: Curve, table: pd.DataFrame, curves: pd.DataFrame
) -> Axes:
    """Name every site if they are few, or else those that depart most. The rest are grey.

    The first few are shaded with their intervals, if they depart significantly.
    """
    points, z = curves.iloc[:, 1:].to_numpy(), _critical(facts)
    lines = {site: points[rows] for site, rows in curves.groupby("site").indices.items()}
    ranked = table[table["site"].isin(lines)]
    ranked = ranked.sort_values(["p_value", "departure"], ascending=[True, False])
    departing = ranked["site"][ranked["p_value"] < 1 - facts.level].tolist()[:NAMED_OF_MANY]
    named = ranked["site"].tolist()[: ALL_NAMED if len(ranked) <= ALL_NAMED else NAMED_OF_MANY]
    handles, labels = [], [literal(site, 24) for site in named]
    for i, site in enumerate(named):
        at, value, error = lines.pop(site).T
        handles += ax.plot(at, value, color=f"C{i}", zorder=3)
        if site in departing:
            ax.fill_between(at, value - z * error, value + z * error, fc=f"C{i}", alpha=0.12, lw=0)
    if others := [line[:, :2] for line in lines.values()]:
        alpha = float(np.clip(2 / np.sqrt(len(others)), 0.05, 0.6))
        grey = LineCollection(others, colors=GREY, linewidths=0.7, alpha=alpha, zorder=1)
        grey.set_rasterized(len(others) > RASTER_ABOVE)
        ax.add_collection(grey, autolim=False)
        across, up = np.concatenate(others).T
        tail = 0.002 * (len(others) > RASTER_ABOVE)  # Of many small sites, some are always wild.
        ax.update_datalim(np.c_[[across.min(), across.max()], np.quantile(up, [tail, 1 - tail])])
        ax.autoscale_view()
        handles += ax.plot([], [], color=GREY, linewidth=0.7)
        labels.append(count(len(others), "other"))
    zero_line(ax)
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
    # The labels go in afterwards, since a legend may skip one that starts with an underscore.
    legend = ax.legend(handles, ["site"] * len(labels), frameon=False, **beside)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return finish(ax, curve.variable, f"departure in {facts.link_scale}")


def draw_residual_means(ax: Axes, facts: Facts, curve: Curve, color: str = "C0") -> Axes:
    bins = curve.residuals
    assert bins is not None
    half = _critical(facts) * bins["sd"] / np.sqrt(bins["rows"])
    middle = (bins["left"] + bins["right"]) / 2
    ax.errorbar(middle, bins["mean"], half, fmt="o", color=color, markersize=4, linewidth=1)
    zero_line(ax)
    return finish(ax, curve.variable, f"mean {_residual(facts)}")


def draw_residual_spread(ax: Axes, facts: Facts, curve: Curve, color: str = "C0") -> Axes:
    bins = curve.residuals
    assert bins is not None
    ax.hlines(bins["sd"], bins["left"], bins["right"], color=color, linewidth=2)
    _from_zero(ax)
    return finish(ax, curve.variable, f"{_residual(facts)} SD")


def draw_site_spread(ax: Axes, facts: Facts, color: str = "C0") -> Axes:
    sites = facts.spread.dropna()
    many = len(sites) > RASTER_ABOVE
    size, alpha = (8, 0.4) if many else (20, 0.9)
    ax.scatter(sites["rows"], sites["sd"], size, color=color, alpha=alpha, lw=0, rasterized=many)
    if sites["rows"].max() > 30 * sites["rows"].min():
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    _from_zero(ax)
    return finish(ax, "rows at the site", f"{_residual(facts)} SD")


def _critical(facts: Facts) -> float:
    return NormalDist().inv_cdf((1 + facts.level) / 2)


def _residual(facts: Facts) -> str:
    return "residual" if facts.least_squares else "Pearson residual"


def _from_zero(ax: Axes) -> None:
    top = ax.dataLim.ymax
    ax.set_ylim(0, 1.1 * top if top > 0 else 1)


def _ratio_axis(ax: Axes) -> None:
    """A logarithmic axis with plain numbers, at round values for a narrow range."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    if high < 6 * low:
        ax.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif high < 1000 * low:
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_locator(ticker.NullLocator())


def _distribution(ax: Axes, density: pd.DataFrame) -> None:
    """A histogram along the bottom, in room made for it below the bands."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array(ax.get_ylim()))
    floor = scale.inverted().transform(np.array([low - (high - low) * STRIP / (1 - STRIP)]))
    ax.set_ylim(bottom=floor[0])
    heights = STRIP * density["rows"] / density["rows"].max()
    heights = heights.where(heights == 0, heights.clip(lower=0.004))  # One row still shows.
    edges = [*density["left"], density["right"].iloc[-1]]
    ax.fill_between(
        edges,
        [*heights, 0],
        step="post",
        color="0.78",
        lw=0,
        transform=ax.get_xaxis_transform(),
        label="rows",
        zorder=0,
    )
