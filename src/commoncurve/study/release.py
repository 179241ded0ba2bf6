"""Answer a request from guarded rows, and cut from the answer what the guard does not cover."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats
from commoncurve.data.chunk import Chunk, WholeSite
from commoncurve.dispatch.answers import answer_part
from commoncurve.protocol.messages import (
    ErrorsRequest,
    ModelRequest,
    OwnCoefficients,
    Point,
    Products,
    ProductsRequest,
    Survey,
    SurveyRequest,
)
from commoncurve.protocol.stacks import Message
from commoncurve.sites.products import Working, products_part
from commoncurve.sites.rows import design_rows, stacked
from commoncurve.study.checks import Checker
from commoncurve.study.guard import Guard
from commoncurve.study.noise import release_errors, rounded
from commoncurve.study.requests import check_request, check_spread
from commoncurve.study.rules import MIN_PEOPLE
from commoncurve.study.sparse import release_sparse, with_safe_extra

SMALL_CAUSES = f"causes of under {MIN_PEOPLE} rows each"
START_STEPS = 4
START_RIDGE = 0.5
START_MOVE = 3.0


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
    if isinstance(request, ErrorsRequest):
        return release_errors(check, request, guard, chunk, rows.exact, rows.first, rows.seed)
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

    The usual start weights each row by its own outcome, so the site takes its own. The sum
    of squares would be a new equation each round, so its Pearson part is replaced: for events by
    its expectation, and for counts by a rounded sum in which no two rows stand out.
    """
    model = request.model
    if model.family.linear:
        return answer_part(request, [chunk])
    point = request.point or _start(request, chunk)
    previous = request.previous or (request.leverage and _start(request, chunk))
    request = structs.replace(request, point=point, previous=previous)
    blocks, working = list(design_rows(request, [chunk])), Working(request)
    response, weights = np.hstack([working(rows) for rows in blocks])
    eta = np.concatenate([rows.predictor(stacked(point)) - rows.offset for rows in blocks])
    offset = np.concatenate([rows.offset for rows in blocks])
    sampling = np.concatenate([rows.weights for rows in blocks])
    check.require((weights > 0).all(), "its leverages are impossible")
    baseline = sampling * model.family.variance(model.family.mean(offset))
    check_spread(check, eta, weights / baseline, guard.design(chunk)[0].codes)
    if model.family.scale:
        pearson = sampling.sum() * (1 - guard.parameters(chunk) / len(chunk))
    else:
        variance = weights / sampling
        capped = np.minimum(variance / np.sort(variance)[MIN_PEOPLE - 1], 1.0)
        pearson = rounded((capped * weights * (response - eta) ** 2).sum(), 3)
    reply = answer_part(request, [chunk])
    assert isinstance(reply, Products)
    squares = np.full((1, 1), (weights * eta * (2 * response - eta)).sum() + pearson)
    return structs.replace(reply, sums=structs.replace(reply.sums, squares=squares))


def _start(request: ProductsRequest, chunk: Chunk) -> Point:
    """A rough fit to the site alone, by short ridge steps, which see the outcomes only as U'y."""
    design = request.model.design
    rows = list(design_rows(request, [chunk]))
    values, ridge = np.zeros(design.size), None

    def point() -> Point:
        return Point(values[: design.common], OwnCoefficients(values=values[None, design.common :]))

    for _ in range(START_STEPS):
        sums = products_part(structs.replace(request, point=point(), leverage=None), rows).sums
        gram = design.layout.leading(sums.gram[0, 0], design.size)
        if ridge is None:
            ridge = np.diag(gram) / len(chunk) + 1e-100
            ridge[: design.linear] = START_RIDGE
        step = np.linalg.solve(gram + np.diag(ridge), sums.rhs[0, 0]) - values
        move = max(np.abs(block.predictor(step[None]) - block.offset).max() for block in rows)
        values = values + step * min(START_MOVE / max(move, 1e-100), 1.0)
    return point()
