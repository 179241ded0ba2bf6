"""The kinds of `Fit.plot`. Each one's keyword arguments are its options."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from commoncurve.data.columns.values import label
from commoncurve.errors import CommonCurveError, all_of, listing, nearest
from commoncurve.inference.curve import named_curves, smooth_index
from commoncurve.inference.site_scores import check_by_site
from commoncurve.report.findings.between_sites import pooled_terms, site_lines
from commoncurve.report.findings.curves import binned_residuals, gather_curve
from commoncurve.report.findings.gather import without_curves
from commoncurve.report.present import forest, group_plots, margin_plots, plots, site_plots
from commoncurve.report.present.axes import new_axes
from commoncurve.report.present.facts import INTERCEPT, Curve, Facts
from commoncurve.report.present.margins import Margins

if TYPE_CHECKING:
    from commoncurve.inference.queries import Queries

MARGIN_POINTS = 41


def plot(fit: Queries, kind: str, ax: Axes | None, options: dict[str, Any]) -> Axes:
    if kind not in KINDS:
        raise CommonCurveError(
            f"A plot is one of {all_of(KINDS)}, not {kind!r}." + nearest(str(kind), KINDS)
        )
    known = KINDS[kind].__kwdefaults__ or {}
    if unknown := [name for name in options if name not in known]:
        raise CommonCurveError(
            f"The {kind} plot has no option {unknown[0]!r}. It takes {all_of(known)}."
        )
    return KINDS[kind](fit, ax, **options)


def _curve(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    by: object = None,
    reference: float | None = None,
    level: float = 0.95,
    color: str = "C0",
    distribution: bool = True,
) -> Axes:
    curves = [gather_curve(fit, s, level, reference) for s in _chosen(fit, smooth, by)]
    return _draw_curves(ax, without_curves(fit, level), curves, color, distribution)


def _difference(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    by: object = None,
    against: object = None,
    reference: float | None = None,
    level: float = 0.95,
    color: str = "C0",
    distribution: bool = True,
) -> Axes:
    model = fit.estimate.model
    grouped = [s for s in named_curves(model, smooth) if model.smooths[s].levels]
    terms = [model.smooth_terms[place] for place in sorted({model.sources[s] for s in grouped})]
    if not terms:
        raise CommonCurveError("The difference plot needs curves by group, from s(w, by=factor).")
    if len(terms) > 1:
        names = listing([term.name for term in terms])
        raise CommonCurveError(
            f"Several terms have curves by group: set smooth= to one of {names}."
        )
    name = terms[0].name
    chosen = grouped if by is None else _chosen(fit, name, by)
    if against is not None:
        base = smooth_index(model, name, label(against))
    else:
        base = next((s for s in grouped if s not in chosen), grouped[0])
    other = model.smooths[base].levels[0]
    chosen = [s for s in chosen if s != base] or chosen
    curves = [gather_curve(fit, s, level, reference, against=other) for s in chosen]
    return _draw_curves(ax, without_curves(fit, level), curves, color, distribution)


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
    facts = without_curves(fit, level)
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
        smooth = next(iter(random or fit.smooths), None)
    s = _chosen(fit, smooth, None)[0]
    if (name := fit.smooths[s]) not in random:
        advice = f"Fit with random='s({name})' to give each its own."
        if fit.estimate.model.smooths[s].by:
            advice = "A curve with by= cannot be random."
        raise CommonCurveError(f"s({name}) is the same at every site. {advice}")
    facts, curve = without_curves(fit, level), gather_curve(fit, s, level, reference)
    lines = site_lines(fit, curve, s)
    return site_plots.draw_site_curves(ax or new_axes(), facts, curve, lines, color, distribution)


def _departures(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    by: object = None,
    level: float = 0.95,
) -> Axes:
    check_by_site(fit.estimate, "The plot of departures")
    if fit.estimate.model.design.site_curves:
        raise CommonCurveError(
            "The plot of departures needs curves that all sites share. For a random curve, use "
            "plot('sites')."
        )
    s = smooth_index(fit.estimate.model, smooth, None if by is None else label(by))
    facts, curve = without_curves(fit, level), gather_curve(fit, s, level)
    test = fit.test_common_curve(smooth, by=by)
    return site_plots.draw_departures(ax or new_axes(), facts, curve, test.table, test.curves)


def _residuals(
    fit: Queries,
    ax: Axes | None,
    *,
    show: str = "mean",
    smooth: str | None = None,
    by: object = None,
    level: float = 0.95,
    color: str = "C0",
) -> Axes:
    if show not in ("mean", "spread", "sites"):
        raise CommonCurveError(f"show must be 'mean', 'spread' or 'sites', not {show!r}.")
    facts = without_curves(fit, level)
    if show != "mean" and not facts.has_spread:
        raise CommonCurveError(
            f"The spread of a {facts.wording.residual} checks nothing, so with "
            f"family={facts.family!r} there is only show='mean'."
        )
    if show == "sites":
        return plots.draw_site_spread(ax or new_axes(), facts, color)
    chosen = _chosen(fit, smooth, by)
    curve = gather_curve(fit, chosen[0], level)
    if len(chosen) > 1:
        curve = replace(
            curve, by=None, group=None, residuals=binned_residuals(fit.estimate, chosen)
        )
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
    times: ArrayLike | None = None,
    risk: bool | None = None,
    table: pd.DataFrame | None = None,
    color: str = "C0",
) -> Axes:
    if table is None:
        if data is None:
            raise CommonCurveError(
                "The margins plot needs data=, the rows to average over, or a table= from "
                "fit.margins()."
            )
        values = _default_values(fit, times) if values is None else values
        level = 0.95 if level is None else level
        table = fit.margins(
            data, values, reference, scale=scale, level=level, times=times, risk=bool(risk)
        )
    elif any(given is not None for given in (data, values, reference, scale, level, times, risk)):
        raise CommonCurveError("table= holds the margins already, so it goes only with color=.")
    shown = Margins.of(table)
    ax = ax or new_axes(margin_plots.height(shown) if margin_plots.can_draw(shown) else 1.0)
    return margin_plots.draw_margins(ax, without_curves(fit), shown, color)


def _default_values(fit: Queries, times: ArrayLike | None) -> dict[str, Any]:
    """The range of the only smoothed variable, unless times fill the axis, for each group."""
    model = fit.estimate.model
    columns = [v.label for v in model.formula.predictors if v.expression == v.label]
    groups = {t.by: list(t.levels) for t in model.smooth_terms if t.levels and t.by in columns}
    values: dict[str, Any] = {str(by): levels for by, levels in groups.items()}
    if times is not None and (np.size(times) >= margin_plots.LINE_POINTS or not model.smooths):
        return values
    if len({term.label for term in model.smooths}) != 1 or model.smooths[0].label not in columns:
        raise CommonCurveError("The margins plot needs values=, as in {'age': range(40, 81)}.")
    smooth = model.smooths[0]
    along = np.linspace(smooth.spline.low, smooth.spline.high, MARGIN_POINTS)
    return {smooth.label: along} | values


def _chosen(fit: Queries, smooth: str | None, by: object) -> list[int]:
    """One curve, or several of one term: all its levels, or those in a list `by`."""
    model = fit.estimate.model
    if by is None:
        found = named_curves(model, smooth)
        grouped = [s for s in found if model.smooths[s].levels]
        # A variable's name means its levels' curves, rather than a coefficient beside them.
        found = grouped if grouped and smooth is not None else found
        one_term = len({model.sources[s] for s in found}) == 1
        return found if one_term else [smooth_index(model, smooth)]
    levels = np.atleast_1d(np.array(by, object))
    found = list(dict.fromkeys(smooth_index(model, smooth, label(each)) for each in levels))
    if len({model.sources[s] for s in found}) != 1:
        raise CommonCurveError("by= takes a level, or a list of levels of one factor.")
    return found


def _draw_curves(
    ax: Axes | None, facts: Facts, curves: list[Curve], color: str, distribution: bool
) -> Axes:
    ax = ax or new_axes(group_plots.height(curves))
    if len(curves) == 1:
        return plots.draw_curve(ax, facts, curves[0], color, distribution)
    return group_plots.draw_groups(ax, facts, curves, color, distribution)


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
    "difference": _difference,
    "forest": _forest,
    "sites": _sites,
    "departures": _departures,
    "residuals": _residuals,
    "margins": _margins,
}
