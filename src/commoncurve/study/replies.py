"""The coordinator's checks of a reply, made before any of its numbers are used."""

import numpy as np

from commoncurve.formula.parser import parse_formula
from commoncurve.protocol.messages import (
    Errors,
    ErrorsRequest,
    Products,
    ProductsRequest,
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
    elif isinstance(request, ErrorsRequest) and isinstance(reply, Errors):
        _check_errors(check, request, reply, first.counts.rows[0])
    else:
        check_sparse_reply(check, request, reply, len(first.sparse))


def _check_survey(check: Checker, request: SurveyRequest, survey: Survey) -> None:
    options, counts, site = request.options, survey.counts, survey.names[0]
    formula = parse_formula(options.formula)
    check.shapes(counts, rows=(1,), sums=(1, len(survey.variables)), weights=(1, 2))
    check.shapes(survey, clusters=(0,), cells=(0,))
    rows, (weight, squares) = int(counts.rows[0]), counts.weights[0]
    check.require(MIN_ROWS <= rows < 2**40, f"it counts {rows:,} rows")
    check.require(min(weight, squares) > 1e-120, "its weights are not positive")
    response = formula.response.label
    labels = {response, *(variable.label for variable in formula.predictors)}
    numeric = {v.label for v in (*formula.offsets, *(s.variable for s in formula.smooths))}
    check.require(
        sorted([*survey.variables, *survey.levels]) == sorted(labels)
        and survey.variables == sorted(survey.variables)
        and numeric <= set(survey.variables)
        and (options.family == "binomial" or response in survey.variables)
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
    if options.family != "gaussian" and response in survey.variables:
        events = counts.sums[0, survey.variables.index(response)]
        possible = events > 0 and (options.family == "poisson" or events < rows)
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
    layout, sums = request.model.design.layout, reply.sums
    vector = (1, 1, layout.size)
    check.shapes(
        sums, rows=(1, 1), gram=(1, 1, layout.length), rhs=vector, squares=(1, 1), totals=vector
    )
    check.require(sums.rows[0, 0] == rows, "its rows changed since the first round")
    diagonal = sums.gram[0, 0, layout.offsets + np.arange(layout.size)]
    row, column, position = layout.entries(layout.size)
    roots = np.sqrt(np.abs(diagonal)) * (1 + 1e-6) + 1e-100
    check.require(
        (diagonal >= 0).all()
        and (np.abs(sums.gram[0, 0, position]) <= roots[row] * roots[column]).all()
        and (
            not request.model.family.linear
            or (sums.rhs[0, 0] ** 2 <= roots**2 * sums.squares[0, 0]).all()
        ),
        "no rows could have its cross-products",
    )


def _check_errors(check: Checker, request: ErrorsRequest, reply: Errors, rows: int) -> None:
    model, sums = request.model, reply.sums
    design, clustered = model.design, model.options.cluster is not None
    named = (1, len(design.names))
    check.shapes(
        sums,
        rows=(1,),
        meat=(1, 1, design.size**2 if clustered else design.layout.length),
        squares=named,
        fourths=named,
        bins=(1, len(model.bins), 1 + max(map(len, model.bins)), 3),
        exact=(1,),
        cells=None,
        extremes=None,
        separated=None if model.family.linear else named,
        cluster_sums=(1, 4) if clustered else None,
    )
    check.require(reply.cells is None, "it holds sums by cluster")
    check.require(sums.rows[0] == rows, "its rows changed since the first round")
    assert sums.meat is not None
    starts = np.arange(design.size) * design.size if clustered else design.layout.offsets
    diagonal = sums.meat[0, 0, starts + np.arange(design.size)]
    check.require(
        all((values >= 0).all() for values in (diagonal, sums.squares, sums.fourths, sums.exact))
        and (sums.cluster_sums is None or (sums.cluster_sums[0, :3] > 0).all()),
        "it holds a negative sum of squares",
    )
