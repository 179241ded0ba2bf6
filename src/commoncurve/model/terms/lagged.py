"""`s(w, lag=L)`: each of the last L + 1 values of w adds f(w, l) to a row's predictor.

    f(w, l) = g(w) / (L + 1) + sum_j h_j(w) C_j(l),   where each C_j adds up to 0 over the lags.

So g is the cumulative curve, and is a term like any other curve, with its penalty. A second term
says how it is spread over the lags, by natural splines h in w and C in log(1 + l). That has no
penalty: one smoothness for all w would flatten a sharp effect in one tail, such as heat's at lag 0.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
from msgspec import structs

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.spline_kernels import fill_lagged
from commoncurve.model.formula.syntax import Joint, Smooth
from commoncurve.model.history import History
from commoncurve.model.smooths.basis import Basis, Candidates, Setting
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.model.smooths.knots import place_breaks
from commoncurve.model.smooths.margin import margin_basis
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.terms.base import Fitted, Values
from commoncurve.model.terms.joint import JointTerm
from commoncurve.model.terms.site_curve import SiteCurveTerm
from commoncurve.model.terms.smooth import SmoothTerm, fill_spline

LAG = "lag"
# The default number of functions of g. Every row fills all columns, so they are fewer than a plain
# curve's. Each h has at most half as many.
LAGGED_FUNCTIONS = 20


def spread_over_lags(smooth: Smooth) -> Joint:
    """The second term of a curve with lags."""
    if smooth.variable.label == LAG:
        raise CommonCurveError("A variable with lags cannot itself be called 'lag'. Rename it.")
    return Joint(LAG, (replace(smooth, k=min(smooth.k or 0, LAGGED_FUNCTIONS // 2), penalty=0.0),))


def _fill(
    spline: Spline,
    history: History,
    weights: Floats,
    value: Floats,
    transform: Floats | None = None,
) -> None:
    """Column i * J + j is the sum over lags l of B_i(the value at lag l) * weights[l, j].

    The B_i are the B-splines, or their combinations in the columns of a `transform`.
    """
    if len(weights) != history.lag + 1:
        raise ValueError("The weights are not those of the history's lags.")
    history = history.compact()
    count, latest = len(history.series), history.latest
    places, heights = np.empty((4, count), np.int32), np.empty((4, count))
    fill_spline(spline, history.series, 0, places, heights)
    dense = np.zeros((-(-spline.size // 4) * 4, count + 7))
    dense[places, np.arange(count)] = heights
    if transform is not None:
        dense = np.pad(transform.T, ((0, -transform.shape[1] % 4), (0, 0))) @ dense[: spline.size]
    begins = (np.arange(len(latest)) % 8 == 0) | (np.diff(latest, prepend=0) > 1)
    fill_lagged(value, np.flatnonzero(np.append(begins, True)), latest, dense, weights)


def _number(index: Ints, start: int) -> None:
    index[:] = np.arange(start, start + len(index), dtype=np.int32)[:, None]


class CumulativeTerm(SmoothTerm, frozen=True, kw_only=True):
    """The curve g. Its columns are the means of its B-splines over a row's history."""

    lag: int

    @property
    def slots(self) -> int:
        return self.width

    @property
    def steady(self) -> bool:
        return True

    @property
    def bands(self) -> int:
        return 0

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        weights = np.full((self.lag + 1, 1), 1 / (self.lag + 1))
        _fill(self.spline, values.histories[self.label], weights, value)
        _number(index, start)


class SiteLagTerm(SiteCurveTerm, frozen=True, kw_only=True):
    """A site's departure from g, and from how g is spread, with the weights `along` (lags, J).

    The first weights add up to one, so their coefficients give the departure of the cumulative
    curve. The others add up to zero, and their columns have one more variance. Without them,
    cities that differ at short lags would seem to differ less, or more, in the sum.
    """

    along: Floats

    @property
    def width(self) -> int:
        return int(self.transform.shape[1] * self.along.shape[1])

    @property
    def strata(self) -> list[slice]:
        return [*self.curve_strata, slice(self.transform.shape[1], self.width)]

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        history, each = values.histories[self.label], np.split(value, self.along.shape[1])
        for weights, columns in zip(self.along.T, each, strict=True):
            _fill(self.spline, history, weights[:, None].copy(), columns, self.transform)
        _number(index, start)


class LagTerm(JointTerm, frozen=True, kw_only=True):
    """The functions h on the `spline`, times the C, which are `along` (lags, J)."""

    spline: Spline
    along: Floats

    @classmethod
    def check(cls, call: Joint) -> None:
        raise CommonCurveError("write s(w, lag=21), with time=, for the effect of earlier values.")

    @classmethod
    def planned(
        cls, call: Joint, settings: Sequence[Setting], **fields: Any
    ) -> tuple[Self, list[Candidates]]:
        """The one margin is w. The functions of the lag are fixed by their number."""
        (asked,), (given,) = call.margins, settings
        intervals = min(asked.k or 0, len(given.counts.values)) - 1
        # Knots are mostly even, since an exposure acts in its tails, where quantiles put few.
        breaks = place_breaks(given.counts, given.low, given.high, intervals, even=0.75)
        spline = Spline(breaks, 3, given.low, given.high)
        term = cls(
            label=call.label,
            scope="common",
            variables=(asked.variable.label, LAG),
            ranges=((float(given.low), float(given.high)), (0.0, float(asked.lag))),
            spline=spline,
            along=_along_lags(asked),
        )
        return term, [Candidates(spline, [[cache(partial(margin_basis, spline, intervals))]])]

    def follows(self, call: Joint) -> bool:
        """Whether it is what the formula asks for, on some knots."""
        asked, along = call.margins[0], _along_lags(call.margins[0])
        same = self.along.shape == along.shape and np.allclose(np.abs(self.along), np.abs(along))
        return bool(same and self.variables == (asked.variable.label, LAG))

    @property
    def bounded(self) -> list[tuple[str, float, float]]:
        return super().bounded[:1]

    @property
    def width(self) -> int:
        return self.spline.size * int(self.along.shape[1])

    @property
    def margins(self) -> int:
        return 1

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        _fill(self.spline, values.histories[self.variables[0]], self.along, value)
        _number(index, start)

    def contrast(self, points: Mapping[str, Floats]) -> Floats:
        """What each value adds to the columns, at its own whole lag."""
        heights = self.spline.matrix(points[self.variables[0]])
        along = self.along[points[LAG].astype(int), None]
        return (heights[:, :, None] * along).reshape(len(heights), self.width)

    def reparameterise(self, bases: Sequence[Basis], means: Floats, rows: int) -> Fitted:
        """A constant h adds nothing to any row, and is left out. The rest need no centring."""
        return Fitted(np.asarray(np.kron(bases[0].transform[:, 1:], np.eye(self.along.shape[1]))))

    def shares_used(self, bases: Sequence[Basis], influence: Floats) -> list[float]:
        """With no penalty it takes every function, which says nothing of a need for more."""
        return [0.0]


def departure(curve: SmoothTerm, basis: Basis, counts: Histogram) -> SiteCurveTerm:
    """The term by which a site departs from any curve, with lags or without."""
    plain = SiteCurveTerm.smoothest(curve.label, curve.spline, basis, counts)
    if not isinstance(curve, CumulativeTerm):
        return plain
    return SiteLagTerm(**structs.asdict(plain), along=_departing_lags(curve.lag))


def _along_lags(asked: Smooth) -> Floats:
    """The C at each lag. Knots are whole lags, about even in log(1 + l)."""
    lag = asked.lag
    unit, count = np.log1p(np.arange(lag + 1)) / np.log1p(lag), min(asked.lag_k or 7, lag + 1)
    even = np.rint(np.expm1(np.linspace(0, np.log1p(lag), count))).astype(int)
    steps = np.arange(count)
    spline = Spline(unit[np.maximum.accumulate(even - steps) + steps], 3)
    basis = margin_basis(spline, count - 1)
    along = spline.unit_matrix(unit) @ basis.transform[:, 1:]
    return np.asarray(along - along.mean(axis=0)) / (lag + 1)


def _departing_lags(lag: int) -> Floats:
    """Weights that are even in log(1 + l), times its orthonormal polynomials up to a quadratic."""
    steps = 1.0 + np.arange(lag + 1)
    root = np.sqrt(1 / steps / (1 / steps).sum())[:, None]
    along = root * np.linalg.qr(root * np.vander(np.log(steps), 3, increasing=True))[0]
    return np.asarray(along / along[:, 0].sum())
