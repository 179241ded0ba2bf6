"""The pooled fit on the chosen sparse columns."""

import numpy as np
from msgspec import structs

from commoncurve.errors import CommonCurveError, listing
from commoncurve.fitting.census import Census, without
from commoncurve.fitting.estimate import Estimate
from commoncurve.fitting.plan import Plan, make_plan, with_extra
from commoncurve.fitting.pooled import conclude, fit_plan
from commoncurve.model.options import Options
from commoncurve.model.sparse import SiteColumns, SparseFit, standardisation
from commoncurve.protocol.exchange import Exchange
from commoncurve.protocol.stacks import Directory
from commoncurve.selection.messages import COMPONENT
from commoncurve.selection.search import Selection, padded, select

TOO_SMALL = "too few rows to adjust for the sparse columns"
DIFFUSE = "Many sparse columns, each too weak to choose, are related to"


def pooled_sparse(census: Census) -> Exchange[Estimate]:
    options, plan = census.options, make_plan(census, all_knots=True)
    selection = yield from select(plan)
    names, choices, described = plan.names, selection.choices, selection.described
    small = [name for name, choice in zip(names, choices, strict=True) if choice.biased]
    if len(small) == len(names):
        raise CommonCurveError(
            "No site has enough rows to find and adjust for the sparse columns that matter: the "
            f"largest has {plan.rows.max():,}. Merge sites that share their coefficients, or pass "
            "a few summaries of the columns as formula terms."
        )
    if small:
        census = yield from without(census, dict.fromkeys(small, TOO_SMALL))
        plan = make_plan(census, all_knots=True)
    kept = Directory(names).places(plan.names).tolist()
    selected = [[COMPONENT] * len(described.loadings[j]) + choices[j].columns for j in kept]
    plan = with_extra(plan, padded(selected))
    estimate = yield from conclude((yield from fit_plan(plan)))
    sparse = SparseFit(
        names=census.survey.sparse,
        sites=[_site_columns(options, selection, j) for j in kept],
        filled=int(described.filled[kept].sum()),
    )
    notes = _notes(plan, selection, kept, sparse, small)
    if selection.confounded:  # The bias is of unknown size, so no interval or test would hold.
        unknown = np.full_like(estimate.covariance, np.nan)
        estimate = structs.replace(estimate, covariance=unknown, summaries=None)
    return structs.replace(estimate, sparse=sparse, notes=[*estimate.notes, *notes])


def _site_columns(options: Options, selection: Selection, j: int) -> SiteColumns:
    described, choice = selection.described, selection.choices[j]
    loadings, picked = described.loadings[j], np.array(choice.columns, np.int64)
    columns = np.union1d(np.flatnonzero(loadings.any(axis=0)), picked)
    means = described.means[j, columns]
    centres, scales = standardisation(means, described.spreads[j, columns], options.intercept)
    return SiteColumns(
        columns=columns,
        means=means,
        centres=centres,
        scales=scales,
        loadings=loadings[:, columns],
        picked=np.searchsorted(columns, picked),
        reasons=choice.reasons,
    )


def _notes(
    plan: Plan, selection: Selection, kept: list[int], sparse: SparseFit, small: list[str]
) -> list[str]:
    choices = [selection.choices[j] for j in kept]
    notes = []
    if components := max(len(site.loadings) for site in sparse.sites):
        notes.append(f"Each site also adjusts for up to {components} principal component(s).")
    if sparse.filled:
        notes.append(
            f"{sparse.filled:,} missing value(s) of sparse columns took their site's mean."
        )
    if small:
        notes.append(
            f"{listing(small)} had too few rows for the columns that confound the fit, and took "
            "no part in it."
        )
    if short := [name for name, choice in zip(plan.names, choices, strict=True) if choice.lacks]:
        notes.append(
            f"{listing(short)} had too few rows for every chosen column, and left out some that "
            "showed no sign of confounding."
        )
    if selection.confounded:
        notes.append(
            f"{DIFFUSE} {listing(selection.confounded)} and to the outcome. Between them they may "
            "bias the fit by any amount, so it has no intervals or tests. Add a score that sums "
            "them, with weights from other data, as a formula term."
        )
    if not selection.settled:
        notes.append(
            "More sparse columns matter than could be chosen, so the intervals may be too narrow."
        )
    return notes
