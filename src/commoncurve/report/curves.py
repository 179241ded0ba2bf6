"""A fit's curves, and the differences between them, on the grids that are shown."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from commoncurve.data.columns.values import label
from commoncurve.errors import CommonCurveError
from commoncurve.inference.curve import named_curves, percentiles, reference_point, smooth_index
from commoncurve.inference.random_effects import site_curve
from commoncurve.linalg.arrays import Floats
from commoncurve.model.options import check_choice
from commoncurve.report.text import clip, exact, upper_first

if TYPE_CHECKING:
    from commoncurve.inference.queries import Queries
    from commoncurve.model.design import Model


CURVE_POINTS = 401
BRIEF_POINTS = 12
# Of a curve's fine grid, every this many points serve for the line of one site.
STRIDE = 4
# Narrower bins would show false spikes where two whole-number values happen to share one.
MERGED_BINS = 3
# A factor with more levels than this has no plots or tests of shape for each in the report.
MOST_APART = 4


class Curve:
    """Curve `s` of a fit, less that of any level that it is set `against`.

    With `by`, it is the curve of one `group` of that factor or, with no group, the coefficient of
    that number. A `centred` curve has a mean of zero, until a `reference` moves it.

    `table` covers its range finely, and `brief` at a few round values. Both are as `Fit.curve`
    gives them. `ratio` names what they hold, if not a difference. Plots draw what is `shown`.
    """

    def __init__(
        self,
        fit: Queries,
        s: int,
        level: float,
        reference: float | str | None = None,
        against: str | None = None,
        span: str = "central",
    ) -> None:
        model = fit.estimate.model
        check_choice("span", span, ("central", "all"))
        self.fit, self.s, self.level, self.against = fit, s, level, against
        self.reference, self._span = reference_point(fit.estimate, s, reference), span
        self.term, self.fitted = model.smooths[s], fit.estimate.curves[s]
        self.variable, self.by = self.term.label, self.term.by
        self.group = self.term.levels[0] if self.term.levels else None
        self.multiplier = self.by if self.group is None else None
        whole = self.term.has_level or _is_shared(model, self.multiplier)
        self.centred = not whole and against is None
        value = self.reference or 0  # One that was found, unlike one typed, has endless digits.
        typed = float(f"{value:.12g}") == value
        self._reference_text = exact(value if typed else float(f"{value:.4g}"))
        compared = reference is not None or against is not None
        self.ratio = model.family.wording.ratio if compared else None
        grid, spline = self._grid(), self.term.spline
        table = self.at(np.concatenate([grid, round_values(spline.low, spline.high)]))
        self.table, self.brief = table.iloc[: len(grid)], table.iloc[len(grid) :]

    def at(self, values: Floats | None = None) -> pd.DataFrame:
        model = self.fit.estimate.model
        name = model.smooth_terms[model.sources[self.s]].name
        return self.fit.curve(
            values, self.level, self.reference, smooth=name, by=self.group, against=self.against
        )

    @cached_property
    def ends(self) -> tuple[float, float]:
        """Those of a plot: the 1st and 99th percentiles and any reference, or the whole range."""
        spline, model = self.term.spline, self.fit.estimate.model
        low, _, high = percentiles(self.fit.estimate, self.s)
        stated = model.formula.smooths[model.sources[self.s]].range
        if self._span == "all" or stated or low == high:
            return spline.low, spline.high
        inside = [low, high, low if self.reference is None else self.reference]
        return max(min(inside), spline.low), min(max(inside), spline.high)

    @property
    def shown(self) -> pd.DataFrame:
        return self.table[self.table.iloc[:, 0].between(*self.ends)]

    @property
    def has_intervals(self) -> bool:
        return bool(self.table["se"].notna().any())

    @property
    def random(self) -> bool:
        """Whether each site has a curve of its own, so that the tables are of their mean."""
        return "new_lower" in self.table

    @property
    def subject(self) -> str:
        """Its name within a sentence."""
        if self.multiplier:
            return f"the coefficient of {self.by} along {self.variable}"
        if self.against is not None:
            return f"the difference along {self.variable} of {self.group} from {self.against}"
        where = "" if self.group is None else f" for {self.by} = {self.group}"
        return f"the {'mean curve' if self.random else 'curve'} in {self.variable}{where}"

    @property
    def name(self) -> str:
        return upper_first(self.subject)

    def meaning(self, most: int = 200, several: bool = False) -> str:
        """What the values are, as a phrase with names of at `most` this length."""
        model = self.fit.estimate.model
        words = model.family.wording
        scale = words.fill("{scale}", model, partial(clip, most=most))
        variable, change = clip(self.variable, most), self.ratio or f"difference in {scale}"
        where = None if self.reference is None else f"{variable} = {self._reference_text}"
        if self.against is not None:
            return change + (f", relative to that at {where}" if where else "")
        if self.multiplier:
            by = clip(self.multiplier, most)
            if where:
                return f"{change} per unit of {by}, relative to that at {where}"
            centring = f", relative to its {words.average}" * self.centred
            return f"varying coefficient of {by}, in {scale} per unit{centring}"
        if where:
            return f"{change} against {where}" + " in the same group" * several
        if not self.centred:
            return f"{scale} with other terms at zero"
        return f"{scale} relative to {'each' if several else 'the'} curve's {words.average}"

    @cached_property
    def extremes(self) -> pd.DataFrame:
        """The rows of `Fit.minimum` and `Fit.maximum`, from one simulation."""
        from commoncurve.inference.extremes import SIGNS, extreme_table

        return extreme_table(self.fit.estimate, self.s, self.level, list(SIGNS))

    def histogram(self) -> tuple[Floats, Floats]:
        """The edges of its variable's bins, and the rows in each."""
        density = self.fitted.density
        share = float(np.ptp(self.term.spline.to_unit(np.array(self.ends))))
        starts = np.arange(0, len(density), int(np.ceil(MERGED_BINS * min(share, 1.0))))
        edges = self.term.spline.from_unit(np.append(starts / len(density), 1))
        return edges, np.add.reduceat(density, starts)

    def site_lines(self) -> pd.DataFrame:
        """A random curve, shrunken, with a column for each site and its variable as the index.

        The values are those of `curve(site=...)`, without the cost of a band for each site.
        """
        estimate, grid = self.fit.estimate, self.shown.iloc[:, 0].to_numpy()
        random = site_curve(estimate, self.s)
        assert random is not None
        term, own, _ = random
        anchor = np.array([] if self.reference is None else [self.reference], float)
        at = np.union1d(grid[::STRIDE], grid[np.isin(grid, [grid[-1], *anchor])])
        contrasts = term.spline.matrix(at) - term.spline.matrix(anchor).sum(axis=0)
        mean = estimate.theta[estimate.model.design.smooths[self.s]]
        values = contrasts @ (mean[:, None] + term.transform @ estimate.sites.values[:, own].T)
        return pd.DataFrame(np.exp(values) if self.ratio else values, at, estimate.names)

    def _grid(self) -> Floats:
        """Half the points follow the knots, which crowd where a skewed variable has its rows."""
        spline, even = self.term.spline, np.linspace(0, 1, CURVE_POINTS // 2 + 1)
        knots = np.linspace(0, 1, len(spline.breaks))
        crowded = np.interp(even[1:] - even[1] / 2, knots, spline.breaks)
        grid = spline.from_unit(np.concatenate([even[::2], crowded]))
        grid = np.union1d(grid, np.linspace(*self.ends, CURVE_POINTS // 4 + 1))
        if self.reference is not None and spline.low <= self.reference <= spline.high:
            return np.union1d(grid, [self.reference])
        return grid


class Groups:
    """The `curves` of a factor's levels, and the `differences` of the others from the first."""

    def __init__(self, curves: list[Curve]) -> None:
        first, *others = self.curves = curves
        anchor = _difference_reference(first)
        self.differences = [Curve(c.fit, c.s, c.level, anchor, first.group) for c in others]
        self.name = f"The curves in {first.variable} by {first.by}"
        self.many = len(curves) > MOST_APART
        model = first.fit.estimate.model
        self.term = model.smooth_terms[model.sources[first.s]].name


def curves_by_term(model: Model) -> list[list[int]]:
    """The curves of each `s()` of the formula."""
    places = range(len(model.smooth_terms))
    return [[s for s, source in enumerate(model.sources) if source == place] for place in places]


def chosen_curves(model: Model, smooth: str | None, by: object) -> list[int]:
    """One curve, or several of one term: all its levels, or those in a list `by`."""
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


def one_curve(model: Model, smooth: str | None, by: object) -> int:
    return smooth_index(model, smooth, None if by is None else label(by))


def round_values(low: float, high: float, most: int = BRIEF_POINTS) -> Floats:
    """A few evenly spaced round numbers within a range."""
    least = (high - low) / (most - 1)
    steps = np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(least))
    step = steps[steps >= least * (1 - 1e-9)][0]
    return np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1) * step


def _difference_reference(first: Curve) -> float | None:
    """None where the factor has one effect for all sites, which a difference then holds.

    Otherwise only shapes can be compared: from the reference, or a round value amid the rows.
    """
    spline, density = first.term.spline, first.fitted.density
    if _is_shared(first.fit.estimate.model, first.by):
        return None
    if first.reference is not None:
        return first.reference
    middle = (np.searchsorted(np.cumsum(density), density.sum() / 2) + 0.5) / len(density)
    values = round_values(spline.low, spline.high)
    return float(values[np.abs(spline.to_unit(values) - middle).argmin()])


def _is_shared(model: Model, label: str | None) -> bool:
    return any(t.label == label and t.scope == "common" for t, _ in model.design.linear_terms)
