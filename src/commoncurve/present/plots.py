"""Plots along a smooth's variable: the curve, the sites' departures from it, and residuals."""

from statistics import NormalDist
from textwrap import fill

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
HIGHLIGHTED = 5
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
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    ax.legend(ncols=4, frameon=False, fontsize="small", handlelength=1.2, columnspacing=1, **above)
    finish(ax, curve.variable, "")
    ax.set_ylabel(fill(literal(curve_meaning(facts, curve), 120), 42, break_long_words=False))
    return ax


def draw_departures(
    ax: Axes, facts: Facts, curve: Curve, table: pd.DataFrame, curves: pd.DataFrame
) -> Axes:
    """Colour and name the sites with the least p-values, and draw the rest in grey."""
    variable, z = curves.columns[1], _critical(facts)
    by_site = dict(iter(curves.dropna(subset="departure").groupby("site", sort=False)))
    ranked = [s for s in table.sort_values("p_value", kind="stable")["site"] if s in by_site]
    handles, labels = [], []
    for i, site in enumerate(ranked[:HIGHLIGHTED]):
        at, value, error = by_site[site][[variable, "departure", "se"]].to_numpy().T
        handles += ax.plot(at, value, color=f"C{i}", zorder=3)
        ax.fill_between(at, value - z * error, value + z * error, color=f"C{i}", alpha=0.12, lw=0)
        labels.append(literal(site, 24))
    if others := [by_site[s][[variable, "departure"]].to_numpy() for s in ranked[HIGHLIGHTED:]]:
        alpha = float(np.clip(3 / np.sqrt(len(others)) / 2, 0.04, 0.5))
        lines = LineCollection(others, colors=GREY, linewidths=0.7, alpha=alpha, zorder=1)
        lines.set_rasterized(len(others) > RASTER_ABOVE)
        ax.add_collection(lines, autolim=len(others) < 20)  # Of many, some are always wild.
        ax.autoscale_view()
        handles += ax.plot([], [], color=GREY, linewidth=0.7)
        labels.append(count(len(others), "other"))
    zero_line(ax)
    # Given outright, a label that starts with an underscore is not skipped.
    legend = ax.legend(
        handles,
        ["site"] * len(labels),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
    )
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
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    _from_zero(ax)
    return finish(ax, "rows at the site", f"{_residual(facts)} SD")


def _critical(facts: Facts) -> float:
    return NormalDist().inv_cdf((1 + facts.level) / 2)


def _residual(facts: Facts) -> str:
    return "residual" if facts.family == "gaussian" else "Pearson residual"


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
    ax.use_sticky_edges = False
    ax.margins(y=0.04)
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array(ax.get_ylim()))
    floor = scale.inverted().transform(np.array([low - (high - low) * STRIP / (1 - STRIP)]))
    ax.set_ylim(bottom=floor[0], auto=None)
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
