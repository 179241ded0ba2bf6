"""Several fits side by side."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.inference.curve import smooth_index
from commoncurve.inference.queries import Queries
from commoncurve.inference.ranking import side_by_side
from commoncurve.report.curves import Curve
from commoncurve.report.text import interval, number
from commoncurve.report.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison:
    """What `commoncurve.compare` returns. Printed, it shows the statistics and the shared terms.

    Attributes:
        statistics: A row for each `model`, with its rows, edf and deviance. If they are ranked,
            `delta_aic` is how far its `aic` lies above the best. Both are NaN for a family that has
            no likelihood.
    """

    def __init__(self, fits: Mapping[str, Queries], rank: bool) -> None:
        if (
            not isinstance(fits, Mapping)
            or not fits
            or not all(isinstance(f, Queries) for f in fits.values())
        ):
            raise CommonCurveError("compare() takes fits by name, as in {'crude': a, 'full': b}.")
        self._fits = {str(name): fit for name, fit in fits.items()}
        self.statistics = side_by_side({n: fit.estimate for n, fit in self._fits.items()}, rank)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Each fit's `table()` in turn, under a first column `model`.

        Examples:
            >>> line = cc.fit("y ~ w + x", rows, site="site", shared="*")
            >>> curve = cc.fit("y ~ s(w) + x", rows, site="site", shared="*")
            >>> cc.compare({"line": line, "curve": curve}).table().iloc[:, :4].round(2)
               model term     measure  estimate
            0   line    w  difference     -0.51
            1   line    x  difference      2.63
            2  curve    x  difference      2.46
        """
        tables = {name: View(fit, level).paper for name, fit in self._fits.items()}
        filled = {name: table for name, table in tables.items() if len(table)} or tables
        return pd.concat(filled, names=["model"]).reset_index(0).reset_index(drop=True)

    def plot(
        self,
        smooth: str | None = None,
        reference: float | str | None = None,
        *,
        level: float = 0.95,
        span: str = "central",
        ax: Axes | None = None,
    ) -> Axes:
        """Overlay the curves in one variable. Fits that have none in it are left out.

        A `reference` such as `"median"` is found in the first fit, and serves all.

        Examples:
            >>> crude = cc.fit("y ~ s(w)", rows)
            >>> cc.compare({"crude": crude, "adjusted": fit}).plot("w").get_xlabel()
            'w'
        """
        from commoncurve.report.plots.curves import draw_compared

        curves: dict[str, Curve] = {}
        for name, fit in self._fits.items():
            labels = {
                name for term in fit.estimate.model.smooths for name in (term.label, term.title)
            }
            if labels and smooth in (None, *labels):
                s = smooth_index(fit.estimate.model, smooth)
                curves[name] = curve = Curve(fit, s, level, reference, span=span)
                smooth, reference = curve.variable, curve.reference
        if not curves:
            raise CommonCurveError(f"No fit has a curve{f' in {smooth!r}' * bool(smooth)}.")
        if len({curve.meaning() for curve in curves.values()}) > 1:
            raise CommonCurveError("These curves are on different scales, so they share no axis.")
        return draw_compared(ax, curves)

    def __repr__(self) -> str:
        figures = self.statistics.dropna(axis=1, how="all").set_index("model").round(3)
        cells: dict[str, dict[str, str]] = {}
        for r in self.table().itertuples():
            reach = (r.estimate - r.lower) / 2
            text = f"{number(r.estimate, reach)} ({interval(r.lower, r.upper, reach)})"
            cells.setdefault(r.model, {})[r.term] = text
        parts = [figures.rename_axis(None).to_string()]
        return "\n\n".join(parts + [pd.DataFrame(cells).fillna("").to_string()] * bool(cells))
