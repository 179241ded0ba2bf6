"""The cross-products round: one step of weighted least squares, as sums."""

from collections.abc import Iterable

import numpy as np

from commoncurve.arrays import Floats
from commoncurve.linalg.sparse_rows import add_outer, add_rows, add_squares, quadratic
from commoncurve.protocol.messages import Products, ProductsRequest, SiteProducts
from commoncurve.sites.rows import Rows, outcome, stacked


def products_part(request: ProductsRequest, blocks: Iterable[Rows]) -> Products:
    model = request.model
    layout = model.design.layout
    shape = (len(request.names), model.pieces)
    groups, offsets = shape[0] * shape[1], layout.offsets
    counts, squares = np.zeros(groups, np.int64), np.zeros(groups)
    gram = np.zeros((groups, layout.length))
    rhs, totals = np.zeros((groups, layout.size)), np.zeros((groups, layout.size))
    working = Working(request)
    for rows in blocks:
        response, weights = working(rows)
        entries = (rows.group, rows.index, rows.value)
        add_outer(gram, offsets, *entries, weights)
        add_rows(rhs, *entries, weights * response)
        add_squares(counts, squares, rows.group, response, weights)
        if not model.family.linear:
            add_rows(totals, *entries, rows.weights)
    if model.family.linear:  # B-splines sum to one, so the totals are in the cross-products.
        totals = layout.band_sums(gram)
    sums = SiteProducts(
        rows=counts.reshape(shape),
        gram=gram.reshape(*shape, layout.length),
        rhs=rhs.reshape(*shape, layout.size),
        squares=squares.reshape(shape),
        totals=totals.reshape(*shape, layout.size),
    )
    return Products(names=request.names, sums=sums)


class Working:
    """Gives the working response, less the offset, and the working weights of a request.

    For events and counts, each row gains half an event for each unit of leverage that the site's
    own columns give it. That keeps separated coefficients finite, and removes the bias that many
    small sites would put in the curve.
    """

    def __init__(self, request: ProductsRequest) -> None:
        self._request = request
        self._point = stacked(request.point) if request.point else None
        self._previous = stacked(request.previous) if request.previous else None
        design = request.model.design
        self._offsets = design.layout.offsets
        if request.leverage is not None:
            inverse = request.leverage.inverse
            mixed = np.zeros((*inverse.shape[:2], design.common))
            self._inverse = design.layout.pack(np.zeros((design.common,) * 2), mixed, inverse)

    def __call__(self, rows: Rows) -> tuple[Floats, Floats]:
        family = self._request.model.family
        y = outcome(self._request.model, rows.chunk)
        if family.linear:
            return y - rows.offset, rows.weights
        eta, mean = self._evaluate(rows, y, self._point)
        variance = family.variance(mean)
        added: Floats | float = 0.0
        if self._request.leverage is not None:
            own = (rows.site, rows.index[rows.own :], rows.value[rows.own :])
            before = family.variance(self._evaluate(rows, y, self._previous)[1])
            added = before * quadratic(self._inverse, self._offsets, *own)
        trials = 1 + family.added_trials * added
        response = eta - rows.offset + (y + added / 2 - trials * mean) / (trials * variance)
        return response, rows.weights * trials * variance

    def _evaluate(self, rows: Rows, y: Floats, point: Floats | None) -> tuple[Floats, Floats]:
        """The linear predictor and mean at a point, or at the start."""
        family = self._request.model.family
        if point is None:
            mean = family.start(y, self._request.setup.typical[rows.site])
            return family.link(mean), mean
        eta = rows.predictor(point)
        return eta, family.mean(eta)
