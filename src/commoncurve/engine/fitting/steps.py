"""One Newton step for theta and every site's coefficients, shortened where it overshoots."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.noise import pseudo_events
from commoncurve.engine.fitting.plan import Reshaping
from commoncurve.engine.fitting.quadrature import posterior
from commoncurve.engine.fitting.solution import SitesSolved
from commoncurve.engine.fitting.working import Working, expand
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.engine.messages.rounds import (
    BiasReduction,
    Linearisation,
    Point,
    SiteValues,
    whole,
)
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import SiteRegressions
from commoncurve.model.design import width

MAX_STEPS = 60
# A squared step, in standard errors, below which a site's coefficients have converged.
SITE_TOLERANCE = 1e-2
# A step is too long if a site keeps less than this share of its information, as a harmonic mean.
LEAST_KEPT = 0.1
# One Newton step from zero finds a recalibration under this, so sites need not evaluate it.
SMALL_SHIFT = 0.01


def newton_step(solution: SitesSolved) -> Linearisation:
    return step_to(solution.point, solution, solution.working.newton.schur.sites)


def step_to(point: Point, solution: SitesSolved, sites: SiteRegressions) -> Linearisation:
    """A step that reduces bias by the leverages of `sites`, from the point that it leaves."""
    reduction = None
    if sites.edf.any():
        noise, shift = pseudo_events(solution.working, solution.site_noise), recalibration(solution)
        shift = shift * (np.abs(shift).max() > SMALL_SHIFT)
        random = None
        if solution.working.prior is not None:
            longest = float(squared_lengths(solution, point)[1].max())
            random = posterior(solution.working, solution.noise, longest)
        proposed = BiasReduction(
            inverse=sites.inverse, noise=noise, recalibration=shift, random=random
        )
        reduction = solution.working.plan.model.family.bias_reduction(proposed)
    return Linearisation(point, solution.working.point, reduction)


def recalibration(solution: SitesSolved) -> Floats:
    """The shift of each site's predictor that makes its fitted total the observed one.

    Bias reduction moves risks towards a half. So the intercept is also fitted without it, by
    Newton steps of its own that ride along with the main ones.
    """
    working, model = solution.working, solution.working.plan.model
    moments, reduction = working.sums.moments, working.at and working.at.bias_reduction
    if moments is None or not reduction:
        return np.zeros(len(working.plan.names))
    move = solution.point.stacked() - working.point.stacked()
    gained = np.vecdot(working.column_sums, move)
    sums = np.array(
        [moments.recalibrated_score, moments.recalibrated_information, gained, working.information]
    )
    if model.options.intercept != "site":
        sums = sums.sum(axis=1, keepdims=True)
    # Past one unit w may have changed by a factor of e, so the expansion says nothing there.
    return reduction.recalibration + np.clip(sums[0] / sums[1] - sums[2] / sums[3], -1, 1)


def line_search(
    solution: SitesSolved, step: Linearisation, reshaping: Reshaping | None = None
) -> Exchange[Working]:
    """Expand the loss, in any new shape, at the end of a step, shortened where it overshoots.

    Theta's step takes the mean of the sites' lengths, and is halved too if failures go on.
    """
    start, plan = solution.working, solution.working.plan
    origin = start.point
    theta = step.point.theta - origin.theta
    following = -start.newton.schur.sites.z_on_x @ theta
    own = _tempered(start, step.point.own.values - origin.own.values - following)
    lengths, length = np.ones(len(plan.names)), 1.0
    if reshaping is not None:
        family, shift = plan.model.family, reshaping.shift * plan.model.design.constant
        plan = family.replanned(plan, reshaping.shape, start.totals)
        setup = structs.replace(plan.setup, blur=reshaping.blur or plan.setup.blur)
        plan = replace(plan, setup=setup, first=reshaping.first or plan.first)
        common, values = len(theta), origin.own.values
        origin = Point(origin.theta + shift[:common], SiteValues(values=values + shift[common:]))
        step = structs.replace(step, previous=origin, reshaped=True)
    for failures in range(MAX_STEPS):
        values = origin.own.values + length * following + lengths[:, None] * own
        point = Point(origin.theta + length * theta, SiteValues(values=values))
        trial = yield from expand(plan, structs.replace(step, point=point), start)
        if not (failed := _overshoots(solution, trial, origin, lengths.clip(length))).any():
            return trial
        lengths[failed] /= 2 ** trial.sums.halvings[failed]
        length = min(float(np.average(lengths, weights=start.information)), 0.5**failures)
        if start.at is not None and start.at.bias_reduction is not None:
            step = recalibrated(step, start.at.bias_reduction.recalibration)
    raise CommonCurveError(
        f"No step lowers the loss at {listing(plan.names[j] for j in np.flatnonzero(failed))}."
        + (" One weight may dwarf all the others." if plan.model.options.weights else "")
    )


def _tempered(working: Working, own: Floats) -> Floats:
    """Shorten each coefficient's step that moves the predictor by d > 1 units, to 1 + log d.

    With a log or logit link, a Newton step of d means that the mean is about d times too small.
    Halving would find that too, at the cost of a pass for each rare level that overshoots.
    """
    squares = np.einsum("jii->ji", working.newton.gram.blocks[1]) / working.information[:, None]
    model = working.plan.model
    moves = np.maximum(np.abs(own) * model.design.leverage_arms(squares) / model.family.unit, 1)
    return own * np.maximum((1 + np.log(moves)) / moves, model.family.safe_share)


def recalibrated(step: Linearisation, shift: Floats) -> Linearisation:
    reduction = step.bias_reduction and structs.replace(step.bias_reduction, recalibration=shift)
    return structs.replace(step, bias_reduction=reduction)


def _overshoots(solution: SitesSolved, trial: Working, origin: Point, lengths: Floats) -> Bools:
    """Mark the sites whose loss curves over twice as much along the step as its expansion said.

    If none does, a Newton step has lowered the penalised loss. One that is cut to a share of its
    length, in `lengths`, may curve as much more. Pseudo-rows, which the loss leaves
    out, can account for one unit for each coefficient. A step can also lower the loss and land
    where it is too flat to find the way back, which shows as a collapse of the information.

    Losses of two shapes cannot be compared, so then the sites measure the bend in the new one.
    """
    start, sites = solution.working, solution.working.newton.schur.sites
    move, model = trial.point.stacked() - origin.stacked(), start.plan.model
    allowed = np.vecdot(start.newton.gram.times(move), move) * np.maximum(0.75 / lengths, 1)
    slack = np.maximum(sites.edf, 1) if trial.at and trial.at.bias_reduction else SITE_TOLERANCE
    allowed += solution.site_noise.noise * slack
    if trial.sums.bend is not None:
        return ~(model.family.bend_to_next(trial.sums.bend) <= allowed)
    bend = whole(trial.sums.loss) - whole(start.sums.loss) + np.vecdot(start.gradient, move)
    failed = ~(bend <= allowed)
    after = trial.newton.schur.sites
    lost = np.einsum("jik,jik->j", after.inverse, start.newton.gram.blocks[1])
    collapsed = (after.rank < sites.rank) | (LEAST_KEPT * lost > sites.edf)
    shared = model.design.shared
    before, now = (np.diag(each.newton.schur.matrix)[shared] for each in (start, trial))
    collapsed |= (now < LEAST_KEPT**3 * before).any()
    # A short step cannot do that, though a change in the pseudo-rows can.
    return failed | (collapsed & (trial.sums.halvings > 1))


def squared_lengths(solution: SitesSolved, point: Point) -> tuple[float, Floats]:
    """How far a step moves theta, and each site's coefficients beyond following it."""
    working, noise = solution.working, solution.site_noise.noise
    schur, theta = working.newton.schur, point.theta - working.point.theta
    own = point.own.values - working.point.own.values + schur.sites.z_on_x @ theta
    sites = np.einsum("ji,jik,jk->j", own, working.newton.gram.blocks[1], own)
    if working.at is not None and working.at.bias_reduction is not None:
        shift = recalibration(solution) - working.at.bias_reduction.recalibration
        # That Newton step is taken, and leaves an error of the order of its square.
        sites = sites + shift**4 * working.information
    return float(theta @ schur.matrix @ theta) / solution.noise, sites / noise


def running_away(solution: SitesSolved) -> Bools:
    """Marks the named coefficients, (m, names), whose maximum likelihood is at infinity.

    Along a direction that separates the events, every Newton step moves the predictor by about
    one, while the standard error grows without bound. So the last step, which is negligible in
    standard errors, shows any such direction. Bias reduction leaves none among the own columns.
    """
    working, design = solution.working, solution.working.plan.model.design
    step = solution.point.stacked() - working.point.stacked()
    gram, information = working.gram, working.information[:, None]
    means = working.column_sums / information
    spreads = np.maximum(design.layout.diagonal(gram.values) / information - means**2, 0)
    spreads[:, design.shared] = np.average(spreads[:, design.shared], 0, working.information)
    moving = np.abs(step) * design.leverage_arms(spreads) > 0.5
    moving |= (design.constant > 0) & moving.any() & (np.abs(step) > 0.01)  # It undoes centring.
    step = (step * moving)[:, design.shared.start :, None]
    if working.plan.reduces_bias or working.plan.model.options.mixed:
        step[:, width(design.shared) :] = 0.0
    if not step.any() or squared_lengths(solution, solution.point)[0] > SITE_TOLERANCE:
        return np.zeros((len(step), len(design.names)), bool)
    maps = design.uncentre(working.plan.setup.shifts)
    return np.asarray(np.abs(maps @ step) > 0.01 * np.abs(maps) @ np.abs(step))[..., 0]
