"""The last round, and the covariances that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats
from commoncurve.errors import CommonCurveError
from commoncurve.fitting.curves import curve_facts, curve_notes
from commoncurve.fitting.estimate import Estimate, SiteEstimates, Spanning, Summaries
from commoncurve.fitting.newton import site_weights
from commoncurve.fitting.plan import MIN_CLUSTERS, Plan
from commoncurve.fitting.reml import smoothness_covariance
from commoncurve.fitting.working import Solution, combine, whole
from commoncurve.linalg.arrow import summed_products
from commoncurve.linalg.packed import Layout
from commoncurve.protocol.clustered import Scores, reduce_cells
from commoncurve.protocol.exchange import Exchange, ask, check_rows
from commoncurve.protocol.messages import Errors, ErrorsRequest, OwnInverse, SiteErrors, SiteNoise

# A robust error at one point rests on about this multiple of rows / edf residuals.
LOCAL_ROWS = 1.5
# The smoothness is chosen again if clusters raise the noise in the curve's bends by more than this.
MAX_EFFECT = 1.75
# The errors are asked for again if the first curve had more than this leverage in a mean cluster.
MAX_LEVERAGE = 0.2

# From the meat and the prior's scale, to Cov(delta) and each site's Cov(X'We, delta).
Sandwich = Callable[[Floats, float], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Spread:
    """Cov(b) over all sites, and each site's Cov(X'We) and Cov(X'We, b)."""

    common: Floats
    own: Floats
    mixed: Floats


def conclude(
    plan: Plan, solution: Solution, theta: Floats | None = None, sandwich: Sandwich | None = None
) -> Exchange[Estimate]:
    """Ask for the sums of squared residuals at `theta`, and make the estimate.

    By default theta is the solution's, with covariance H^-1 (Cov(b) + scale * lambda S) H^-1.
    The second term allows for smoothing bias. Another combination of the sites' cross-products
    brings its own `theta` and `sandwich`.
    """
    model, design, own = plan.model, plan.model.design, solution.own
    point, inverse, runaway = solution.point(theta), solution.inverse, solution.runaway
    scale = model.family.scale or solution.solved.residual_squares / solution.residual_degrees
    prior_scale = scale * plan.design_effect
    robust = model.options.vcov == "robust"
    variance, site_degrees = _site_variances(plan, solution, point.theta)
    request = ErrorsRequest(
        names=plan.names,
        model=model,
        setup=plan.setup,
        point=point,
        inverse=inverse,
        leverage=OwnInverse(inverse=own.inverse, gain=own.gain),
        noise=SiteNoise(
            variance=np.fmax(variance, scale) if robust else np.full(len(variance), scale),
            degrees=np.maximum(site_degrees, 1.0),
            assumed=np.full(len(variance), int(not robust)),
        ),
        total_weight=float(site_weights(plan, solution).sum()),
    )
    errors, scores = (yield from ask(request, Errors)), None
    if model.spanning:
        errors, scores = reduce_cells(request, errors)
    sums = errors.sums
    check_rows(plan.names, sums.rows, plan.rows)
    assert sums.meat is not None
    layout = Layout(design.size) if model.options.cluster else design.layout
    spread = _spread(layout, whole(sums.meat), own.gain, scores)
    clusters, curve_degrees = _curve_degrees(plan, solution, sums)
    if clusters and (effect := _cluster_effect(plan, solution, spread, prior_scale)) > MAX_EFFECT:
        plan = replace(plan, design_effect=plan.design_effect * effect)
        rough = sum(solution.edfs)
        solution = replace(combine(plan, solution.products), runaway=runaway)
        assert sums.cluster_sums is not None
        if sums.cluster_sums[:, 3].sum() > MAX_LEVERAGE * clusters:
            return (yield from conclude(plan, solution))
        # The scores estimate Cov(b) whatever lambda they were taken at, so they still serve.
        point, inverse, prior_scale = solution.point(), solution.inverse, prior_scale * effect
        curve_degrees = _curve_degrees(plan, solution, sums, sum(solution.edfs) / rough)[1]
    if sandwich is None:
        root = solution.frame.transform @ solution.solved.inverse
        prior = prior_scale * (root * solution.penalty) @ root.T
        covariance, cross = inverse @ spread.common @ inverse + prior, spread.mixed @ inverse
    else:
        covariance, cross = sandwich(sums.meat, prior_scale)
    if robust and not model.family.linear:
        covariance = _at_least_modelled(covariance, solution, scale)
    if robust:
        covariance = covariance + _tuning_allowance(plan, solution, prior_scale)
    own_covariance = own.inverse @ spread.own @ own.inverse
    if robust and not model.family.linear:
        own_covariance = _at_least(own_covariance, min(scale, 1.0) * own.inverse)
    values = point.own.values.copy()
    level = np.zeros(design.common)
    level[design.smooths[0]] = plan.level
    if model.options.intercept == "site":
        values[:, 0] += plan.setup.base
    curves = curve_facts(plan, solution, sums, curve_degrees)
    separated = np.zeros(sums.squares.shape, int) if sums.separated is None else sums.separated
    if runaway is not None:
        separated = separated | runaway
    return Estimate(
        model=model,
        names=plan.names,
        setup=structs.replace(plan.setup, base=np.zeros(len(values))),
        accounts=plan.accounts,
        theta=point.theta + level,
        covariance=(covariance + covariance.T) / 2,
        curves=curves,
        sites=SiteEstimates(
            values=values,
            gain=own.gain,
            inverse=own.inverse,
            covariance=own_covariance,
            cross=own.inverse @ cross,
            null=own.null,
            degrees=_coefficient_degrees(plan, solution, sums),
            separated=separated,
            exact=sums.exact,
            variance=variance,
            residual_degrees=site_degrees,
        ),
        scale=scale,
        prior_scale=prior_scale,
        residual_degrees=solution.residual_degrees,
        clusters=clusters,
        summaries=Summaries(
            products=solution.products,
            meat=sums.meat,
            meat_layout=layout,
            score_covariance=spread.common,
            transform=solution.frame.transform,
            widths=solution.frame.widths,
            penalties=solution.frame.penalties,
            lambdas=solution.solved.lambdas,
            theta=point.theta,
            spanning=_spanning(scores, own.inverse) if scores else None,
        ),
        notes=[*plan.notes, *curve_notes(plan, curves, scale)],
    )


def _cluster_effect(plan: Plan, solution: Solution, spread: Spread, scale: float) -> float:
    """How much noisier b is than REML took it to be, in the directions that decide lambda.

    Where w barely varies within clusters, REML mistakes their effects for bends in the curve.
    """
    chosen = [smooth.penalty is None for smooth in plan.model.formula.smooths]
    penalty = (solution.solved.lambdas * chosen) @ solution.frame.penalties
    if not penalty.any():
        return 1.0
    inverse, transform = solution.solved.inverse, solution.frame.transform
    weights = (inverse * penalty) @ inverse
    found = np.vdot(weights, transform.T @ spread.common @ transform)
    return float(found / (scale * np.vdot(weights, solution.system.matrix)))


def _tuning_allowance(plan: Plan, solution: Solution, scale: float) -> Floats:
    """What to add to the covariance of theta for each smoothness that REML chose."""
    system, total = solution.system, np.zeros_like(solution.solved.inverse)
    for s, smooth in enumerate(plan.model.formula.smooths):
        if smooth.penalty is None and system.penalties[s].any():
            total += smoothness_covariance(system, solution.solved.lambdas, s, scale)
    return solution.frame.transform @ total @ solution.frame.transform.T


def _site_variances(plan: Plan, solution: Solution, theta: Floats) -> tuple[Floats, Floats]:
    """Each site's residual variance, NaN where it has none, and the degrees of freedom of it."""
    design, own, products = plan.model.design, solution.own, solution.products
    row, column, position = design.layout.entries(design.common)
    outer = np.zeros(design.layout.length)
    outer[position] = theta[row] * theta[column] * np.where(row == column, 1, 2)
    rhs = whole(products.rhs)
    squares = whole(products.squares) - 2 * rhs[:, : design.common] @ theta
    squares += whole(products.gram) @ outer
    left = rhs[:, design.common :] - own.mixed @ theta
    squares -= np.einsum("ji,jik,jk->j", left, own.inverse, left)
    degrees = (plan.rows - own.rank) * solution.residual_degrees / solution.degrees
    # Sampling weights may be larger at one site than another, which says nothing of its noise.
    weight = plan.survey.counts.weights[:, 0] / plan.rows / plan.model.mean_weight
    return np.maximum(squares, 0) / np.where(degrees > 0, degrees * weight, np.nan), degrees


def _spread(layout: Layout, meat: Floats, gain: Floats, scores: Scores | None) -> Spread:
    common = gain.shape[-1]
    mixed, own = layout.trailing(meat, common)
    if scores is not None:  # A cluster's part of b comes from every site that it spans.
        crossed = np.zeros_like(mixed)
        for k in range(crossed.shape[1]):
            np.add.at(
                crossed[:, k], scores.site, scores.own[:, [k]] * scores.common[scores.cluster]
            )
        return Spread(scores.common.T @ scores.common, own, crossed)
    crossed = mixed - own @ gain
    leading = layout.leading(meat.sum(axis=0), common)
    total = leading - summed_products(mixed, gain) - summed_products(gain, crossed)
    return Spread((total + total.T) / 2, own, crossed)


def _at_least(covariance: Floats, floor: Floats) -> Floats:
    """Raise covariances in each direction in which they fall below the floor.

    With few events the residuals shrink as a coefficient grows, and so would its robust error.
    """
    scale = np.sqrt(np.einsum("jii->ji", floor))
    outer = np.where(scale > 0, scale, 1.0)[:, :, None] * np.where(scale > 0, scale, 1.0)[:, None]
    values, vectors = np.linalg.eigh((floor - covariance) / outer)
    return covariance + outer * (
        (vectors * np.maximum(values, 0)[:, None]) @ vectors.swapaxes(1, 2)
    )


def _at_least_modelled(covariance: Floats, solution: Solution, scale: float) -> Floats:
    """The same for theta, with the floor `scale` * H^-1, in coordinates where that is round."""
    transform = solution.frame.transform
    upper = np.linalg.cholesky(solution.system.matrix + np.diag(solution.penalty)).T
    root, whiten = transform @ np.linalg.inv(upper), upper @ np.linalg.pinv(transform)
    floor = scale * np.eye(len(whiten))
    return root @ _at_least((whiten @ covariance @ whiten.T)[None], floor[None])[0] @ root.T


def _spanning(scores: Scores, inverse: Floats) -> Spanning:
    effects = np.zeros_like(scores.own)
    for k in range(effects.shape[1]):
        effects += inverse[scores.site, k] * scores.own[:, [k]]
    return Spanning(scores.site, scores.cluster, effects)


def _coefficient_degrees(plan: Plan, solution: Solution, sums: SiteErrors) -> Floats:
    options, shared = plan.model.options, plan.model.design.shared
    if options.vcov == "model":
        return np.full(sums.squares.shape, solution.residual_degrees)
    squares, fourths = sums.squares.copy(), sums.fourths.copy()
    for array in (squares, fourths):
        array[:, :shared] = array[:, :shared].sum(axis=0)
    degrees = np.divide(squares**2, fourths, out=np.zeros_like(squares), where=fourths > 0)
    if options.cluster:
        return np.maximum(degrees - 1, 0.0)
    return np.clip(degrees, 1.0, solution.residual_degrees)


def _curve_degrees(
    plan: Plan, solution: Solution, sums: SiteErrors, shrinkage: float = 1.0
) -> tuple[int | None, list[float]]:
    """The number of clusters, and each curve's degrees of freedom.

    `shrinkage` is the share of its edf that the curve has kept since the sums were taken.
    """
    options, degrees = plan.model.options, solution.residual_degrees
    if options.vcov == "model":
        return None, [degrees] * len(solution.edfs)
    effective = LOCAL_ROWS * degrees / plan.design_effect
    local = [max(min(degrees, effective / max(edf, 1.0)), 1.0) for edf in solution.edfs]
    if sums.cluster_sums is None:
        return None, local
    count, weight, squares, leverage = sums.cluster_sums.sum(axis=0)
    if count < MIN_CLUSTERS:
        raise CommonCurveError(
            f"{options.cluster!r} has {count:.0f} cluster(s), and errors need at least "
            f"{MIN_CLUSTERS}. If they are places, pass the column as site= instead."
        )
    # Where w is constant within clusters, the curve's leverage in them adds up to its edf.
    clustered = max((weight**2 / squares - 1) / max(shrinkage * leverage / LOCAL_ROWS, 1.0), 1.0)
    return int(count), [min(value, float(clustered)) for value in local]
