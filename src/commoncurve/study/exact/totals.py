"""A site's share of the totals of `fitting.summed`, as named arrays, and its table."""

from typing import Any, get_type_hints

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk
from commoncurve.engine.fitting.assembly import skewness
from commoncurve.engine.fitting.sandwich import own_sandwich, residuals_request
from commoncurve.engine.fitting.steps import recalibration
from commoncurve.engine.fitting.tabled import no_table
from commoncurve.engine.messages.residuals import PeriodTotals, Residuals, ResidualTotals
from commoncurve.engine.messages.stacks import Message, Total
from commoncurve.engine.messages.totals import (
    Errors,
    ErrorsRequest,
    ErrorTotals,
    SiteTables,
    Totals,
    TotalsRequest,
    TrendTotals,
    WorkingTotals,
)
from commoncurve.engine.variance import requested
from commoncurve.engine.variance.base import Meat
from commoncurve.errors import CommonCurveError
from commoncurve.inference.common_curve import MAX_FUNCTIONS, MIN_OVERLAP, ROWS_PER_FUNCTION
from commoncurve.inference.quadratic import KNOWN, BlockPlusLowRank, squared_length_tail
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import inverse_root
from commoncurve.model.design import Model
from commoncurve.run.dispatch.answers import answering
from commoncurve.study.exact.own_fit import OwnFit, solve_own
from commoncurve.study.margins import named
from commoncurve.study.models import stacked_tables
from commoncurve.study.protocol.masks import SMALLEST
from commoncurve.study.rounds import Answer, Arrays, Sums

PARTS: dict[str, type[Total]] = {
    "working": WorkingTotals,
    "errors": ErrorTotals,
    "residuals": ResidualTotals,
    "trends": TrendTotals,
    "periods": PeriodTotals,
}
# Only the lower triangles of these travel.
SYMMETRIC = ("working.matrix", "errors.meat", "periods.information")


def answer_totals(request: TotalsRequest, chunk: Chunk, table: bool) -> Answer:
    """The working model and, in the last round, the sums for errors and the site's table."""
    fit, clear = solve_own(request, chunk), Arrays()
    parts: dict[str, Total | None] = {"working": fit.working.totals}
    if isinstance(request, ErrorsRequest):
        meat = own_meat(request, fit, chunk)
        own = structs.replace(request, names=fit.working.plan.names, setup=fit.working.plan.setup)
        parts["errors"], parts["residuals"] = _error_totals(fit, meat), meat.reply.total
        parts["periods"] = meat.reply.periods
        parts["trends"] = request.model.family.finishing_totals(own, fit.point, chunk)
        shown = table and not request.model.options.site
        clear = structs.asdict(site_table(request, fit, meat) if shown else no_table(request.model))
    masked = {}
    for part, total in parts.items():
        for field, value in structs.asdict(total).items() if total else ():
            name, value = f"{part}.{field}", np.asarray(value, float)
            masked[name] = (
                value[..., *np.tril_indices(value.shape[-1])] if name in SYMMETRIC else value
            )
    return Answer(masked, clear)


def heard_totals(request: TotalsRequest, seen: Sums) -> Message:
    """The reply that `Summed` expects."""
    total, common, parts = dict(seen.total), request.model.design.common, dict[str, Any]()
    for name in total.keys() & {*SYMMETRIC}:
        row, column = np.tril_indices(common)
        square = np.zeros((*total[name].shape[:-1], common, common))
        square[..., row, column] = square[..., column, row] = total[name]
        total[name] = square
    for part, kind in PARTS.items():
        types, fields = get_type_hints(kind), named(total, part)
        if fields:
            parts[part] = kind(**{k: v if v.ndim else types[k](v) for k, v in fields.items()})
    sizes = np.abs(
        [total["working.loss"], total["working.information"], *total["working.shared_squares"]]
    )
    if ((sizes > 0) & (sizes < SMALLEST)).any():
        raise CommonCurveError(
            f"A sum of squares is below {SMALLEST:.0e}, which is too small to mask. Rescale the "
            "outcome or the shared terms in the codebook, and start a new study."
        )
    if not isinstance(request, ErrorsRequest):
        return Totals(names=request.names, **parts)
    return Errors(names=request.names, tables=stacked_tables(seen.clear, request.names), **parts)


def own_meat(request: ErrorsRequest, fit: OwnFit, chunk: Chunk) -> Meat:
    common = request.model.options.intercept == "common"
    shift = np.array([request.recalibration]) if common else recalibration(fit)
    assumed = request.dispersion if request.modelled else None
    own = residuals_request(fit, fit.point, shift, request.inverse, request.information, assumed)
    reply = answering(chunk)(own)
    assert isinstance(reply, Residuals)
    return requested(own).meat(own, reply, fit.point, fit.working.plan.survey.units)


def _error_totals(fit: OwnFit, meat: Meat) -> ErrorTotals:
    """Of the signs of separation, it keeps those of the shared terms and the common predictor."""
    model, local = fit.working.plan.model, meat.reply.local
    shared, terms = model.design.shared_names, [term for term, _ in model.design.linear_terms]
    cells, orders = np.zeros((2, 0)), np.zeros((4, 0))
    if (found := local.separation) is not None and found.orders is not None:
        marks = [
            t.scope == "common"
            for t in terms
            if t.kind == "factors"
            for _ in range(np.prod(t.shape))
        ]
        numbers = [t.scope == "common" for t in terms if t.kind == "numbers"]
        cells = found.cells.sum(axis=0) * np.array(marks)
        orders = (
            1.0
            * np.vstack([found.orders[:, 0].max(0), found.orders[:, 1:].min(0)])
            * [*numbers, 0, 1]
        )
    nothing = np.zeros((1, 2, 0))
    return ErrorTotals(
        meat=meat.common,
        own_squares=np.diag(fit.working.informative.gram.blocks[1].sum(axis=0)),
        cells=cells,
        orders=orders,
        df_numerator=local.df_numerator[:, shared].sum(axis=0),
        df_denominator=local.df_denominator[:, shared].sum(axis=0),
        variance=local.variance.sum(keepdims=True),
        excess=local.excess.sum(keepdims=True),
        curve_clusters=nothing if local.curve_clusters is None else local.curve_clusters,
        levels=(nothing if local.levels is None else local.levels).sum(axis=0),
    )


def site_table(request: ErrorsRequest, fit: OwnFit, meat: Meat) -> SiteTables:
    """All that `cc.fit` keeps of a site's own coefficients."""
    model, design, local = request.model, request.model.design, meat.reply.local
    sites, setup, own = (
        fit.working.informative.schur.sites,
        fit.working.plan.setup,
        design.own_names,
    )
    covariance, checks = own_sandwich(fit, meat)
    sums = local.df_numerator[:, own], local.df_denominator[:, own]
    curves = [_curve_p_value(request, fit, meat, s) for s in range(len(model.smooths))]
    return SiteTables(
        withheld=0 * fit.point.own.values,
        shifts=setup.shifts,
        values=fit.point.own.values + setup.base[0] * design.constant[design.own],
        z_on_x=sites.z_on_x,
        inverse=sites.inverse,
        covariance=covariance,
        cross=sites.inverse @ meat.crossed @ request.inverse,
        null=sites.null,
        checks=checks,
        degrees=meat.variance.degrees(*sums, KNOWN),
        skewness=skewness(local)[:, own],
        separated=_separated(model, meat)[:, own],
        recalibration=recalibration(fit) * (model.options.intercept == "site"),
        dispersion=fit.site_noise.measured,
        typical_weight=fit.site_noise.typical_weight,
        curve_p_values=np.array([curves], float),
    )


def _separated(model: Model, meat: Meat) -> Floats:
    """Whether theta separates the outcome is for all sites to say."""
    if (found := meat.reply.local.separation) is None or found.orders is None:
        return np.zeros((1, len(model.design.names)))
    orders = found.orders * (np.arange(found.orders.shape[-1]) < found.orders.shape[-1] - 1)
    return model.family.outcome.separated(model, structs.replace(found, orders=orders)).astype(
        float
    )


def _curve_p_value(request: ErrorsRequest, fit: OwnFit, meat: Meat, s: int) -> float:
    """The score test that the site's residuals have no trend in a few polynomials of smooth `s`.

    With the site's A and its V = Cov(b), and the fit's H, its score b - A theta has the covariance

        (I - A H^-1) V (I - A H^-1)' + noise * A (H^-1 - H^-1 A H^-1) A.
    """
    model, schur, totals = request.model, fit.working.informative.schur, fit.working.totals
    spare = (totals.rows - totals.rank) // ROWS_PER_FUNCTION
    count = min(round(totals.rows ** (2 / 9)) + 1, spare, MAX_FUNCTIONS)
    smooth, first = model.smooths[s], int(not model.smooths[s].has_level)
    if count < 1:
        return np.nan
    columns = np.zeros((model.design.common, count))
    ranks = np.linspace(-1, 1, smooth.width)
    columns[model.design.smooths[s]] = np.polynomial.legendre.legvander(ranks, count)[
        :, first : first + count
    ]
    seen = columns.T @ schur.matrix @ columns
    if np.trace(seen) < 1e-8 * totals.information:
        return np.nan
    columns = columns @ inverse_root(model.family.weighing_alone(seen))
    pull = request.inverse @ schur.matrix @ columns
    kept = columns - pull
    if np.vdot(kept, schur.matrix @ columns) < MIN_OVERLAP * columns.shape[1]:
        return np.nan
    covariance = kept.T @ meat.common @ kept + request.noise * kept.T @ schur.matrix @ pull
    scores = columns.T @ (schur.vector - schur.matrix @ request.theta)
    local, none = meat.reply.local, np.zeros((1, len(scores), 0))
    spread = BlockPlusLowRank((covariance + covariance.T)[None] / 2, none, none, np.zeros((0, 0)))
    return squared_length_tail(float(scores @ scores), spread, local.excess / local.variance**2)
