"""A curve with its band, or the curves of a factor's levels, or their differences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.errors import CommonCurveError, listing
from commoncurve.inference.curve import named_curves
from commoncurve.report.curves import Curve, chosen_curves, one_curve
from commoncurve.report.plots.axes import (
    Key,
    finish,
    folded,
    legend_above,
    legend_beside,
    literal,
    name_group,
    new_axes,
    null_line,
    ratio_ticks,
)
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import clip, clip_apart, count, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from commoncurve.inference.queries import Queries


def plot(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    by: object = None,
    reference: float | str | None = None,
    span: str = "central",
    level: float = 0.95,
    color: str = "C0",
    distribution: bool = True,
) -> Axes:
    curves = [
        Curve(fit, s, level, reference, span=span)
        for s in chosen_curves(fit.estimate.model, smooth, by)
    ]
    return draw_curves(ax or new_axes(height(curves)), curves, color, distribution)


def plot_difference(
    fit: Queries,
    ax: Axes | None,
    *,
    smooth: str | None = None,
    by: object = None,
    against: object = None,
    reference: float | str | None = None,
    span: str = "central",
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
    chosen = grouped if by is None else chosen_curves(model, name, by)
    if against is not None:
        base = one_curve(model, name, against)
    else:
        base = next((s for s in grouped if s not in chosen), grouped[0])
    other = model.smooths[base].levels[0]
    chosen = [s for s in chosen if s != base] or chosen
    curves = [Curve(fit, s, level, reference, other, span) for s in chosen]
    return draw_curves(ax or new_axes(height(curves)), curves, color, distribution)


def height(curves: Sequence[Curve]) -> float:
    """In inches, with room for the legend, or for the title of a single level."""
    if len(curves) == 1:
        names = [curves[0].group, curves[0].against]
        return THEME.height + THEME.row * sum(name is not None for name in names)
    return max(THEME.height, THEME.frame + THEME.row * len(curves) * _named(curves))


def draw_curves(
    ax: Axes, curves: Sequence[Curve], color: str = "C0", distribution: bool = True
) -> Axes:
    if len(curves) == 1:
        return _draw_one(ax, curves[0], color, distribution)
    return _draw_several(ax, curves, color, distribution)


def finish_curve(ax: Axes, curve: Curve, distribution: bool, several: bool = False) -> None:
    """Give axes that hold a curve their scale, their labels and the histogram."""
    if curve.ratio:
        ax.set_yscale("log")
        ratio_ticks(ax.yaxis, *ax.get_ylim())
    if curve.reference is not None or curve.against is not None or curve.multiplier:
        null_line(ax.axhline, bool(curve.ratio))
    if distribution:
        limits = ax.get_xlim()
        _distribution(ax, curve)
        ax.set_xlim(limits)
    finish(ax, clip(curve.variable, THEME.title_letters if several else 70), "")
    ax.set_ylabel(folded(curve.meaning(THEME.label_name_letters, several)))


def _draw_one(ax: Axes, curve: Curve, color: str, distribution: bool) -> Axes:
    table, level = curve.shown, percent(curve.level)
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
    finish_curve(ax, curve, distribution)
    legend_above(ax, ncols=4, handlelength=1.2)
    name_group(ax, curve.by, curve.group, curve.against, pad=22)
    return ax


def _draw_several(ax: Axes, curves: Sequence[Curve], color: str, distribution: bool) -> Axes:
    """Name each line in a legend. Lines too many for that are all drawn in `color`."""
    first, named = curves[0], _named(curves)
    shaded = len(curves) <= THEME.shaded and first.has_intervals
    levels = [str(curve.group) for curve in curves]
    names = clip_apart(
        levels if first.against is None else [*levels, first.against], THEME.name_letters
    )
    key = _lines(ax, curves, names, None if named else color, shaded)
    if not named:
        key = [(key[0][0], count(len(curves), "level"))]
    key += _shading(first) * shaded
    finish_curve(ax, first, distribution, several=True)
    title = [clip(str(first.by), THEME.name_letters)]
    if first.against is not None:
        short = len(names[-1]) < THEME.name_letters - len("against ")
        title += [f"against {names[-1]}"] if short else ["against", names[-1]]
    legend_beside(ax, key, "\n".join(map(literal, title)))
    return ax


def draw_compared(ax: Axes | None, curves: Mapping[str, Curve]) -> Axes:
    """The curves of several fits, by name."""
    each, names = [*curves.values()], clip_apart([*curves], THEME.name_letters)
    ax, shaded = ax or new_axes(), len(each) <= THEME.shaded
    key = _lines(ax, each, names, None, shaded) + _shading(each[0]) * shaded
    finish_curve(ax, each[0], True)
    legend_beside(ax, key, "model")
    return ax


def _lines(
    ax: Axes, curves: Sequence[Curve], names: list[str], color: str | None, shaded: bool
) -> Key:
    """Each in a colour of its own, unless all are to have one `color`."""
    key: Key = []
    for k, curve in enumerate(curves):
        table, shade = curve.shown, color or f"C{k % THEME.colors}"
        at, style = table.iloc[:, 0], "--" if not color and k >= THEME.colors else "-"
        (line,) = ax.plot(at, table["estimate"], style, color=shade, alpha=0.5 if color else 1)
        key.append((line, literal(names[k])))
        if shaded:
            ax.fill_between(at, table["lower"], table["upper"], color=shade, alpha=0.2, lw=0)
    return key


def _shading(curve: Curve) -> Key:
    from matplotlib.patches import Patch

    return [(Patch(fc=THEME.grey, alpha=0.3), f"{percent(curve.level)} pointwise\nintervals")]


def _named(curves: Sequence[Curve]) -> bool:
    """Whether each can have a line of its own kind: solid in each colour, and then dashed."""
    return len(curves) <= 2 * THEME.colors


def _distribution(ax: Axes, curve: Curve) -> None:
    """A histogram along the bottom, in room made for it below the bands."""
    scale, strip = ax.yaxis.get_transform(), THEME.histogram_share
    low, high = scale.transform(np.array(ax.get_ylim()))
    floor = scale.inverted().transform(np.array([low - (high - low) * strip / (1 - strip)]))
    ax.set_ylim(bottom=floor[0])
    edges, rows = curve.histogram()
    heights = np.maximum(strip * rows / rows.max(), 0.004 * (rows > 0))  # One row still shows.
    ax.fill_between(
        edges,
        [*heights, 0],
        step="post",
        color="0.78",
        lw=0,
        transform=ax.get_xaxis_transform(),
        label="rows" if curve.group is None else "all rows",
        zorder=0,
    )
