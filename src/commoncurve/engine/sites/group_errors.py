"""The last round of a fit with grouping factors: how far its residuals depart from the model."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from commoncurve.engine.messages.groups import GroupErrors, GroupErrorsRequest, GroupErrorTotals
from commoncurve.engine.messages.residuals import ResidualTotals
from commoncurve.engine.sites.expansion import Expansion
from commoncurve.engine.sites.groups import GroupedRows, grouped_rows
from commoncurve.engine.sites.residuals import add_bins
from commoncurve.engine.sites.rows import Rows, Stretch
from commoncurve.engine.variance.hc2 import EXACT, estimated
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.groups import group_sums
from commoncurve.model.design import width
from commoncurve.model.levels import averaged_block, blocks_of


def group_errors_part(request: GroupErrorsRequest, blocks: Iterable[Rows | Stretch]) -> GroupErrors:
    """The sums over some rows that the errors of a fit with groups need."""
    model, fit, layout = request.model, request.fit, blocks_of(request.model, request.count)
    design, size, sites = model.design, len(fit.inverse), request.count
    nodes, own, shared = request.at and request.at.doubt.nodes, width(design.own), design.shared
    sums = GroupErrorTotals(
        meat=np.zeros((size, size)),
        own_meat=np.zeros((sites, own, own)),
        shared_noise=np.zeros(width(shared)),
        own_noise=np.zeros((sites, own)),
        spread=np.zeros((sites, 2)),
        rows=np.zeros((3, len(fit.loadings))),
        counts=np.zeros((2, design.common)),
        means=np.zeros((4, averaged_block(layout).count)),
        node_scores=np.zeros((nodes.weights.shape[1], layout[0].count, size) if nodes else 0),
    )
    bins, totals = np.zeros(model.bin_shape), Counter[str]()
    for each in grouped_rows(request, blocks):
        (here, spread), rows, levels = each.expanded(), each.rows, each.levels
        moved = each.times(fit.step)
        eta, ones = here.at.eta + moved, np.ones(len(moved))
        left = here.rows.sparse(design.size)[:, : design.common] @ fit.transform
        left -= levels.matrix @ fit.loadings
        _add_variances(sums, each, here, left, moved)
        if request.at is not None:
            eta += request.at.doubt.recalibration[each.site]
        add_bins(bins, model, rows, here.residuals(eta))
        totals.update(here.totals(eta))
        filled = replace(levels, value=1.0 * (levels.value != 0)).matrix
        for total, marks in zip(
            sums.rows, [ones, *model.family.outcome.sides(here.at.y)], strict=False
        ):
            total += np.asarray(marks, float) @ filled
        each.common.add_to(sums.counts[:1], ones)
        each.common.add_to(sums.counts[1:], here.at.y * rows.counted(ones))
        if spread is not None:
            law, level = model.family, each.level(averaged_block(layout))
            means = ones, law.mean(eta), law.slope(eta), spread.mean(law.mean(eta + spread.moves))
            for total, values in zip(sums.means, means, strict=True):
                np.add.at(total, level, rows.counted(values))
        if nodes:
            seen, level = np.unique(each.level(layout[0]), return_inverse=True)
            for total, scores in zip(sums.node_scores, here.at_nodes()[1], strict=True):
                total[seen] += group_sums(level, left, len(seen), scores)
    residuals = ResidualTotals(bins=bins, **totals)
    return GroupErrors(names=request.names, total=sums, residuals=residuals)


def _add_variances(
    sums: GroupErrorTotals,
    each: GroupedRows,
    here: Expansion,
    left: Floats,
    moved: Floats,
) -> None:
    """HC2, as in `variance.rows`, for rows with this R that the last step `moved`.

    A score that is not linear in the random effects varies more over their posterior than its
    leverage says. That excess is added to its square.
    """
    request = each.request
    assert isinstance(request, GroupErrorsRequest)
    fit, model, information = request.fit, request.model, here.information * request.fit.discount
    influence, own = left @ fit.inverse, fit.levels.times_rows(each.levels)
    forms = np.vecdot(influence, left), np.vecdot(own, each.levels.value)
    kept = 1 - information * (forms[0] + forms[1]) * fit.corrected
    squares = np.square(here.score - here.information * moved)
    modelled = fit.noise * information
    sums.spread[:] += group_sums(
        each.site, np.column_stack([squares, information * kept]), len(sums.spread)
    )
    if fit.modelled:
        return
    squares += here.beyond_linear()
    share = 1 - 1 / (1 + fit.prior_events * fit.noise * forms[0] / model.family.unit**2)
    variance, _, noisiness, _ = estimated(
        np.sqrt(squares.clip(0)), kept, modelled, share, kept < EXACT, np.inf
    )
    excess, noise = variance - modelled, noisiness * modelled**2
    sums.meat[:] += (left.T * excess) @ left
    sums.shared_noise[:] += noise @ (influence @ fit.transform[model.design.shared].T) ** 4
    start = 0
    for block in each.blocks:
        mine = own[:, start : (start := start + block.width)]
        if block.own:
            products = (mine[:, :, None] * mine[:, None]).reshape(len(mine), -1)
            found = group_sums(each.site, products, request.count, excess)
            sums.own_meat[:] += found.reshape(sums.own_meat.shape)
            sums.own_noise[:] += group_sums(each.site, mine**4, request.count, noise)
