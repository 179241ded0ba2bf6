"""Record how a site's events lie among its other rows, to find the terms that separate them."""

from collections.abc import Callable
from itertools import accumulate
from math import prod

import numpy as np

from commoncurve.engine.messages.residuals import ResidualsRequest, Separation
from commoncurve.engine.sites.expansion import Expansion
from commoncurve.engine.sites.rows import Rows
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.row_kernels import U
from commoncurve.model.design import Model
from commoncurve.model.terms import LinearTerm


class Classes:
    """Gathers the `Separation` of one part. `events` gives each way to class rows as events."""

    def __init__(self, request: ResidualsRequest, events: Callable[[Floats], list[Bools]]) -> None:
        design, sites, self._events = request.model.design, len(request.names), events
        factors = [term for term, _ in design.linear_terms if term.kind == "factors"]
        starts = [0, *accumulate(prod(term.shape) for term in factors)]
        self.factors = list(zip(factors, starts, strict=False))
        self.numerics = [term for term, _ in design.linear_terms if term.kind == "numbers"]
        self._fitted = request.step.stacked() + (request.at.point.stacked() if request.at else 0.0)
        self.sums = Separation(
            cells=np.zeros((sites, 2, starts[-1])),
            extremes=np.full((sites, 2, 2, len(self.numerics) + 2), np.nan),
        )

    def add(self, rows: Rows, here: Expansion, eta: Floats) -> None:
        """Add a block of rows, for which the fit predicts `eta`."""
        own = rows.own_design.times(self._fitted)
        # Rounding must not part rows whose common parts are equal.
        columns = [*self.numbers(rows), own, (eta - rows.offset - own).round(9)]
        for event in self._events(here.at.y):
            group = 2 * rows.site + event
            for term, start in self.factors:
                self.count(group, start + cell_of(term, rows), 1.0)
            for place, values in enumerate(columns):
                self.extend(place, group, values)

    def numbers(self, rows: Rows) -> list[Floats]:
        numbers = rows.chunk.numbers
        return [np.asarray(prod(numbers[v] for v in term.numerics)) for term in self.numerics]

    def count(self, group: Ints, cell: Ints, counts: Floats | float) -> None:
        np.add.at(self.sums.cells.ravel(), group * self.sums.cells.shape[2] + cell, counts)

    def extend(self, place: int, group: Ints, values: Floats) -> None:
        """Widen the extremes of one variable, for rows in these classes of these sites."""
        assert self.sums.extremes is not None
        raise_extremes(
            self.sums.extremes.reshape(2 * len(self.sums.cells), 2, -1), place, group, values
        )


def cell_of(term: LinearTerm, rows: Rows) -> Ints:
    codes = [rows.chunk.factors[factor].codes for factor in term.factors]
    return codes[0] if len(codes) == 1 else np.asarray(np.ravel_multi_index(codes, term.shape))


@kernel
def raise_extremes(out: Floats, place: int, group: Ints, values: Floats) -> None:
    """Raise each group's maxima of the values and of their negatives, which start as NaN."""
    for i in range(U(len(group))):
        if not values[i] <= out[U(group[i]), 0, U(place)]:
            out[U(group[i]), 0, U(place)] = values[i]
        if not -values[i] <= out[U(group[i]), 1, U(place)]:
            out[U(group[i]), 1, U(place)] = -values[i]


def finish_separation(model: Model, sums: Separation, bounded: bool) -> Separation:
    """Keep no single row's value, but only four facts about each variable at each site.

    They are: that it varies; that its coefficient could rise for ever at no cost in likelihood;
    that it could fall for ever; and that neither would move the intercept.
    """
    assert sums.extremes is not None
    (high, event_high), (low, event_low) = (sums.extremes * [[1.0], [-1.0]]).transpose(2, 1, 0, 3)
    # Rows can gain only by nearing the edge of their range, and a count has no upper edge.
    free = bounded | ~(event_high > event_low)
    rises, falls = free & ~(high > event_low), free & ~(event_high > low)
    rises[:, -2:] = ~(high >= event_low)[:, -2:]  # A whole predictor must leave no tie.
    from_zero = rises & ~(high > 0) & ~(event_low < 0), falls & ~(event_high > 0) & ~(low < 0)
    if model.options.intercept != "common":
        varies = np.fmax(high, event_high) > np.fmin(low, event_low)
    else:  # No intercept of the site's can follow its terms, so they must part at zero.
        varies = (np.fmax(high, event_high) > 0) | (np.fmin(low, event_low) < 0)
        rises, falls = from_zero
    fixed = np.where(rises, (high == 0) & (event_low == 0), (event_high == 0) & (low == 0))
    orders = np.stack([varies, rises, falls, fixed], axis=1).astype(np.int64)
    return Separation(cells=np.minimum(sums.cells, 1.0), extremes=None, orders=orders)
