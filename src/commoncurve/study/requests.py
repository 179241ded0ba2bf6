"""A site's checks of a request. The compiled loops check no index, so these come first."""

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.data.chunk import Chunk
from commoncurve.fitting.plan import MAX_COMMON_COLUMNS, RESIDUAL_BINS
from commoncurve.model.design import MAX_COLUMNS, Model
from commoncurve.model.options import Options
from commoncurve.protocol.messages import ErrorsRequest, ModelRequest, Point, ProductsRequest
from commoncurve.sites.survey import MAX_LEVELS
from commoncurve.study.checks import Checker
from commoncurve.study.folder import MAX_BYTES
from commoncurve.study.rules import MIN_PEOPLE

MAX_DEGREE = 30
# Working weights are lopsided if two rows hold this share of a site's, or one row of most groups'.
LOPSIDED = 0.99
# On the link scale, how far the typical row may lie from the mean of its group.
MAX_SPREAD = 10.0


def check_request(check: Checker, request: ModelRequest, options: Options, chunk: Chunk) -> None:
    """Refuse a request that does not fit the study and the site's guarded rows."""
    model, setup = request.model, request.setup
    check.require(request.names == chunk.site.labels, "it is not for this site alone")
    check.require(model.options == options, "its model is not the one that the study began with")
    check.finite(request)
    _check_model(check, model, chunk)
    design = model.design
    own = design.size - design.common
    check.shapes(setup, shifts=(1, len(design.shifted)), typical=(1,), base=(1,))
    for label, shift in zip(design.shifted, setup.shifts[0], strict=True):
        values = chunk.numbers[label]
        near = abs(shift - values.mean()) <= 1e-9 * np.abs(values).max()
        check.require(near, f"its shift of {label!r} is not the site's mean")
    if isinstance(request, ProductsRequest):
        _check_point(check, model, request.point)
        _check_point(check, model, request.previous)
        if request.leverage is not None:
            check.shapes(request.leverage, inverse=(1, own, own), gain=None)
    elif isinstance(request, ErrorsRequest):
        _check_point(check, model, request.point)
        check.shapes(request, inverse=(design.common, design.common))
        check.shapes(request.leverage, inverse=(1, own, own), gain=(1, own, design.common))
        noise = request.noise
        check.shapes(noise, variance=(1,), degrees=(1,), assumed=(1,))
        check.require(noise.variance[0] > 0 and noise.degrees[0] >= 1, "its noise is impossible")
        assumed = int(options.vcov == "model")
        check.require(noise.assumed[0] == assumed, "it asks for another kind of standard error")


def check_spread(check: Checker, predictor: Floats, weights: Floats, groups: Ints) -> None:
    """Refuse coefficients whose working weights would pick out single rows."""
    within = predictor - (np.bincount(groups, predictor) / np.bincount(groups))[groups]
    heaviest = np.zeros(groups.max() + 1)
    np.maximum.at(heaviest, groups, weights)
    check.require(
        np.median(np.abs(within)) < MAX_SPREAD
        and np.sort(weights)[1 - MIN_PEOPLE :].sum() < LOPSIDED * weights.sum()
        and np.mean(heaviest > LOPSIDED * np.bincount(groups, weights)) <= 0.5,
        "its coefficients put nearly all the weight on single rows",
    )


def _check_model(check: Checker, model: Model, chunk: Chunk) -> None:
    smooths = model.formula.smooths
    check.require(not model.spanning, "a study's clusters lie inside a site")
    weighted = chunk.weights is not None
    check.require(
        1e-60 < model.mean_weight < 1e60 if weighted else model.mean_weight == 1,
        "its mean weight is impossible",
    )
    check.require(model.levels.keys() == chunk.factors.keys(), "its factors are not the site's")
    for label, levels in model.levels.items():
        check.require(
            len(set(levels)) == len(levels) <= MAX_LEVELS
            and set(chunk.factors[label].labels) <= set(levels)
            and (label != model.formula.response.label or len(levels) == 2),
            f"its levels of {label!r} do not fit the site's",
        )
    check.require(len(model.splines) == len(model.bins) == len(smooths), "it has other smooths")
    for smooth, spline, edges in zip(smooths, model.splines, model.bins, strict=True):
        breaks, label = spline.breaks, smooth.variable.label
        check.require(
            breaks.ndim == 1
            and 2 <= len(breaks) <= MAX_COMMON_COLUMNS
            and (breaks[0], breaks[-1]) == (0, 1)
            and (np.diff(breaks) > 0).all()
            and 1 <= spline.degree <= MAX_DEGREE
            and spline.high - spline.low > 1e-100,
            f"its knots for {label!r} are not in order",
        )
        unit = spline.to_unit(chunk.numbers[label])
        check.require(np.abs(unit - 0.5).max() < 0.501, f"its range of {label!r} misses some rows")
        check.require(edges.ndim == 1 and len(edges) < 2 * RESIDUAL_BINS, "it has too many bins")
    room = MAX_COLUMNS if model.options.sparse else 0
    check.require(0 <= model.extra <= room, "it has too many extra columns")
    design = model.design
    largest = design.size**2 if model.options.cluster else design.layout.length
    check.require(
        design.common <= MAX_COMMON_COLUMNS and largest <= MAX_BYTES // 8,
        "its reply would be too large",
    )


def _check_point(check: Checker, model: Model, point: Point | None) -> None:
    if point is not None:
        check.shapes(point, theta=(model.design.common,))
        check.shapes(point.own, values=(1, model.design.size - model.design.common))
