"""The last round: the sums behind standard errors and residual checks."""

from collections.abc import Iterable

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats
from commoncurve.linalg.sparse_rows import add_influence, add_moments, add_outer, quadratic
from commoncurve.protocol.clustered import reduce_cells
from commoncurve.protocol.messages import Errors, ErrorsRequest, SiteErrors
from commoncurve.protocol.stacks import add
from commoncurve.sites.cells import CellSums, merge_cells
from commoncurve.sites.rows import Rows, outcome, stacked
from commoncurve.sites.separation import Classes, separated

# A row with less than this left of its leverage is fitted exactly.
EXACT = 1e-7


def errors_part(request: ErrorsRequest, blocks: Iterable[Rows]) -> Errors:
    """Sum u u' times each row's estimated variance, e**2 / (1 - h) for leverage h.

    A coefficient's degrees of freedom are (sum a**2)**2 / sum(a**4 / (1 - h)), where a is a row's
    influence on it. That is Bell and McCaffrey's figure in balanced designs, and never above it.
    """
    model, noise = request.model, request.noise
    design, family, sites = model.design, model.family, len(request.names)
    offsets, named = design.layout.offsets, len(design.names)
    coefficients, hat = stacked(request.point), hat_matrices(request)
    shared_maps, own_maps = _influence_maps(request)
    cells = CellSums(request) if model.options.cluster else None
    classes = None if family.linear else Classes(model, sites)
    meat = None if cells else np.zeros((sites * model.pieces, design.layout.length))
    squares, fourths = np.zeros((sites, named)), np.zeros((sites, named))
    bins = np.zeros((len(model.bins), sites, 1 + max(map(len, model.bins)), 3))
    exact = np.zeros(sites, np.int64)
    for rows in blocks:
        site, entries = rows.site, (rows.index, rows.value)
        y, mean = outcome(model, rows.chunk), family.mean(rows.predictor(coefficients))
        residuals = y - mean
        weights = rows.weights if family.linear else rows.weights * family.variance(mean)
        left = 1 - weights * quadratic(hat, offsets, site, *entries)
        fitted = left < EXACT
        inflation = 1 / np.maximum(left, EXACT)
        noise_squares = (rows.weights * residuals) ** 2 * inflation
        if fitted.any() or noise.assumed.any():
            assumed = rows.weights * weights * noise.variance[site]
            noise_squares = np.where(fitted | (noise.assumed[site] > 0), assumed, noise_squares)
            inflation[fitted] = 1 / noise.degrees[site[fitted]]
            exact += np.bincount(site[fitted], minlength=sites)
        if cells:
            group, target = cells.add(rows, rows.weights * residuals, weights)
        else:
            assert meat is not None
            add_outer(meat, offsets, rows.group, *entries, noise_squares)
            group, target = site, squares
        sizes = (rows.weights * weights, inflation)
        if design.shared:
            add_influence(target, fourths, shared_maps, 0, 0, site, group, *entries, *sizes)
        own = (rows.index[rows.own :], rows.value[rows.own :])
        add_influence(
            target, fourths, own_maps, design.common, design.shared, site, group, *own, *sizes
        )
        pearson = residuals if family.linear else residuals / np.sqrt(family.variance(mean))
        for sums, smooth, spline, edges in zip(
            bins, model.formula.smooths, model.splines, model.bins, strict=True
        ):
            add_moments(
                sums,
                site,
                spline.to_unit(rows.chunk.numbers[smooth.variable.label]),
                edges,
                pearson,
            )
        if classes:
            classes.add(rows, y, coefficients)
    totals = SiteErrors(
        rows=bins[0, :, :, 0].sum(axis=1).astype(np.int64),
        meat=None if meat is None else meat.reshape(sites, model.pieces, design.layout.length),
        squares=squares,
        fourths=fourths,
        bins=bins.swapaxes(0, 1),
        exact=exact,
        cells=classes.cells if classes else None,
        extremes=classes.extremes if classes else None,
    )
    return Errors(names=request.names, sums=totals, cells=cells.result() if cells else None)


def merge_errors(one: Errors, other: Errors) -> Errors:
    cells = merge_cells(one.cells, other.cells) if one.cells and other.cells else None
    return structs.replace(add(one, other), cells=cells)


def finish_errors(request: ErrorsRequest, errors: Errors) -> Errors:
    """Reduce what describes single rows or clusters, now that the sites are whole."""
    sums = errors.sums
    if sums.cells is not None and sums.extremes is not None:
        flags = separated(request.model, sums.cells, sums.extremes)
        sums = structs.replace(sums, cells=None, extremes=None, separated=flags)
    errors = structs.replace(errors, sums=sums)
    return (
        reduce_cells(request, errors)[0] if errors.cells and not request.model.spanning else errors
    )


def hat_matrices(request: ErrorsRequest) -> Floats:
    """Each site's block of the inverse of the whole penalised system, packed."""
    gain = request.leverage.gain
    assert gain is not None
    spread = (gain.reshape(-1, gain.shape[-1]) @ request.inverse).reshape(gain.shape)
    square = request.leverage.inverse + spread @ gain.swapaxes(1, 2)
    return request.model.design.layout.pack(request.inverse, -spread, square)


def _influence_maps(request: ErrorsRequest) -> tuple[Floats, Floats]:
    """Maps from a row to its influence on the shared coefficients, and from its X to its site's."""
    design, gain = request.model.design, request.leverage.gain
    assert gain is not None
    common = request.inverse[:, design.linear :]
    shared = np.concatenate(
        [np.broadcast_to(common, (len(gain), *common.shape)), -gain @ common], 1
    )
    reported = design.uncentre(request.setup.shifts)[:, design.shared :, design.shared :]
    return np.ascontiguousarray(shared), request.leverage.inverse @ reported.swapaxes(1, 2)
