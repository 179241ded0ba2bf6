"""The kinds of `Fit.plot`. Each takes the fit and any axes, and its keywords are its options.

No module here imports Matplotlib until it draws, so that a summary can name its pictures freely.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from commoncurve.errors import CommonCurveError, all_of, nearest
from commoncurve.report.plots import (
    curves,
    departures,
    forest,
    funnel,
    lags,
    margins,
    residuals,
    sites,
    surface,
    survival,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from commoncurve.inference.queries import Queries


KINDS: dict[str, Callable[..., Axes]] = {
    "curve": curves.plot,
    "difference": curves.plot_difference,
    "surface": surface.plot,
    "lags": lags.plot,
    "forest": forest.plot,
    "sites": sites.plot,
    "funnel": funnel.plot,
    "departures": departures.plot,
    "residuals": residuals.plot,
    "margins": margins.plot,
    "survival": survival.plot,
    "schoenfeld": survival.plot_schoenfeld,
}


def plot(fit: Queries, kind: str, ax: Axes | None, options: dict[str, Any]) -> Axes:
    if kind not in KINDS:
        raise CommonCurveError(
            f"A plot is one of {all_of(KINDS)}, not {kind!r}." + nearest(str(kind), KINDS)
        )
    if (
        kind == "curve"
        and fit.surfaces
        and (not fit.smooths or options.get("smooth") in fit.surfaces)
    ):
        kind = "surface"
    known = KINDS[kind].__kwdefaults__ or {}
    if unknown := [name for name in options if name not in known]:
        raise CommonCurveError(
            f"The {kind} plot has no option {unknown[0]!r}. It takes {all_of(known)}."
        )
    return KINDS[kind](fit, ax, **options)
