"""The strongest curves among many outcomes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from commoncurve.errors import CommonCurveError
from commoncurve.report.document import Picture
from commoncurve.report.plots import plot
from commoncurve.report.plots.axes import literal
from commoncurve.report.plots.theme import THEME

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from commoncurve.inference.queries import Queries


def strongest(
    fits: Mapping[str, Queries], tests: pd.DataFrame, count: int, options: dict[str, Any]
) -> Picture:
    """A panel for each of the outcomes whose `tests` have the least p-values."""
    if not (isinstance(count, Integral) and 1 <= count <= THEME.margin_rows):
        raise CommonCurveError(f"count must be from 1 to {THEME.margin_rows}, not {count!r}.")
    ranked = tests.sort_values(["p_value", "statistic"], ascending=[True, False])

    def draw(name: str, ax: Axes) -> None:
        plot(fits[name], "curve", ax, options).set_ylabel("")
        if legend := ax.get_legend():
            if not ax.figure.legends:
                key = legend.legend_handles, [text.get_text() for text in legend.get_texts()]
                ax.figure.legend(*key, loc="outside upper center", ncols=4, frameon=False)
            legend.remove()
        ax.set_title(literal(name, THEME.label_letters), loc="left", fontsize="medium")

    names = ranked["outcome"].drop_duplicates()[:count]
    panels = [partial(draw, name) for name in names]
    return Picture(panels, THEME.check_height, "The strongest curves", min(len(names), 2))


def shown(picture: Picture) -> Figure:
    """A figure that pyplot knows, so that `plt.show()` and notebooks display it."""
    from matplotlib import pyplot

    down = math.ceil(len(picture.panels) / picture.across)
    figure = pyplot.figure(figsize=(THEME.page_width, picture.height * down), layout="constrained")
    for place, draw in enumerate(picture.panels, 1):
        draw(figure.add_subplot(down, picture.across, place))
    return figure
