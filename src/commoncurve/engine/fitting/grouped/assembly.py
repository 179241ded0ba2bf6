"""The last round of a fit with groups, and its estimate.

By the model, b has the covariance noise * A. The residuals add their excess over the model's
variances, which makes the sandwich of `sandwich`. A site's own coefficients are corrected likewise
for its own rows. The other levels' errors are the model's.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.assembly import deviance
from commoncurve.engine.fitting.curves import curve_facts, joint_facts, term_notes
from commoncurve.engine.fitting.estimate import (
    Estimate,
)
from commoncurve.engine.fitting.grouped.information import GroupInformation, Known
from commoncurve.engine.fitting.grouped.levels import Levels
from commoncurve.engine.fitting.grouped.working import GroupSolution, solve, sums_request
from commoncurve.engine.fitting.limits import check_likelihood, check_site_sizes
from commoncurve.engine.fitting.louis import Louis, gaps_of
from commoncurve.engine.fitting.sandwich import theta_covariance
from commoncurve.engine.fitting.tabled import total_summaries
from commoncurve.engine.fitting.variance_errors import in_columns, with_between
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.groups import (
    GroupErrors,
    GroupErrorsRequest,
    GroupFit,
)
from commoncurve.engine.reml.groups import Evaluation
from commoncurve.engine.variance import variance_of
from commoncurve.linalg.arrays import Floats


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
    asked = structs.asdict(sums_request(plan, real.at))
    reply = yield from ask(GroupErrorsRequest(**asked, fit=fit), GroupErrors)
    information = (GroupInformation if real.roots else Known)(at, real.roots)
    estimate = _assemble(stepped, solved, information, reply)
    extras = yield from plan.model.family.finish(
        replace(stepped, plan=replace(plan, model=estimate.model))
    )
    return structs.replace(estimate, extras=extras)


def _assemble(
    stepped: GroupSolution, solved: GroupSolution, information: GroupInformation, reply: GroupErrors
) -> Estimate:
    """The estimate, from the last step and the sums for its errors."""
    plan, working, sums, noise = solved.plan, solved.working, reply.total, solved.noise
    model, design, transform = plan.model, plan.model.design, solved.basis.transform
    back = np.linalg.pinv(transform)
    scores = noise * solved.totals.matrix + back.T @ sums.meat @ back
    covariance = theta_covariance(solved, scores) + variance_of(model.options).allowance(solved)
    coupling = np.zeros(covariance.shape)
    if working.shape is not None:
        louis = _louis(solved, information.fitted, sums.node_scores.swapaxes(0, 1))
        information = replace(information, louis=louis)
        coupling = in_columns(noise * information.observed[1], transform)
        covariance = covariance + in_columns(noise * louis.lost, transform) + coupling
    levels = Levels(stepped, solved, information, sums, (covariance + covariance.T) / 2)
    curves, events = curve_facts(solved, reply.residuals), plan.events
    edf = working.levels.degrees - solved.totals.rank
    estimate = Estimate(
        model=levels.model(),
        names=plan.names,
        setup=structs.replace(plan.setup, base=np.zeros(len(plan.names))),
        accounts=plan.census.accounts,
        theta=stepped.theta + plan.setup.base[0] * design.constant[: design.common],
        covariance=levels.covariance,
        curves=curves,
        joints=joint_facts(solved, reply.residuals),
        sites=levels.sites(),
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
        random=levels.random.get(-1),
        posterior=levels.posterior(coupling),
        groups=levels.groups(),
        notes=[*plan.notes, *term_notes(solved, curves)],
    )
    return with_between(estimate, transform, information.theta_degrees)


def _louis(solved: GroupSolution, at: Evaluation, node_scores: Floats) -> Louis:
    """For the first block's random coefficients. `node_scores` (m, Q, k) is R's r at each node."""
    working, first = solved.working, solved.working.blocks[0]
    assert working.at and working.at.doubt.nodes and working.shape
    nodes, weights = working.at.doubt.nodes, working.shape.weights
    parts = [each for each in at.search.priors.components if not each.place]
    axes = np.hstack([np.eye(first.width)[:, each.part.columns] @ each.axes for each in parts])
    arms = at.arms[first.columns].reshape(first.count, first.width, -1)
    return Louis(
        z=nodes.z[0],
        weights=weights,
        gaps=gaps_of(node_scores, nodes, weights, arms, solved.noise),
        pulls=axes.T @ at.left @ working.shape.pulls,
        scores=np.hstack(at.scores[: len(parts)]),
        precision=axes.T @ at.precision @ axes,
        spread=axes.T @ (at.precision + at.excess) @ axes,
        arms=axes.T @ arms,
        working=solved.fit.inverse,
    )
