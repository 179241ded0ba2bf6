"""`Sites` whose sparse sums reach the coordinator, which steps every level with theta."""

from dataclasses import replace

import numpy as np

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.grouped.assembly import concluded
from commoncurve.engine.fitting.grouped.priors import check_blocks, first_priors
from commoncurve.engine.fitting.grouped.working import (
    GroupSolution,
    GroupWorking,
    solve,
    sums_request,
)
from commoncurve.engine.fitting.plan import Plan, Reshaping
from commoncurve.engine.fitting.quadrature import VAGUE, is_vague, next_posterior, shape_of
from commoncurve.engine.fitting.stacked import THETA_TOLERANCE
from commoncurve.engine.fitting.steps import MAX_STEPS, SITE_TOLERANCE
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.groups import (
    Doubt,
    Expanded,
    GroupSums,
    GroupTotals,
)
from commoncurve.engine.messages.rounds import Posterior
from commoncurve.engine.reml.mixed import RUNAWAY
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.bordered import Bordered, Inverse
from commoncurve.model.levels import blocks_of


class Grouped:
    """The posterior that the loss is averaged over lags one step behind, as in `Stacked`."""

    most_steps = MAX_STEPS

    def __init__(self) -> None:
        self._posterior: Posterior | None = None
        self._length = np.inf

    def start(self, plan: Plan) -> Exchange[GroupSolution]:
        """The typical level starts shrunk halfway."""
        check_blocks(plan, blocks := blocks_of(plan.model, len(plan.names)))
        sums = yield from _ask_sums(plan, None)
        priors = first_priors(
            plan, blocks, gram := Bordered(sums.levels, blocks[0].count, blocks[0].width)
        )
        roots = [np.eye(len(each.slots)) for each in priors.components]
        levels = priors.inverse(gram, priors.covariances(roots))
        return solve(
            GroupWorking(plan, blocks, None, sums, sums.columns, None, priors, roots, levels)
        )

    def totals(self, solved: GroupSolution, reshaping: Reshaping | None) -> Exchange[GroupWorking]:
        """A step is halved while the loss bends along it over twice as much as was foreseen."""
        last, plan = solved.working, solved.plan
        step, theta, levels = _step(solved)
        self._length, doubt = theta + float(levels.mean()), self._doubt(solved, float(levels.max()))
        if reshaping is not None:
            plan = plan.model.family.replanned(plan, reshaping.shape, solved.totals)
        slack = solved.noise * (1 + last.levels.degrees)
        for _ in range(MAX_STEPS):
            sums = yield from _ask_sums(plan, at := Expanded(last.point + step, last.point, doubt))
            if sums.bend <= step @ last.times(step) + slack:
                break
            step = step / 2
        else:
            raise CommonCurveError(f"No step lowers the loss. {plan.model.family.outcome.advice}")
        gram, shape = replace(last.gram, matrix=sums.levels), None
        if self._posterior is not None and doubt.nodes is not None:
            shape = shape_of(self._posterior, gram.top, sums.node_sums[0].T)
        try:
            inverse = last.priors.inverse(gram, last.priors.covariances(last.roots))
        except np.linalg.LinAlgError:
            raise CommonCurveError(RUNAWAY) from None
        return replace(last, plan=plan, at=at, sums=sums, shape=shape, levels=inverse)

    def moved_far(self) -> bool:
        return self._length > 1

    def solve(
        self, sums: GroupWorking, last: GroupSolution, tune: bool, hold: bool
    ) -> GroupSolution:
        if hold and last.moved > 1:
            raise CommonCurveError(RUNAWAY)
        return solve(sums, None if tune else last, hold)

    def settled(self, solved: GroupSolution, late: bool) -> bool:
        _, theta, levels = _step(solved)
        at = solved.working.at
        averaged = at is not None and at.doubt.noise > 0 and self._length < 1
        return (
            averaged
            and max(theta, solved.moved) < THETA_TOLERANCE
            and levels.max() < SITE_TOLERANCE
        )

    def unsettled(self, plan: Plan) -> str:
        return ""

    def errors(self, solved: GroupSolution) -> Exchange[Estimate]:
        return concluded(solved)

    def _doubt(self, solved: GroupSolution, longest: float) -> Doubt:
        """The first block has nodes if it is all random, and has little information."""
        working, plan, noise = solved.working, solved.plan, solved.noise
        family, random, whole = plan.model.family, working.levels, None
        fixed = plan.reduces_bias or not all(term.random for term in plan.model.groups)
        if fixed and not plan.model.design.dense:
            covariances = working.priors.covariances(working.roots)
            random, whole = working.priors.inverse(working.gram, covariances, False), random
        root, gram, last = random.roots[0][0], working.gram.top, self._posterior
        root = root[:, root.any(axis=0)]
        edf = np.einsum("jik,jik->j", random.conditional, gram)
        vague = is_vague(edf, working.weights(working.blocks[0]), noise)
        most = family.quadrature_columns
        found = next_posterior(gram, root, noise, vague, longest, most, last, working.shape)
        self._posterior, nodes = found, found.nodes
        others = noise * (random.degrees - edf.sum()) / solved.totals.information
        blurred = others > VAGUE**2 or bool(nodes and nodes.duals is not None)
        return Doubt(
            random, float(found.noise[0]), nodes, blurred, whole, *_reduction(solved, whole)
        )


def _reduction(solved: GroupSolution, whole: Inverse | None) -> tuple[float, Floats]:
    """The size of an event, as in `pseudo_events`, and each site's `recalibration`."""
    at, noise = solved.working.at, solved.noise
    _, _, _, score, information, outcome, positive = solved.working.sums.moments.T
    if solved.plan.model.options.intercept != "site":
        score, information = score.sum(), information.sum()
    shifts = np.zeros(len(outcome))
    if whole and at:
        shifts = at.doubt.recalibration + np.clip(score / information, -1, 1)
    return min(noise, outcome.sum() / positive.sum()), shifts


def _ask_sums(plan: Plan, at: Expanded | None) -> Exchange[GroupTotals]:
    sums = (yield from ask(sums_request(plan, at), GroupSums)).total
    if sums.rows != plan.rows.sum():
        raise CommonCurveError("The rows changed during the fit.")
    return sums


def _step(solved: GroupSolution) -> tuple[Floats, float, Floats]:
    """Newton's step, and its squared lengths in standard errors: for theta, and for each level.

    A level's step is tempered as a site's is in `steps`, beyond where it follows theta.
    """
    working, unit = solved.working, solved.plan.model.family.unit
    theta, rest = np.split(solved.vector - working.point, [len(solved.theta)])
    following, lengths = -working.loadings @ theta, []
    own = rest - following
    for block in working.blocks:
        moves = own[block.columns].reshape(block.count, -1)
        gram = working.gram.diagonal(block.start, block.count, block.width)
        lengths.append(np.einsum("ji,jik,jk->j", moves, gram, moves))
        reach = np.maximum(np.sqrt(lengths[-1].clip(0) / working.weights(block)) / unit, 1)
        moves *= ((1 + np.log(reach)) / reach)[:, None]
    length = float(theta @ solved.totals.matrix @ theta)
    return (
        np.append(theta, following + own),
        length / solved.noise,
        np.concatenate(lengths) / solved.noise,
    )
