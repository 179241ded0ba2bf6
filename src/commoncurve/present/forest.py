"""One term's estimate at each site."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from commoncurve.present.axes import GREY, finish, literal
from commoncurve.present.facts import INTERCEPT, Facts
from commoncurve.present.text import count, percent

ALL_NAMED = 50
NAMED_OF_MANY = 15


def height(sites: int) -> float:
    """The inches that a forest of this many sites needs."""
    return 1.1 + 0.19 * max(sites, 3) if sites <= ALL_NAMED else 4.5


def draw_forest(ax: Axes, facts: Facts, table: pd.DataFrame, color: str = "C0") -> Axes:
    """`table` holds one term's coefficients. Many sites are ranked, and only some are named."""
    term, total = table["term"].iloc[0], len(table)
    many = total > ALL_NAMED
    if many:
        table = table.dropna(subset="estimate").sort_values("estimate", ascending=False)
    rows, names = np.arange(len(table)), table["site"].fillna("all sites").to_numpy()
    width, alpha, size = (max(0.2, min(1, 200 / total)), 0.45, 1.5) if many else (1.2, 1, 4)
    ax.hlines(rows, table["lower"], table["upper"], color, lw=width, alpha=alpha, rasterized=many)
    ax.plot(table["estimate"], rows, "o", color=color, markersize=size, rasterized=many)
    if term != INTERCEPT:
        ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":", zorder=1)
    _limit(ax, table)
    for row in np.flatnonzero(table["estimate"].isna()).tolist():
        where = ax.get_yaxis_transform()
        ax.text(0.01, row, "no estimate", transform=where, va="center", color=GREY, size="small")
    named, side = rows, ""
    if many:
        named = np.unique(np.linspace(0, len(rows) - 1, min(NAMED_OF_MANY, len(rows))).round())
        named, side = named.astype(int), f"{count(len(rows), 'site')} by rank, some named"
        side += f"\n{total - len(rows):,} more with no estimate" * (total > len(rows))
    ax.set_yticks(named, [literal(name, 28) for name in names[named]], fontsize="small")
    margin = max(0.6, 0.02 * len(rows))
    ax.set_ylim(len(rows) - 1 + margin, -margin)
    ax.locator_params(axis="x", nbins=6)
    ax.set_title(literal(term, 50), fontsize="medium")
    scale = "" if facts.least_squares else f" ({facts.link_scale})"
    interval = f" and {percent(facts.level)} interval" if table["lower"].notna().any() else ""
    finish(ax, f"estimate{interval}{scale}", "").set_ylabel(side, fontsize="small")
    return ax


def _limit(ax: Axes, table: pd.DataFrame) -> None:
    """Let the few widest intervals run off the edge and, among many sites, their estimates too."""
    widths = table["upper"] - table["lower"]
    if widths.count() < 5 or not widths.median() > 0:
        return
    room = 2 * widths.median()
    low, high = ax.get_xlim()
    if len(table) > ALL_NAMED:
        table = table[widths < 2 * room]
    ends = table["estimate"].min(), table["estimate"].max()
    ax.set_xlim(max(low, ends[0] - room), min(high, ends[1] + room))
