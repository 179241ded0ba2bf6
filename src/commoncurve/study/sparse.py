"""The guard and the checks for sparse columns."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats, Ints
from commoncurve.data.chunk import Chunk, WholeSite, Wide
from commoncurve.dispatch.answers import answer_site
from commoncurve.protocol.messages import ModelRequest
from commoncurve.protocol.stacks import Message
from commoncurve.selection.budget import GUARDING_SHARE
from commoncurve.selection.messages import (
    COMPONENT,
    NOTHING,
    Overlaps,
    OverlapsRequest,
    Scores,
    ScoresRequest,
    target_groups,
)
from commoncurve.selection.site import standardised, with_extra
from commoncurve.study.checks import Checker
from commoncurve.study.exposure import Projection
from commoncurve.study.folder import MAX_BYTES
from commoncurve.study.guard import Guard
from commoncurve.study.rules import MIN_PEOPLE, ROWS_PER_PARAMETER

# A chosen column is left out only if the others all but hold it, so that no bias follows.
SOLVED = 0.999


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
        common = np.median(block[:, : 2 * MIN_PEOPLE - 1], axis=1, keepdims=True)
        rare = np.count_nonzero(block != common, axis=1) < MIN_PEOPLE
        block[rare] = common[rare]
        return block


def with_safe_extra(check: Checker, request: ModelRequest, guard: Guard, site: WholeSite) -> Chunk:
    """The site's rows with the chosen columns, less any that would single out a row."""
    extra, selected = request.model.extra, request.setup.selected
    if not extra:
        check.require(selected is None or selected.shape == (1, 0), "it selects columns in vain")
        return site.chunk
    check.shapes(request.setup, selected=(1, extra))
    assert selected is not None
    _check_list(check, selected, site, COMPONENT)
    components = len(standardised(guard.options, site).components.values)
    check.require((selected == COMPONENT).sum() == components, "it miscounts the components")
    _check_room(check, guard, site, int((selected != NOTHING).sum()))
    chunk = with_extra(request, site)
    assert chunk.extra is not None

    def exposes(columns: Floats) -> bool:
        design = guard.design(replace(chunk, extra=columns))
        return bool(Projection(design, chunk.weights).exposed(SOLVED, SOLVED).any())

    if exposes(chunk.extra):
        for column in range(extra):
            if exposes(chunk.extra[:, : column + 1]):
                chunk.extra[:, column] = 0.0
    return chunk


def release_sparse(check: Checker, request: ModelRequest, guard: Guard, site: WholeSite) -> Message:
    check.require(
        isinstance(request, ScoresRequest | OverlapsRequest) and site.wide is not None,
        f"a study does not answer a {type(request).__name__}",
    )
    assert isinstance(request, ScoresRequest | OverlapsRequest)
    check.require(not request.model.extra, "it has extra columns too soon")
    check.require(
        all((np.diff(s.bins) >= 0).all() for s in request.model.smooths), "its bins are in no order"
    )
    _check_list(check, request.chosen.columns, site, NOTHING)
    _check_room(check, guard, site, int((request.chosen.columns >= 0).sum()))
    if isinstance(request, OverlapsRequest):
        _check_list(check, request.shortlist.columns, site, NOTHING)
        size = request.shortlist.columns.size
        check.require(0 < size**2 <= MAX_BYTES // 8, "its shortlist is empty or too long")
    reply = answer_site(request, site)
    if isinstance(reply, Scores) and reply.described is not None:
        # The coordinator fills a share of the room, which must stay within the site's limit.
        room = np.minimum(reply.described.room, int(_spare(guard, site) / GUARDING_SHARE))
        reply = structs.replace(reply, described=structs.replace(reply.described, room=room))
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
            repeats=(1, len(request.model.smooths), size),
        )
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


def _spare(guard: Guard, site: WholeSite) -> int:
    """How many more coefficients of its own the site may have."""
    return len(site.chunk) // ROWS_PER_PARAMETER - guard.parameters(site.chunk)


def _check_room(check: Checker, guard: Guard, site: WholeSite, columns: int) -> None:
    problem = f"it would give the site more than one coefficient for {ROWS_PER_PARAMETER} rows"
    check.require(columns <= _spare(guard, site), problem)
