"""A site's part in choosing sparse columns, and its rows with the chosen ones."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from commoncurve.data.chunk import Chunk, Factor, WholeSite
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message
from commoncurve.linalg.arrays import Floats
from commoncurve.wide.kinship import adjusted_columns, answer_forms, answer_kinship, composites
from commoncurve.wide.messages import (
    COMPONENT,
    FormsRequest,
    KinshipRequest,
    Overlaps,
    OverlapsRequest,
    Scores,
    ScoresRequest,
    SiteDescriptions,
    SiteOverlaps,
    SiteScores,
    Terms,
    TermsRequest,
    TermSums,
    target_groups,
)
from commoncurve.wide.scores import COLLINEAR, normal_scores
from commoncurve.wide.standard import standardised
from commoncurve.wide.targets import Targets, left_by_polynomials, make_targets, read_table, span

# A score's robust variance is noisy, so it counts only past this multiple of the usual one.
SLACK = 1.5


def with_extra(request: ModelRequest, site: WholeSite) -> Chunk:
    """The site's rows with its composites, then its chosen columns, then zeros."""
    assert request.setup.selected is not None
    standard, selected = standardised(request.model.options, site), request.setup.selected[0]
    extra = standard.columns(selected)
    extra[:, selected == COMPONENT] = composites(request, site, selected[selected >= 0]).values
    return replace(site.chunk, extra=extra)


def answer_sparse(request: ModelRequest, site: WholeSite) -> Message:
    """Answer any request of `messages` from one whole site."""
    if isinstance(request, ScoresRequest):
        return _scores(request, site)
    if isinstance(request, FormsRequest):
        return answer_forms(request, site)
    if isinstance(request, KinshipRequest):
        return answer_kinship(request, site)
    if isinstance(request, TermsRequest):
        return _terms(request, site)
    assert isinstance(request, OverlapsRequest)
    return _overlaps(request, site)


def _terms(request: TermsRequest, site: WholeSite) -> Terms:
    """The site's part of `TermSums`, in one pass over its columns."""
    standard, terms = (
        standardised(request.model.options, site),
        read_table(request, site.chunk).terms,
    )
    given = adjusted_columns(request, site, request.chosen.columns[0])
    terms = terms - terms.mean(axis=0)
    held = span(given - given.mean(axis=0)).T @ terms
    products = standard.cross(terms) * standard.scales[:, None]
    total = TermSums(gram=terms.T @ terms, explained=held.T @ held, products=products)
    return Terms(names=request.names, total=total)


class _Scorer:
    """Sums for blocks of columns (columns, rows), less the site's own, against the targets."""

    def __init__(self, targets: Targets, cluster: Factor | None, count: int) -> None:
        """Make room for `count` columns. Equal weights are skipped, which saves a product."""
        self._targets, rows = targets, len(targets.root)
        self._root = None if np.ptp(targets.root) == 0 else targets.root
        bases = np.hstack([targets.own, targets.values])
        self._bases, self._own = bases * targets.root[:, None], targets.own.T.copy()
        self._squares = np.column_stack([np.ones(rows), targets.values**2])
        self._products = np.empty((count, bases.shape[1]))
        self._moments = np.empty((count, self._squares.shape[1]))
        self._clusters = None
        if cluster is not None:
            self._clusters = csr_array((np.ones(rows), (cluster.codes, np.arange(rows))))

    def add(self, where: slice, block: Floats) -> None:
        """Take the sums for the columns at `where`.

        With g a weighted column less the site's own columns, and t a target, they are g't, g'g and
        the robust variance of g't, which is sum(g**2 t**2) over rows. With clusters it is the sum
        of squares of the clusters' totals of g t, each less its share of g't by its part of g'g, so
        that a true correlation does not pass for noise.
        """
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

    def result(self) -> tuple[Floats, Floats, Floats]:
        """Each column's sum of squares, and its `cross` and `inflation`."""
        targets, cross = self._targets, self._products[:, len(self._own) :].T.copy()
        squares = np.maximum(self._moments[:, 0], 1e-300)
        inflation = self._moments[:, 1:].T.copy()
        inflation *= (len(targets.root) / targets.unevenness)[:, None]
        # A true correlation r raises the sum over rows by 1 + 2 r**2, which is no sign of outliers.
        inflation /= SLACK * (squares + 2 * cross**2) if self._clusters is None else squares
        return squares, cross, np.maximum(inflation, 1.0, out=inflation)


def _scores(request: ScoresRequest, site: WholeSite) -> Scores:
    """Normal scores (1, T, p) for the partial correlation of every column with every target.

    With g a column less the site's terms, components and chosen columns, and t a target of unit
    length, r = g't / |g| goes through `normal_scores`. If t belongs to one of the site's own terms,
    g must keep its part in that term, so those squares are added back to |g|**2. A column that is
    collinear with the rest, or in which too few rows stand out, scores 0.
    """
    standard, table = standardised(request.model.options, site), read_table(request, site.chunk)
    chosen, wide = request.chosen.columns[0], standard.wide
    given = adjusted_columns(request, site, chosen)
    targets = make_targets(table, given, given)
    scorer = _Scorer(targets, site.chunk.cluster, len(wide.means))
    for where, block in wide.blocks():
        scorer.add(where, block)
    squares, cross, inflation = scorer.result()
    floor = COLLINEAR * len(given) * standard.scales**2
    usable = standard.scored & (squares > floor)
    for group in target_groups(request.model):
        part, left = cross[group.targets], squares
        if group.kind == "own":
            left = left + np.einsum("ij,ij->j", part, part)
        part *= usable / np.sqrt(np.maximum(left, floor))
    # The columns keep their part in the coarse curve, since taking it out would double the work.
    # That is exact for an unrelated column, and the shortlist's round is exact for all.
    degrees = targets.degrees.copy()
    degrees[-1] += targets.curve.shape[1] / targets.unevenness[-1]
    scores = normal_scores(cross, degrees[:, None], inflation)
    described = SiteDescriptions(
        means=wide.means[None],
        spreads=wide.spreads[None],
        measured=wide.measured[None].astype(np.int64),
        wild=wide.wild[None],
        loadings=[composites(request, site, chosen[chosen >= 0]).loadings],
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
    """The shortlist's cross-products, from which forward selection needs no further round.

    With L (rows, K) the standardised columns over the root of the rows, weighted, and less the
    site's terms and components, C the coarse curve's orthonormal basis and T the targets:

        gram = L'L,   outcome_gram = L'L - L'CC'L,   cross = T'L.

    The columns chosen so far set the working weights but are not projected out, since selection
    starts afresh and may drop them.
    """
    standard, table = standardised(request.model.options, site), read_table(request, site.chunk)
    fitted = adjusted_columns(request, site, request.chosen.columns[0])
    targets = make_targets(table, standard.components.values.T, fitted)
    shortlist = request.shortlist.columns[0]
    columns = standard.columns(shortlist) / np.sqrt(len(fitted))
    scorer = _Scorer(targets, site.chunk.cluster, len(shortlist))
    scorer.add(slice(None), columns.T)
    squares, cross, inflation = scorer.result()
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
