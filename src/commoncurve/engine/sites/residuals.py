"""The last round: the sums behind standard errors, residual checks and the fit's statistics."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.messages.residuals import (
    Residuals,
    ResidualsRequest,
    ResidualTotals,
    SiteResiduals,
)
from commoncurve.engine.messages.stacks import add
from commoncurve.engine.sites.expansion import Expander, Expansion
from commoncurve.engine.sites.rows import Rows, Stretch
from commoncurve.engine.variance import requested
from commoncurve.engine.variance.cells import merge_cells
from commoncurve.engine.variance.rows import RowVariances
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.row_kernels import add_moments
from commoncurve.linalg.sparse_rows import Influence, Maps
from commoncurve.model.design import Model, width


class ResidualSums:
    """Gathers the `Residuals` of one part. Its arrays are as in `SiteResiduals`.

    A coefficient's degrees of freedom are (sum a**2)**2 / sum(a**4 * noisiness), where a is a
    row's influence on it. In least squares that is Bell and McCaffrey's (2002) figure if the design
    is balanced, and never above it.
    """

    def __init__(self, estimate: RowVariances) -> None:
        """Every sum starts at zero, and is None where the request has no use for it."""
        request, model = estimate.request, estimate.request.model
        design, sites, own = model.design, len(request.names), request.sites.inverse.shape
        self._estimate, self._request = estimate, request
        self._units = estimate.variance.sums(request)
        self._classes = model.family.outcome.classes(request)
        self._own_meat = np.zeros(own) if estimate.moderates_own else None
        self._own_squares = np.zeros(own) if request.sites.borrowed.any() else None
        self._sharpening = np.zeros((sites, design.size)) if request.sharpened else None
        posterior = request.at.posterior if request.at else None
        self._means, self._node_scores = np.zeros((4, sites)) if posterior else None, None
        if posterior and posterior.nodes:
            self._node_scores = np.zeros((posterior.nodes.weights.shape[1], sites, design.size))
        self._levels = np.zeros((sites, 2, request.counted))
        self.meat = np.zeros((sites * model.pieces, design.layout.length))
        self.counts, self.variance, self.excess = np.zeros((3, sites))
        self.exact, self.totals = np.zeros(sites, np.int64), Counter[str]()
        self.bins = np.zeros(model.bin_shape)
        numerator, denominator, cubes = np.zeros((3, sites, len(design.names)))
        shared, local = _influence_maps(request)
        self.influences = [
            Influence(numerator, denominator, cubes, shared, 0, 0),
            Influence(numerator, denominator, cubes, local, design.common, design.own_names.start),
        ]

    def add(self, rows: Rows, here: Expansion) -> None:
        """Add a block of `rows`, whose loss is expanded `here`."""
        (scores, found), y = self._estimate(here), here.at.y
        unit, numerators = self._units.add(self, scores, found)
        if self._own_meat is not None:
            scores.add_own_meat(self._own_meat, found)
        if self._own_squares is not None:
            rows.add_own_products(self._own_squares, scores.relative_information)
        if self._sharpening is not None and found.sharpening is not None:
            rows.design.add_to(self._sharpening, found.sharpening)
        if self._means is not None:
            family, eta = self._request.model.family, found.eta
            each = np.ones(len(y)), family.mean(eta), family.slope(eta), here.means(eta)
            for total, values in zip(self._means, each, strict=True):
                rows.sites.add(total, rows.counted(values))
        if self._node_scores is not None:
            for total, values in zip(self._node_scores, here.at_nodes()[1], strict=True):
                here.rows.design.add_to(total, values)
        rows.sites.add(self.variance, found.variance)
        if found.exact.any():
            np.add.at(self.exact, rows.site[found.exact], 1)
        for sums in self.influences:
            if sums.maps.whole.size:
                scores.add_influence(replace(sums, numerators=numerators), unit, found)
        add_bins(self.bins, self._request.model, rows, here.residuals(found.eta))
        self.totals.update(here.totals(found.eta))
        self.count_levels(rows, y if rows.trials is None else y * rows.trials)
        if self._classes:
            self._classes.add(rows, here, found.eta)

    def count_levels(self, rows: Rows | Stretch, events: Floats) -> None:
        """Add the rows, and the `events`, that each counted indicator marks."""
        design, counted = self._request.model.design, self._request.counted
        for slot, (term, columns) in zip(design.linear_slots, design.linear_terms, strict=True):
            if term.kind == "factors" and design.named(columns).stop <= counted:
                marks = rows.slot(slot, design.shared.start)
                for side, values in enumerate((np.ones(len(events)), events)):
                    shifted = replace(marks, index=marks.index + np.int32(side * counted))
                    shifted.add_to(self._levels.reshape(len(self._levels), -1), values)

    def result(self) -> Residuals:
        """The reply for all that was added."""
        request, first = self._request, self.influences[0]
        return Residuals(
            names=request.names,
            total=ResidualTotals(bins=self.bins, **self.totals),
            local=SiteResiduals(
                rows=self.counts.astype(np.int64),
                meat=self.meat.reshape(
                    len(request.names), request.model.pieces, self.meat.shape[1]
                ),
                own_meat=self._own_meat,
                own_squares=self._own_squares,
                sharpening=self._sharpening,
                levels=self._levels,
                node_scores=None if self._node_scores is None else self._node_scores.swapaxes(0, 1),
                means=None if self._means is None else self._means.T.copy(),
                df_numerator=first.numerators,
                df_denominator=first.denominators,
                df_cubes=first.cubes,
                variance=self.variance,
                excess=self.excess,
                exact=self.exact,
                separation=self._classes.sums if self._classes else None,
            ),
            cells=self._units.cells(),
            periods=self._units.periods(),
        )


def add_bins(bins: Floats, model: Model, rows: Rows, residuals: Floats) -> None:
    """Add the count, sum and sum of squares of the residuals in each bin of each curve."""
    for place, term in enumerate(model.smooth_terms):
        level: Ints = np.zeros(len(residuals), np.int32)
        if term.by and term.levels:
            level = rows.chunk.factors[term.by].codes
        found_in = term.bin_of(rows.chunk.numbers[term.label])
        add_moments(bins[model.sources.index(place) :], level, found_in, residuals)


def residuals_part(request: ResidualsRequest, blocks: Iterable[Rows | Stretch]) -> Residuals:
    """Sum u u' times each row's estimated variance or, with clusters, the scores of each."""
    estimate, expand = RowVariances(request), Expander(request.model, request.at)
    sums = ResidualSums(estimate)
    for rows in blocks:
        rows.sites.count(sums.counts)
        if isinstance(rows, Rows):
            sums.add(rows, expand(rows))
        else:
            rows.add_residuals(estimate, sums)
    return sums.result()


def merge_residuals(one: Residuals, other: Residuals) -> Residuals:
    cells = merge_cells(one.cells, other.cells) if one.cells and other.cells else None
    return structs.replace(add(one, other), cells=cells)


def finish_residuals(request: ResidualsRequest, reply: Residuals) -> Residuals:
    """Reduce what describes single rows or clusters, now that the sites are whole."""
    if reply.local.separation is not None:
        separation = request.model.family.outcome.finished(request.model, reply.local.separation)
        reply = structs.replace(reply, local=structs.replace(reply.local, separation=separation))
    return requested(request).finished(request, reply)


def _influence_maps(request: ResidualsRequest) -> tuple[Maps, Maps]:
    """Maps from a row to its influence on the shared coefficients, and from its X to its site's."""
    design, sites = request.model.design, request.sites
    common, (count, own) = request.inverse[:, design.shared], sites.inverse.shape[:2]
    shared = Maps(count, design.size, width(design.shared))
    shared.whole[:, : design.common], shared.whole[:, design.own] = common, -sites.z_on_x @ common
    reported = design.uncentre(request.setup.shifts)[:, design.own_names, design.own_names]
    local = Maps(count, own, width(design.own_named))
    np.matmul(sites.inverse, reported.swapaxes(1, 2), out=local.whole)
    return shared, local
