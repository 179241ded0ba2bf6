"""The kinds of `Fit.plot`. Each one's keyword arguments are its options."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.findings.between_sites import pooled_terms, site_lines
from commoncurve.findings.gather import gather
from commoncurve.inference.curve import smooth_index
from commoncurve.inference.site_scores import check_by_site
from commoncurve.present import forest, margin_plots, plots, site_plots
from commoncurve.present.axes import new_axes
from commoncurve.present.facts import INTERCEPT, Curve, Facts
from commoncurve.present.margins import Margins

if TYPE_CHECKING:
    from commoncurve.queries import Queries

MARGIN_POINTS = 41


def plot(fit: Queries, kind: str, ax: Axes | None, options: dict[str, Any]) -> Axes:
    if kind not in KINDS:
        raise CommonCurveError(
            f"A plot is one of {listing(KINDS)}, not {kind!r}." + nearest(str(kind), KINDS)
        )
    known = KINDS[kind].__kwdefaults__ or {}
    if unknown := [name for name in options if name not in known]:
        raise CommonCurveError(
            f"The {kind} plot has no option {unknown[0]!r}. It takes {listing(known)}."
        )
    return KINDS[kind](fit, ax, **options)


def _curve(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    reference: float | None = None,
    level: float = 0.95,
    color: str = "C0",
    distribution: bool = True,
) -> Axes:
    facts, curve = _one_curve(fit, smooth, level, reference)
    return plots.draw_curve(ax or new_axes(), facts, curve, color, distribution)


def _forest(
    fit: Queries,
    ax: Axes | None,
    *,
    term: str | None = None,
    level: float = 0.95,
    color: str = "C0",
    scale: str | None = None,
    columns: bool = True,
) -> Axes:
    facts = gather(fit, level)
    name = _term(facts.coefficients["term"].unique().tolist(), term)
    table, heterogeneity = facts.coefficients[facts.coefficients["term"] == name], None
    if table["site"].notna().all():
        with suppress(CommonCurveError):  # With no test, there is no diamond.
            heterogeneity = fit.test_heterogeneity(name).table
    shown = forest.Forest.of(facts, table, pooled_terms(fit, facts, heterogeneity).get(name), scale)
    return forest.draw_forest(ax or new_axes(shown.height, forest.WIDTH), shown, color, columns)


def _sites(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    reference: float | None = None,
    level: float = 0.95,
    color: str = "C0",
    distribution: bool = True,
) -> Axes:
    random = [term.label for term, _ in fit.estimate.model.design.site_curves]
    if smooth is None and len(random) < 2:
        smooth = (random or fit.smooths)[0]
    s = smooth_index(fit.estimate.model, smooth)
    if (name := fit.smooths[s]) not in random:
        raise CommonCurveError(
            f"s({name}) is the same at every site. Fit with random='s({name})' to give each its "
            "own."
        )
    facts, curve = _one_curve(fit, smooth, level, reference)
    lines = site_lines(fit, facts, s)
    return site_plots.draw_site_curves(ax or new_axes(), facts, curve, lines, color, distribution)


def _departures(
    fit: Queries, ax: Axes | None, *, smooth: str | None = None, level: float = 0.95
) -> Axes:
    check_by_site(fit.estimate, "The plot of departures")
    if fit.estimate.model.design.site_curves:
        raise CommonCurveError(
            "The plot of departures needs curves that all sites share. For a random curve, use "
            "plot('sites')."
        )
    facts, curve = _one_curve(fit, smooth, level)
    test = fit.test_common_curve(smooth)
    return site_plots.draw_departures(ax or new_axes(), facts, curve, test.table, test.curves)


def _residuals(
    fit: Queries,
    ax: Axes | None,
    *,
    show: str = "mean",
    smooth: str | None = None,
    level: float = 0.95,
    color: str = "C0",
) -> Axes:
    if show == "sites":
        return plots.draw_site_spread(ax or new_axes(), gather(fit, level), color)
    if show not in ("mean", "spread"):
        raise CommonCurveError(f"show must be 'mean', 'spread' or 'sites', not {show!r}.")
    facts, curve = _one_curve(fit, smooth, level)
    if curve.residuals is None:
        raise CommonCurveError(f"This fit, by method={facts.method!r}, kept no binned residuals.")
    draw = plots.draw_residual_means if show == "mean" else plots.draw_residual_spread
    return draw(ax or new_axes(), facts, curve, color)


def _margins(
    fit: Queries,
    ax: Axes | None,
    *,
    data: Any = None,
    values: Mapping[str, Any] | None = None,
    reference: Mapping[str, Any] | None = None,
    scale: str | None = None,
    level: float | None = None,
    table: pd.DataFrame | None = None,
    color: str = "C0",
) -> Axes:
    if table is None:
        if data is None:
            raise CommonCurveError(
                "The margins plot needs data=, the rows to average over, or a table= from "
                "fit.margins()."
            )
        values = _along_the_curve(fit) if values is None else values
        table = fit.margins(
            data, values, reference, scale=scale, level=0.95 if level is None else level
        )
    elif any(given is not None for given in (data, values, reference, scale, level)):
        raise CommonCurveError("table= holds the margins already, so it goes only with color=.")
    shown = Margins.of(table)
    ax = ax or new_axes(margin_plots.height(shown) if margin_plots.can_draw(shown) else 1.0)
    return margin_plots.draw_margins(ax, gather(fit), shown, color)


def _along_the_curve(fit: Queries) -> dict[str, Any]:
    model = fit.estimate.model
    columns = [v.label for v in model.formula.predictors if v.expression == v.label]
    if len(set(fit.smooths)) != 1 or model.smooths[0].label not in columns:
        raise CommonCurveError("The margins plot needs values=, as in {'age': range(40, 81)}.")
    smooth = model.smooths[0]
    return {smooth.label: np.linspace(smooth.spline.low, smooth.spline.high, MARGIN_POINTS)}


def _one_curve(
    fit: Queries, smooth: str | None, level: float, reference: float | None = None
) -> tuple[Facts, Curve]:
    s = smooth_index(fit.estimate.model, smooth)
    facts = gather(fit, level, None if reference is None else {fit.smooths[s]: reference})
    return facts, facts.curves[s]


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


KINDS: dict[str, Callable[..., Axes]] = {
    "curve": _curve,
    "forest": _forest,
    "sites": _sites,
    "departures": _departures,
    "residuals": _residuals,
    "margins": _margins,
}
