"""A forest plot: one term's estimate at each site, and the sites' mean below them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.report.present.axes import GREY, finish, folded, literal, ratio_ticks
from commoncurve.report.present.columns import Column, draw_columns, room
from commoncurve.report.present.facts import INTERCEPT, Facts, Pooled
from commoncurve.report.present.text import clip, count, number, percent

ALL_NAMED = 50
NAMED_OF_MANY = 15
WIDTH = 7.5  # Inches, about the text width of a journal's page.
# Names are shortened, and then columns left out, to keep the plot these points and this share.
LEAST_PLOT, LEAST_SHARE = 110, 0.3
LABEL_LETTERS = 32
NAME_LENGTHS = (44, 34, 26, 20)
MAX_LOG_RATIO = 30  # A ratio beyond this only says that the term's unit is ill chosen.


@dataclass(frozen=True, eq=False)
class Forest:
    """One term on the link scale. `sites` are in the order drawn, and `ratio` is as in `Curve`."""

    facts: Facts
    term: str
    sites: pd.DataFrame
    left_out: int
    pooled: Pooled | None
    random: bool
    ratio: str | None

    @classmethod
    def of(
        cls, facts: Facts, table: pd.DataFrame, pooled: Pooled | None, scale: str | None = None
    ) -> Self:
        """`table` holds the term's coefficients. Many sites are ranked."""
        if scale not in (None, "link", "ratio"):
            raise CommonCurveError(f"scale must be 'link' or 'ratio', not {scale!r}.")
        term, random = table["term"].iloc[0], bool(facts.is_random(table).any())
        random = random and not (term == INTERCEPT and facts.intercepts_apart)
        extreme = table["estimate"].abs().max() > MAX_LOG_RATIO
        ratio = None if term == INTERCEPT or extreme or scale == "link" else facts.wording.ratio
        if scale == "ratio" and ratio is None:
            raise CommonCurveError(
                "scale='ratio' needs a family with odds, rate, mean or hazard ratios, and a slope "
                f"whose estimates lie within {MAX_LOG_RATIO} of zero."
            )
        sites = table.dropna(subset="site").merge(facts.spread, "left", on="site")
        total = len(sites)
        if total > ALL_NAMED:
            sites = sites.dropna(subset="estimate").sort_values("estimate", ascending=False)
        if pooled is not None and math.isnan(pooled.estimate):
            pooled = None
        return cls(facts, term, sites, total - len(sites), pooled, random, ratio)

    @property
    def many(self) -> bool:
        return len(self.sites) + self.left_out > ALL_NAMED

    @cached_property
    def named(self) -> Ints:
        """The places of the sites that have a line of text."""
        size = len(self.sites)
        lines = min(NAMED_OF_MANY, size) if self.many else size
        return np.linspace(0, size - 1, lines).round().astype(int)

    @property
    def line(self) -> float:
        """The height of a line of text, in sites."""
        return max((len(self.sites) - 1) / max(len(self.named) - 1, 1), 1.0)

    @cached_property
    def foot(self) -> list[float]:
        """The places of the mean and of the range for a new site, if there are such."""
        lines = 0 if self.pooled is None else 1 if self.pooled.new_site is None else 2
        return [len(self.sites) - 1 + (1.4 + k) * self.line for k in range(lines)]

    @property
    def height(self) -> float:
        """The inches that it needs."""
        return 1.2 + (0.23 if self.many else 0.2) * max(len(self.named) + len(self.foot), 3)

    def shown(self, values: ArrayLike) -> Floats:
        values = np.asarray(values, float)
        return np.exp(values.clip(-3 * MAX_LOG_RATIO, 3 * MAX_LOG_RATIO)) if self.ratio else values


def draw_forest(ax: Axes, forest: Forest, color: str = "C0", columns: bool = True) -> Axes:
    facts, limits = forest.facts, _limits(forest)
    _draw_sites(ax, forest, color, limits)
    _draw_pooled(ax, forest, color)
    if forest.term != INTERCEPT:
        ax.axvline(float(forest.shown(0)), color=GREY, linewidth=0.8, linestyle=":", zorder=1)
    low, high = forest.shown(limits)
    ax.set(xscale="log" if forest.ratio else "linear", xlim=(low, high))
    if forest.ratio:
        ratio_ticks(ax.xaxis, low, high)
    else:
        ax.locator_params(axis="x", nbins=5)
    ax.tick_params(axis="x", labelsize="small")
    last = max([len(forest.sites) - 1, *forest.foot])
    ax.set_ylim(last + 0.7 * forest.line, min([0, *forest.foot]) - 0.7 * forest.line)
    ax.set_title(literal(forest.term, 50), fontsize="medium", pad=18)
    scale = forest.ratio or ("estimate" if facts.least_squares else facts.effect_scale)
    if forest.term == INTERCEPT and not facts.least_squares:
        scale = facts.link_scale
    finish(ax, "", "")
    scale = folded(" ".join(clip(word, LABEL_LETTERS) for word in scale.split()), LABEL_LETTERS)
    ax.set_xlabel(scale + ("\n(site estimates shrunken)" if forest.random else ""))
    ax.spines["left"].set_visible(False)
    if forest.many:
        side = f"{count(len(forest.sites), 'site')} by rank, some named"
        if forest.left_out:
            side += f"\n{forest.left_out:,} more with no estimate"
        ax.set_ylabel(side, fontsize="small")
    _draw_text(ax, forest, columns)
    return ax


def _draw_sites(ax: Axes, forest: Forest, color: str, limits: tuple[float, float]) -> None:
    """Among many sites, only the named are drawn in full. An arrow marks a bar that runs off."""
    sites, named, rows = forest.sites, forest.named, np.arange(len(forest.sites))
    value, lower, upper = forest.shown(sites[["estimate", "lower", "upper"]]).T
    if forest.many:
        width = float(np.clip(200 / max(len(rows), 1), 0.2, 1))
        ax.hlines(rows, lower, upper, color, lw=width, alpha=0.3, rasterized=True)
        ax.plot(value, rows, "o", color=color, markersize=1.2, rasterized=True)
    ax.hlines(named, lower[named], upper[named], color, lw=1.1)
    ax.plot(value[named], named, "s", color=color, markersize=4)
    low, high = forest.shown(limits)
    for edge, beyond, marker in (low, lower < low, "<"), (high, upper > high, ">"):
        if len(cut := named[beyond[named]]):
            ax.plot([edge] * len(cut), cut, marker, color=color, markersize=4, clip_on=False)


def _draw_pooled(ax: Axes, forest: Forest, color: str) -> None:
    if (pooled := forest.pooled) is None:
        return
    row, half = forest.foot[0], 0.38 * forest.line
    if math.isnan(pooled.lower):
        ax.plot(forest.shown([pooled.estimate]), [row], "D", color="black", markersize=5)
        return
    corners = forest.shown([pooled.lower, pooled.estimate, pooled.upper, pooled.estimate])
    ax.fill(corners, [row, row - half, row, row + half], color="black", lw=0.5, zorder=3)
    if pooled.new_site is not None:
        ax.plot(forest.shown(pooled.new_site), [forest.foot[1]] * 2, "|-", color="black", lw=1.5)


def _limits(forest: Forest) -> tuple[float, float]:
    """Let the few widest intervals run off the edge and, among many sites, their estimates too."""
    sites, pooled = forest.sites, forest.pooled
    widths, values = sites["upper"] - sites["lower"], sites["estimate"]
    ends = [values.min(), values.max(), sites["lower"].min(), sites["upper"].max()]
    if widths.count() >= 5 and widths.median() > 0:
        reach = 2 * widths.median()
        values = values[widths < 2 * reach] if forest.many else values
        ends = [max(ends[2], values.min() - reach), min(ends[3], values.max() + reach)]
        ends += [values.min(), values.max()]
    if pooled is not None:
        ends += [pooled.estimate, pooled.lower, pooled.upper, *(pooled.new_site or ())]
    ends += [0.0] if forest.term != INTERCEPT else []
    known = [end for end in ends if math.isfinite(end)] or [0.0]
    margin = 0.04 * (max(known) - min(known)) or 0.5
    return min(known) - margin, max(known) + margin


def _draw_text(ax: Axes, forest: Forest, columns: bool) -> None:
    """Take the fullest text that leaves room for the plot."""
    sites, pooled = forest.sites.iloc[forest.named], forest.pooled
    labels = []
    if pooled is not None:
        mean = f"Mean of {count(pooled.sites, 'site')}" if len(forest.sites) else "All sites"
        labels = [mean, f"New site, {percent(forest.facts.level)} range"][: len(forest.foot)]
    header = literal(forest.facts.site or "site", min(NAME_LENGTHS))
    names = [
        Column(header, [*(literal(name, most) for name in sites["site"]), *labels])
        for most in NAME_LENGTHS
    ]
    counts, estimates = _counts(forest), [_estimates(forest)]
    choices = [(counts, estimates), ([], estimates)] if columns else []
    spare = room(ax) - max(LEAST_PLOT, LEAST_SHARE * room(ax))
    fitting = (
        (name, left, right)
        for left, right in [*choices, ([], [])]
        for name in names
        if sum(column.width for column in (name, *left, *right)) <= spare
    )
    name, left, right = next(fitting, (names[-1], [], []))
    draw_columns(ax, [*forest.named, *forest.foot], name, left, right)
    for row in forest.named[sites["estimate"].isna()] if not right else ():
        where = ax.get_yaxis_transform()
        ax.text(0.01, row, "no estimate", transform=where, va="center", color=GREY, size="small")


def _counts(forest: Forest) -> list[Column]:
    """Rows and events. The mean has the totals if every site is in it."""
    spread, columns = forest.facts.spread, []
    for name in ("rows", "events"):
        if spread[name].notna().all():
            amounts = forest.sites[name].iloc[forest.named]
            cells = ["-" if math.isnan(amount) else f"{amount:,.0f}" for amount in amounts]
            foot = [""] * len(forest.foot)
            if forest.pooled is not None and forest.pooled.sites == len(spread):
                foot[0] = f"{spread[name].sum():,.0f}"
            columns.append(Column(name, cells + foot))
    return columns


def _estimates(forest: Forest) -> Column:
    sites, pooled = forest.sites, forest.pooled
    unit = float(np.fmin(sites["se"].median(), pooled.se if pooled else np.nan))

    def text(value: float) -> str:
        return _ratio(float(forest.shown(value)), unit) if forest.ratio else number(value, 3 * unit)

    def cell(value: float, lower: float, upper: float) -> str:
        if math.isnan(value):
            return "no estimate"
        return text(value) + ("" if math.isnan(lower) else f" ({text(lower)} to {text(upper)})")

    named = sites[["estimate", "lower", "upper"]].iloc[forest.named]
    cells = [cell(*row) for row in named.to_numpy()]
    if pooled is not None:
        cells.append(cell(pooled.estimate, pooled.lower, pooled.upper))
        if pooled.new_site is not None:
            low, high = pooled.new_site
            cells.append("-" if math.isnan(low) else f"({text(low)} to {text(high)})")
    interval = "" if math.isnan(unit) else f" ({percent(forest.facts.level)} CI)"
    return Column(f"{forest.ratio or 'estimate'}{interval}", cells)


def _ratio(value: float, error: float) -> str:
    """To two decimals, or as far as the first digit of `error` if that is finer."""
    decimals = max(2, -math.floor(math.log10(error))) if 0 < error < math.inf else 2
    if value < 10.0**-decimals / 2 or value >= 1000:
        return f"{value:.2g}"
    return f"{value:.{decimals}f}"
