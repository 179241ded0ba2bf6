"""A fit's surfaces, on the grids that are shown."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from commoncurve.model.terms.lagged import LAG, LagTerm
from commoncurve.report.curves import BRIEF_POINTS, round_values
from commoncurve.report.text import clip, exact, some

if TYPE_CHECKING:
    from commoncurve.inference.queries import Queries


class Surface:
    """One joint term of a fit. The arguments are those of `Fit.surface`.

    `table` covers its ranges, as `Fit.surface` does. `ratio` names what it holds, if that is not a
    difference.
    """

    def __init__(
        self,
        fit: Queries,
        smooth: str | None,
        level: float,
        reference: Any,
        scale: str | None,
    ) -> None:
        from commoncurve.inference.surface import joint_index

        self.model, self.level, self.reference = fit.estimate.model, level, reference
        place = joint_index(self.model, smooth)
        self.term, self.call = self.model.joints[place], self.model.formula.joints[place]
        self.fitted, self.variables = fit.estimate.joints[place], list(self.term.variables)
        self.name = f"The surface in {some(self.variables)}"
        self._at = partial(
            fit.surface, level=level, reference=reference, smooth=smooth, scale=scale
        )
        self.table = self._at()
        compared = reference is not None and scale != "link"
        self.ratio = self.model.family.wording.ratio if compared else None

    @property
    def point(self) -> dict[str, float]:
        """The value of each variable that the reference fixes."""
        given = self.reference or {}
        return {
            name: np.asarray(given[name], float).item() for name in self.variables * bool(given)
        }

    def brief(self) -> pd.DataFrame:
        """The table at a few round values: at most about twice as many as a curve has."""
        each = math.ceil((2 * BRIEF_POINTS) ** (1 / len(self.variables)))
        ranges = zip(self.variables, self.term.ranges, strict=True)
        return self._at({name: round_values(low, high, each) for name, (low, high) in ranges})

    def meaning(self, most: int = 200) -> str:
        """What the values are, as a phrase with names of at `most` this length."""
        words = self.model.family.wording
        scale = words.fill("{scale}", self.model, partial(clip, most=most))
        if not self.point:
            return f"{scale} relative to the surface's {words.average}"
        where = some([f"{clip(name, most)} = {exact(value)}" for name, value in self.point.items()])
        return f"{self.ratio or f'difference in {scale}'} against {where}"


class LagSurface(Surface):
    """An exposure's effect at each lag, against one value of it: the median, if none is given."""

    def __init__(
        self, fit: Queries, smooth: str | None, level: float, reference: Any, scale: str | None
    ) -> None:
        super().__init__(fit, smooth, level, "median" if reference is None else reference, scale)
        self.name = f"The effect of {self.variables[0]} at each lag"

    @property
    def point(self) -> dict[str, float]:
        return {self.variables[0]: float(f"{self.table.attrs['reference']:.6g}")}

    def brief(self) -> pd.DataFrame:
        """At lags that double, since an effect changes fastest at first."""
        (low, high), (_, last) = self.term.ranges
        lags = np.unique(np.minimum([0, *2 ** np.arange(math.log2(last) + 1)], last))
        return self._at({self.variables[0]: round_values(low, high, 4), LAG: lags})


def surface_of(
    fit: Queries, smooth: str | None, level: float, reference: Any = None, scale: str | None = None
) -> Surface:
    from commoncurve.inference.surface import joint_index

    term = fit.estimate.model.joints[joint_index(fit.estimate.model, smooth)]
    kind = LagSurface if isinstance(term, LagTerm) else Surface
    return kind(fit, smooth, level, reference, scale)
