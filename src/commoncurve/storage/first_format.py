"""What must hold in a fit of the first format, which has no checksum.

Compiled loops trust these sizes and indices.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.linalg.packed import Layout
from commoncurve.model.design import width

MAX_DEGREE = 20
MAX_MAGNITUDE = 1e200

Check = tuple[str, Any]


def first_fault(estimate: Estimate) -> str | None:
    """Name the first part that does not fit the rest. Each check may rely on those before it."""
    parts = (_model, _sites, _curves, _summaries, _sparse)
    return next((part for checks in parts for part, holds in checks(estimate) if not holds), None)


def _model(estimate: Estimate) -> Iterator[Check]:
    """The knots, the levels and the scales."""
    model, formula = estimate.model, estimate.model.formula
    for spline, bins in ((smooth.spline, smooth.bins) for smooth in model.smooths):
        breaks = spline.breaks
        yield "knots", breaks.ndim == 1 and len(breaks) > 1 and 0 < spline.degree <= MAX_DEGREE
        yield "knots", (breaks[0], breaks[-1]) == (0, 1) and (np.diff(breaks) > 0).all()
        yield "ranges", spline.low < spline.high and _finite(spline.high - spline.low)
        yield "bins", bins.ndim == 1 and (np.diff([0, *bins, 1]) >= 0).all()
    yield "curves", len(model.smooths) == len(formula.smooths) == len(estimate.curves) > 0
    variables = {variable.label for term in formula.terms for variable in term.variables}
    yield "levels", model.levels.keys() <= {formula.response.label, *variables}
    yield "levels", all(0 < len(found) == len(set(found)) for found in model.levels.values())
    yield "levels", len(model.levels.get(formula.response.label, "01")) == 2
    yield "weights", model.mean_weight > 0
    yield "variances", all(0 < x < MAX_MAGNITUDE for x in (estimate.dispersion, estimate.noise))
    yield "degrees of freedom", estimate.residual_degrees >= 0


def _sites(estimate: Estimate) -> Iterator[Check]:
    """The counts of rows, and the shapes of the coefficients and their covariances."""
    design, sites, used = estimate.model.design, estimate.sites, estimate.accounts.used
    count, common, own = len(estimate.names), design.common, design.size - design.common
    yield "sites", count and sorted(estimate.names) == sorted(name for name in used if used[name])
    dropped = estimate.accounts.dropped
    yield "counts of rows", all(0 <= n < 2**53 for n in (*used.values(), *(d[2] for d in dropped)))
    yield "counts of rows", all(site is None or site in used for site, _, _ in dropped)
    for arrays, shape in (
        ([estimate.theta], (common,)),
        ([estimate.covariance], (common, common)),
        ([estimate.setup.base, sites.recalibration, sites.exact], (count,)),
        ([sites.dispersion, sites.typical_weight, sites.residual_degrees], (count,)),
        ([estimate.setup.shifts], (count, len(design.shifted))),
        ([sites.values], (count, own)),
        ([sites.z_on_x, sites.cross], (count, own, common)),
        ([sites.covariance, sites.inverse, sites.null], (count, own, own)),
        ([sites.degrees, sites.separated], (count, len(design.names))),
    ):
        yield "arrays", all(array.shape == shape for array in arrays)
    yield "events", estimate.site_events is None or estimate.site_events.shape == (count,)
    setup = estimate.setup
    yield (
        "coefficients",
        _finite(estimate.theta, sites.values, setup.shifts, setup.base, sites.null),
    )
    for covariance in estimate.covariance, sites.covariance:
        # All of it is NaN where a method gives no intervals.
        yield "covariances", np.isnan(covariance).all() or _is_covariance(covariance)


def _curves(estimate: Estimate) -> Iterator[Check]:
    for curve, smooth in zip(estimate.curves, estimate.model.smooths, strict=True):
        yield "curves", curve.functions > 0 and min(curve.edf, curve.penalty) > -1e-6
        yield "curves", curve.degrees > 0
        yield "densities", curve.density.ndim == 1 and len(curve.density) and _finite(curve.density)
        yield "residuals", curve.residuals is None or curve.residuals.shape[1:] == (3,)
        yield "residuals", curve.residuals is None or len(curve.residuals) == len(smooth.bins) + 1


def _summaries(estimate: Estimate) -> Iterator[Check]:
    """The sums that tests use."""
    if (sums := estimate.summaries) is None:
        return
    model, design, count = estimate.model, estimate.model.design, len(estimate.names)
    pieces, fitted = (count, model.pieces), sum(sums.widths) + width(design.shared)
    yield "sums", sums.meat_layout in (design.layout, Layout(design.size))
    yield (
        "sums",
        len(sums.widths) == len(model.smooths) == len(sums.penalties) and min(sums.widths) > 0,
    )
    arrays = (
        (sums.rows, pieces),
        (sums.gram, (*pieces, design.layout.length)),
        (sums.rhs, (*pieces, design.size)),
        (sums.meat, (*pieces, sums.meat_layout.length)),
        (sums.score_covariance, (design.common, design.common)),
        (sums.transform, (design.common, fitted)),
        *((s.values, (size,)) for s, size in zip(sums.penalties, sums.widths, strict=True)),
        (sums.lambdas, (len(model.smooths),)),
        (sums.theta, (design.common,)),
    )
    yield "sums", all(array.shape == shape and _finite(array) for array, shape in arrays)
    yield (
        "sums",
        sums.rows.sum(axis=1).tolist() == [estimate.accounts.used[n] for n in estimate.names],
    )
    yield "sums", (design.layout.diagonal(sums.gram) >= 0).all() and (sums.lambdas >= 0).all()
    if cells := sums.spanning:
        yield "clusters", cells.effects.shape == (cells.site.size, design.size - design.common)
        yield "clusters", cells.site.shape == cells.cluster.shape == cells.effects.shape[:1]
        yield "clusters", _within(cells.site, count) and _within(cells.cluster, cells.site.size)


def _sparse(estimate: Estimate) -> Iterator[Check]:
    """Each site's recipe for its extra columns."""
    sparse, room = estimate.sparse, estimate.model.extra
    yield "sparse columns", len(sparse.sites) == len(estimate.names) if sparse else not room
    for made in sparse.sites if sparse else ():
        assert sparse is not None
        width, arrays = made.columns.size, (made.columns, made.means, made.centres, made.scales)
        yield "sparse columns", all(array.shape == (width,) for array in arrays)
        yield "sparse columns", made.loadings.shape[1:] == (width,) and made.slots.stop <= room
        yield "sparse columns", made.picked.shape == (len(made.reasons),)
        yield "sparse columns", _finite(*arrays, made.loadings) and (made.scales > 0).all()
        yield (
            "sparse columns",
            _within(made.columns, len(sparse.names)) and _within(made.picked, width),
        )


def _finite(*arrays: Any) -> bool:
    return all((np.abs(array) < MAX_MAGNITUDE).all() for array in arrays)


def _within(indices: Any, size: int) -> bool:
    return bool(((indices >= 0) & (indices < size)).all())


def _is_covariance(matrices: Any) -> bool:
    """Symmetric, with no negative variance, up to rounding."""
    slack = 1e-6 * np.abs(matrices).max(initial=0)
    variances = np.diagonal(matrices, axis1=-2, axis2=-1)
    symmetric = np.abs(matrices - np.swapaxes(matrices, -2, -1)) <= slack
    return _finite(matrices) and bool(symmetric.all() and (variances >= -slack).all())
