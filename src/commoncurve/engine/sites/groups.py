"""A fit with grouping factors, at the sites: its sparse design, and the sums that step it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add

import numpy as np
from scipy.sparse import csr_array

from commoncurve.data.chunk import Chunk
from commoncurve.engine.messages.groups import (
    CellsRequest,
    CellTotals,
    Distinct,
    FoundCells,
    GroupsRequest,
    GroupSums,
    GroupTotals,
)
from commoncurve.engine.messages.rounds import BiasReduction, Nodes
from commoncurve.engine.messages.stacks import Directory, Fold
from commoncurve.engine.sites.averaged import Spread
from commoncurve.engine.sites.expansion import Expansion, Predictors
from commoncurve.engine.sites.rows import Rows, Stretch, outcome, values_of
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.bordered import LevelRows
from commoncurve.linalg.groups import group_sums
from commoncurve.linalg.sparse_rows import SparseRows
from commoncurve.model.levels import Block, blocks_of
from commoncurve.model.terms.base import Values


def cells_part(request: CellsRequest, chunks: Iterable[Chunk]) -> FoundCells:
    """The combinations of levels that have rows, for each term that needs them."""
    fold, sites = Fold[Distinct](add), Directory(request.names)
    fold.push(Distinct([term.cells for term in request.terms]))
    factors = {f: Directory(request.levels[f]) for term in request.terms for f in term.factors}
    for chunk in filter(len, chunks):
        site = sites.places(chunk.site.labels)[chunk.site.codes]
        codes = {
            label: known.places(chunk.factors[label].labels)[chunk.factors[label].codes][site >= 0]
            for label, known in factors.items()
        }
        values, site = Values({}, codes, {}, None), request.numbers.places[site[site >= 0]]
        fold.push(Distinct([np.unique(term.cell(values, site)) for term in request.terms]))
    return FoundCells(names=request.names, total=CellTotals(cells=fold.result()))


def level_rows(blocks: list[Block], rows: Rows, site: Ints) -> LevelRows:
    """X, for rows at these places among all sites. A row that has no level is zero there."""
    values, count, index, value = values_of(rows.chunk), len(site), [], []
    for block in blocks:
        level, columns = 0 * site, np.zeros((count, block.width))
        if block.term is not None:
            level = block.term.level(values, site)
            for part in block.parts:
                assert part.term is not None
                columns[:, part.columns] = part.term.values(values, count) * (level >= 0)[:, None]
        elif block.own:
            level, own = site, rows.design.part(slice(rows.own, None), rows.common)
            np.put_along_axis(columns, own.index.T, own.value.T, axis=1)
        index.append(block.start + block.width * level.clip(0)[:, None] + np.arange(block.width))
        value.append(columns)
    return LevelRows(np.hstack(index).astype(np.int32), np.hstack(value), blocks[-1].columns.stop)


def level_in(blocks: list[Block], levels: LevelRows, block: Block) -> Ints:
    """Each row's level in one of the blocks."""
    slot = sum(other.width for other in blocks if other.start < block.start)
    return (levels.index[:, slot] - block.start) // block.width


def level_spread(
    blocks: list[Block], levels: LevelRows, variances: Floats, nodes: Nodes | None, blurred: bool
) -> Spread:
    """Beside any nodes of the first block, the rest of each row's variance is a normal error."""
    if nodes is None:
        return Spread.normal(variances)
    level, first = level_in(blocks, levels, blocks[0]), levels.value[:, : blocks[0].width]
    along = np.einsum("ia,iab->bi", first, nodes.axes[level])
    found = Spread(nodes.z[0] @ along, nodes.weights.T[:, level], True, bool(nodes.near.all()))
    return found.blurred(variances - np.square(along).sum(axis=0)) if blurred else found


@dataclass(frozen=True)
class GroupedRows:
    """A block of `rows`, as a request about groups sees it."""

    request: GroupsRequest
    blocks: list[Block]
    rows: Rows

    @cached_property
    def site(self) -> Ints:
        return self.request.numbers.places[self.rows.site]

    @cached_property
    def levels(self) -> LevelRows:
        """Rows that are kept from pass to pass keep this too."""
        cache, rows = self.rows.chunk.cache, self.rows
        if cache.get(LevelRows, (None,))[0] is not rows.design:
            cache[LevelRows] = rows.design, level_rows(self.blocks, rows, self.site)
        found: LevelRows = cache[LevelRows][1]
        return found

    @cached_property
    def common(self) -> SparseRows:
        """Z, as one group."""
        return self.rows.design.part(slice(self.rows.own)).by(0 * self.site)

    def common_of(self, expanded: Rows) -> SparseRows:
        """The same for the rows of an expansion, whose family may have filled some slots."""
        return replace(
            self.common,
            **{n: getattr(expanded.design, n)[: expanded.own] for n in ("index", "value")},
        )

    def level(self, block: Block) -> Ints:
        """Each row's level in a block."""
        return level_in(self.blocks, self.levels, block)

    def times(self, point: Floats) -> Floats:
        common = self.rows.common
        return self.common.times(point[None, :common]) + self.levels.matrix @ point[common:]

    def expanded(self) -> tuple[Expansion, Spread | None]:
        """The loss, averaged over the posterior, with pseudo-rows for the fixed levels."""
        at, rows, model = self.request.at, self.rows, self.request.model
        y = outcome(model, rows.chunk)
        if at is None:
            return model.family.expand(
                rows, Predictors(model, y, rows.offset, rows.offset, None)
            ), None
        doubt, (eta, previous) = at.doubt, (self.times(each) for each in (at.point, at.previous))
        forms, fixed = doubt.random.forms(self.levels), None
        if doubt.whole is not None:
            fixed = (doubt.whole.forms(self.levels) - forms).clip(0)
        shifts = doubt.recalibration[self.request.numbers.places]
        reduction = BiasReduction(
            inverse=shifts, noise=0 * shifts + doubt.events, recalibration=shifts
        )
        thetas = at.point[: rows.common], at.previous[: rows.common]
        here = Predictors(model, y, rows.offset + eta, rows.offset + previous, reduction, thetas)
        spread = level_spread(
            self.blocks, self.levels, doubt.noise * forms, doubt.nodes, doubt.blurred
        )
        return model.family.expand_spread(rows, here, spread, fixed), spread


def grouped_rows(request: GroupsRequest, blocks: Iterable[Rows | Stretch]) -> Iterable[GroupedRows]:
    layout = blocks_of(request.model, request.count)
    for rows in blocks:
        assert isinstance(rows, Rows)
        yield GroupedRows(request, layout, rows)


def group_sums_part(request: GroupsRequest, blocks: Iterable[Rows | Stretch]) -> GroupSums:
    """The sums of `GroupTotals`, in time and memory that follow the rows and their cells."""
    model, layout, at = request.model, blocks_of(request.model, request.count), request.at
    common, size, nodes = model.design.common, layout[-1].columns.stop, at and at.doubt.nodes
    lower, arms, tied = np.zeros((1, common**2)), np.zeros((size, common)), np.zeros((common,) * 2)
    (gradient, columns), (scores, weights) = np.zeros((2, 1, common)), np.zeros((2, size))
    node_sums = np.zeros((2, nodes.weights.shape[1], layout[0].count) if nodes else 0)
    moments, shape_sums = np.zeros((request.count, 7)), np.zeros(model.family.shape_sums)
    fold, totals = Fold[csr_array](add), np.zeros(4)
    fold.push(csr_array((size, size)))
    for each in grouped_rows(request, blocks):
        here, levels, rows = each.expanded()[0], each.levels, each.rows
        design = each.common_of(here.rows)
        design.add_outer(lower, common * np.arange(common), here.information)
        if (second := here.second) is not None:
            whole = second.design.by(0 * each.site)
            whole.add_outer(lower, common * np.arange(common), second.information)
            whole.add_to(gradient, second.score)
        for index, value in zip(levels.index.T, levels.value.T, strict=True):
            design.by(index.astype(np.int64)).add_to(arms, here.information * value)
            np.add.at(weights, index, here.information * (value != 0))
        fold.push(levels.products(here.information))
        if (further := here.beyond_rows(each.common, levels)) is not None:
            tied, arms = tied + further[:common, :common], arms + further[common:, :common]
            fold.push(csr_array(further[common:, common:]))
        design.add_to(gradient, here.score)
        scores += levels.transposed @ here.score
        if at is None:
            each.common.add_to(columns, np.ones(len(rows.site)))
        crowding, bend = np.square(here.leverage).sum(), here.bend().sum() if at else 0.0
        totals += len(rows.site), here.loss.sum(), bend, crowding
        if model.family.dispersion.moments(False):
            moments += _moments(each, here)
        shape_sums += [terms.sum() for terms in here.shape_terms()]
        if nodes:
            level, (losses, _, squares) = each.level(layout[0]), here.at_nodes()
            for total, values in zip(node_sums, (losses, squares), strict=True):
                for out, row in zip(total, values, strict=True):
                    np.add.at(out, level, row)
    square = lower.reshape(common, common)
    found = GroupTotals(
        rows=int(totals[0]),
        common=np.tril(square) + np.tril(square, -1).T + tied,
        arms=arms,
        levels=fold.result(),
        weights=weights,
        gradient=np.append(gradient, scores),
        loss=float(totals[1]),
        bend=float(totals[2]),
        crowding=float(totals[3]),
        columns=columns[0],
        moments=moments,
        shape_sums=shape_sums,
        node_sums=node_sums,
    )
    return GroupSums(names=request.names, total=found)


def _moments(each: GroupedRows, here: Expansion) -> Floats:
    y = here.at.y
    outcomes = each.rows.counted(y), np.where(y > 0, 1.0, 0.0)
    by_row = *here.dispersion_terms(), here.plain_information, *here.recalibrated(), *outcomes
    return group_sums(each.site, np.column_stack(by_row), each.request.count)
