"""Answer a request from guarded rows, and cut from the answer what the guard does not cover."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats
from commoncurve.data.chunk import Chunk, WholeSite
from commoncurve.dispatch.answers import answer_part
from commoncurve.protocol.messages import (
    ModelRequest,
    Products,
    ProductsRequest,
    ResidualsRequest,
    Survey,
    SurveyRequest,
)
from commoncurve.protocol.stacks import Message
from commoncurve.sites.expansion import Expander
from commoncurve.sites.rows import site_rows
from commoncurve.study.checks import Checker
from commoncurve.study.guard import Guard
from commoncurve.study.noise import release_residuals, rounded
from commoncurve.study.requests import check_request, check_spread
from commoncurve.study.rules import MIN_PEOPLE
from commoncurve.study.sparse import release_sparse, with_safe_extra

SMALL_CAUSES = f"causes of under {MIN_PEOPLE} rows each"


@dataclass(frozen=True)
class Guarded:
    """A site's rows after the guard, with the names of its sparse columns.

    `exact` allows exact robust sums. `first` says that it has not yet answered for errors, and
    `seed` is a secret for this answer alone.
    """

    guard: Guard
    site: WholeSite
    sparse: tuple[str, ...]
    exact: bool
    first: bool
    seed: int


def release(check: Checker, request: Message, rows: Guarded) -> tuple[Message, str | None]:
    """The reply and, in the last round, how its squared residuals were summed."""
    guard, site = rows.guard, rows.site
    if isinstance(request, SurveyRequest):
        return _survey(request, site.chunk, rows.sparse), None
    check.require(isinstance(request, ModelRequest), "it is not a request")
    assert isinstance(request, ModelRequest)
    check_request(check, request, guard.options, site.chunk)
    chunk = with_safe_extra(check, request, guard, site)
    if isinstance(request, ProductsRequest):
        return _products(check, request, guard, chunk), None
    if isinstance(request, ResidualsRequest):
        return release_residuals(check, request, guard, chunk, rows.exact, rows.first, rows.seed)
    return release_sparse(check, request, guard, site), None


def moved(before: Floats, after: Floats) -> float:
    """The root mean square of what grouping changed, with no row counting above the third."""
    change = np.sort(np.abs(after - before))
    return float(rounded(np.sqrt(np.mean(np.minimum(change, change[-MIN_PEOPLE]) ** 2)), 2))


def _survey(request: SurveyRequest, chunk: Chunk, sparse: tuple[str, ...]) -> Message:
    dropped = {key: count for key, count in chunk.dropped.items() if count >= MIN_PEOPLE}
    if (rest := sum(chunk.dropped.values()) - sum(dropped.values())) >= MIN_PEOPLE:
        dropped[chunk.site.labels[0], SMALL_CAUSES] = rest
    survey = answer_part(request, [replace(chunk, cluster=None, dropped=dropped)], sparse)
    assert isinstance(survey, Survey)
    return survey


def _products(check: Checker, request: ProductsRequest, guard: Guard, chunk: Chunk) -> Message:
    """For events and counts, make every round depend on the outcomes through the same U'y.

    Sums of squared residuals would be new equations each round. For events they are replaced by
    their expectations, and otherwise rounded. The loss drops its one other term, y'offset.
    """
    reply, likelihood = answer_part(request, [chunk]), request.model.likelihood
    assert isinstance(reply, Products)
    if likelihood.quadratic:
        return reply
    rows, moments = site_rows(request, chunk), reply.local.moments
    assert moments is not None
    here = Expander(request.model, request.at)(rows)
    check.require((here.information > 0).all(), "its leverages are impossible")
    relative = here.information / rows.weighted(likelihood.derivatives(here.y, rows.offset)[1])
    check_spread(check, here.eta - rows.offset, relative, guard.design(chunk)[0].codes)
    observed = moments.expected if likelihood.dispersion else rounded(moments.observed, 3)
    weighted = observed * rounded(moments.weighted_observed / moments.observed, 3)
    local = structs.replace(
        reply.local,
        loss=reply.local.loss + rows.weighted(here.y) @ (rows.offset - request.setup.base[0]),
        moments=structs.replace(moments, observed=observed, weighted_observed=weighted),
    )
    return structs.replace(reply, local=local)
