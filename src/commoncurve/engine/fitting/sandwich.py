"""The last round, and the one sandwich that serves every likelihood, weight and cluster.

With H = A + lambda S, V = Cov(b) and the noise that REML assumed, theta has the covariance

    H^-1 (V + noise * lambda S) H^-1 + an allowance for having chosen lambda.

The second term stands for smoothing bias. A site's own coefficients have the error
xi - z_on_x @ delta, for an error delta in theta, where xi = (X'WX)^- X'(s r).
"""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.density import borrowed_shares, steadied_inverse
from commoncurve.engine.fitting.limits import check_lone_sites
from commoncurve.engine.fitting.newton import recalibration
from commoncurve.engine.fitting.reml import smoothness_covariance
from commoncurve.engine.fitting.solution import SitesSolved, Solution, Solved
from commoncurve.engine.fitting.working import whole
from commoncurve.engine.messages.clustered import CellScores, group_sums, reduce_cells
from commoncurve.engine.messages.exchange import Exchange, ask, check_rows
from commoncurve.engine.messages.rounds import (
    Point,
    Residuals,
    ResidualsRequest,
    SiteFit,
    SiteValues,
)
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import Arrow, summed_products
from commoncurve.linalg.packed import Layout


@dataclass(frozen=True)
class Meat:
    """The covariance of the scores at the fit `point`, with the reply that it came from.

    `common` is V (K, K). `own` (m, q, q) is each site's Cov(X's r), and `crossed` (m, q, K) the
    covariance of that with b. `cells` is there where clusters span sites. `modelled` says that no
    residual entered it.
    """

    point: Point
    reply: Residuals
    layout: Layout
    common: Floats
    own: Floats
    crossed: Floats
    cells: CellScores | None
    modelled: bool

    def sharpening(self, z_on_x: Floats) -> Floats | None:
        """What each site's b gains, (m, K), if the scores were sharpened."""
        if (gained := self.reply.local.sharpening) is None:
            return None
        common = z_on_x.shape[2]
        return gained[:, :common] - np.einsum("jq,jqk->jk", gained[:, common:], z_on_x)


def ask_meat(
    solution: Solution, point: Point | None = None, comparing: bool = False
) -> Exchange[Meat]:
    """Sum the squared scores at `point`, by default the solution's.

    For `comparing` sites they are always robust, and those of the working model as it stands.
    """
    point = point or solution.point
    assumed = solution.dispersion if solution.modelled and not comparing else None
    shift, information = recalibration(solution), solution.totals.information
    request = residuals_request(solution, point, shift, solution.inverse, information, assumed)
    if comparing:
        unborrowed = structs.replace(request.sites, borrowed=0 * request.sites.borrowed)
        request = structs.replace(request, sites=unborrowed, sharpened=False)
    reply = yield from ask(request, Residuals)
    check_rows(request.names, reply.local.rows, solution.plan.rows)
    return with_prior(solution, meat_of(request, reply, point))


def uncorrected_covariance(solution: Solution) -> Exchange[Floats]:
    """Theta's sandwich with no correction for leverage, as `coxph` gives it."""
    point, inverse, information = solution.point, solution.inverse, solution.totals.information
    request = residuals_request(
        solution, point, recalibration(solution), inverse, information, None
    )
    request = structs.replace(request, uncorrected=True)
    meat = meat_of(request, (yield from ask(request, Residuals)), point)
    return inverse @ meat.common @ inverse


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
    dispersion = noise.dispersion if model.likelihood.quadratic else noise.row_dispersion
    if assumed is not None:
        dispersion = np.full(len(dispersion), assumed)
    if model.likelihood.even_scores:
        dispersion = np.full(len(dispersion), model.likelihood.score_variance)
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
            dispersion=dispersion,
            degrees=np.maximum(noise.degrees, 1.0),
            typical_weight=noise.typical_weight,
            noise=noise.noise,
            recalibration=shift,
            borrowed=borrowed_shares(working),
        ),
        information=information,
        modelled=assumed is not None,
        sharpened=model.likelihood.even_scores,
    )


def meat_of(request: ResidualsRequest, reply: Residuals, point: Point) -> Meat:
    model, sites, cells = request.model, request.sites, None
    design, by_row = model.design, reply.local.meat
    if model.spanning:
        reply, cells = reduce_cells(request, reply)
    layout = Layout(design.size) if model.options.cluster else design.layout
    meat = Arrow(layout, whole(reply.local.meat), design.common)
    independent = Arrow(design.layout, whole(by_row), design.common) if cells else meat
    common, crossed = independent.total(sites.z_on_x), independent.crossed(sites.z_on_x)
    if cells is not None:  # A cluster's part of b comes from every site that it spans.
        scores = group_sums(cells.cluster, cells.common)
        common = common + scores.T @ scores
        for k in range(crossed.shape[1]):
            crossed[:, k] += group_sums(cells.site, cells.own[:, [k]] * scores[cells.cluster])
    return Meat(point, reply, layout, common, meat.blocks[1], crossed, cells, request.modelled)


def sandwich(solution: Solution, meat: Meat) -> tuple[Floats, Floats]:
    """Cov(delta) before the allowance for lambda, and each site's Cov(X's r, delta)."""
    return theta_covariance(solution, meat.common), meat.crossed @ solution.inverse


def theta_covariance(solution: Solved, score_covariance: Floats) -> Floats:
    inverse, root = solution.inverse, solution.basis.transform @ solution.fit.inverse
    bias = solution.noise * (root * solution.penalty) @ root.T
    return inverse @ score_covariance @ inverse + bias


def own_covariance(solution: SitesSolved, meat: Meat) -> Floats:
    """Each site's Cov(xi).

    Where few events make it lean on the model's variance, the residuals of all sites together can
    still check that. If they show a coefficient's variances to be too small, those are scaled up.
    The site that shows it most is left out, so that one wild row cannot widen every site's errors.
    """
    inverse, moderated = solution.working.informative.schur.sites.inverse, meat.reply.local.own_meat
    if (squares := meat.reply.local.own_squares) is not None:
        inverse = steadied_inverse(solution.working, squares, solution.density)
    plain, unseen = inverse @ meat.own @ inverse, np.zeros(inverse.shape[1:])
    if solution.working.prior is not None:  # What shrinkage leaves of the random coefficients.
        gram = solution.working.informative.gram.blocks[1]
        unseen = solution.noise * (inverse - inverse @ gram @ inverse)
    if moderated is None:
        return plain + unseen
    covariance = inverse @ (moderated + np.triu(moderated.swapaxes(1, 2), 1)) @ inverse
    if solution.working.plan.model.likelihood.even_scores:  # The model's variance is then a fact.
        return covariance + unseen
    unit = np.einsum("jii->ji", inverse) * solution.site_noise.noise[:, None]
    weights = np.divide(1, unit, out=np.zeros_like(unit), where=unit > 0)
    found, assumed = (np.einsum("jii->ji", each) * weights for each in (plain, covariance))
    others = np.arange(len(found))[:, None] != (found - assumed).argmax(axis=0)
    found, assumed = found.sum(axis=0, where=others), assumed.sum(axis=0, where=others)
    scale = np.sqrt(np.divide(found, assumed, out=np.ones_like(found), where=found > assumed))
    return covariance * np.outer(scale, scale) + unseen


def tuning_allowance(solution: Solved) -> Floats:
    """What to add to the covariance of theta for each lambda that REML chose."""
    problem, basis = solution.problem, solution.basis
    total = np.zeros_like(problem.matrix)
    for k, fixed in enumerate(basis.fixed):
        if fixed is None and problem.penalties[k].any():
            total += smoothness_covariance(problem, solution.fit.lambdas, k, solution.noise)
    return basis.transform @ total @ basis.transform.T


def excess_noise(solution: Solved, score_covariance: Floats) -> float:
    """How much noisier b is than REML took it to be, in the directions that decide lambda.

    Where w barely varies within clusters, for one, REML mistakes their effects for bends.
    """
    basis, inverse = solution.basis, solution.fit.inverse
    penalty = (solution.fit.lambdas * [fixed is None for fixed in basis.fixed]) @ basis.penalties
    if not penalty.any():
        return 1.0
    weights = (inverse * penalty) @ inverse
    found = np.vdot(weights, basis.transform.T @ score_covariance @ basis.transform)
    return float(found / (solution.noise * np.vdot(weights, solution.problem.matrix)))
