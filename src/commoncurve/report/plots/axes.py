"""What the plots share."""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist
from textwrap import fill
from typing import TYPE_CHECKING, Any, TypeAlias

from commoncurve.errors import plain
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import clip, clip_apart

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis


Key: TypeAlias = "list[tuple[Artist, str]]"


def new_axes(height: float = THEME.height, width: float = THEME.width) -> Axes:
    """Axes in a figure that pyplot knows, so that `plt.show()` and notebooks display it."""
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def literal(text: str, most: int = 70) -> str:
    """A label that Matplotlib draws as it is written, and never as mathematics."""
    from matplotlib import rcParams

    shown = clip(plain(text), most)
    return shown.replace("$", r"\$") if rcParams["text.parse_math"] else shown


def finish(ax: Axes, across: str, up: str) -> Axes:
    ax.set(xlabel=literal(across), ylabel=literal(up))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def folded(text: str, letters: int = THEME.label_letters) -> str:
    """A literal label on as many lines as it needs. Its names must be short enough for one."""
    return fill(literal(text, 1000), letters, break_long_words=False, break_on_hyphens=False)


def legend_beside(ax: Axes, key: Key, title: str) -> None:
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    beside |= {"fontsize": "small", "title_fontsize": "small", "handlelength": 1.4}
    # The labels go in afterwards, since a legend may skip one that starts with an underscore.
    handles = [handle for handle, _ in key]
    legend = ax.legend(handles, ["site"] * len(key), frameon=False, title=title, **beside)
    for text, (_, label) in zip(legend.get_texts(), key, strict=True):
        text.set_text(label)


def legend_above(ax: Axes, ncols: int, **options: Any) -> None:
    """In fewer columns if it would outrun narrow axes, which the layout would then squeeze."""
    above: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    above |= {"frameon": False, "fontsize": "small", "columnspacing": 1} | options
    legend = ax.legend(ncols=ncols, **above)
    if ncols > 2 and legend.get_window_extent().width > 1.25 * ax.bbox.width:
        ax.legend(ncols=2, **above)


def ratio_ticks(axis: Axis, low: float, high: float) -> None:
    """Plain numbers on a logarithmic axis between these limits, and few enough to read."""
    from matplotlib import ticker

    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    elif high < 12 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 3, 5)))
    elif high < 300 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    else:
        axis.set_major_locator(ticker.LogLocator(numticks=7))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def null_line(draw: Callable[..., object], ratio: bool = False) -> None:
    """Mark no effect, with the `axhline` or `axvline` of some axes."""
    draw(float(ratio), color=THEME.grey, linewidth=0.8, linestyle=":", zorder=1)


def name_group(ax: Axes, by: str | None, *levels: str | None, pad: float | None = None) -> None:
    """A title that says which level's curve this is, or which levels are compared."""
    if not (names := [name for name in levels if name is not None]):
        return
    first, *other = clip_apart(names, THEME.title_letters - len("against "))
    lines = [
        f"{clip(str(by), THEME.title_letters)}:",
        first,
        *(f"against {name}" for name in other),
    ]
    if len(" ".join(lines)) <= THEME.title_letters:
        lines = [" ".join(lines)]
    ax.set_title("\n".join(map(literal, lines)), loc="left", fontsize="medium", pad=pad)


def critical(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)
