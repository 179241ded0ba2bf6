"""A site's checks of a request. The compiled loops check no index, so these come first."""

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk
from commoncurve.engine.fitting.driver import solved_at_once
from commoncurve.engine.fitting.plan import RESIDUAL_BINS
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.totals import ErrorsRequest, TotalsRequest
from commoncurve.engine.messages.wire import encode
from commoncurve.engine.sites.survey import MAX_LEVELS
from commoncurve.model.coding import MAX_COLUMNS as MAX_OWN_COLUMNS
from commoncurve.model.coding import terms_like
from commoncurve.model.design import Model, width
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.study.checks import Checker, numbers
from commoncurve.study.letters import Agreement
from commoncurve.study.rules import BRACKET_ROWS, MAX_COLUMNS, MIN_PEOPLE, OPEN_SITES

# A bound on a requested spline's degree, which sets the work for each row.
MAX_DEGREE = 30


def check_request(
    check: Checker, request: ModelRequest, agreement: Agreement, options: Options, chunk: Chunk
) -> None:
    """Refuse a request that does not fit the study and the rows of the site's survey."""
    model, count = request.model, len(request.names)
    check.require(len(set(request.names)) == count, "it names a site twice")
    check.require(model.options == options, "its model is not the one that the study began with")
    check.finite([request, agreement])
    _check_model(check, model, chunk)
    _check_brackets(check, model, agreement, chunk)
    common = model.design.common
    check.shapes(request.setup, shifts=(count, len(model.design.shifted)), base=(count,))
    check.require(
        all(values.shape[:1] == (count,) for _, values in numbers(request.setup)),
        "its setup does not fit its sites",
    )
    if isinstance(request, TotalsRequest | ErrorsRequest) and request.theta is not None:
        check.shapes(request, theta=(common,))
        check.require((request.dispersion or 0) > 0, "its dispersion is impossible")
    if isinstance(request, TotalsRequest) and request.theta is not None:
        check.require(not solved_at_once(model), "least squares takes no further step")
    if isinstance(request, ErrorsRequest):
        check.shapes(
            request, inverse=(common, common), level_shares=(width(model.design.penalised),)
        )
        least = min(request.noise, request.information, request.spare)
        check.require(least > 0 and request.spare <= 1, "its noise is impossible")
        modelled = not options.robust
        allowed = request.modelled == modelled or (modelled and options.weights)
        check.require(allowed, "it asks for another kind of standard error")


def _check_brackets(check: Checker, model: Model, agreement: Agreement, chunk: Chunk) -> None:
    """Refuse brackets that are out of order, outside the spline's range, or too fine.

    Each bracket's value must lie between its edges. With `OPEN_SITES` or fewer, masks do not hide
    this site's sums, so every bracket that it has rows in must hold `BRACKET_ROWS` of them.
    """
    check.require(len(agreement.brackets) == len(model.smooth_terms), "it has other smooths")
    for term, found in zip(model.smooth_terms, agreement.brackets, strict=True):
        label, edges, values = term.label, found.edges, found.values
        check.require(
            edges.ndim == 1
            and values.shape == (len(edges) + 1,)
            and (values[:-1] < edges).all()
            and (edges <= values[1:]).all()
            and sorted({s.edge for s in found.spills if s.edge in edges and s.rows >= MIN_PEOPLE})
            == [spill.edge for spill in found.spills],
            f"its brackets of {label!r} are not in order",
        )
        inside = np.abs(term.spline.to_unit(values) - 0.5).max() < 0.501
        check.require(inside, f"its range of {label!r} misses some rows")
        rows = np.bincount(found.places(chunk.site.labels[0], chunk.numbers[label]))
        check.require(
            len(agreement.keys) > OPEN_SITES or rows[rows > 0].min() >= BRACKET_ROWS,
            f"with so few sites, a bracket of {label!r} needs {BRACKET_ROWS} of this site's rows",
        )


def _check_model(check: Checker, model: Model, chunk: Chunk) -> None:
    """Refuse a model that does not follow from the study's options and the site's variables.

    Knots, levels and sizes are bounded, since the compiled loops trust them. The terms are then
    coded afresh from the formula and must match exactly, so that a request cannot bring in a column
    of its own that singles out a person.
    """
    smooths = model.formula.smooths
    check.require(model.formula == parse_formula(model.options.formula), "it has another formula")
    check.require(not model.spanning, "a study's clusters lie inside a site")
    sizes = model.options.outcome_family.disclosure.shapes
    possible = all(0 <= value < 1e100 for value in model.shape) and all(model.shape[1:])
    check.require(len(model.shape) in sizes and possible, "its family's shape is impossible")
    weighted = chunk.weights is not None
    check.require(
        1e-60 < model.mean_weight < 1e60 if weighted else model.mean_weight == 1,
        "its mean weight is impossible",
    )
    check.require(model.levels.keys() == chunk.factors.keys(), "its factors are not the site's")
    for label, levels in model.levels.items():
        check.require(
            0 < len(set(levels)) == len(levels) <= MAX_LEVELS
            and (label != model.formula.response.label or len(levels) == 2),
            f"its levels of {label!r} do not fit the site's",
        )
    check.require(len(model.smooth_terms) == len(smooths), "it has other smooths")
    for smooth, term in zip(smooths, model.smooth_terms, strict=True):
        spline, edges, breaks, label = (
            term.spline,
            term.bins,
            term.spline.breaks,
            smooth.variable.label,
        )
        check.require(
            breaks.ndim == 1
            and 2 <= len(breaks) <= MAX_COLUMNS
            and (breaks[0], breaks[-1]) == (0, 1)
            and (np.diff(breaks) > 0).all()
            and 1 <= spline.degree <= MAX_DEGREE
            and spline.high - spline.low > 1e-100,
            f"its knots for {label!r} are not in order",
        )
        check.require(edges.ndim == 1 and len(edges) < 2 * RESIDUAL_BINS, "it has too many bins")
    room = MAX_OWN_COLUMNS if model.options.sparse else 0
    check.require(0 <= model.extra <= room, "it has too many extra columns")
    coded = structs.replace(model, terms=terms_like(model, model.options))
    same = encode(coded.with_extra(model.extra)) == encode(model)
    check.require(same, "its terms are not those of its formula")
    check.require(model.design.common <= MAX_COLUMNS, "its reply would be too large")
