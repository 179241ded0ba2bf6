"""The effect f(w, l) - f(reference, l) of an exposure at each lag: see `model.terms.lagged`."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, CommonCurveWarning
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.curve import DEFAULT_POINTS, as_numbers, outside_ranges, reference_point
from commoncurve.inference.quantiles import check_level
from commoncurve.inference.site_scores import summaries_of
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import batches
from commoncurve.model.history import History
from commoncurve.model.terms.base import Term, Values
from commoncurve.model.terms.lagged import LAG, CumulativeTerm, LagTerm, SiteLagTerm

MAX_POINTS = 1_000_000


@dataclass(frozen=True)
class Lagged:
    """The two terms of one exposure, their `columns` in theta, and the value to compare with."""

    estimate: Estimate
    curve: CumulativeTerm
    spread: LagTerm
    columns: Ints
    degrees: float
    reference: float

    @classmethod
    def of(cls, estimate: Estimate, s: int, reference: float | str | None) -> Self:
        """Those of curve `s`. No `reference` stands for the median."""
        design, curve = estimate.model.design, estimate.model.smooths[s]
        if not isinstance(curve, CumulativeTerm):
            raise CommonCurveError(f"{curve.title} has no lags. Fit it with lag= and time=.")
        given = reference_point(estimate, s, "median" if reference is None else reference)
        anchor = as_numbers(np.array(given, object), "reference")
        if len(anchor) != 1 or np.isnan(anchor[0]):
            raise CommonCurveError(f"reference must be one number, not {reference!r}.")
        spread, at = next(p for p in design.blocks(LagTerm) if p[0].variables[0] == curve.label)
        columns = np.r_[design.smooths[s], at]
        return cls(estimate, curve, spread, columns, estimate.curves[s].degrees, float(anchor[0]))

    @property
    def fitted(self) -> Contrast:
        covariance = self.estimate.covariance[np.ix_(self.columns, self.columns)]
        periods = self.estimate.periods
        shares = None if periods is None else periods[:, self.columns[:, None], self.columns]
        return Contrast(self.estimate.theta[self.columns], covariance, self.degrees, shares)

    def at(self, values: Floats, lags: Ints) -> Floats:
        """The rows (points, columns) that give the effect of each value at its own lag."""
        label, spline = self.curve.label, self.curve.spline
        here, there = (
            np.hstack(
                [
                    spline.matrix(w) / (self.curve.lag + 1),
                    self.spread.contrast({label: w, LAG: lags.astype(float)}),
                ]
            )
            for w in (values, np.full(len(values), self.reference))
        )
        return here - there

    @property
    def departure(self) -> tuple[SiteLagTerm, slice] | None:
        """If the curve is random, the sites' own term and its place among their columns."""
        design = self.estimate.model.design
        for term, at in design.blocks(SiteLagTerm):
            if term.label == self.curve.label:
                return term, slice(at.start - design.common, at.stop - design.common)
        return None

    def of_histories(self, history: History, *terms: Term) -> Floats:
        """The columns of these `terms` for whole histories, less those of a lasting reference."""
        lasting = History.lasting(np.array([self.reference]), history.lag)
        each = (self._filled(history, term) - self._filled(lasting, term) for term in terms)
        return np.vstack(list(each)).T

    def _filled(self, history: History, term: Term) -> Floats:
        value = np.empty(shape := (term.width, len(history.latest)))
        values = Values({}, {}, {}, None, {self.curve.label: history})
        term.fill(values, 0, np.empty(shape, np.int32), value)
        return value


def lag_table(
    term: Lagged, at: ArrayLike | None, lags: ArrayLike | None, level: float, ratio: bool
) -> pd.DataFrame:
    """Each value `at` with each of the `lags`. The band holds over the range, at those lags."""
    check_level(level)
    curve, every = term.curve, np.arange(term.curve.lag + 1)
    grid = np.linspace(curve.spline.low, curve.spline.high, DEFAULT_POINTS)
    values = grid if at is None else as_numbers(at, "at")
    steps = every if lags is None else as_numbers(lags, LAG)
    if not (len(steps) and np.isin(steps, every).all()):
        raise CommonCurveError(f"lag takes whole numbers from 0 to {curve.lag}.")
    if (size := len(values) * len(steps)) > MAX_POINTS:
        raise CommonCurveError(f"at makes {size:,} combinations, and the limit is {MAX_POINTS:,}.")
    if message := outside_ranges(curve.bounded, {curve.label: np.r_[values, term.reference]}):
        warnings.warn(message, CommonCurveWarning, stacklevel=3)
    fitted, whole = term.fitted, steps.astype(int)
    span = summaries_of(term.estimate, "lags").transform[term.columns]
    rows = term.at(*_pairs(grid, np.unique(whole)))
    band = fitted.band(rows, level, term.estimate.model.options.seed, span)
    w, lag = _pairs(values, whole)
    each = (fitted.each(term.at(w[p], lag[p])) for p in batches(max(size, 1), len(term.columns)))
    back = np.exp if ratio else np.asarray
    table = pd.concat([pd.DataFrame(e.columns(level, back, band)) for e in each], ignore_index=True)
    table.insert(0, LAG, lag)
    table.insert(0, f"s({curve.label})" if curve.label in table else curve.label, w)
    table.attrs["reference"] = term.reference
    return table


def _pairs(values: Floats, lags: Ints) -> tuple[Floats, Ints]:
    return values.repeat(len(lags)), np.tile(lags, len(values))
