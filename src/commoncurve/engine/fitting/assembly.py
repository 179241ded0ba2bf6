"""Put a solution and its covariances in the form that a fit keeps."""

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.curves import curve_facts, curve_notes
from commoncurve.engine.fitting.estimate import (
    Deviance,
    Estimate,
    SiteEstimates,
    Spanning,
    Summaries,
)
from commoncurve.engine.fitting.newton import recalibration
from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.fitting.sandwich import Meat, own_covariance, tuning_allowance
from commoncurve.engine.fitting.separation import separated
from commoncurve.engine.fitting.solution import Solution, Solved
from commoncurve.engine.messages.clustered import CellScores
from commoncurve.engine.messages.rounds import Point, ResidualTotals, SiteResiduals, SiteValues
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import BATCH_NUMBERS, SitePrior, shrunken_inverse
from commoncurve.model.design import Model

REFUTED = "The weights follow the outcome, so the model's errors do not hold. These are robust."


def assemble(solution: Solution, meat: Meat, covariance: Floats, crossed: Floats) -> Estimate:
    """`covariance` and `crossed` are as `sandwich` gives them."""
    plan, working, local = solution.plan, solution.working, meat.reply.local
    model, design, equations = plan.model, plan.model.design, working.informative
    sites, noise = equations.schur.sites, solution.site_noise
    if model.options.vcov == "robust":
        covariance = covariance + tuning_allowance(solution)
    point, rhs = meat.point, equations.rhs
    if (gained := meat.sharpening(sites.z_on_x)) is not None:
        step, rhs = solution.inverse @ gained.sum(axis=0), rhs.copy()
        point = Point(point.theta + step, SiteValues(values=point.own.values - sites.z_on_x @ step))
        rhs[:, : design.common] += gained
    fitted = point.stacked() + np.outer(plan.setup.base, design.constant)
    flags = np.zeros(local.df_numerator.shape, np.int64)
    curves = curve_facts(solution, meat.reply.total)
    refuted = [REFUTED] if model.options.vcov == "model" and not meat.modelled else []
    by_piece, outcomes = model.pieces > 1, plan.census.sums(model.formula.response.label)
    return Estimate(
        model=model,
        names=plan.names,
        setup=structs.replace(plan.setup, base=np.zeros(len(fitted)), own_inverse=None),
        accounts=plan.census.accounts,
        theta=fitted[0, : design.common],
        covariance=(covariance + covariance.T) / 2,
        curves=curves,
        sites=SiteEstimates(
            values=fitted[:, design.common :],
            recalibration=recalibration(solution),
            z_on_x=sites.z_on_x,
            inverse=sites.inverse,
            covariance=own_covariance(solution, meat),
            cross=sites.inverse @ crossed,
            null=_undetermined(solution),
            degrees=_coefficient_degrees(solution, meat),
            separated=separated(model, local.separation) if local.separation else flags,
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
        events=events(plan),
        site_events=outcomes if model.likelihood.counts_events else None,
        exposure=exposure(solution),
        level_counts=None if local.levels is None else local.levels.sum(axis=0),
        deviance=deviance(solution, meat.reply.total),
        clusters=meat.reply.total.clusters or None,
        summaries=Summaries(
            rows=working.sums.rows,
            gram=working.sums.gram if by_piece else equations.gram.values[:, None],
            rhs=working.sums.gradient if by_piece else rhs[:, None],
            meat=local.meat,
            meat_layout=meat.layout,
            kurtosis=local.excess / np.where(local.variance > 0, local.variance, np.inf) ** 2,
            score_covariance=meat.common,
            transform=solution.basis.transform,
            widths=[b.stop - b.start for b in solution.basis.blocks[: len(curves)]],
            penalties=solution.basis.penalties,
            lambdas=solution.fit.lambdas,
            theta=point.theta,
            skewness=None if model.options.cluster else skewness(local),
            spanning=_spanning(solution, meat.cells) if meat.cells else None,
        ),
        notes=[*plan.notes, *refuted, *curve_notes(plan, curves, solution.dispersion)],
    )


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


def events(plan: Plan) -> float | None:
    model = plan.model
    total = float(plan.census.sums(model.formula.response.label).sum())
    return total if model.likelihood.counts_events else None


def exposure(solution: Solved) -> float | None:
    formula, totals = solution.plan.model.formula, solution.totals
    return totals.time_at_risk if formula.stop else totals.trials if formula.non_events else None


def deviance(solution: Solved, total: ResidualTotals) -> Deviance:
    """The null deviance is that at the model's level, less what moving to the best level gains.

    The gain is that of one row with the mean outcome. With an offset that holds for only some
    families, and the others have no null deviance.
    """
    plan, rows = solution.plan, total.trials
    likelihood = plan.model.likelihood
    if likelihood.whole_site or likelihood.even_scores:  # No mean outcome gives their best level.
        return Deviance(total.deviance, None, total.saturated)
    means = np.array([total.level_mean, total.outcome]) / rows
    before, after = likelihood.loss(means[[1, 1]], likelihood.link(means))
    null = total.level_deviance - 2 * rows * float(before - after)
    exact = likelihood.shifts_alike or not plan.model.formula.offsets
    return Deviance(total.deviance, null if exact else None, total.saturated)


def _coefficient_degrees(solution: Solution, meat: Meat) -> Floats:
    model, local = solution.plan.model, meat.reply.local
    shared = model.design.shared
    numerator, denominator = local.df_numerator.copy(), local.df_denominator.copy()
    for array in (numerator, denominator):
        array[:, :shared] = array[:, :shared].sum(axis=0)
    return degrees_from(model, numerator, denominator, solution.residual_degrees, meat.modelled)


def degrees_from(
    model: Model, numerator: Floats, denominator: Floats, most: float, modelled: bool
) -> Floats:
    """Coefficients' degrees of freedom, from the sums in `SiteResiduals`."""
    if model.options.cluster:
        return np.maximum(numerator**2 / np.where(denominator > 0, denominator, np.inf) - 1, 0.0)
    if modelled:
        return np.full(numerator.shape, most)
    degrees = numerator**2 / np.where(denominator > 0, denominator, np.inf)
    return np.clip(degrees, 1.0, most)


def skewness(local: SiteResiduals) -> Floats:
    known = np.where(local.df_denominator > 0, local.df_denominator, np.inf)
    return np.maximum(local.df_cubes / known * local.df_numerator / known, 1.0)


def _spanning(solution: Solution, cells: CellScores) -> Spanning:
    inverse, transform = solution.working.informative.schur.sites.inverse, solution.basis.transform
    effects = np.zeros_like(cells.own)
    for k in range(effects.shape[1]):
        effects += inverse[cells.site, k] * cells.own[:, [k]]
    kept = len(effects) * transform.shape[1] <= BATCH_NUMBERS
    return Spanning(cells.site, cells.cluster, effects, cells.common @ transform if kept else None)
