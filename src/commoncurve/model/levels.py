"""The order of the coefficients that belong to a level: of a grouping factor, or of the site.

A model with `GroupTerm`s solves for these together, from sparse sums. They come in blocks, one for
each factor, and within a block level by level. The largest comes first, to be eliminated.
"""

from dataclasses import dataclass, replace
from itertools import accumulate, groupby

from commoncurve.model.design import Design, Model, width
from commoncurve.model.terms import GroupTerm


@dataclass(frozen=True)
class Part:
    """The `columns` of a level that have a covariance of their own, and their `design`.

    They are those of the model's `place`-th grouped `term` or, with none, a site's own.
    """

    design: Design
    columns: slice
    term: GroupTerm | None = None
    place: int = -1

    @property
    def random(self) -> bool:
        return bool(self.design.random.any())


@dataclass(frozen=True)
class Block:
    """`count` levels of `width` coefficients each, from column `start` on."""

    parts: tuple[Part, ...]
    count: int
    width: int
    start: int = 0

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.count * self.width)

    @property
    def term(self) -> GroupTerm | None:
        """One that finds a row's level, if that is not its site."""
        return self.parts[0].term if self.parts else None

    @property
    def own(self) -> bool:
        return bool(self.parts) and self.term is None


def blocks_of(model: Model, sites: int) -> list[Block]:
    """Where the loss ties rows together, no factor can be eliminated, and the first is empty."""
    found, design = [], model.design
    for _, run in groupby(enumerate(model.groups), lambda pair: (pair[1].factors, pair[1].random)):
        places, terms = zip(*run, strict=True)
        ends = list(accumulate(term.columns for term in terms))
        parts = tuple(
            Part(Design(list(term.terms)), slice(end - term.columns, end), term, place)
            for place, term, end in zip(places, terms, ends, strict=True)
        )
        found.append(Block(parts, len(terms[0].cells), ends[-1]))
    if own := width(design.own):
        found.append(Block((Part(design, slice(0, own)),), sites, own))
    found.sort(key=lambda block: -block.count * block.width)
    found = [Block((), 1, 1)] * design.dense + found
    starts = accumulate((block.count * block.width for block in found), initial=0)
    return [replace(block, start=start) for block, start in zip(found, starts, strict=False)]


def averaged_block(blocks: list[Block]) -> Block:
    """The largest, whose levels carry the shifts that average predictions over the posterior."""
    return next(block for block in blocks if block.parts)
