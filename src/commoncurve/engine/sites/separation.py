"""Record how a site's events lie among its other rows, to find the terms that separate them."""

from itertools import accumulate
from math import prod

import numpy as np

from commoncurve.engine.messages.clustered import group_sums
from commoncurve.engine.messages.rounds import ResidualsRequest, Separation
from commoncurve.engine.sites.hazards import Hazards
from commoncurve.engine.sites.rows import Rows
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.row_kernels import U
from commoncurve.model.design import Model
from commoncurve.model.terms import LinearTerm

# A gap from a risk set's mean counts as none below this share of its variable's range.
TIED = 1e-7


class Classes:
    """Gathers the `Separation` of one part."""

    def __init__(self, request: ResidualsRequest) -> None:
        design, sites = request.model.design, len(request.names)
        likelihood = request.model.likelihood
        self._proportions = likelihood.bounded and not likelihood.two_valued
        factors = [term for term, _ in design.linear_terms if term.kind == "factors"]
        starts = [0, *accumulate(prod(term.shape) for term in factors)]
        self._factors = list(zip(factors, starts, strict=False))
        self._numerics = [term for term, _ in design.linear_terms if term.kind == "numbers"]
        self._fitted = request.step.stacked() + (request.at.point.stacked() if request.at else 0.0)
        self.sums = Separation(
            cells=np.zeros((sites, 2, starts[-1])),
            extremes=np.full((sites, 2, 2, len(self._numerics) + 2), np.nan),
        )

    def add(self, rows: Rows, y: Floats, eta: Floats, hazards: Hazards | None) -> None:
        numbers = rows.chunk.numbers
        columns = [np.asarray(prod(numbers[v] for v in term.numerics)) for term in self._numerics]
        if hazards is not None:
            self._add_risk_sets(hazards, columns)
            return
        own = rows.own_design.times(self._fitted)
        # Rounding must not part rows whose common parts are equal.
        columns += [own, (eta - rows.offset - own).round(9)]
        # A row with some of each outcome belongs to both classes.
        for event in (y > 0, y >= 1) if self._proportions else (y > 0,):
            group = 2 * rows.site + event
            for term, start in self._factors:
                self._count(group, start + _cell(term, rows), 1.0)
            for place, values in enumerate(columns):
                self._extend(place, group, values)

    def _add_risk_sets(self, hazards: Hazards, columns: list[Floats]) -> None:
        """A Cox model compares each event only with the rows then at risk.

        So a cell has an event if it came before another cell's row, and a non-event if it outlasted
        another cell's event. A shared number's events lie at 0, and its other class holds the gaps
        of their risk sets' means. At the fit those add up to 0, so that they have both signs unless
        the coefficient is infinite. Then they vanish, and only the unweighted means show which.
        """
        rows, sets = hazards.rows, hazards.sets
        ones, group = np.ones(len(rows.site)), 2 * rows.site[sets.events]
        people = sets.at_risk(ones)
        for term, start in self._factors:
            cell, size = _cell(term, rows).astype(np.int32), prod(term.shape)
            shares = sets.sums(cell[None], ones[None], ones, size, 1 / people)
            own = np.arange(len(shares)), cell[sets.events]
            self._count(
                group + 1, start + own[1], (shares[own] < 1 - TIED / len(ones)).astype(float)
            )
            shares[own] = 0.0
            outlasted = group_sums(sets.stratum, shares, len(hazards.sites)) > TIED / len(ones)
            self.sums.cells[hazards.sites, 0, start : start + size] += outlasted
        for place, (term, values) in enumerate(zip(self._numerics, columns, strict=True)):
            if term.scope == "site":
                self._extend(place, 2 * rows.site + (sets.own >= 0), values)
                continue
            values = (values - values.min()) / (np.ptp(values) or 1.0)
            self._extend(place, group + 1, np.zeros(len(group)))
            for weights, total in ((ones, people), (hazards.relative, hazards.total)):
                gaps = sets.at_risk(weights * values) / total - values[sets.events]
                self._extend(place, group, gaps * (np.abs(gaps) > TIED))

    def _count(self, group: Ints, cell: Ints, counts: Floats | float) -> None:
        np.add.at(self.sums.cells.ravel(), group * self.sums.cells.shape[2] + cell, counts)

    def _extend(self, place: int, group: Ints, values: Floats) -> None:
        """Widen the extremes of one variable, for rows in these classes of these sites."""
        assert self.sums.extremes is not None
        raise_extremes(
            self.sums.extremes.reshape(2 * len(self.sums.cells), 2, -1), place, group, values
        )


def _cell(term: LinearTerm, rows: Rows) -> Ints:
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
