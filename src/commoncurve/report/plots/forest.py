"""A forest plot: one term's estimate at each site, and the sites' mean below them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.inference.quantiles import t_critical
from commoncurve.linalg.arrays import Floats
from commoncurve.report.hypotheses import attempt
from commoncurve.report.plots.axes import finish, folded, literal, new_axes, null_line, ratio_ticks
from commoncurve.report.plots.columns import Column, draw_columns, room
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import clip, count, number, percent
from commoncurve.report.view import INTERCEPT, View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from commoncurve.inference.outcome import TestResult
    from commoncurve.inference.queries import Queries

NAME_LENGTHS = (44, 34, 26, 20)  # Names are shortened by these steps before columns are left out.
MAX_LOG_RATIO = 30  # A ratio beyond this only says that the term's unit is ill chosen.


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    term: str | None = None,
    level: float = 0.95,
    color: str = "C0",
    scale: str | None = None,
    columns: bool = True,
) -> Axes:
    view = View(fit, level)
    name = _term(view.coefficients["term"].unique().tolist(), term)
    shown = Forest(view, name, lambda: attempt(fit.test_heterogeneity, name), scale)
    return draw_forest(ax or new_axes(shown.height, THEME.forest_width), shown, color, columns)


def _term(names: list[str], wanted: str | None) -> str:
    """By default the first term after the intercept. `sex` will do for `sex[T.Women]`."""
    if not names:
        raise CommonCurveError("The model has no linear terms to plot.")
    if wanted is None:
        return next((name for name in names if name != INTERCEPT), INTERCEPT)
    if wanted in names:
        return wanted
    levels = [name for name in names if name.startswith((f"{wanted}[", f"C({wanted})["))]
    if len(levels) == 1:
        return levels[0]
    raise CommonCurveError(
        f"Set term= to one of {listing(levels or names)}, not {wanted!r}."
        + ("" if levels else nearest(str(wanted), names))
    )


@dataclass(frozen=True)
class Pooled:
    """A term's mean over this many `sites`, with its interval and any range for a new site."""

    sites: int
    estimate: float
    se: float
    lower: float
    upper: float
    new_site: tuple[float, float] | None = None


def _pooled(view: View, table: pd.DataFrame, test: Callable[[], TestResult]) -> Pooled | None:
    """A term's one value: as fitted if it is shared or random, and else as the `test` has it."""
    for r in table[table["site"].isna()].itertuples():
        new_site = (r.new_lower, r.new_upper) if view.is_random(table).any() else None
        pooled = Pooled(view.sites, r.estimate, r.se, r.lower, r.upper, new_site)
        return None if math.isnan(r.estimate) else pooled
    if (means := test().table) is None:
        return None
    df = min(view.estimate.residual_degrees, view.estimate.most_degrees)
    for r in (
        means[means["term"].isin(table["term"])].dropna(subset=["estimate", "se"]).itertuples()
    ):
        reach = r.se * float(t_critical(view.level, max(df, 1)))
        return Pooled(round(r.df) + 1, r.estimate, r.se, r.estimate - reach, r.estimate + reach)
    return None


class Forest:
    """One term on the link scale. `test` is that of its heterogeneity, in case it is needed.

    Attributes:
        sites: In the order drawn. `many` are ranked, and those with no estimate are `left_out`.
        named: The places of the sites that have a line of text, which is `line` sites high.
        foot: The places of the mean and of the range for a new site, if there are such.
        ratio: What the axis shows, if not the link scale.
        height: The inches that it needs.
    """

    def __init__(
        self, view: View, term: str, test: Callable[[], TestResult], scale: str | None = None
    ) -> None:
        if scale not in (None, "link", "ratio"):
            raise CommonCurveError(f"scale must be 'link' or 'ratio', not {scale!r}.")
        self.view, self.term = view, term
        table = view.coefficients[view.coefficients["term"] == term]
        linked = term == INTERCEPT or table["estimate"].abs().max() > MAX_LOG_RATIO
        self.ratio = None if linked or scale == "link" else view.words.ratio
        if scale == "ratio" and self.ratio is None:
            raise CommonCurveError(
                "scale='ratio' needs a family with odds, rate, mean or hazard ratios, and a slope "
                f"whose estimates lie within {MAX_LOG_RATIO} of zero."
            )
        apart = term == INTERCEPT and view.intercepts_apart
        self.random = view.is_random(table).any() and not apart
        self.pooled = pooled = None if apart else _pooled(view, table, test)

        self.sites = every = table.dropna(subset="site").merge(view.spread, "left", on="site")
        self.many = len(every) > THEME.forest_rows
        if self.many:
            self.sites = every.dropna(subset="estimate").sort_values("estimate", ascending=False)
        size = len(self.sites)
        lines = min(THEME.named_of_many, size) if self.many else size
        self.left_out, self.line = len(every) - size, max((size - 1) / max(lines - 1, 1), 1.0)
        self.named = np.linspace(0, size - 1, lines).round().astype(int)
        below = 0 if pooled is None else 1 if pooled.new_site is None else 2
        self.foot = [size - 1 + (1.4 + k) * self.line for k in range(below)]
        self.height = THEME.frame + THEME.row * max(lines + below, 3)

    def shown(self, values: ArrayLike) -> Floats:
        values = np.asarray(values, float)
        return np.exp(values.clip(-3 * MAX_LOG_RATIO, 3 * MAX_LOG_RATIO)) if self.ratio else values


def draw_forest(ax: Axes, forest: Forest, color: str = "C0", columns: bool = True) -> Axes:
    view, limits = forest.view, _limits(forest)
    _draw_sites(ax, forest, color, limits)
    _draw_pooled(ax, forest, color)
    if forest.term != INTERCEPT:
        null_line(ax.axvline, bool(forest.ratio))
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
    axis = view.words.level_axis if forest.term == INTERCEPT else view.words.effect_axis
    scale, most = forest.ratio or view.say(axis), THEME.name_letters
    finish(ax, "", "")
    scale = folded(" ".join(clip(word, most) for word in scale.split()), most)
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
        labels = [mean, f"New site, {percent(forest.view.level)} range"][: len(forest.foot)]
    header = literal(forest.view.options.site or "site", min(NAME_LENGTHS))
    names = [
        Column(header, [*(literal(name, most) for name in sites["site"]), *labels])
        for most in NAME_LENGTHS
    ]
    counts, estimates = _counts(forest), [_estimates(forest)]
    choices = [(counts, estimates), ([], estimates)] if columns else []
    spare = room(ax) - max(THEME.least_plot, THEME.least_plot_share * room(ax))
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
        ax.text(
            0.01, row, "no estimate", transform=where, va="center", color=THEME.grey, size="small"
        )


def _counts(forest: Forest) -> list[Column]:
    """Rows and events. The mean has the totals if every site is in it."""
    spread, columns = forest.view.spread, []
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
    limits = "" if math.isnan(unit) else f" ({percent(forest.view.level)} CI)"
    return Column(f"{forest.ratio or 'estimate'}{limits}", cells)


def _ratio(value: float, error: float) -> str:
    """To two decimals, or as far as the first digit of `error` if that is finer."""
    decimals = max(2, -math.floor(math.log10(error))) if 0 < error < math.inf else 2
    if value < 10.0**-decimals / 2 or value >= 1000:
        return f"{value:.2g}"
    return f"{value:.{decimals}f}"
