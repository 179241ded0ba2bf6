"""The curves of a factor's levels, or their differences from one level, on the same axes."""

from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from commoncurve.report.present.axes import GREY, SIZE, legend_beside, literal
from commoncurve.report.present.facts import Curve, Facts
from commoncurve.report.present.plots import finish_curve
from commoncurve.report.present.text import clip, clip_apart, count, percent

COLORS = 10
MOST_NAMED = 2 * COLORS  # Solid lines, and then dashed ones.
# With more lines than this, their shaded intervals would hide one another.
MOST_SHADED = 4
NAME_LETTERS = 30
ROW_INCHES, FRAME_INCHES, TITLE_INCHES = 0.19, 1.3, 0.3


def height(curves: Sequence[Curve]) -> float:
    """In inches, with room for the legend, or for the title of a single level."""
    if len(curves) == 1:
        return SIZE[1] + TITLE_INCHES * sum(
            n is not None for n in (curves[0].group, curves[0].against)
        )
    named = len(curves) if len(curves) <= MOST_NAMED else 0
    return max(SIZE[1], FRAME_INCHES + ROW_INCHES * named)


def draw_groups(
    ax: Axes, facts: Facts, curves: Sequence[Curve], color: str = "C0", distribution: bool = True
) -> Axes:
    """Name each line in a legend. Lines too many for that are all drawn in `color`."""
    first, named = curves[0], len(curves) <= MOST_NAMED
    shaded = len(curves) <= MOST_SHADED and first.has_intervals
    levels = [str(curve.group) for curve in curves]
    names = clip_apart(levels if first.against is None else [*levels, first.against], NAME_LETTERS)
    key: list[tuple[Artist, str]] = []
    for k, curve in enumerate(curves):
        table, shade = curve.table, f"C{k % COLORS}" if named else color
        at, style = table.iloc[:, 0], "--" if named and k >= COLORS else "-"
        (line,) = ax.plot(at, table["estimate"], style, color=shade, alpha=1 if named else 0.5)
        key.append((line, literal(names[k])))
        if shaded:
            ax.fill_between(at, table["lower"], table["upper"], color=shade, alpha=0.2, lw=0)
    if not named:
        key = [(key[0][0], count(len(curves), "level"))]
    if shaded:
        key.append((Patch(fc=GREY, alpha=0.3), f"{percent(facts.level)} pointwise\nintervals"))
    finish_curve(ax, facts, first, distribution, several=True)
    title = [clip(str(first.by), NAME_LETTERS)]
    if first.against is not None:
        short = len(names[-1]) < NAME_LETTERS - len("against ")
        title += [f"against {names[-1]}"] if short else ["against", names[-1]]
    legend_beside(ax, key, "\n".join(map(literal, title)))
    return ax
