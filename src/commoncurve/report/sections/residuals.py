"""The checks on the residuals, along each curve's variable and by site."""

from collections.abc import Iterator
from functools import partial

from commoncurve.report.curves import MOST_APART, curves_by_term
from commoncurve.report.document import MOST_PICTURES, Form, Picture, Section
from commoncurve.report.plots.residuals import (
    Bins,
    binned,
    draw_means,
    draw_site_spread,
    draw_spread,
)
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import upper_first
from commoncurve.report.view import View


def sections(view: View, form: Form) -> Iterator[Section]:
    found: dict[object, Bins] = {}
    for curves in curves_by_term(view.model):
        for places in [curves] if len(curves) > MOST_APART else [[s] for s in curves]:
            if (bins := binned(view.estimate, places)) and len(bins.table):
                found.setdefault((bins.variable, bins.by, bins.group), bins)
    worst = sorted(found.values(), key=_misfit, reverse=True)[:MOST_PICTURES]
    kinds, pictures = [draw_means, draw_spread] if view.words.spread else [draw_means], []
    for bins in (bins for bins in found.values() if bins in worst):
        draws = [partial(draw, view=view, bins=bins) for draw in kinds]
        caption = _caption(view, bins)
        if len(found) > len(worst):
            caption += f" Of {len(found)} curves, the {len(worst)} that fit worst are shown."
        pictures.append(Picture(draws, THEME.check_height, caption, across=len(draws)))
    if view.words.spread and view.spread["sd"].count() > 1:
        caption = "The spread of the residuals at each site. Small sites scatter more by chance."
        pictures.append(
            Picture([partial(draw_site_spread, view=view)], THEME.check_height, caption)
        )
    yield Section("Residuals", pictures)


def _misfit(bins: Bins) -> float:
    """The mean square of the bins' mean residuals, in standard errors."""
    rows, mean, sd = (bins.table[name] for name in ("rows", "mean", "sd"))
    return float((rows * (mean / sd.where(sd > 0)) ** 2).mean())


def _caption(view: View, bins: Bins) -> str:
    words, where = view.words, "" if bins.group is None else f", for {bins.by} = {bins.group}"
    return (
        f"{upper_first(words.residual)}s in bins of {bins.variable}{where}. "
        f"{upper_first(words.average)}s far from zero suggest a shape that the curve misses; "
        "their bars take the rows as independent and equally weighted. "
        + words.residual_advice(view.model, robust=view.vcov in ("robust", "hc0"))
    )
