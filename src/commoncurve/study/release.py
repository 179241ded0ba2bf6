"""Answer a request from guarded rows. Nothing here masks or writes."""

from collections import Counter
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk, WholeSite
from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.fitting.sandwich import residuals_request
from commoncurve.engine.fitting.steps import recalibration
from commoncurve.engine.messages.residuals import Residuals
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message, for_sites
from commoncurve.engine.messages.survey import Survey, SurveyRequest
from commoncurve.engine.messages.totals import ErrorsRequest, SiteTables, TotalsRequest
from commoncurve.engine.messages.wire import encode
from commoncurve.engine.sites.rows import outcome, site_rows
from commoncurve.engine.variance import requested
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.model.options import Options
from commoncurve.run.dispatch.answers import answer_part, finish
from commoncurve.study import meat as meats
from commoncurve.study.checks import Checker
from commoncurve.study.classes import common_classes, named_classes
from commoncurve.study.codings import in_agreed_coding
from commoncurve.study.dither import coarse_totals, dithered
from commoncurve.study.guard import UNUSABLE, Guard, Guarded
from commoncurve.study.letters import Agreement, Opening
from commoncurve.study.own_fit import as_requested, own_plan, solve_own
from commoncurve.study.packing import RowTotals, blank
from commoncurve.study.record import fingerprint
from commoncurve.study.requests import check_request
from commoncurve.study.rounding import rounded
from commoncurve.study.rules import HANDFUL, MIN_PEOPLE
from commoncurve.study.sparse import GuardedWide, release_sparse, with_chosen
from commoncurve.study.table import no_table, site_table


@dataclass(frozen=True)
class Release:
    """A `message` and a `table` go in the clear, and the `totals` only masked."""

    message: Message | None = None
    table: SiteTables | None = None
    totals: dict[str, Any] = field(default_factory=dict)


def survey(request: SurveyRequest, rows: Guarded, sparse: tuple[str, ...]) -> Survey:
    """The site's survey with no sums, and with only the levels and counts of enough people."""
    chunk, site = rows.chunk, rows.chunk.site.labels[0]
    plain = replace(chunk, factors={}, cluster=None, causes=frozenset())
    found = answer_part(request, [plain], sparse)
    assert isinstance(found, Survey)
    levels = {
        label: [level for (level,) in common_classes(chunk, [label])] for label in chunk.factors
    }
    return structs.replace(
        found,
        counts=structs.replace(found.counts, sums=np.zeros((1, 0))),
        levels=levels,
        responses=None,
        orders={
            label: [[level for level in factor.labels if level in levels[label]]]
            for label, factor in chunk.factors.items()
            if factor.declared
        },
        dropped=[(site, cause, n) for cause, n in rows.left_out.items() if n >= MIN_PEOPLE],
    )


def opening(options: Options, complete: Chunk, rows: Guarded, key: str) -> Opening:
    labels = [smooth.variable.label for smooth in Guard(options).formula.smooths]
    return Opening(
        key=key,
        classes=named_classes(options, rows.chunk),
        moved=[_moved(complete.numbers[w][rows.kept], rows.chunk.numbers[w]) for w in labels],
    )


def _moved(before: Floats, after: Floats) -> float:
    """The root mean square of what grouping changed, with no row counting above the third."""
    change = np.sort(np.abs(after - before))
    return float(rounded(np.sqrt(np.mean(np.minimum(change, change[-HANDFUL]) ** 2)), 2))


def agreed_rows(
    check: Checker, guard: Guard, surveyed: Guarded, request: ModelRequest, agreement: Agreement
) -> Guarded:
    """The rows that answer a request after the survey, once it has passed the site's checks."""
    surveyed = replace(surveyed, chunk=in_agreed_coding(surveyed.chunk, guard.formula, request))
    check_request(check, request, agreement, guard.options, surveyed.chunk)
    return guard.agree(surveyed, request.model, agreement)


def release(
    check: Checker,
    guard: Guard,
    whole: WholeSite,
    surveyed: Guarded,
    asked: ModelRequest,
    agreement: Agreement,
    table: bool = True,
) -> Release:
    """Answer any request after the survey."""
    rows = agreed_rows(check, guard, surveyed, asked, agreement)
    request, model = for_sites(asked, [whole.name]), asked.model
    wide = GuardedWide(whole.wide, rows.kept) if whole.wide else None
    site = WholeSite(whole.name, rows.chunk, wide)
    if not len(site.chunk):
        raise CommonCurveError(
            f"Every row of {whole.name!r} has a value that no site has in {MIN_PEOPLE} people. "
            "Nothing was written. Ask the coordinator to drop the site."
        )
    plan = own_plan(model, site.chunk)
    if not isinstance(request, TotalsRequest | ErrorsRequest):
        return Release(message=release_sparse(check, request, plan, site))
    parts, last = blank(request, len(guard.causes)), isinstance(request, ErrorsRequest)
    if last:
        parts["rows"] = RowTotals(left_out=_uncounted(guard, surveyed, rows))
    chunk = with_chosen(check, request, site)
    plan = as_requested(plan, request, chunk)
    if not np.isfinite(plan.setup.base).all():
        return Release(table=no_table(model) if last else None, totals=_idle(parts, plan, chunk))
    # The noise follows from the rows and the request, so that the same study gives the same fit.
    seed = sha256(fingerprint("", whole).encode() + encode(asked)).digest()
    random = np.random.default_rng(list(seed))
    fit = solve_own(plan, request, chunk)
    request = structs.replace(request, setup=fit.working.plan.setup)
    design_rows = site_rows(request, chunk)
    noisy, factors = dithered(fit.working, design_rows, fit.noise, random)
    if "working" in parts:
        parts["working"] = coarse_totals(noisy)
    if not isinstance(request, ErrorsRequest):
        return Release(totals=parts)

    common = model.options.intercept == "common"
    shift = np.array([request.recalibration]) if common else recalibration(fit)
    assumed = request.dispersion if request.modelled else None
    own = residuals_request(fit, fit.point, shift, request.inverse, request.information, assumed)
    reply = finish(own, answer_part(own, [chunk]))
    assert isinstance(reply, Residuals)
    meat, total = requested(own).meat(own, reply, fit.point), reply.total
    if model.options.cluster:
        hidden, total = meats.blurred_meat(meat, random)
    else:
        hidden = meats.averaged_meat(own, design_rows, noisy, factors, len(asked.names))
    parts["errors"] = meats.error_totals(parts["errors"], request, meat, noisy, hidden)
    parts["residuals"] = meats.coarse_residuals(model, total)
    if "trends" in parts:
        parts["trends"] = meats.coarse_trends(model.family.disclosure.trends(own, fit.point, chunk))
    if not (table and guard.outcome_varies(chunk)):
        return Release(table=no_table(model), totals=parts)
    means = _spline_means(request, surveyed.chunk, agreement)
    return Release(table=site_table(request, fit, meat, design_rows, means), totals=parts)


def _uncounted(guard: Guard, surveyed: Guarded, rows: Guarded) -> Floats:
    """The rows left out that the survey did not count, for each of the guard's causes."""
    told = Counter({cause: n for cause, n in surveyed.left_out.items() if n >= MIN_PEOPLE})
    counts = dict.fromkeys(guard.causes, 0.0)
    for cause, count in (rows.left_out - told).items():
        counts[cause if cause in counts else UNUSABLE] += count
    return np.array(list(counts.values()))


def _spline_means(request: ErrorsRequest, surveyed: Chunk, agreement: Agreement) -> Floats:
    """Each B-spline's mean at the site, as anyone can work it out from the survey.

    The survey says nothing of a curve's `by`. So a level's rows are taken to have the same share
    of each stretch here as over all sites.
    """
    model, means = request.model, request.level_shares.copy()
    for curve, columns, source in zip(
        model.smooths, model.design.smooths, model.sources, strict=True
    ):
        brackets = agreement.brackets[source]
        place = brackets.places(surveyed.site.labels[0], surveyed.numbers[curve.label])
        shares = np.bincount(place, minlength=len(brackets.values)) / len(place)
        means[columns] *= shares @ curve.spline.matrix(brackets.values)
        means[columns] /= means[columns].sum() or 1.0
    return means


def _idle(parts: dict[str, Any], plan: Plan, chunk: Chunk) -> dict[str, Any]:
    """The totals of a site whose intercept is infinite. It fits every row, and informs nothing."""
    if "errors" in parts:  # No term varies there, and it stands in the way of no separation.
        parts["errors"].orders[1:] = 1.0
    model, family = plan.model, plan.model.family
    setup = structs.replace(plan.setup, base=np.full(1, model.level))
    rows = site_rows(ModelRequest(names=plan.names, model=model, setup=setup), chunk)
    y, sums = outcome(model, rows.chunk), np.zeros(model.design.size)
    np.add.at(sums, rows.index, rows.weighted(rows.value))
    parts["working"] = structs.replace(
        parts["working"],
        rows=len(y),
        rank=1,
        columns=sums[: model.design.common],
        outcome=float(plan.census.sums(model.formula.response.label)[0]),
        trials=float(plan.census.trials()[0]),
        offset=float(plan.census.offsets()[0]),
    )
    if "residuals" in parts:
        parts["residuals"] = structs.replace(
            parts["residuals"],
            trials=float(rows.counted(np.ones(len(y))).sum()),
            outcome=float(rows.counted(y).sum()),
            level_deviance=float(rows.counted(family.deviance(y, rows.offset)).sum()),
            level_mean=float(rows.counted(family.mean(rows.offset)).sum()),
        )
    return parts
