"""The guard and the checks for sparse columns."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk, WholeSite, Wide
from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.run.dispatch.answers import answer_site
from commoncurve.study.checks import Checker
from commoncurve.study.folder import MAX_BYTES
from commoncurve.study.rules import HANDFUL, MIN_PEOPLE, ROWS_PER_PARAMETER
from commoncurve.wide.budget import GUARDING_SHARE
from commoncurve.wide.messages import (
    COMPONENT,
    NOTHING,
    FormsRequest,
    Overlaps,
    OverlapsRequest,
    Scores,
    ScoresRequest,
    TargetForms,
    target_groups,
)
from commoncurve.wide.site import with_extra
from commoncurve.wide.spectrum import PROBES


class GuardedWide:
    """The sparse columns of the kept rows. One in which one or two rows stand out is constant."""

    def __init__(self, wide: Wide, kept: Ints) -> None:
        self._wide, self._kept = wide, kept
        self.means, self.spreads = np.zeros((2, len(wide.means)))
        self.measured = wide.measured
        self.filled = wide.filled if wide.filled >= MIN_PEOPLE else 0
        for where, block in self.blocks():
            self.means[where] = block.mean(axis=1)
            self.spreads[where] = (block - block[:, :1]).std(axis=1)

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        return ((where, self._guarded(block)) for where, block in self._wide.blocks())

    def columns(self, index: Ints) -> Floats:
        return self._guarded(self._wide.columns(index))

    def _guarded(self, block: Floats) -> Floats:
        block = block.take(self._kept, axis=1)
        # If so few rows differ from the commonest value, that is the median of the first few.
        common = np.median(block[:, : 2 * HANDFUL - 1], axis=1, keepdims=True)
        rare = np.count_nonzero(block != common, axis=1) < HANDFUL
        block[rare] = common[rare]
        return block


def with_chosen(check: Checker, request: ModelRequest, site: WholeSite) -> Chunk:
    """The site's rows with the chosen columns."""
    extra, selected = request.model.extra, request.setup.selected
    check.require(request.setup.loadings is None, "it gives weights for the sparse columns")
    if (scores := request.setup.scores) is not None:
        count, design = scores.ridges.shape[-1], request.model.design
        check.shapes(scores, targets=(1, design.size - extra, count), ridges=(1, count))
        check.require(bool((scores.ridges > 0).all()), "its ridges are impossible")
    if not extra:
        check.require(selected is None or selected.shape == (1, 0), "it selects columns in vain")
        return site.chunk
    check.shapes(request.setup, selected=(1, extra))
    assert selected is not None
    _check_list(check, selected, site, COMPONENT)
    return with_extra(request, site)


def release_sparse(check: Checker, request: ModelRequest, plan: Plan, site: WholeSite) -> Message:
    """Answer, in the clear, any request that chooses sparse columns. `plan` is the site's own."""
    check.require(
        isinstance(request, ScoresRequest | OverlapsRequest | FormsRequest)
        and site.wide is not None,
        f"a study does not answer a {type(request).__name__}",
    )
    model = request.model
    check.require(
        all((np.diff(s.bins) >= 0).all() for s in model.smooths), "its bins are in no order"
    )
    with_chosen(check, request, site)
    if isinstance(request, FormsRequest):
        shaped = request.targets.ndim == 2 and len(request.targets) == model.design.size
        width = request.targets.shape[-1] + 1 + PROBES
        whole = request.start is not None and np.array_equal(request.start, np.eye(width))
        unasked = request.weights, request.mix, request.less
        check.require(
            shaped and whole and all(each is None for each in unasked),
            "it asks for more than the site's own kinship",
        )
    if isinstance(request, ScoresRequest | OverlapsRequest | FormsRequest):
        _check_list(check, request.chosen.columns, site, NOTHING)
    if isinstance(request, OverlapsRequest):
        _check_list(check, request.shortlist.columns, site, NOTHING)
        size = request.shortlist.columns.size
        check.require(0 < size**2 <= MAX_BYTES // 8, "its shortlist is empty or too long")
    setup = structs.replace(request.setup, shifts=plan.setup.shifts, base=plan.setup.base)
    reply = answer_site(structs.replace(request, setup=setup), site)
    if isinstance(reply, Scores) and reply.described is not None:
        # The coordinator fills a share of the room, and a site with more would have no table.
        spare = len(site.chunk) // ROWS_PER_PARAMETER - (model.design.size - model.design.common)
        room = np.minimum(reply.described.room, int(max(spare, 0) / GUARDING_SHARE))
        wild = reply.described.wild * (reply.described.wild >= MIN_PEOPLE)
        reply = structs.replace(
            reply, described=structs.replace(reply.described, room=room, wild=wild)
        )
    return reply


def check_sparse_reply(check: Checker, request: Message, reply: Message, count: int) -> None:
    """`count` is the number of sparse columns."""
    if isinstance(request, ScoresRequest) and isinstance(reply, Scores):
        targets = target_groups(request.model)[-1].targets.stop
        check.shapes(reply.sums, scores=(1, targets, count), degrees=(1, targets))
        described = reply.described
        check.require((described is not None) == request.describe, "its description is amiss")
        if described is not None:
            one, each = (1,), (1, count)
            check.shapes(described, measured=each, wild=each)
            check.shapes(described, means=each, spreads=each, share=one, room=one, filled=one)
            shapes = [loadings.shape[1:] for loadings in described.loadings]
            check.require(shapes == [(count,)], "its loadings have the wrong shape")
    elif isinstance(request, OverlapsRequest) and isinstance(reply, Overlaps):
        targets, size = (
            target_groups(request.model)[-1].targets.stop,
            request.shortlist.columns.size,
        )
        check.shapes(
            reply.sums,
            gram=(1, size, size),
            outcome_gram=(1, size, size),
            cross=(1, targets, size),
            degrees=(1, targets),
            inflation=(1, targets, size),
            free=(1, size),
            repeats=(1, len(request.model.smooth_terms), size),
        )
    elif isinstance(request, FormsRequest) and isinstance(reply, TargetForms) and reply.spectra:
        width, spectra = request.targets.shape[1] + 1 + PROBES, reply.spectra
        square = dict.fromkeys(("gram", "within", "within_mean", "across_mean"), (width, width))
        check.shapes(reply.total, products=(0, width), **square)
        shapes = [(*nodes.shape, width) for nodes in spectra.nodes]
        fits = len(shapes) == 1 and shapes == [loads.shape for loads in spectra.loads]
        check.require(fits, "its spectrum has the wrong shape")
    else:
        check.require(False, "it is of another kind than was asked for")


def _check_list(check: Checker, columns: Ints, site: WholeSite, lowest: int) -> None:
    assert site.wide is not None
    check.require(
        columns.ndim == 2
        and len(columns) == 1
        and ((columns >= lowest) & (columns < len(site.wide.means))).all(),
        "it lists columns that the site does not have",
    )
