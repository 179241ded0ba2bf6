"""The plots of a page, as SVG. They never touch pyplot, and so never open a window."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from commoncurve.present import forest, margin_plots, plots, site_plots
from commoncurve.present.document import Picture
from commoncurve.present.facts import INTERCEPT, Curve, Facts, Pooled, Tested
from commoncurve.present.margins import Margins, meaning
from commoncurve.present.text import count, percent

WIDTH = 8.0
MOST_FORESTS = 6
# The browser draws the text, with fonts for every script. The salt makes the bytes repeatable.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "commoncurve", "svg.image_inline": True}


def curve_picture(facts: Facts, curve: Curve) -> Picture:
    draw = partial(plots.draw_curve, facts=facts, curve=curve)
    caption = f"{curve.name}. The grey histogram shows where the rows lie."
    return Picture(_svg([draw], 4.2), caption)


def sites_picture(facts: Facts, curve: Curve, lines: pd.DataFrame) -> Picture:
    draw = partial(site_plots.draw_site_curves, facts=facts, curve=curve, lines=lines)
    caption = (
        f"Each site's curve in {curve.variable}, without its intercept. The curves are shrunken "
        "towards the mean, so they vary less than the true ones."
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
        f"The sites' departures from the common curve in {curve.variable}. Grey lines are drawn "
        "only where they are well measured."
    )
    if test.table is not None and (test.table["p_value"] < 1 - facts.level).any():
        caption += (
            f" Up to {site_plots.MOST_NAMED} sites with p < {1 - facts.level:.3g} are named, and "
            f"the first {site_plots.MOST_SHADED} have {percent(facts.level)} pointwise intervals."
        )
    return Picture(_svg([draw], 3.8), caption)


def residual_pictures(facts: Facts) -> list[Picture]:
    pictures = []
    for curve in facts.curves:
        if curve.residuals is not None and len(curve.residuals):
            kinds = (plots.draw_residual_means, plots.draw_residual_spread)
            caption = (
                f"Residuals in bins of {curve.variable}. Means far from zero suggest a shape that "
                "the curve misses; their bars take the rows as independent and equally weighted. "
            ) + (
                "Robust errors allow for a spread that varies."
                if facts.vcov == "robust"
                else "A spread that varies calls for robust errors."
            )
            draws = [partial(draw, facts=facts, curve=curve) for draw in kinds]
            pictures.append(Picture(_svg(draws, 2.8, 2), caption))
    if facts.spread["sd"].count() > 1:
        caption = "The spread of the residuals at each site. Small sites scatter more by chance."
        pictures.append(Picture(_svg([partial(plots.draw_site_spread, facts=facts)], 2.8), caption))
    return pictures


def _svg(draws: Sequence[Callable[[Axes], object]], height: float, across: int = 1) -> bytes:
    """Draw a grid of panels, each `height` inches tall."""
    across = min(across, len(draws))
    down, stream = -(-len(draws) // across), io.BytesIO()
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(
            (WIDTH, height * down), layout=ConstrainedLayoutEngine(hspace=0.07, wspace=0.06)
        )
        for place, draw in enumerate(draws, 1):
            draw(figure.add_subplot(down, across, place))
        figure.savefig(stream, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return stream.getvalue()
