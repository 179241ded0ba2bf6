"""The pooled fit on the chosen sparse columns, corrected for those too weak to choose."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.census import Census, take_census, without
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.plan import Plan, make_plan, with_extra
from commoncurve.engine.fitting.pooled import conclude, fit_plan
from commoncurve.engine.fitting.solution import Solved
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.engine.messages.stacks import Directory, take
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.sparse import FARTHEST, SiteColumns, SparseFit, standardisation
from commoncurve.wide.budget import Choice
from commoncurve.wide.correction import Correction, correct, pooled_weights
from commoncurve.wide.messages import COMPONENT, SiteDescriptions
from commoncurve.wide.notes import (
    FAR_FROM_ZERO,
    correction_note,
    proxy_note,
    selection_notes,
    unscored_notes,
    widened_note,
)
from commoncurve.wide.proxies import refuse_copies, through_components
from commoncurve.wide.search import ask_scores, padded, select
from commoncurve.wide.stand_ins import with_stand_ins

TOO_SMALL = "too few rows to adjust for the sparse columns"
UNMEASURED = "site lacks a sparse column that confounds the fit"


def pooled_sparse(census: Census) -> Exchange[Estimate]:
    """Fit y = f(w) + x'beta(site) + noise where x has many columns, by double selection.

    A site adjusts, with no penalty, for its principal components and for the columns related either
    to the curves and terms or to the outcome. Choosing for the outcome alone would miss confounders
    that the curve absorbs. Sites that cannot adjust for the confounders are left out. `correct`
    then adds scores for the columns too weak to choose, and the error of those scores joins the
    covariances, as does any bias that can be neither ruled out nor removed.
    """
    plan = make_plan(census, all_knots=True)
    first = yield from ask_scores(plan, padded([[]] * len(plan.names)), describe=True)
    assert first.described is not None
    if census.options.intercept == "common" and _far_from_zero(plan, first.described):
        return (yield from _with_site_intercepts(census))
    selection = yield from with_stand_ins(plan, (yield from select(plan, first)))
    names, causes = plan.names, _causes(plan, selection.choices)
    if causes:
        plan = make_plan((yield from without(census, causes)), all_knots=True)
    kept = Directory(names).places(plan.names)
    notes = list(selection_notes(selection, names, plan.survey.sparse, kept.tolist()))
    notes += unscored_notes(first, plan.survey.sparse)
    choices, described = [selection.choices[j] for j in kept], take(selection.described, kept)
    chosen = padded([choice.columns for choice in choices])
    proxies = yield from through_components(plan, described, chosen, selection.proxies)
    refuse_copies(proxies, plan.survey.sparse)
    notes += [proxy_note(each, plan.survey.sparse) for each in proxies]

    selection = replace(selection, choices=choices, described=described)
    if (correction := (yield from correct(plan, selection))) and correction.adjusts:
        plan = replace(plan, setup=correction.setup)
        scores = yield from ask_scores(plan, chosen, describe=True)
        assert scores.described is not None
        described = scores.described
    selected = [
        [COMPONENT] * len(loadings) + choice.columns
        for loadings, choice in zip(described.loadings, choices, strict=True)
    ]
    solution = yield from fit_plan(with_extra(plan, padded(selected)))
    estimate = yield from conclude(solution)
    sparse = SparseFit(
        names=plan.survey.sparse,
        sites=[_site_columns(plan, described, *each) for each in enumerate(choices)],
        filled=int(described.filled.sum()),
    )
    setup = structs.replace(estimate.setup, loadings=None, scores=None)
    estimate = structs.replace(estimate, sparse=sparse, setup=setup)
    if correction and correction.adjusts:
        effects = _effects(estimate, solution, correction)
        estimate = _allowing(estimate, solution, correction, correction.allowance.covariance)
        notes.append(correction_note(correction, estimate, effects @ correction.allowance.shift))
    if correction and correction.doubt is not None:
        narrow, estimate = estimate, _allowing(estimate, solution, correction, correction.doubt)
        notes.append(widened_note(correction.doubtful, narrow, estimate))
    return structs.replace(estimate, notes=[*estimate.notes, *notes])


def _far_from_zero(plan: Plan, described: SiteDescriptions) -> bool:
    means = plan.rows @ described.means / plan.rows.sum()
    return bool(np.linalg.norm(means * pooled_weights(plan, described)) > FARTHEST)


def _with_site_intercepts(census: Census) -> Exchange[Estimate]:
    """A site's coefficients for such columns can give it any level, so the model is the same."""
    options = structs.replace(census.options, intercept="site")
    estimate = yield from pooled_sparse((yield from take_census(options, False)))
    return structs.replace(estimate, notes=[*estimate.notes, FAR_FROM_ZERO])


def _causes(plan: Plan, choices: list[Choice]) -> dict[str, str]:
    """The sites to leave out, and why."""
    causes = {
        name: TOO_SMALL if choice.biased else UNMEASURED
        for name, choice in zip(plan.names, choices, strict=True)
        if choice.biased or choice.unmeasured
    }
    if len(causes) == len(plan.names):
        raise CommonCurveError(
            "No site has enough rows to find and adjust for the sparse columns that matter: the "
            f"largest has {plan.rows.max():,}. Merge sites that share their coefficients, or pass "
            "a few summaries of the columns as formula terms."
        )
    return causes


def _site_columns(plan: Plan, described: SiteDescriptions, j: int, choice: Choice) -> SiteColumns:
    """What site j's part of the fit needs to rebuild its extra columns for new rows.

    It keeps the moments of only those sparse columns that were chosen or load on a component or
    score. `picked` gives the places of the chosen ones among them.
    """
    loadings, picked = described.loadings[j], np.array(choice.columns, np.int64)
    columns: Ints = np.union1d(np.flatnonzero(loadings.any(axis=0)), picked)
    means, intercept = described.means[j, columns], plan.model.options.intercept
    centres, scales = standardisation(means, described.spreads[j, columns], intercept)
    return SiteColumns(
        columns=columns,
        means=means,
        centres=centres,
        scales=scales,
        loadings=loadings[:, columns],
        picked=np.searchsorted(columns, picked),
        reasons=choice.reasons,
    )


def _effects(estimate: Estimate, solution: Solved, correction: Correction) -> Floats:
    """What an error in each target's coefficient does to the fit's, (columns, targets).

    An error eta in the targets' coefficients is one of A @ maps @ eta in b, for the common columns.
    For a site's own terms it is one error at all sites.
    """
    maps, count = correction.targets.maps, estimate.model.design.common
    common = solution.inverse @ solution.totals.matrix @ maps[:count]
    return np.vstack([common, np.pad(maps[count:], ((0, estimate.model.extra), (0, 0)))])


def _allowing(
    estimate: Estimate, solution: Solved, correction: Correction, errors: Floats
) -> Estimate:
    """Add the covariance `errors` of the targets' coefficients to the fit's covariances."""
    count = estimate.model.design.common
    common, own = np.split(_effects(estimate, solution, correction), [count])
    scores = solution.totals.matrix @ correction.targets.maps[:count]

    def spread(loading: Floats) -> Floats:
        covariance = loading @ errors @ loading.T
        return (covariance + covariance.T) / 2

    sites, summaries, sparse = estimate.sites, estimate.summaries, estimate.sparse
    assert summaries is not None and sparse is not None
    before = 0.0 if sparse.common_error is None else sparse.common_error
    return structs.replace(
        estimate,
        covariance=estimate.covariance + spread(common),
        sites=structs.replace(sites, covariance=sites.covariance + spread(own)),
        summaries=structs.replace(
            summaries, score_covariance=summaries.score_covariance + spread(scores)
        ),
        sparse=structs.replace(sparse, common_error=before + spread(own)),
    )
