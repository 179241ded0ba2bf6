"""A site's checks of a request. The compiled loops check no index, so these come first."""

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats, Ints
from commoncurve.data.chunk import Chunk
from commoncurve.fitting.plan import MAX_COMMON_COLUMNS, RESIDUAL_BINS
from commoncurve.formula.parser import parse_formula
from commoncurve.model.coding import MAX_COLUMNS, make_terms
from commoncurve.model.design import Model
from commoncurve.model.options import Options
from commoncurve.protocol.messages import ModelRequest, Point, ProductsRequest, ResidualsRequest
from commoncurve.protocol.wire import encode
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
    check.shapes(setup, shifts=(1, len(design.shifted)), base=(1,))
    for label, shift in zip(design.shifted, setup.shifts[0], strict=True):
        values = chunk.numbers[label]
        near = abs(shift - values.mean()) <= 1e-9 * np.abs(values).max()
        check.require(near, f"its shift of {label!r} is not the site's mean")
    at = request.at if isinstance(request, ProductsRequest | ResidualsRequest) else None
    if at is not None:
        check.require(not model.likelihood.quadratic, "least squares takes no further step")
        _check_point(check, model, at.point)
        _check_point(check, model, at.previous)
    if at is not None and at.bias_reduction is not None:
        check.shapes(at.bias_reduction, inverse=(1, own, own), noise=(1,), recalibration=(1,))
    if isinstance(request, ResidualsRequest):
        sites = request.sites
        _check_point(check, model, request.step)
        check.shapes(request, inverse=(design.common, design.common))
        matrices = {"inverse": (1, own, own), "z_on_x": (1, own, design.common)}
        check.shapes(sites, **{name: matrices.get(name, (1,)) for name in sites.__struct_fields__})
        least = min(sites.dispersion[0], sites.discount[0], sites.typical_weight[0], sites.noise[0])
        check.require(least > 0 and sites.degrees[0] >= 1, "its noise is impossible")
        modelled = options.vcov == "model"
        allowed = request.modelled == modelled or (modelled and options.weights)
        check.require(allowed, "it asks for another kind of standard error")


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
    check.require(model.formula == parse_formula(model.options.formula), "it has another formula")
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
    check.require(len(model.smooths) == len(smooths), "it has other smooths")
    for smooth, term in zip(smooths, model.smooths, strict=True):
        spline, edges, breaks, label = (
            term.spline,
            term.bins,
            term.spline.breaks,
            smooth.variable.label,
        )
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
    splines, bins = zip(*((term.spline, term.bins) for term in model.smooths), strict=True)
    coded = structs.replace(model, terms=make_terms(model.options, model.levels, splines, bins))
    same = encode(coded.with_extra(model.extra)) == encode(model)
    check.require(same, "its terms are not those of its formula")
    design = model.design
    largest = design.size**2 if model.options.cluster else design.layout.length
    check.require(
        design.common <= MAX_COMMON_COLUMNS and largest <= MAX_BYTES // 8,
        "its reply would be too large",
    )


def _check_point(check: Checker, model: Model, point: Point) -> None:
    check.shapes(point, theta=(model.design.common,))
    check.shapes(point.own, values=(1, model.design.size - model.design.common))
