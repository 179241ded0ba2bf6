"""The last round, and the one sandwich that serves every family, weight and cluster.

With H = A + lambda S, V = Cov(b) and the noise that REML assumed, theta has the covariance

    H^-1 (V + noise * lambda S) H^-1 + an allowance for having chosen lambda.

The second term stands for smoothing bias. A site's own coefficients have the error
xi - z_on_x @ delta, for an error delta in theta, where xi = (X'WX)^- X'(s r).
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.limits import check_lone_sites
from commoncurve.engine.fitting.solution import SitesSolved, Solution, Solved
from commoncurve.engine.fitting.steps import recalibration
from commoncurve.engine.messages.exchange import Exchange, ask, check_rows
from commoncurve.engine.messages.residuals import Residuals, ResidualsRequest, SiteFit
from commoncurve.engine.messages.rounds import Point, SiteValues
from commoncurve.engine.reml.criterion import PenalisedFit
from commoncurve.engine.variance import requested
from commoncurve.engine.variance.base import Meat
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import batches, summed_products
from commoncurve.model.design import Model, width


def ask_meat(
    solution: Solution, point: Point | None = None, comparing: bool = False, moderated: bool = True
) -> Exchange[Meat]:
    """Sum the squared scores at `point`, by default the solution's.

    For `comparing` sites they are always robust, and those of the working model as it stands.
    Unless they are `moderated`, they take nothing from the model however few the events.
    """
    point = point or solution.point
    assumed = solution.dispersion if solution.modelled and not comparing else None
    shift, information = recalibration(solution), solution.totals.information
    request = residuals_request(solution, point, shift, solution.inverse, information, assumed)
    if len(request.names) == 1:  # Its own terms are then the whole model's.
        request = structs.replace(request, counted=len(request.model.design.names))
    if comparing:
        unborrowed = structs.replace(request.sites, borrowed=0 * request.sites.borrowed)
        request = structs.replace(request, sites=unborrowed, final=False)
    if not moderated:
        sites = structs.replace(request.sites, noise=0 * request.sites.noise)
        request = structs.replace(request, sites=sites)
    reply = yield from ask(request, Residuals)
    check_rows(request.names, reply.local.rows, solution.plan.rows)
    units = solution.plan.survey.units
    return with_prior(solution, requested(request).meat(request, reply, point, units))


def with_prior(solution: SitesSolved, meat: Meat) -> Meat:
    """Add what random coefficients u do to b, which gains R'WXu, and to xi, which gains -CPu.

    P is their penalty, and X'WR = P z_on_x. So neither needs the inverse of their covariance.

    A site that lies in one cluster has no residuals to show its noise, which is then the model's.
    """
    equations = solution.working.informative
    if equations.prior is None:
        return meat
    z_on_x, clusters = equations.schur.sites.z_on_x, meat.reply.local.clusters
    if clusters is not None and (lone := clusters == 1).any():
        check_lone_sites(solution.working.plan, lone)
        modelled = solution.noise * equations.gram.values * lone[:, None]
        more = replace(equations.gram, values=modelled)
        common, own = meat.common + more.total(z_on_x), meat.own + more.blocks[1]
        meat = replace(meat, common=common, own=own, crossed=meat.crossed + more.crossed(z_on_x))
    crossed = solution.noise * equations.gram.crossed(z_on_x)
    common = meat.common + summed_products(z_on_x, crossed)
    return replace(meat, common=(common + common.T) / 2, crossed=meat.crossed - crossed)


def site_excess(solution: Solution, meat: Meat, noise: float) -> Floats:
    """How much noisier each site's X'(s r) is than `noise` * X'WX, once theta is estimated.

    That score less X'WZ delta is what its random coefficients are judged by. The rows' model gives
    b no covariance with it beyond the prior's, and the covariance A.
    """
    equations, inverse = solution.working.informative, solution.inverse
    mixed, own = equations.gram.blocks
    arms = mixed @ inverse
    crossed = meat.crossed / solution.noise @ arms.swapaxes(1, 2)
    common = meat.common / solution.noise - equations.schur.matrix
    found = meat.own / solution.noise - crossed - crossed.swapaxes(1, 2)
    found += arms @ common @ arms.swapaxes(1, 2)
    return found * solution.noise / noise - own


def residuals_request(
    solution: SitesSolved,
    point: Point,
    shift: Floats,
    inverse: Floats,
    information: float,
    assumed: float | None,
) -> ResidualsRequest:
    """`shift` is the recalibration. With an `assumed` dispersion, the errors are the model's."""
    plan, working, noise = solution.working.plan, solution.working, solution.site_noise
    model, sites = plan.model, working.informative.schur.sites
    own_step = SiteValues(values=point.own.values - working.point.own.values)
    return ResidualsRequest(
        names=plan.names,
        model=model,
        setup=plan.setup,
        at=working.at,
        step=Point(point.theta - working.point.theta, own_step),
        inverse=inverse,
        sites=SiteFit(
            inverse=sites.inverse,
            z_on_x=sites.z_on_x,
            discount=working.discount,
            dispersion=model.family.dispersion.of_rows(noise, assumed),
            degrees=np.maximum(noise.degrees, 1.0),
            typical_weight=noise.typical_weight,
            noise=noise.noise,
            recalibration=shift,
            borrowed=model.family.borrowed(working),
        ),
        information=information,
        modelled=assumed is not None,
        final=True,
        counted=width(model.design.shared),
    )


def sandwich(solution: Solution, meat: Meat) -> tuple[Floats, Floats]:
    """Cov(delta) before the allowance for lambda, and each site's Cov(X's r, delta)."""
    return theta_covariance(solution, meat.common), meat.crossed @ solution.inverse


def theta_covariance(solution: Solved, score_covariance: Floats) -> Floats:
    transform = solution.basis.transform
    meat = transform.T @ score_covariance @ transform
    return (
        transform
        @ fitted_covariance(solution.fit, solution.chosen, meat, solution.noise)
        @ transform.T
    )


def fitted_covariance(
    fit: PenalisedFit, chosen: PenalisedFit, meat: Floats, noise: float
) -> Floats:
    """The same in the fitted basis, where V is the `meat`. `chosen` is as in `Solved`."""
    return fit.inverse @ (meat + noise * chosen.penalty) @ fit.inverse


def own_covariance(solution: SitesSolved, meat: Meat) -> Floats:
    """Each site's Cov(xi), with what shrinkage leaves of any random coefficients."""
    model = solution.working.plan.model
    covariance = checked(model, *own_sandwich(solution, meat))
    if solution.working.prior is None:
        return covariance
    inverse = model.family.own_inverse(solution, meat.reply.local)
    gram = solution.working.informative.gram.blocks[1]
    return covariance + solution.noise * (inverse - inverse @ gram @ inverse)


def own_sandwich(solution: SitesSolved, meat: Meat) -> tuple[Floats, Floats]:
    """Each site's Cov(xi), which leans on the model where events are few, and its `checks`."""
    family, moderated = solution.working.plan.model.family, meat.reply.local.own_meat
    inverse = family.own_inverse(solution, meat.reply.local)
    plain = np.empty_like(inverse)
    for some in batches(len(plain), max(plain[0].size, 1)):
        np.matmul(inverse[some] @ meat.own[some], inverse[some], out=plain[some])
    if moderated is None:
        return plain, np.zeros((len(plain), 2, plain.shape[1]))
    covariance = inverse @ (moderated + np.triu(moderated.swapaxes(1, 2), 1)) @ inverse
    unit = np.einsum("jii->ji", inverse) * solution.site_noise.noise[:, None]
    weights = np.divide(1, unit, out=np.zeros_like(unit), where=unit > 0)
    checks = [np.einsum("jii->ji", each) * weights for each in (plain, covariance)]
    return covariance, np.stack(checks, axis=1)


def checked(model: Model, covariance: Floats, checks: Floats) -> Floats:
    """Scale up the variances of a coefficient that all sites' residuals show to be too small.

    `checks` (m, 2, q) has each one's from residuals alone, and as assumed, over the model's. The
    site that shows it most is left out, so that one wild row cannot widen every site's errors.
    """
    found, assumed = checks.swapaxes(0, 1)
    others = np.arange(len(found))[:, None] != (found - assumed).argmax(axis=0)
    found, assumed = found.sum(axis=0, where=others), assumed.sum(axis=0, where=others)
    ratios = np.divide(found, assumed, out=np.ones_like(found), where=found > assumed)
    scale = np.sqrt(model.family.dispersion.checked(ratios))
    return covariance if (scale == 1).all() else covariance * np.outer(scale, scale)


def excess_noise(solution: Solved, score_covariance: Floats) -> float:
    """How much noisier b is than REML took it to be, in the directions that decide lambda.

    Where w barely varies within clusters, for one, REML mistakes their effects for bends. But a
    sum over lags has so much lasting noise that allowing for it would flatten a bend in its tail.
    """
    basis, inverse = solution.basis, solution.fit.inverse
    penalty = basis.penalties.total(solution.fit.lambdas * [fixed is None for fixed in basis.fixed])
    if not penalty.any() or solution.plan.model.formula.lags:
        return 1.0
    weights = inverse @ penalty @ inverse
    found = np.vdot(weights, basis.transform.T @ score_covariance @ basis.transform)
    return float(found / (solution.noise * np.vdot(weights, solution.chosen.problem.matrix)))
