"""The coordinator's checks of a reply, made before any of its numbers are used."""

import numpy as np
from msgspec import structs

from commoncurve.engine.messages.stacks import Message, for_sites
from commoncurve.engine.messages.survey import Survey, SurveyRequest
from commoncurve.engine.messages.totals import ErrorsRequest, SiteTables, TotalsRequest
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.study import masks, packing
from commoncurve.study.checks import Checker
from commoncurve.study.guard import Guard
from commoncurve.study.letters import Opening, Reply
from commoncurve.study.rules import MIN_PEOPLE, MIN_ROWS_AMONG_MANY
from commoncurve.study.sparse import check_sparse_reply
from commoncurve.study.table import no_table

ANOTHER_KIND = "it is of another kind than was asked for"


def check_reply(check: Checker, request: Message, reply: Reply, first: Reply) -> None:
    """`first` is the site's first reply, which is the reply itself in the first round."""
    masked, message = isinstance(request, TotalsRequest | ErrorsRequest), reply.message
    held = [part is not None for part in (reply.opening, message, reply.table, reply.masked)]
    wanted = [isinstance(request, SurveyRequest), not masked, isinstance(request, ErrorsRequest)]
    check.require(held == [*wanted, masked] and isinstance(first.message, Survey), ANOTHER_KIND)
    assert isinstance(first.message, Survey)
    check.finite(reply)
    if isinstance(request, TotalsRequest | ErrorsRequest) and reply.masked is not None:
        parts = packing.blank(request, len(Guard(request.model.options).causes))
        shapes = packing.shapes_of(parts)
        whole = masks.count(reply.masked.values) == packing.length(shapes)
        check.require(reply.masked.shapes == shapes and whole, "its sums have the wrong shapes")
        if reply.table is not None:
            _check_table(check, reply.table, no_table(request.model))
        return
    assert message is not None
    check.require(message.names == [reply.site], "it is not about its own site alone")
    if isinstance(request, SurveyRequest) and reply.opening is not None:
        _check_survey(check, request, first.message, reply.opening)
    else:
        own = for_sites(request, [reply.site])
        check_sparse_reply(check, own, message, len(first.message.sparse))


def _check_survey(check: Checker, request: SurveyRequest, survey: Survey, opening: Opening) -> None:
    """Refuse a first reply that no site following the rules could have sent for this model.

    It must describe one site with enough rows, have just the model's variables, hold no sums of the
    outcome and no clusters, and give groups of each smooth's variable that add up to its rows.
    """
    options, counts, site = request.options, survey.counts, survey.names[0]
    formula = parse_formula(options.formula)
    check.shapes(counts, rows=(1,), sums=(1, 0), weights=(1,))
    check.shapes(survey, clusters=(0,), cells=(0,))
    rows, labelled = int(counts.rows[0]), options.outcome_family.outcome.labelled(formula)
    check.require(MIN_ROWS_AMONG_MANY <= rows < 2**40, f"it counts {rows:,} rows")
    check.require(counts.weights[0] > 1e-60, "its weights are not positive")
    response = formula.response.label
    labels = {variable.label for variable in (*formula.outcomes, *formula.predictors)}
    numeric = {v.label for v in (*formula.offsets, *(s.variable for s in formula.smooths))}
    check.require(
        sorted([*survey.variables, *survey.levels]) == sorted(labels)
        and survey.variables == sorted(survey.variables)
        and numeric <= set(survey.variables)
        and (formula.response in labelled or response in survey.variables)
        and bool(survey.sparse) == bool(options.sparse),
        "its variables are not those of the model",
    )
    orders = [order for found in survey.orders.values() for order in found]
    check.require(
        all(len(levels) == len(set(levels)) for levels in [*survey.levels.values(), *orders]),
        "its levels repeat",
    )
    check.require(
        all(name == site and 0 < n < 2**40 for name, _, n in survey.dropped)
        and not (survey.outcomes or survey.responses),
        "its counts do not add up",
    )
    check.require(
        len(survey.histograms) == len(formula.smooths) == len(opening.moved)
        and all(_is_histogram(found, rows) for found in survey.histograms)
        and min(opening.moved, default=0) >= 0,
        "its groups do not add up to its rows",
    )


def _is_histogram(found: Histogram, rows: int) -> bool:
    """Whether the values are exact and increasing, with `MIN_PEOPLE` or more of the `rows` each."""
    values, counts = found.values, found.counts
    return bool(
        values.ndim == 1
        and values.shape == counts.shape
        and sum(counts.tolist()) == rows
        and counts.min() >= MIN_PEOPLE
        and (np.diff(values) > 0).all()
        and (found.shift, found.low, found.high) == (0, values[0], values[-1])
    )


def _check_table(check: Checker, table: SiteTables, empty: SiteTables) -> None:
    check.shapes(table, **{name: array.shape for name, array in structs.asdict(empty).items()})
    check.require(
        np.isin(table.withheld, (0, 1)).all()
        and not any((a < 0).any() for a in (table.inverse, table.degrees, table.dispersion))
        and (table.typical_weight > 0).all()
        and not (np.abs(table.curve_p_values - 0.5) > 0.5).any(),
        "its table is impossible",
    )
