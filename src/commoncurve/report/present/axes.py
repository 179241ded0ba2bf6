"""What the plots share."""

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

from commoncurve.errors import plain
from commoncurve.report.present.text import clip

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

SIZE = (6.4, 4.0)
GREY = "0.45"
LABEL_LETTERS = 42  # As many as fit the height of a plot.


def new_axes(height: float = SIZE[1], width: float = SIZE[0]) -> "Axes":
    """Axes in a figure that pyplot knows, so that `plt.show()` and notebooks display it."""
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def literal(text: str, most: int = 70) -> str:
    """A label that Matplotlib draws as it is written, and never as mathematics."""
    from matplotlib import rcParams

    shown = clip(plain(text), most)
    return shown.replace("$", r"\$") if rcParams["text.parse_math"] else shown


def finish(ax: "Axes", across: str, up: str) -> "Axes":
    ax.set(xlabel=literal(across), ylabel=literal(up))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def folded(text: str, letters: int = LABEL_LETTERS) -> str:
    """A literal label on as many lines as it needs. Its names must be short enough for one."""
    return fill(literal(text, 1000), letters, break_long_words=False, break_on_hyphens=False)


def legend_beside(ax: "Axes", key: Sequence[tuple["Artist", str]], title: str) -> None:
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    beside |= {"fontsize": "small", "title_fontsize": "small", "handlelength": 1.4}
    # The labels go in afterwards, since a legend may skip one that starts with an underscore.
    handles = [handle for handle, _ in key]
    legend = ax.legend(handles, ["site"] * len(key), frameon=False, title=title, **beside)
    for text, (_, label) in zip(legend.get_texts(), key, strict=True):
        text.set_text(label)


def ratio_ticks(axis: "Axis", low: float, high: float) -> None:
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


def zero_line(ax: "Axes", at: float = 0.0) -> None:
    ax.axhline(at, color=GREY, linewidth=0.8, linestyle=":", zorder=1)
