"""The plots of a page, as SVG. They never touch pyplot, and so never open a window."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from commoncurve.report.present import forest, group_plots, margin_plots, plots, site_plots
from commoncurve.report.present.document import Picture
from commoncurve.report.present.facts import INTERCEPT, Curve, Facts, Groups, Pooled, Tested
from commoncurve.report.present.families import residual_name
from commoncurve.report.present.margins import Margins, meaning
from commoncurve.report.present.text import count, percent

WIDTH = 8.0
MOST_FORESTS = MOST_RESIDUALS = 6
# The browser draws the text, with fonts for every script. The salt makes the bytes repeatable.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "commoncurve", "svg.image_inline": True}


def curve_picture(facts: Facts, curve: Curve) -> Picture:
    draw = partial(plots.draw_curve, facts=facts, curve=curve)
    caption = f"{curve.name}. {_histogram(curve)}"
    return Picture(_svg([draw], group_plots.height([curve]) + 0.2), caption)


def groups_picture(facts: Facts, curves: Sequence[Curve], name: str) -> Picture:
    draw = partial(group_plots.draw_groups, facts=facts, curves=curves)
    caption = f"{name}. {_histogram(curves[0])}"
    if len(curves) > group_plots.MOST_SHADED:
        caption += " The intervals are in the tables below."
    return Picture(_svg([draw], group_plots.height(curves) + 0.2), caption)


def difference_pictures(facts: Facts, groups: Groups, name: str) -> list[Picture]:
    if groups.many:
        return [groups_picture(facts, groups.differences, name)]
    return [curve_picture(facts, curve) for curve in groups.differences]


def sites_picture(facts: Facts, curve: Curve, lines: pd.DataFrame) -> Picture:
    draw = partial(site_plots.draw_site_curves, facts=facts, curve=curve, lines=lines)
    caption = (
        f"Each site's curve in {curve.variable}, without its {facts.site_level}. The curves are "
        "shrunken towards the mean, so they vary less than the true ones."
    )
    if curve.has_intervals:
        caption += " At each value, the shading is where a new site's true curve would lie."
    return Picture(_svg([draw], 4.2), caption)


def margins_pictures(facts: Facts, margins: Margins) -> list[Picture]:
    if len(margins.table) < 2 or not margin_plots.can_draw(margins):
        return []
    draw = partial(margin_plots.draw_margins, facts=facts, margins=margins)
    return [Picture(_svg([draw], margin_plots.height(margins)), f"The {meaning(facts, margins)}.")]


def forest_pictures(
    facts: Facts, order: Sequence[str], pooled: Mapping[str, Pooled]
) -> list[Picture]:
    """Forests of the terms that differ by site, with those in `order` first."""
    own = facts.terms.dropna(subset="site")
    found = own.dropna(subset="estimate")["term"].unique().tolist()
    slopes = set(found) - {INTERCEPT}
    ranked = [term for term in dict.fromkeys([*order, *found]) if term in slopes]
    shown = ranked[:MOST_FORESTS] or found
    if facts.sites < 2 or not shown:
        return []
    forests = [forest.Forest.of(facts, own[own["term"] == t], pooled.get(t)) for t in shown]
    draws = [partial(forest.draw_forest, forest=each) for each in forests]
    caption = "Each site's estimate."
    if any(each.pooled for each in forests):
        caption += " A diamond spans the interval of the mean."
    if any(each.random for each in forests):
        caption += (
            " A random term's estimates are shrunken towards that mean, and the bar below it is "
            "where a new site's true value would lie."
        )
    if len(ranked) > len(shown):
        which = "those with the most evidence of a difference" if order else "the first"
        caption += f" Of {count(len(ranked), 'term')}, these are {which}."
    return [Picture(_svg(draws, max(each.height for each in forests)), caption)]


def departure_picture(facts: Facts, curve: Curve, test: Tested) -> Picture:
    draw = partial(
        site_plots.draw_departures, facts=facts, curve=curve, table=test.table, curves=test.curves
    )
    caption = (
        f"The sites' departures from {curve.subject}. Grey lines are drawn only where they are "
        "well measured."
    )
    if test.table is not None and (test.table["p_value"] < 1 - facts.level).any():
        caption += (
            f" Up to {site_plots.MOST_NAMED} sites with p < {1 - facts.level:.3g} are named, and "
            f"the first {site_plots.MOST_SHADED} have {percent(facts.level)} pointwise intervals."
        )
    return Picture(_svg([draw], group_plots.height([curve]) - 0.2), caption)


def residual_pictures(facts: Facts) -> list[Picture]:
    curves: dict[object, Curve] = {}
    for curve in (curve for smooth in facts.smooths for curve in _for_residuals(smooth)):
        if curve.residuals is not None and len(curve.residuals):
            curves.setdefault((curve.variable, curve.group and curve.by, curve.group), curve)
    pictures, worst = [], sorted(curves, key=lambda rows: -_misfit(curves[rows]))[:MOST_RESIDUALS]
    for curve in (curve for rows, curve in curves.items() if rows in worst):
        kinds = [plots.draw_residual_means, plots.draw_residual_spread][: 1 + facts.has_spread]
        draws = [partial(draw, facts=facts, curve=replace(curve, group=None)) for draw in kinds]
        caption = _residual_caption(facts, curve)
        if len(curves) > len(worst):
            caption += f" Of {len(curves)} curves, the {len(worst)} that fit worst are shown."
        pictures.append(Picture(_svg(draws, 2.8, 2), caption))
    if facts.has_spread and facts.spread["sd"].count() > 1:
        caption = "The spread of the residuals at each site. Small sites scatter more by chance."
        pictures.append(Picture(_svg([partial(plots.draw_site_spread, facts=facts)], 2.8), caption))
    return pictures


def _misfit(curve: Curve) -> float:
    """The mean square of the bins' mean residuals, in standard errors."""
    bins = curve.residuals
    assert bins is not None
    return float((bins["rows"] * (bins["mean"] / bins["sd"].where(bins["sd"] > 0)) ** 2).mean())


def _histogram(curve: Curve) -> str:
    rows = "the rows" if curve.group is None else "the rows of all groups"
    return f"The grey histogram shows where {rows} lie."


def _for_residuals(smooth: Curve | Groups) -> list[Curve]:
    if isinstance(smooth, Curve):
        return [smooth]
    if not smooth.many:
        return smooth.curves
    return [replace(smooth.curves[0], by=None, group=None, residuals=smooth.residuals)]


def _residual_caption(facts: Facts, curve: Curve) -> str:
    name = residual_name(facts)
    where = "" if curve.group is None else f", for {curve.by} = {curve.group}"
    opening = (
        f"{name[0].upper()}{name[1:]}s in bins of {curve.variable}{where}. "
        f"{facts.average.capitalize()}s far from zero suggest a shape that the curve misses; "
        "their bars take the rows as independent and equally weighted. "
    )
    if facts.cox:
        return f"{opening}Above zero, there were more events than the model expects."
    if facts.quantile is not None:
        return f"{opening}Above zero, too many rows lie above the fitted {facts.link_scale}."
    if facts.vcov == "robust":
        return f"{opening}Robust errors allow for a spread that varies."
    return f"{opening}A spread that varies calls for robust errors."


def _svg(draws: Sequence[Callable[[Axes], object]], height: float, across: int = 1) -> bytes:
    """Draw a grid of panels, each `height` inches tall."""
    across = min(across, len(draws))
    down, stream = -(-len(draws) // across), io.BytesIO()
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        layout = ConstrainedLayoutEngine(hspace=0.07, wspace=0.06)
        figure = Figure((WIDTH, height * down), dpi=72, layout=layout)
        FigureCanvasSVG(figure)
        for place, draw in enumerate(draws, 1):
            draw(figure.add_subplot(down, across, place))
        layout.execute(figure)
        figure.set_layout_engine(None)  # Or saving would draw it all once more, to lay it out.
        figure.savefig(stream, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return stream.getvalue()
