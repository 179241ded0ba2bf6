"""Put a solution and its covariances in the form that a fit keeps."""

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.curves import curve_facts, joint_facts, term_notes
from commoncurve.engine.fitting.estimate import (
    Deviance,
    Estimate,
    SiteEstimates,
    Spanning,
    Summaries,
)
from commoncurve.engine.fitting.sandwich import own_covariance
from commoncurve.engine.fitting.solution import Solution
from commoncurve.engine.fitting.steps import recalibration, running_away
from commoncurve.engine.messages.residuals import ResidualTotals, SiteResiduals
from commoncurve.engine.messages.rounds import Point, SiteValues
from commoncurve.engine.variance import variance_of
from commoncurve.engine.variance.base import CellScores, Meat
from commoncurve.engine.variance.periods import period_shares
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import BATCH_NUMBERS, SitePrior, shrunken_inverse
from commoncurve.model.design import Model

REFUTED = "The weights follow the outcome, so the model's errors do not hold. These are robust."


def assemble(
    solution: Solution, meat: Meat, covariance: Floats, crossed: Floats, exact: Point | None = None
) -> Estimate:
    """`covariance` and `crossed` are as `sandwich` gives them. `exact` is the family's point.

    A smoothed loss has a bias, of which the last step is only an estimate. On a heap of equal
    outcomes it is the whole error. So the covariances gain that step's square.
    """
    plan, working, local = solution.plan, solution.working, meat.reply.local
    model, design, equations = plan.model, plan.model.design, working.informative
    sites, noise = equations.schur.sites, solution.site_noise
    covariance = covariance + variance_of(model.options).allowance(solution)
    point, rhs, own = meat.point, equations.rhs, own_covariance(solution, meat)
    cross, scores = sites.inverse @ crossed, meat.common
    if (gained := meat.sharpening(sites.z_on_x)) is not None:
        assert local.sharpening is not None
        step, rhs = solution.inverse @ (total := gained.sum(axis=0)), rhs.copy()
        point = Point(point.theta + step, SiteValues(values=point.own.values - sites.z_on_x @ step))
        rhs[:, : design.common] += gained
        # The sites' own coefficients only follow theta, since a step of theirs would be noisy.
        own_step = np.einsum("jik,jk->ji", sites.inverse, local.sharpening[:, design.common :])
        if exact is not None:
            step = exact.theta - meat.point.theta
            own_step = exact.own.values - meat.point.own.values + sites.z_on_x @ step
            cross = cross + own_step[:, :, None] * step
        covariance, scores = covariance + np.outer(step, step), scores + np.outer(total, total)
        own = own + own_step[:, :, None] * own_step[:, None]
    fitted = (exact or point).stacked() + np.outer(plan.setup.base, design.constant)
    flags: Ints = np.zeros(local.df_numerator.shape, np.int64)
    curves = curve_facts(solution, meat.reply.total, local)
    refuted = [] if model.options.robust or meat.variance.model_share else [REFUTED]
    by_piece, events = model.pieces > 1, plan.events
    if local.separation:
        flags = model.family.outcome.separated(model, local.separation) | running_away(solution)
    return Estimate(
        model=model,
        names=plan.names,
        setup=structs.replace(plan.setup, base=np.zeros(len(fitted)), blur=None),
        accounts=plan.census.accounts,
        theta=fitted[0, : design.common],
        covariance=(covariance + covariance.T) / 2,
        curves=curves,
        joints=joint_facts(solution, meat.reply.total),
        sites=SiteEstimates(
            values=fitted[:, design.common :],
            recalibration=recalibration(solution) + averaging(model, local.means),
            z_on_x=sites.z_on_x,
            inverse=sites.inverse,
            covariance=own,
            cross=cross,
            null=_undetermined(solution),
            degrees=coefficient_degrees(solution, meat),
            separated=flags,
            exact=local.exact,
            dispersion=noise.measured,
            typical_weight=noise.typical_weight,
            residual_degrees=noise.degrees,
        ),
        dispersion=solution.dispersion,
        noise=solution.noise,
        residual_degrees=max(
            solution.residual_degrees - float((sites.edf - sites.rank).sum()), 1.0
        ),
        events=None if events is None else float(events.sum()),
        site_events=events,
        exposure=model.family.exposure(model, solution.totals),
        bias_reduced=events is not None and plan.reduces_bias,
        level_counts=None if local.levels is None else local.levels.sum(axis=0),
        deviance=deviance(model, meat.reply.total),
        clusters=meat.reply.total.clusters or None,
        strata=meat.reply.total.strata or None,
        inverse=None if model.options.independent else solution.inverse,
        periods=period_shares(meat.reply.periods, solution.inverse),
        sums=plan.census.plain_sums,
        summaries=Summaries(
            rows=working.sums.rows,
            gram=working.sums.gram if by_piece else equations.gram.values[:, None],
            rhs=working.sums.gradient if by_piece else rhs[:, None],
            meat=local.meat,
            meat_layout=meat.layout,
            kurtosis=local.excess / np.where(local.variance > 0, local.variance, np.inf) ** 2,
            score_covariance=scores,
            transform=solution.basis.transform,
            widths=[b.stop - b.start for b in solution.basis.blocks[: len(design.penalised_parts)]],
            penalties=list(solution.basis.penalties.each),
            lambdas=solution.fit.lambdas,
            theta=point.theta,
            skewness=None if model.options.cluster else skewness(local),
            spanning=_spanning(solution, meat.cells) if meat.cells else None,
        ),
        notes=[*plan.notes, *refuted, *term_notes(solution, curves)],
    )


def averaging(model: Model, means: Floats | None) -> Floats | float:
    """The shift of each site's predictor that averages its means over the posterior.

    At the posterior mean itself, costs at 4 rows a site would be predicted 13% too low. The shift
    is exact for a log link. For a logit it allows for how the rows' spread flattens the slope.
    """
    if means is None:
        return 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        (plain, slopes, averaged), link = means.T[1:] / means[:, 0], model.family.link
        shifts = (link(averaged) - link(plain)) * model.family.slope(link(plain)) / slopes
    return np.where(np.isfinite(shifts), shifts, 0.0)


def _undetermined(solution: Solution) -> Floats:
    """A fixed term that is constant at a site would be told from a random intercept by its prior
    alone. So it counts as undetermined, as it is beside a fixed one.
    """
    equations, design = solution.working.informative, solution.plan.model.design
    if solution.plan.model.options.intercept != "random" or design.random.all():
        return equations.schur.sites.null
    free = ~design.random
    free[0] = True
    columns = np.eye(len(free))[:, free]
    return shrunken_inverse(equations.gram.blocks[1], SitePrior(columns, columns[:, :0]))[1]


def deviance(model: Model, total: ResidualTotals) -> Deviance:
    return Deviance(total.deviance, model.family.null_deviance(model, total), total.saturated)


def coefficient_degrees(solution: Solution, meat: Meat) -> Floats:
    shared, local = solution.plan.model.design.shared_names, meat.reply.local
    numerator, denominator = local.df_numerator.copy(), local.df_denominator.copy()
    for array in (numerator, denominator):
        array[:, shared] = array[:, shared].sum(axis=0)
    most = meat.variance.most_degrees(solution, meat.reply.total)
    return meat.variance.degrees(numerator, denominator, most)


def skewness(local: SiteResiduals) -> Floats:
    return skewness_of(local.df_numerator, local.df_denominator, local.df_cubes)


def skewness_of(numerator: Floats, denominator: Floats, cubes: Floats) -> Floats:
    """That of `Summaries`, from the sums of `Influence`."""
    known = np.where(denominator > 0, denominator, np.inf)
    return np.maximum(cubes / known * numerator / known, 1.0)


def _spanning(solution: Solution, cells: CellScores) -> Spanning:
    inverse, transform = solution.working.informative.schur.sites.inverse, solution.basis.transform
    effects = np.zeros_like(cells.own)
    for k in range(effects.shape[1]):
        effects += inverse[cells.site, k] * cells.own[:, [k]]
    kept = len(effects) * transform.shape[1] <= BATCH_NUMBERS
    return Spanning(cells.site, cells.cluster, effects, cells.common @ transform if kept else None)
