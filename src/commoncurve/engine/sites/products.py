"""The cross-products round: the loss and its first two derivatives, as sums."""

from collections.abc import Iterable

import numpy as np

from commoncurve.engine.messages.rounds import (
    Products,
    ProductsRequest,
    ProductTotals,
    SiteMoments,
    SiteProducts,
)
from commoncurve.engine.sites.expansion import Expander, Expansion
from commoncurve.engine.sites.rows import Rows, Stretch
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import Arrow


def products_part(request: ProductsRequest, blocks: Iterable[Rows | Stretch]) -> Products:
    """Each site's U'WU, U'(s r) and loss, with the sums for its dispersion and any shape."""
    model, sites, family = request.model, len(request.names), request.model.family
    design, groups = model.design, sites * model.pieces
    counts, loss, reach = np.zeros(groups), np.zeros(groups), np.zeros(sites)
    gram, gradient = np.zeros((groups, design.layout.length)), np.zeros((groups, design.size))
    totals, moments = np.zeros((groups, design.size)), None
    if wanted := family.dispersion.moments(model.options.weights is not None):
        moments = SiteMoments(**{name: np.zeros(sites) for name in SiteMoments.__struct_fields__})
    expand, shape_sums = Expander(model, request.at), np.zeros(family.shape_sums)
    nodes = request.at.posterior.nodes if request.at and request.at.posterior else None
    node_sums = np.zeros((2, nodes.weights.shape[1], sites)) if nodes else None
    bend = np.zeros(sites) if nodes or (request.at and request.at.reshaped) else None
    shape_scores = np.zeros((sites, design.size)) if request.setup.blur else None
    for rows in blocks:
        if not isinstance(rows, Rows):
            rows.add_products(gram, gradient, loss)
            rows.sites.count(counts)
            continue
        here = expand(rows)
        here.add_gram(gram)
        here.rows.by_piece.add_to(gradient, here.score)
        if (second := here.second) is not None:
            second.design.add_outer(gram, design.layout.offsets, second.information)
            second.design.add_to(gradient, second.score)
        rows.pieces.add(loss, here.loss)
        rows.pieces.count(counts)
        if moments is not None:
            _add_moments(moments, wanted, rows, here)
        shape_sums += [rows.weighted(terms).sum() for terms in here.shape_terms()]
        if shape_scores is not None:
            rows.design.add_to(shape_scores, here.shape_scores())
        if node_sums is not None:
            losses, _, squares = here.at_nodes()
            for total, values in zip(
                node_sums.reshape(-1, sites), [*losses, *squares], strict=True
            ):
                rows.sites.add(total, values)
        if bend is not None:
            rows.sites.add(bend, here.bend())
        if request.at is not None:
            rows.sites.raise_maxima(reach, np.abs(here.at.eta - here.at.previous))
        elif moments is not None:
            rows.by_piece.add_to(totals, rows.weighted(np.ones(len(rows.site))))
    if moments is None:  # Then W = I, and the totals are in U'WU already.
        summed = Arrow(design.layout, gram.sum(axis=0, keepdims=True), design.common)
        totals = summed.times(design.constant[None])
    shape = (sites, model.pieces)
    return Products(
        names=request.names,
        total=ProductTotals(columns=totals.sum(axis=0), shape_sums=shape_sums),
        local=SiteProducts(
            rows=counts.reshape(shape).astype(np.int64),
            gram=gram.reshape(*shape, design.layout.length),
            gradient=gradient.reshape(*shape, design.size),
            loss=loss.reshape(shape),
            halvings=_safe_halvings(reach / family.unit, family.safe_share),
            moments=moments,
            bend=bend,
            node_sums=None if node_sums is None else np.moveaxis(node_sums, 2, 0),
            shape_scores=shape_scores,
        ),
    )


def _add_moments(sums: SiteMoments, wanted: tuple[str, ...], rows: Rows, here: Expansion) -> None:
    """Add a block's part in the fields that are `wanted`."""
    score, information = here.recalibrated()
    squares, expected = here.dispersion_terms()
    for total, values in (
        (sums.observed, squares if rows.weights is None else squares / rows.weights),
        (sums.expected, expected),
        (sums.weighted_observed, squares),
        (sums.weighted_expected, rows.weighted(expected)),
        (sums.information, here.plain_information),
        (sums.recalibrated_score, score),
        (sums.recalibrated_information, information),
    ):
        rows.sites.add(total, values)
    if "outcome" in wanted:
        rows.sites.add(sums.outcome, rows.counted(here.at.y))
        rows.sites.add(sums.positive_rows, rows.weighted((here.at.y > 0).astype(float)))


def _safe_halvings(reach: Floats, share: float) -> Floats:
    """How often to halve a Newton step that moves no row's predictor by more than `reach`.

    It is in the family's units, in each of which w changes by at most a factor of e.
    So the share log(1 + reach) / reach of the step descends, as does the family's own `share`. Only
    the whole number travels, since the reach itself describes one row.
    """
    reach = np.maximum(reach, 1.0)
    return np.ceil(-np.log2(np.maximum(np.log1p(reach) / reach, share)))
