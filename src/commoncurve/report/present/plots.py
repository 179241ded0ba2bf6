"""Plots along a smooth's variable: the curve, and residuals."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from commoncurve.report.present.axes import finish, folded, literal, ratio_ticks, zero_line
from commoncurve.report.present.curves import curve_meaning
from commoncurve.report.present.facts import Curve, Facts
from commoncurve.report.present.families import residual_name
from commoncurve.report.present.text import clip, clip_apart, percent

STRIP = 0.1  # The share of the height that the histogram takes.
NAME_LETTERS, TITLE_LETTERS = 36, 48
RASTER_ABOVE = 100  # With more lines than this, a vector file holds them as an image.


def draw_curve(
    ax: Axes, facts: Facts, curve: Curve, color: str = "C0", distribution: bool = True
) -> Axes:
    table, level = curve.table, percent(facts.level)
    at = table.iloc[:, 0]
    ax.plot(
        at, table["estimate"], color=color, label="mean" if curve.random else "estimate", zorder=3
    )
    if curve.has_intervals:
        for low, high, alpha, label in (
            ("lower", "upper", 0.3, f"{level} pointwise interval"),
            ("band_lower", "band_upper", 0.14, f"{level} simultaneous band"),
        ):
            ax.fill_between(
                at, table[low], table[high], color=color, alpha=alpha, lw=0, label=label
            )
    finish_curve(ax, facts, curve, distribution)
    above: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    ax.legend(ncols=4, frameon=False, fontsize="small", handlelength=1.2, columnspacing=1, **above)
    name_group(ax, curve, pad=22)
    return ax


def name_group(ax: Axes, curve: Curve, pad: float | None = None) -> None:
    """A title that says which level's curve this is, or which levels are compared."""
    if curve.group is None:
        return
    names = [name for name in (curve.group, curve.against) if name is not None]
    first, *other = clip_apart(names, TITLE_LETTERS - len("against "))
    lines = [
        f"{clip(str(curve.by), TITLE_LETTERS)}:",
        first,
        *(f"against {name}" for name in other),
    ]
    if len(" ".join(lines)) <= TITLE_LETTERS:
        lines = [" ".join(lines)]
    ax.set_title("\n".join(map(literal, lines)), loc="left", fontsize="medium", pad=pad)


def finish_curve(
    ax: Axes, facts: Facts, curve: Curve, distribution: bool, several: bool = False
) -> None:
    """Give axes that hold a curve their scale, their labels and the histogram."""
    if curve.ratio:
        ax.set_yscale("log")
        ratio_ticks(ax.yaxis, *ax.get_ylim())
    if curve.reference is not None or curve.against is not None or curve.multiplier:
        zero_line(ax, 1.0 if curve.ratio else 0.0)
    if distribution:
        _distribution(ax, curve.density, "rows" if curve.group is None else "all rows")
    finish(ax, clip(curve.variable, TITLE_LETTERS if several else 70), "")
    ax.set_ylabel(folded(curve_meaning(facts, curve, NAME_LETTERS, several)))


def draw_residual_means(ax: Axes, facts: Facts, curve: Curve, color: str = "C0") -> Axes:
    bins = curve.residuals
    assert bins is not None
    half = critical(facts) * bins["sd"] / np.sqrt(bins["rows"])
    middle = (bins["left"] + bins["right"]) / 2
    ax.errorbar(middle, bins["mean"], half, fmt="o", color=color, markersize=4, linewidth=1)
    zero_line(ax)
    name_group(ax, curve)
    return finish(ax, clip(curve.variable), f"{facts.average} {residual_name(facts)}")


def draw_residual_spread(ax: Axes, facts: Facts, curve: Curve, color: str = "C0") -> Axes:
    bins = curve.residuals
    assert bins is not None
    ax.hlines(bins["sd"], bins["left"], bins["right"], color=color, linewidth=2)
    _from_zero(ax)
    name_group(ax, curve)
    return finish(ax, clip(curve.variable), f"{residual_name(facts)} SD")


def draw_site_spread(ax: Axes, facts: Facts, color: str = "C0") -> Axes:
    sites = facts.spread.dropna(subset="sd")
    many = len(sites) > RASTER_ABOVE
    size, alpha = (8, 0.4) if many else (20, 0.9)
    ax.scatter(sites["rows"], sites["sd"], size, color=color, alpha=alpha, lw=0, rasterized=many)
    if sites["rows"].max() > 30 * sites["rows"].min():
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    _from_zero(ax)
    return finish(ax, "rows at the site", f"{residual_name(facts)} SD")


def critical(facts: Facts) -> float:
    return NormalDist().inv_cdf((1 + facts.level) / 2)


def _from_zero(ax: Axes) -> None:
    top = ax.dataLim.ymax
    ax.set_ylim(0, 1.1 * top if top > 0 else 1)


def _distribution(ax: Axes, density: pd.DataFrame, label: str) -> None:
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
        label=label,
        zorder=0,
    )
