"""A site's part in choosing sparse columns, and its rows with the chosen ones."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from commoncurve.arrays import Bools, Floats, Ints
from commoncurve.data.chunk import Chunk, Factor, WholeSite, Wide
from commoncurve.model.options import Options
from commoncurve.model.sparse import standardisation
from commoncurve.protocol.messages import ModelRequest
from commoncurve.protocol.stacks import Message
from commoncurve.selection.components import Components, leading_components
from commoncurve.selection.messages import (
    COMPONENT,
    MIN_ROWS,
    Overlaps,
    OverlapsRequest,
    Scores,
    ScoresRequest,
    SiteDescriptions,
    SiteOverlaps,
    SiteScores,
    target_groups,
)
from commoncurve.selection.scores import COLLINEAR, normal_scores
from commoncurve.selection.targets import Targets, left_by_polynomials, make_targets, read_table

ROWS_PER_COMPONENT = 4
# A score's robust variance is noisy, so it counts only past this multiple of the usual one.
SLACK = 1.5


@dataclass(frozen=True)
class Standard:
    """A site's standardised columns."""

    wide: Wide
    centres: Floats
    scales: Floats
    components: Components

    @property
    def scored(self) -> Bools:
        """The columns in which enough rows stand out."""
        return self.components.admitted

    def columns(self, index: Ints) -> Floats:
        """Shape (rows, columns), with zeros for padding and for constant columns."""
        real = np.flatnonzero((index >= 0) & (self.wide.spreads[np.maximum(index, 0)] > 0))
        values, index = np.zeros((len(index), self.components.values.shape[1])), index[real]
        values[real] = self.wide.columns(index) - self.centres[index, None]
        values[real] /= self.scales[index, None]
        return values.T

    def with_components(self, index: Ints) -> Floats:
        return np.hstack([self.components.values.T, self.columns(index[index >= 0])])


def with_extra(request: ModelRequest, site: WholeSite) -> Chunk:
    """The site's rows with its components, then its chosen columns, then zeros."""
    assert request.setup.selected is not None
    standard, selected = standardised(request.model.options, site), request.setup.selected[0]
    extra = standard.columns(selected)
    extra[:, selected == COMPONENT] = standard.components.values.T
    return replace(site.chunk, extra=extra)


def answer_sparse(request: ModelRequest, site: WholeSite) -> Message:
    if isinstance(request, ScoresRequest):
        return _scores(request, site)
    assert isinstance(request, OverlapsRequest)
    return _overlaps(request, site)


def standardised(options: Options, site: WholeSite) -> Standard:
    key, wide, rows = (Standard, options.intercept, options.seed), site.wide, len(site.chunk)
    if not isinstance(found := site.cache.get(key), Standard):
        assert wide is not None
        centres, scales = standardisation(wide.means, wide.spreads, options.intercept)
        most = (rows + ROWS_PER_COMPONENT - 2) // ROWS_PER_COMPONENT
        components = leading_components(
            wide.blocks, _enough_rows, centres, scales, most, options.seed
        )
        found = site.cache[key] = Standard(wide, centres, scales, components)
    return found


def _enough_rows(block: Floats) -> Bools:
    """Whether at least `MIN_ROWS` rows differ from each column's commonest value."""
    head = 2 * MIN_ROWS - 1
    if block.shape[1] < head:
        return np.zeros(len(block), bool)
    first = np.sort(block[:, :head], axis=1)
    middle = first[:, [head // 2]]  # If so few rows differ, this is the commonest value.
    enough = (first != middle).sum(axis=1) >= MIN_ROWS
    if not enough.all():
        enough = np.count_nonzero(block != middle, axis=1) >= MIN_ROWS
    return enough


class _Scorer:
    """Sums for blocks of columns (columns, rows), less the site's own, against the targets."""

    def __init__(self, targets: Targets, cluster: Factor | None, count: int) -> None:
        self._targets, rows = targets, len(targets.root)
        self._root = None if np.ptp(targets.root) == 0 else targets.root
        bases = np.hstack([targets.own, targets.curve, targets.values])
        self._bases, self._own = bases * targets.root[:, None], targets.own.T.copy()
        self._squares = np.column_stack([np.ones(rows), targets.values**2])
        self._products = np.empty((count, bases.shape[1]))
        self._moments = np.empty((count, self._squares.shape[1]))
        self._clusters = None
        if cluster is not None:
            self._clusters = csr_array((np.ones(rows), (cluster.codes, np.arange(rows))))

    def add(self, where: slice, block: Floats) -> None:
        products = np.matmul(block, self._bases, out=self._products[where])
        left = products[:, : len(self._own)] @ self._own
        np.subtract(block if self._root is None else block * self._root, left, out=left)
        if self._clusters is None:
            np.matmul(np.square(left, out=left), self._squares, out=self._moments[where])
            return
        left = np.ascontiguousarray(left.T)
        sizes = self._clusters @ left**2
        self._moments[where, 0] = total = sizes.sum(axis=0)
        for t, target in enumerate(self._targets.values.T, start=1):
            sums = (self._clusters * target) @ left
            sums -= sizes * (sums.sum(axis=0) / np.maximum(total, 1e-300))
            self._moments[where, t] = np.einsum("ij,ij->j", sums, sums)

    def result(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Each column's sum of squares, that less the curve, and its `cross` and `inflation`."""
        targets, first = self._targets, len(self._own)
        last = first + targets.curve.shape[1]
        curve, cross = self._products[:, first:last], self._products[:, last:].T.copy()
        squares = np.maximum(self._moments[:, 0], 1e-300)
        inflation = self._moments[:, 1:].T.copy()
        inflation *= (len(targets.root) / targets.unevenness)[:, None]
        # A true correlation r raises the sum over rows by 1 + 2 r**2, which is no sign of outliers.
        inflation /= SLACK * (squares + 2 * cross**2) if self._clusters is None else squares
        less_curve = squares - np.einsum("ij,ij->i", curve, curve)
        return squares, less_curve, cross, np.maximum(inflation, 1.0, out=inflation)


def _scores(request: ScoresRequest, site: WholeSite) -> Scores:
    standard, table = standardised(request.model.options, site), read_table(request, site.chunk)
    given, wide = standard.with_components(request.chosen.columns[0]), standard.wide
    targets = make_targets(table, given, given)
    scorer = _Scorer(targets, site.chunk.cluster, len(wide.means))
    for where, block in wide.blocks():
        scorer.add(where, block)
    squares, less_curve, cross, inflation = scorer.result()
    floor = COLLINEAR * len(given) * standard.scales**2
    for group in target_groups(request.model):
        part = cross[group.targets]
        left = less_curve if group.kind == "outcome" else squares
        usable = standard.scored & (left > floor)
        if group.kind == "own":
            left = left + np.einsum("ij,ij->j", part, part)
        part *= usable / np.sqrt(np.maximum(left, floor))
    scores = normal_scores(cross, targets.degrees[:, None], inflation)
    described = SiteDescriptions(
        means=wide.means[None],
        spreads=wide.spreads[None],
        loadings=[standard.components.loadings],
        share=np.array([standard.components.share]),
        room=np.array([table.room]),
        filled=np.array([wide.filled]),
    )
    return Scores(
        names=request.names,
        sums=SiteScores(scores=scores[None], degrees=targets.degrees[None]),
        described=described if request.describe else None,
    )


def _overlaps(request: OverlapsRequest, site: WholeSite) -> Overlaps:
    standard, table = standardised(request.model.options, site), read_table(request, site.chunk)
    fitted = standard.with_components(request.chosen.columns[0])
    targets = make_targets(table, standard.components.values.T, fitted)
    shortlist = request.shortlist.columns[0]
    columns = standard.columns(shortlist) / np.sqrt(len(fitted))
    scorer = _Scorer(targets, site.chunk.cluster, len(shortlist))
    scorer.add(slice(None), columns.T)
    squares, _, cross, inflation = scorer.result()
    free = squares > COLLINEAR
    usable = free & standard.scored[shortlist]
    left = columns * usable * targets.root[:, None]
    left -= targets.own @ (targets.own.T @ left)
    gram, curve = left.T @ left, targets.curve.T @ left
    sums = SiteOverlaps(
        gram=gram[None],
        outcome_gram=(gram - curve.T @ curve)[None],
        cross=(cross * usable)[None],
        degrees=targets.degrees[None],
        inflation=np.where(usable, inflation, 1.0)[None],
        free=free[None].astype(np.int64),
        repeats=left_by_polynomials(table, columns * usable)[None],
    )
    return Overlaps(names=request.names, sums=sums)
