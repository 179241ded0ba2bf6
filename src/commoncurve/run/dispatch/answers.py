"""The three steps of every answer: map a part, merge, and finish the sites."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import structs

from commoncurve.data.chunk import Chunk, WholeSite
from commoncurve.engine.messages.groups import CellsRequest, GroupErrorsRequest, GroupsRequest
from commoncurve.engine.messages.residuals import Residuals, ResidualsRequest
from commoncurve.engine.messages.rounds import FamilyRequest, ModelRequest, ProductsRequest
from commoncurve.engine.messages.stacks import Fold, Message, Tally, add, for_sites
from commoncurve.engine.messages.survey import Survey, SurveyRequest
from commoncurve.engine.sites.group_errors import group_errors_part
from commoncurve.engine.sites.groups import cells_part, group_sums_part
from commoncurve.engine.sites.products import products_part
from commoncurve.engine.sites.residuals import finish_residuals, merge_residuals, residuals_part
from commoncurve.engine.sites.rows import design_rows
from commoncurve.engine.sites.survey import merge_surveys, survey_part
from commoncurve.engine.variance.cells import merge_cells
from commoncurve.wide.messages import FormsRequest, KinshipRequest, TermsRequest


def needs_whole_sites(request: Message) -> bool:
    """Whether `answer_site` must answer, because the work does not add over parts."""
    if isinstance(request, ProductsRequest | ResidualsRequest | GroupsRequest):
        return request.model.extra > 0 or request.model.design.dense
    return not isinstance(request, SurveyRequest | CellsRequest)


def answers_shrink(request: Message) -> bool:
    """Whether whole sites' answers are large and only add, so that a task should merge its own."""
    return isinstance(request, FormsRequest | KinshipRequest | TermsRequest)


def takes_many_sites(request: ModelRequest) -> bool:
    """Whether `answer_part` can answer for several whole sites at once, from `joined_sites`."""
    on_rows = ProductsRequest | ResidualsRequest | GroupsRequest | FamilyRequest
    return isinstance(request, on_rows) and not request.model.extra


def answer_part(
    request: Message,
    chunks: Iterable[Chunk],
    sparse: Sequence[str] = (),
    starts: Mapping[str, int] | None = None,
    keep: bool = False,
) -> Message:
    """Summarise some rows of any sites.

    `sparse` names the sparse columns of the data, and `starts` counts each site's rows in earlier
    parts. Rows of sites that the request does not name are passed over. With `keep`, the chunks
    have room to keep what later requests can use again.
    """
    if isinstance(request, SurveyRequest):
        return survey_part(request, chunks, sparse)
    if isinstance(request, CellsRequest):
        return cells_part(request, chunks)
    assert isinstance(request, ModelRequest)
    blocks = design_rows(request, chunks, starts, keep)
    if isinstance(request, ProductsRequest):
        return products_part(request, blocks)
    if isinstance(request, GroupErrorsRequest):
        return group_errors_part(request, blocks)
    if isinstance(request, GroupsRequest):
        return group_sums_part(request, blocks)
    if isinstance(request, FamilyRequest):
        return request.answer(chunks, blocks)
    assert isinstance(request, ResidualsRequest)
    return residuals_part(request, blocks)


def answer_site(request: ModelRequest, site: WholeSite) -> Message:
    """Summarise one whole site, given its slice of the request."""
    if request.model.options.method != "pooled":
        from commoncurve.published.site import answer_paper

        return answer_paper(request, site)
    from commoncurve.wide.site import answer_sparse, with_extra

    if isinstance(request, ProductsRequest | ResidualsRequest | FamilyRequest):
        return answer_part(request, [with_extra(request, site)])
    return answer_sparse(request, site)


def merge(one: Message, other: Message) -> Message:
    """Combine two answers to one request. It is associative."""
    if isinstance(one, Survey) and isinstance(other, Survey):
        return merge_surveys(one, other)
    if isinstance(one, Residuals) and isinstance(other, Residuals):
        return merge_residuals(one, other)
    return add(one, other)


def merge_all(request: Message, answers: Iterable[Message]) -> Message:
    """Combine all the answers, in order. The two rounds whose sums are large add in place."""
    if not isinstance(request, ProductsRequest | ResidualsRequest):
        fold = Fold(merge)
        for answer in answers:
            fold.push(answer)
        return fold.result()
    tally, cells = Tally[Message](request.names), Fold(merge_cells)
    for answer in answers:
        if isinstance(answer, Residuals) and answer.cells is not None:
            cells.push(answer.cells)
            answer = structs.replace(answer, cells=None)
        tally.push(answer)
        del answer  # Or it would be held while the next is made.
    if isinstance(request, ResidualsRequest) and cells:
        return structs.replace(tally.result(), cells=cells.result())
    return tally.result()


def finish(request: Message, answer: Message) -> Message:
    """Make the reply from the merged answers of all of some sites' parts."""
    if isinstance(request, ResidualsRequest) and isinstance(answer, Residuals):
        return finish_residuals(for_sites(request, answer.names), answer)
    return answer


def answering(chunk: Chunk) -> Callable[[Message], Message]:
    """The carrier of one chunk that holds all the rows."""
    return lambda request: finish(request, answer_part(request, [chunk]))
