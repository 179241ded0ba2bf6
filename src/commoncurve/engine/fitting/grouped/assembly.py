"""The last round of a fit with groups, and its estimate.

By the model, b has the covariance noise * A. The residuals add their excess over the model's
variances, which makes the sandwich of `sandwich`. A site's own coefficients are corrected likewise
for its own rows. The other levels' errors are the model's.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting import louis
from commoncurve.engine.fitting.assembly import averaging, deviance
from commoncurve.engine.fitting.curves import curve_facts, joint_facts, term_notes
from commoncurve.engine.fitting.estimate import (
    Estimate,
    GroupEstimates,
    LevelErrors,
    SiteEstimates,
    SparseMatrix,
)
from commoncurve.engine.fitting.grouped.information import GroupInformation, Known
from commoncurve.engine.fitting.grouped.working import GroupSolution, solve
from commoncurve.engine.fitting.limits import check_likelihood, check_site_sizes
from commoncurve.engine.fitting.sandwich import theta_covariance
from commoncurve.engine.fitting.tabled import total_summaries
from commoncurve.engine.fitting.variance_errors import random_effects, with_between
from commoncurve.engine.fitting.variance_law import KNOWN
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.groups import (
    GroupErrors,
    GroupErrorsRequest,
    GroupErrorTotals,
    GroupFit,
    SiteNumbers,
)
from commoncurve.engine.variance import variance_of
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import SitePrior
from commoncurve.model.design import Model, width
from commoncurve.model.levels import Block, averaged_block


def concluded(stepped: GroupSolution) -> Exchange[Estimate]:
    """The point is the last step's, and its errors rest on the information that is real."""
    solved, plan, real = stepped, stepped.plan, stepped.working.discounted()
    if real is not stepped.working:
        solved = solve(real, stepped, hold=True)
    check_site_sizes(solved)
    if real.shape is not None:
        check_likelihood(solved, real.blocks[0].count)
    at, variance = real.evaluation(solved, {}), variance_of(plan.model.options)
    fit = GroupFit(
        step=stepped.vector - real.point,
        transform=solved.basis.transform,
        loadings=at.loadings,
        inverse=solved.fit.inverse,
        levels=real.levels,
        noise=solved.noise,
        discount=real.discount,
        modelled=solved.modelled or plan.model.design.dense,
        corrected=variance.corrected,
        prior_events=variance.prior_events,
    )
    count = len(plan.names)
    asked = {"names": plan.names, "model": plan.model, "setup": plan.setup, "count": count}
    numbers = SiteNumbers(places=np.arange(count))
    reply = yield from ask(
        GroupErrorsRequest(**asked, numbers=numbers, at=real.at, fit=fit), GroupErrors
    )
    information = (GroupInformation if real.roots else Known)(at, real.roots)
    estimate = _assemble(stepped, solved, information, reply)
    extras = yield from plan.model.family.finish(
        replace(stepped, plan=replace(plan, model=estimate.model))
    )
    return structs.replace(estimate, extras=extras)


def _assemble(
    stepped: GroupSolution, solved: GroupSolution, information: GroupInformation, reply: GroupErrors
) -> Estimate:
    plan, working, sums, noise = solved.plan, solved.working, reply.total, solved.noise
    model, design, transform = plan.model, plan.model.design, solved.basis.transform
    back = np.linalg.pinv(transform)
    scores = noise * solved.totals.matrix + back.T @ sums.meat @ back
    covariance = theta_covariance(solved, scores) + variance_of(model.options).allowance(solved)
    if working.shape is not None:
        information, more = _with_nodes(solved, information, sums.node_scores.swapaxes(0, 1))
        covariance = covariance + transform @ more @ transform.T
    covariance = (covariance + covariance.T) / 2
    shifts = averaging(model, sums.means.T if working.at else None)
    groups = _group_estimates(solved, information, sums, covariance)
    own_random = [each for each in information.fitted.search.priors.components if each.block.own]
    curves, events = curve_facts(solved, reply.residuals), plan.events
    effects = groups.random[len(groups.random) - len(own_random) :]
    edf = working.levels.degrees - solved.totals.rank
    estimate = Estimate(
        model=_with_effects(model, stepped, shifts),
        names=plan.names,
        setup=structs.replace(plan.setup, base=np.zeros(len(plan.names))),
        accounts=plan.census.accounts,
        theta=stepped.theta + plan.setup.base[0] * design.constant[: design.common],
        covariance=covariance,
        curves=curves,
        joints=joint_facts(solved, reply.residuals),
        sites=_site_estimates(stepped, solved, information, sums, covariance, groups, shifts),
        dispersion=solved.dispersion,
        noise=noise,
        residual_degrees=max(solved.residual_degrees - edf, 1.0),
        events=None if events is None else float(events.sum()),
        site_events=events,
        exposure=model.family.exposure(model, solved.totals),
        bias_reduced=events is not None and bool(working.at and working.at.doubt.whole),
        level_counts=sums.counts[:, design.shared],
        deviance=deviance(model, reply.residuals),
        summaries=total_summaries(solved, solved.totals.vector, scores, stepped.theta),
        random=effects[0] if effects else None,
        groups=structs.replace(groups, random=groups.random[: len(groups.random) - len(effects)]),
        notes=[*plan.notes, *term_notes(solved, curves)],
    )
    return with_between(estimate, transform, information.theta_degrees)


def _with_nodes(
    solved: GroupSolution, information: GroupInformation, node_scores: Floats
) -> tuple[GroupInformation, Floats]:
    """What a posterior that is not normal adds to the covariance, in the fitted basis: `louis`."""
    working, at, first = solved.working, information.fitted, solved.working.blocks[0]
    assert working.at and working.at.doubt.nodes and working.shape
    nodes, weights, shape = (
        working.at.doubt.nodes,
        working.shape.weights,
        (first.count, first.width, -1),
    )
    arms, loadings = (
        at.arms[first.columns].reshape(shape),
        at.loadings[first.columns].reshape(shape),
    )
    own = working.sums.gradient[len(solved.theta) :][first.columns].reshape(shape)
    common = np.einsum("jq,jqk->jk", weights, node_scores) + (own * loadings).sum(axis=1)
    scores = (common - common.mean(axis=0)) / np.sqrt(solved.noise)
    information = replace(information, common_scores=scores)
    lost = louis.lost_precision(node_scores, nodes, weights, arms, solved.fit.inverse, solved.noise)
    return information, lost + solved.noise * information.coupling


def _with_effects(model: Model, solved: GroupSolution, shifts: Floats | float) -> Model:
    fitted, blocks = {}, solved.working.blocks
    for block in blocks:
        for k, part in enumerate(part for part in block.parts if part.term is not None):
            own = np.zeros(block.count) + (
                shifts if block is averaged_block(blocks) and not k else 0.0
            )
            effects = solved.of(block)[:, part.columns].copy()
            fitted[id(part.term)] = structs.replace(part.term, effects=effects, shifts=own)
    return structs.replace(model, terms=[fitted.get(id(term), term) for term in model.terms])


def _variances(
    solved: GroupSolution, information: GroupInformation, place: int
) -> tuple[Floats, Floats]:
    """A block's covariances (levels, width, width) given theta, and their degrees of freedom."""
    block, squares = solved.working.blocks[place], solved.working.levels.squares[place]
    found = solved.noise * squares
    for move in information.shrinkage:
        each = move[block.columns].reshape(block.count, block.width, 1)
        found = found + each * each.mT
    changes = [np.einsum("jii->ji", change.squares[place]) for change in information.changes]
    degrees = information.degrees(np.einsum("jii->ji", squares), changes)
    random = np.concatenate([part.design.random for part in block.parts])
    return found, np.where(random, KNOWN, degrees)  # The shrinkage error has allowed for it.


def _group_estimates(
    solved: GroupSolution, information: GroupInformation, sums: GroupErrorTotals, covariance: Floats
) -> GroupEstimates:
    """Its `random` has an entry for each random term and, last, for any random part of the site."""
    working, at, model = solved.working, information.fitted, solved.plan.model
    probe = np.random.default_rng(0).uniform(1, 2, len(working.free))
    fixed = np.concatenate([np.tile(_fixed(block), block.count) for block in working.blocks])
    sizes = working.gram.matrix.diagonal()
    probe *= fixed / (sizes := np.sqrt(np.where(sizes > 0, sizes, 1.0)))
    null = probe - working.levels.solve(working.gram.matrix @ probe)
    null *= np.abs(null) * sizes > 1e-6
    errors, random = {}, {}
    for place, block in enumerate(working.blocks):
        if block.term is None:
            continue
        shape, (variances, degrees) = (
            (block.count, block.width),
            _variances(solved, information, place),
        )
        loadings = working.loadings[block.columns]
        variances = np.einsum("jii->ji", variances) + np.vecdot(
            loadings @ covariance, loadings
        ).reshape(shape)
        rows, *sides = sums.rows[:, block.columns].reshape(3, *shape).max(axis=2).astype(np.int64)
        pure = np.any(
            [side == 0 for side in sides[: len(model.family.outcome.sides(np.ones(1)))]], axis=0
        ) * np.ones(block.count, np.int64)
        for part in block.parts:
            errors[part.place] = LevelErrors(
                np.sqrt(variances[:, part.columns]),
                degrees[:, part.columns],
                rows,
                pure * (not block.term.random),
            )
        if not block.term.random and not block.term.by_site and null[block.columns].any():
            raise CommonCurveError(
                f"The data do not determine {block.term.label!r}: other terms repeat some of its "
                "levels, as a site's intercept does those that lie at that site alone. Make it "
                f"random, as (1 | {block.term.label}), or set intercept='common'."
            )
    for k, each in enumerate(at.search.priors.components):
        design, root = each.part.design, working.roots[k]
        maps = (
            design.uncentre(solved.plan.setup.shifts)[0]
            if each.block.own
            else np.eye(len(design.names), design.size)
        )
        random[each.part.place % (len(model.groups) + 1)] = random_effects(
            SitePrior(each.fixed, each.axes),
            root,
            at.slopes[k] / each.block.count,
            partial(information.variance, k, noise=solved.noise),
            design,
            maps,
            solved.noise,
        )
    return GroupEstimates(
        gram=SparseMatrix.of(working.gram.matrix),
        roots=list(working.levels.roots),
        loadings=working.loadings,
        null=null,
        errors=[errors[place] for place in sorted(errors)],
        random=[random[place] for place in sorted(random)],
    )


def _fixed(block: Block) -> Bools:
    return np.concatenate([~part.design.random for part in block.parts] or [np.zeros(1, bool)])


def _site_estimates(
    stepped: GroupSolution,
    solved: GroupSolution,
    information: GroupInformation,
    sums: GroupErrorTotals,
    covariance: Floats,
    groups: GroupEstimates,
    shifts: Floats | float,
) -> SiteEstimates:
    """A site's xi holds the errors of the other levels too, so it may be tied to other sites'."""
    plan, working, transform = solved.plan, solved.working, solved.basis.transform
    design, count = plan.model.design, len(plan.names)
    size, shared = width(design.own), width(design.shared)
    (inverse, variances, null), own_degrees = (
        np.zeros((3, count, size, size)),
        np.zeros((count, size)),
    )
    loadings, recalibration = np.zeros((count, size, design.common)), np.zeros(count)
    moving = _running_away(stepped)
    separated = np.tile(np.append(moving[design.shared], np.zeros(size, bool)), (count, 1))
    for place, block in enumerate(working.blocks):
        if block.own:
            inverse, (variances, own_degrees) = (
                working.levels.squares[place],
                _variances(solved, information, place),
            )
            variances = variances + sums.own_meat
            own_degrees = _joined(own_degrees, np.einsum("jii->ji", variances), sums.own_noise)
            loadings = working.loadings[block.columns].reshape(loadings.shape)
            null[:, :, 0] = groups.null[block.columns].reshape(count, size)
            separated[:, shared:] = moving[design.common :][block.columns].reshape(count, size)
            recalibration += shifts if block is averaged_block(working.blocks) else 0.0
    maps = design.uncentre(plan.setup.shifts)
    between = [
        information.theta_degrees(row[None] @ transform[design.shared])
        for row in maps[0, :shared, :shared]
    ]
    degrees = _joined(np.array(between), np.diag(covariance)[design.shared], sums.shared_noise)
    residual = (
        np.maximum(
            plan.rows * sums.spread[:, 1] / np.maximum(working.sums.moments[:, 2], 1e-300), 0
        )
        if working.at
        else sums.spread[:, 1]
    )
    return SiteEstimates(
        values=stepped.point.own.values + np.outer(plan.setup.base, design.constant[design.own]),
        recalibration=recalibration + (working.at.doubt.recalibration if working.at else 0.0),
        z_on_x=loadings,
        inverse=inverse,
        covariance=variances,
        cross=np.zeros(loadings.shape),
        null=null,
        degrees=np.hstack([np.tile(degrees, (count, 1)), own_degrees[:, design.own_named]]),
        separated=(np.abs(maps) @ separated[:, :, None] > 0)[:, :, 0].astype(np.int64),
        exact=np.zeros(count, np.int64),
        dispersion=sums.spread[:, 0] / np.where(sums.spread[:, 1] > 0, sums.spread[:, 1], np.nan),
        typical_weight=np.ones(count),
        residual_degrees=residual,
    )


def _joined(degrees: Floats, variances: Floats, noise: Floats) -> Floats:
    """With the doubt from estimating each row's variance by its own residual."""
    return np.maximum(1 / (1 / degrees + noise / np.maximum(variances, 1e-150) ** 2), 1.0)


def _running_away(solved: GroupSolution) -> Bools:
    """Marks the coefficients that the last step still moved by a unit, as in `steps`."""
    working, sums = solved.working, solved.working.sums
    if working.at is None:
        return np.zeros(len(solved.vector), bool)
    squares = np.append(
        np.diag(sums.common) / solved.totals.information,
        sums.levels.diagonal() / np.maximum(sums.weights, 1e-300),
    )
    design, arms = solved.plan.model.design, np.sqrt(squares)
    for term, columns in design.linear_terms:
        if term.kind == "factors" and term.scope == "common":
            arms[columns] = 1.0
    return np.asarray(np.abs(solved.vector - working.point) * arms > 0.5)
