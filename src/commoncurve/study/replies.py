"""The coordinator's checks of a reply, made before any of its numbers are used."""

from math import prod

import numpy as np

from commoncurve.formula.parser import parse_formula
from commoncurve.likelihoods import LIKELIHOODS
from commoncurve.linalg.packed import Layout
from commoncurve.protocol.messages import (
    Products,
    ProductsRequest,
    Residuals,
    ResidualsRequest,
    Survey,
    SurveyRequest,
)
from commoncurve.protocol.stacks import Message
from commoncurve.smooths.histogram import Histogram
from commoncurve.study.checks import Checker
from commoncurve.study.rules import MIN_ROWS
from commoncurve.study.sparse import check_sparse_reply


def check_reply(check: Checker, request: Message, reply: Message, site: str, first: Survey) -> None:
    """`first` is the site's survey, which is the reply itself in the first round."""
    check.require(reply.names == [site], "it is not about its own site alone")
    check.finite(reply)
    if isinstance(request, SurveyRequest) and isinstance(reply, Survey):
        _check_survey(check, request, reply)
    elif isinstance(request, ProductsRequest) and isinstance(reply, Products):
        _check_products(check, request, reply, first.counts.rows[0])
    elif isinstance(request, ResidualsRequest) and isinstance(reply, Residuals):
        _check_residuals(check, request, reply, first.counts.rows[0])
    else:
        check_sparse_reply(check, request, reply, len(first.sparse))


def _check_survey(check: Checker, request: SurveyRequest, survey: Survey) -> None:
    options, counts, site = request.options, survey.counts, survey.names[0]
    formula = parse_formula(options.formula)
    check.shapes(counts, rows=(1,), sums=(1, len(survey.variables)), weights=(1,))
    check.shapes(survey, clusters=(0,), cells=(0,))
    rows, likelihood = int(counts.rows[0]), LIKELIHOODS[options.family]
    check.require(MIN_ROWS <= rows < 2**40, f"it counts {rows:,} rows")
    check.require(counts.weights[0] > 1e-60, "its weights are not positive")
    response = formula.response.label
    labels = {response, *(variable.label for variable in formula.predictors)}
    numeric = {v.label for v in (*formula.offsets, *(s.variable for s in formula.smooths))}
    check.require(
        sorted([*survey.variables, *survey.levels]) == sorted(labels)
        and survey.variables == sorted(survey.variables)
        and numeric <= set(survey.variables)
        and (likelihood.two_valued or response in survey.variables)
        and bool(survey.sparse) == bool(options.sparse),
        "its variables are not those of the model",
    )
    orders = [order for found in survey.orders.values() for order in found]
    check.require(
        all(0 < len(levels) == len(set(levels)) for levels in [*survey.levels.values(), *orders]),
        "its levels are empty or repeat",
    )
    check.require(
        all(name == site and 0 < n < 2**40 for name, _, n in survey.dropped + survey.outcomes)
        and sum(n for _, _, n in survey.outcomes) == rows * (response in survey.levels),
        "its counts do not add up",
    )
    if likelihood.counts_events and response in survey.variables:
        events = counts.sums[0, survey.variables.index(response)]
        possible = events > 0 and not (likelihood.two_valued and events >= rows)
        check.require(possible, "its count of events is impossible")
    check.require(
        len(survey.histograms) == len(formula.smooths)
        and all(_is_histogram(found, rows) for found in survey.histograms),
        "its groups do not add up to its rows",
    )


def _is_histogram(found: Histogram, rows: int) -> bool:
    values, counts = found.values, found.counts
    return bool(
        values.ndim == 1
        and values.shape == counts.shape
        and sum(counts.tolist()) == rows
        and counts.min() > 0
        and (np.diff(values) > 0).all()
        and 0 <= found.shift < 63
        and values[0] <= found.low <= found.high >= values[-1]
        and (found.shift or (found.low, found.high) == (values[0], values[-1]))
    )


def _check_products(check: Checker, request: ProductsRequest, reply: Products, rows: int) -> None:
    model, sums = request.model, reply.local
    layout, quadratic = model.design.layout, model.likelihood.quadratic
    check.shapes(reply.total, columns=(model.design.common,))
    check.shapes(sums, rows=(1, 1), gram=(1, 1, layout.length), gradient=(1, 1, layout.size))
    check.shapes(sums, loss=(1, 1), halvings=(1,))
    needed = bool(model.options.weights) or not quadratic
    check.require((sums.moments is not None) == needed, "its moments are amiss")
    if sums.moments is not None:
        check.shapes(sums.moments, **dict.fromkeys(sums.moments.__struct_fields__, (1,)))
    check.require(sums.rows[0, 0] == rows, "its rows changed since the first round")
    diagonal = layout.diagonal(sums.gram[0, 0])
    row, column, position = layout.entries(layout.size)
    roots = np.sqrt(np.abs(diagonal)) * (1 + 1e-6) + 1e-100
    check.require(
        (diagonal >= 0).all()
        and (np.abs(sums.gram[0, 0, position]) <= roots[row] * roots[column]).all()
        and (not quadratic or (sums.gradient[0, 0] ** 2 <= roots**2 * 2 * sums.loss[0, 0]).all()),
        "no rows could have its cross-products",
    )


def _check_residuals(
    check: Checker, request: ResidualsRequest, reply: Residuals, rows: int
) -> None:
    model, sums, total = request.model, reply.local, reply.total
    design, clustered = model.design, model.options.cluster is not None
    layout, named = Layout(design.size) if clustered else design.layout, (1, len(design.names))
    check.shapes(sums, meat=(1, 1, layout.length), df_numerator=named, df_denominator=named)
    check.shapes(
        sums, df_cubes=named, own_meat=None, rows=(1,), exact=(1,), variance=(1,), excess=(1,)
    )
    bins = 1 + max(len(smooth.bins) for smooth in model.smooths)
    check.shapes(total, bins=(len(model.smooths), bins, 3))
    events = model.likelihood.counts_events
    check.require((sums.separation is not None) == events, "its separation is amiss")
    if sums.separation is not None:
        terms = [term for term, _ in design.linear_terms]
        cells = sum(prod(term.shape) for term in terms if term.kind == "factors")
        numerics = sum(term.kind == "numbers" for term in terms)
        check.shapes(
            sums.separation, cells=(1, 2, cells), extremes=None, orders=(1, 4, numerics + 2)
        )
    check.require(reply.cells is None, "it holds sums by cluster")
    check.require(sums.rows[0] == rows, "its rows changed since the first round")
    squares = (layout.diagonal(sums.meat), sums.df_numerator, sums.df_denominator, sums.exact)
    sizes = (total.clusters, total.cluster_sizes, total.cluster_squared_sizes)
    check.require(
        all((values >= 0).all() for values in squares) and (min(sizes) > 0) == clustered,
        "it holds a negative sum of squares",
    )
