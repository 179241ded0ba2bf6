"""Record how a site's events lie among its other rows, to find the terms that separate them."""

from math import prod

import numpy as np

from commoncurve.arrays import Bools, Floats
from commoncurve.linalg.sparse_rows import dot_rows, raise_maxima
from commoncurve.model.design import Model
from commoncurve.protocol.messages import ResidualsRequest, Separation
from commoncurve.sites.rows import Rows


class Classes:
    """Gathers the `Separation` of one part."""

    def __init__(self, request: ResidualsRequest) -> None:
        design, sites = request.model.design, len(request.names)
        likelihood = request.model.likelihood
        self._proportions = likelihood.bounded and not likelihood.two_valued
        self._factors = [term for term, _ in design.linear_terms if term.kind == "factors"]
        self._numerics = [term for term, _ in design.linear_terms if term.kind == "numbers"]
        self._fitted = request.step.stacked() + (request.at.point.stacked() if request.at else 0.0)
        self.sums = Separation(
            cells=np.zeros((sites, 2, sum(prod(term.shape) for term in self._factors))),
            extremes=np.full((sites, 2, 2, len(self._numerics) + 2), np.nan),
        )

    def add(self, rows: Rows, y: Floats, eta: Floats) -> None:
        self._add(rows, y > 0, eta)
        if self._proportions:  # A row with some of each outcome belongs to both classes.
            self._add(rows, y >= 1, eta)

    def _add(self, rows: Rows, event: Bools, eta: Floats) -> None:
        cells, extremes, chunk = self.sums.cells, self.sums.extremes, rows.chunk
        assert extremes is not None
        group, start = 2 * rows.site + event, 0
        for term in self._factors:
            cell = np.ravel_multi_index([chunk.factors[f].codes for f in term.factors], term.shape)
            np.add.at(cells.ravel(), group * cells.shape[2] + start + cell, 1.0)
            start += prod(term.shape)
        columns = [prod(chunk.numbers[v] for v in term.numerics) for term in self._numerics]
        own = dot_rows(self._fitted, rows.site, rows.index[rows.own :], rows.value[rows.own :])
        # Rounding must not part rows whose common parts are equal.
        common = (eta - rows.offset - own).round(9)
        for place, values in enumerate([*columns, own, common]):
            for side, sign in enumerate((1.0, -1.0)):
                largest = np.full(2 * len(cells), -np.inf)
                raise_maxima(largest, group, np.multiply(sign, values))
                found = np.where(largest > -np.inf, largest, np.nan).reshape(-1, 2)
                known = extremes[:, :, side, place]
                np.fmax(known, found, out=known)


def finish_separation(model: Model, sums: Separation) -> Separation:
    """Keep no single row's value, but only four facts about each variable at each site.

    They are: that it varies; that its coefficient could rise for ever at no cost in likelihood;
    that it could fall for ever; and that neither would move the intercept.
    """
    assert sums.extremes is not None
    (high, event_high), (low, event_low) = (sums.extremes * [[1.0], [-1.0]]).transpose(2, 1, 0, 3)
    # Rows can gain only by nearing the edge of their range, and a count has no upper edge.
    free = model.likelihood.bounded | ~(event_high > event_low)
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
