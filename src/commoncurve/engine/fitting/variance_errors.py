"""How well the variances of random coefficients are known, and what that adds to other errors.

In the terms of `mixed`, a site's scores s have the covariance P. For a variance psi = tr(K LL'),
let E be the inverse of REML's information times K. Then the error in psi is

    (1/2) sum (s'Es - tr PE),

a quadratic form in normal variables. Matching its first three moments gives the law

    estimate + floor ~ (psi + floor) * chi-square(degrees) / degrees.

Estimating theta ties the sites' scores together, so P is their precisions p less a matrix of low
rank, arms H^-1 arms'. That takes nearly all from one site that outweighs the rest. The law is exact
for sites of one size, where the floor is the sampling variance of a site's estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.assembly import averaging
from commoncurve.engine.fitting.between import between_notes, between_sites
from commoncurve.engine.fitting.estimate import (
    CurveFacts,
    Estimate,
    FittedPosterior,
    JointFacts,
    RandomEffects,
    Variance,
)
from commoncurve.engine.fitting.louis import Louis, gaps_of
from commoncurve.engine.fitting.solution import Solution
from commoncurve.engine.fitting.variance_law import KNOWN, shrinkage_error
from commoncurve.engine.messages.residuals import SiteResiduals
from commoncurve.engine.reml.mixed import Evaluation, as_mixed
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import (
    RANK_TOLERANCE,
    SitePrior,
    summed_products,
)
from commoncurve.model.design import Design
from commoncurve.model.terms import JointTerm

Facts = TypeVar("Facts", CurveFacts, JointFacts)


@dataclass(frozen=True)
class Information:
    """REML's expected information on the free entries of LL', at one L.

    Where the posterior is not normal, neither are the scores. `louis` then corrects it.
    """

    at: Evaluation
    louis: Louis | None = None

    @cached_property
    def _entries(self) -> Floats:
        """The symmetric matrix (parameters, r, r) that each entry multiplies."""
        slots = self.at.mixed.slots
        return 1.0 * (np.maximum(slots, slots.T) == np.arange(slots.max() + 1)[:, None, None])

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of the information, tr(P E_a P E_b) / 2 summed over the sites."""
        at, entries, size = self.at, self._entries, len(self.at.root)
        flat, spent = (each.reshape(len(each), -1) for each in (at.precision, at.spent))
        products = (flat - 2 * spent).T @ flat
        products = (products + products.T).reshape((size,) * 4) / 2
        matrix = np.einsum("ajk,bli,ijkl->ab", entries, entries, products, optimize=True) / 2
        tied = np.array([self._tied(entry) for entry in entries])
        matrix += np.einsum("aik,bki->ab", tied, tied, optimize=True) / 2
        sizes = np.diag(matrix).copy()
        if at.mixed.problem.scale is None:  # The noise is estimated from the same rows.
            shrunk = np.eye(size) - at.left
            rows = at.mixed.problem.degrees - _trace(shrunk, np.eye(size) + at.left)
            cross = np.tensordot(entries, (at.left @ (at.precision - at.spent)).sum(axis=0), 2)
            matrix -= np.outer(cross, cross) / 2 / max(rows, 1e-9)
        return checked_inverse(matrix, sizes)

    def _tied(self, middle: Floats) -> Floats:
        """H^-1 times the sum over sites of arms' `middle` arms."""
        return self.at.inverse @ summed_products(self.at.arms, middle @ self.at.arms)

    @property
    def _curvature(self) -> Floats:
        """The covariance that the likelihood gives each site's scores, if theta were known."""
        return self.louis.curvature if self.louis else self.at.precision

    @cached_property
    def _found(self) -> Floats:
        """Each site's own block of P, with what estimating theta leaves of any further excess."""
        at, assumed = self.at, self._curvature
        if at.mixed.excess is None:
            return assumed - at.spent
        # The axes mix the terms, so what a site lacks is rounding, and is judged beside all sites.
        regular = at.precision + RANK_TOLERANCE * at.precision.mean(axis=0)
        kept = np.eye(len(at.root)) - np.linalg.solve(regular, at.spent).mT
        return assumed - at.spent + kept @ (at.spread - assumed) @ kept.mT

    def direction(self, functional: Floats) -> Floats:
        """E for the variance tr(`functional` LL')."""
        return np.tensordot(
            self.covariance @ np.tensordot(self._entries, functional, 2), self._entries, 1
        )

    @cached_property
    def observed(self) -> tuple[Floats, Floats]:
        """The entries' covariance under the posterior as it is, and theta's coupling."""
        if self.louis is None:
            return self.covariance, np.zeros(self.at.inverse.shape)
        return self.louis.errors(self._entries, self.covariance)

    def variance(self, rows: Floats, noise: float) -> Variance:
        """The sum of the variances of `rows` @ u."""
        at, functional = self.at, rows.T @ rows
        value = float(np.vdot(functional, at.root @ at.root.T))
        direction = self.direction(functional)
        modelled, found, spent = (
            each @ direction for each in (at.precision, self._found, at.spent)
        )
        tied, twice = self._tied(direction), self._tied(direction @ modelled)
        second = _trace(modelled - 2 * spent, modelled) + np.vdot(tied, tied.T)
        third = _trace(modelled - 3 * spent, modelled @ modelled)
        third += np.vdot(3 * twice - tied @ tied, tied.T)
        weights = np.tensordot(self._entries, functional, 2)
        error = float(weights @ self.observed[0] @ weights)
        # Weights and clusters make the scores noisier than the likelihood says.
        assumed = self._curvature @ direction - spent
        error *= _trace(found, found) / _trace(assumed, assumed)
        # One scoring step, which moves only an estimate that is held at the edge of its range.
        unbounded = value - float(np.vdot(direction, at.slope)) / 2
        return law_of(value, unbounded, error, second, third, noise)

    def effects(self, design: Design, maps: Floats, noise: float) -> RandomEffects:
        """See `random_effects`."""
        at, variance = self.at, partial(self.variance, noise=noise)
        axes, slope = SitePrior(at.mixed.fixed, at.mixed.axes), at.slope / len(at.mixed.gram)
        return random_effects(axes, at.root, slope, variance, design, maps, noise)

    def rows_share(self, contrasts: Floats) -> float:
        """The share of those contrasts' variance that is from the rows, and not the sites."""
        influence = self.at.inverse @ contrasts.T
        between = np.square(self.at.root.T @ (self.at.arms @ influence)).sum()
        return float(max(1 - between / np.vdot(influence, contrasts.T), KNOWN**-0.5))

    def degrees(self, contrasts: Floats) -> float:
        """Satterthwaite's, for the mean variance of contrasts (d, K) of the fitted coefficients."""
        influence = self.at.inverse @ contrasts.T
        arms = (self.at.arms @ influence).swapaxes(0, 1).reshape(len(self.at.root), -1)
        noise = np.vdot(self.direction(arms @ arms.T), arms @ arms.T)
        return float(min(2 * np.vdot(influence, contrasts.T) ** 2 / max(noise, 1e-300), KNOWN))


def checked_inverse(information: Floats, sizes: Floats) -> Floats:
    """That of the variances' information, if it is far from singular beside these `sizes`."""
    scale = np.sqrt(np.outer(*[sizes.clip(1e-150)] * 2))
    if not np.linalg.eigvalsh(information / scale)[0] > 1e-7:
        raise CommonCurveError(
            "The data cannot tell the random effects' variances from one another, or from the "
            "noise. A random term must vary within sites or groups, some of which need more rows "
            "than random coefficients, and no two factors may form the same groups. "
            "Name the term in shared= instead, or leave out a factor."
        )
    return np.asarray(np.linalg.inv(information / scale) / scale)


def law_of(
    value: float, unbounded: float, error: float, second: float, third: float, noise: float
) -> Variance:
    """From an estimate's variance `error`, and the traces of (PE)**2 and (PE)**3."""
    degrees = second**3 / max(third**2, second**3 / KNOWN)
    floor = max(float(np.sqrt(error * degrees / 2)) - value, 1e-12 * float(np.sqrt(error)))
    return Variance(noise * value, noise * unbounded, noise * floor, degrees)


def with_variance_errors(solution: Solution, estimate: Estimate, sums: SiteResiduals) -> Estimate:
    """Add the random effects' variances to an estimate, and what their errors do to the rest."""
    prior, transform, noise = solution.working.prior, solution.basis.transform, solution.noise
    assert prior is not None
    mixed = as_mixed(solution.working, transform, solution.fit, {})
    information = Information(Evaluation(mixed, mixed.root_of(prior)))
    louis = None if sums.node_scores is None else _louis(solution, information.at, sums.node_scores)
    information = replace(information, louis=louis)
    coupling = in_columns(noise * information.observed[1], transform)
    lost = in_columns(noise * louis.lost, transform) if louis else 0.0
    estimate = structs.replace(
        estimate,
        covariance=estimate.covariance + lost + coupling,
        posterior=_fitted_posterior(solution, sums, coupling),
    )
    model, design = estimate.model, estimate.model.design
    maps = design.uncentre(estimate.setup.shifts)[0]
    degrees = estimate.sites.degrees.copy()
    for place, row in enumerate(maps[design.shared_names, design.shared_names]):
        contrast = row[None] @ transform[design.shared]
        across, within = information.degrees(contrast), degrees[0, place]
        if model.options.robust and not model.options.cluster:
            within /= information.rows_share(contrast) ** 2
        degrees[:, place] = max(_joined(within, across), min(degrees[0, place], 1.0))
    random, inverse = information.effects(design, maps, noise), estimate.sites.inverse
    equations = solution.working.informative
    arms, gram = equations.gram.blocks
    scores = equations.rhs[:, design.common :] - arms @ solution.theta
    covariance = estimate.sites.covariance + shrinkage_error(random, design, gram, scores, noise)
    # Only the part of a site's variance that comes from its rows has their degrees of freedom.
    places = [place for place, _ in design.means]
    own = maps[places, design.own_names]
    modelled, whole = (
        np.vecdot(own @ each, own) for each in (noise * inverse @ gram @ inverse, covariance)
    )
    shares = np.clip(modelled / np.maximum(whole, 1e-300), KNOWN**-0.5, 1)
    lone = degrees[:, places] < 1  # A site in one cluster has the model's errors.
    degrees[:, places] = np.where(lone, KNOWN, degrees[:, places] / shares**2)
    sites = structs.replace(estimate.sites, covariance=covariance, degrees=degrees)
    between = between_sites(solution, information.at, estimate.covariance)
    notes = [*estimate.notes, *between_notes(between)]
    estimate = structs.replace(estimate, sites=sites, random=random, between=between, notes=notes)
    return with_between(estimate, transform, information.degrees)


def in_columns(covariance: Floats, transform: Floats) -> Floats:
    """From the fitted basis to the common columns."""
    found = transform @ covariance @ transform.T
    return (found + found.T) / 2


def _fitted_posterior(
    solution: Solution, sums: SiteResiduals, coupling: Floats
) -> FittedPosterior | None:
    """What margins average over. Least squares has none."""
    model, at = solution.plan.model, solution.working.at
    posterior = model.family.margins_posterior(at.posterior if at else None)
    if posterior is None:
        return None
    return FittedPosterior(
        noise=float(posterior.noise[0]),
        nodes=posterior.nodes,
        inverse=posterior.inverse,
        roots=[],
        blurred=False,
        shifts=np.zeros(len(solution.plan.names)) + averaging(model, sums.means),
        coupling=coupling,
    )


def _louis(solution: Solution, at: Evaluation, node_scores: Floats) -> Louis:
    """`node_scores` (m, Q, P) is U's r at each node."""
    working, transform = solution.working, solution.basis.transform
    assert working.at and working.at.posterior and working.at.posterior.nodes and working.shape
    z_on_x, common = working.informative.schur.sites.z_on_x, len(transform)
    left = (node_scores[..., :common] - node_scores[..., common:] @ z_on_x) @ transform
    arms, nodes = working.informative.gram.crossed(z_on_x) @ transform, working.at.posterior.nodes
    return Louis(
        z=nodes.z[0],
        weights=working.shape.weights,
        gaps=gaps_of(left, nodes, working.shape.weights, arms, solution.noise),
        pulls=at.left @ at.mixed.to_random @ working.shape.pulls,
        scores=at.scores,
        precision=at.precision,
        spread=at.spread - at.spent,
        arms=at.arms,
        working=solution.fit.inverse,
    )


def with_between(
    estimate: Estimate, transform: Floats, degrees: Callable[[Floats], float]
) -> Estimate:
    """Give curves and joint terms the `degrees` of their contrasts of the fitted coefficients."""
    model, design = estimate.model, estimate.model.design
    curves = []
    for curve, smooth, columns in zip(estimate.curves, model.smooths, design.smooths, strict=True):
        contrasts = smooth.spline.unit_matrix(np.r_[smooth.bins, 0.5]) @ transform[columns]
        curves.append(_with_between(curve, degrees(contrasts)))
    joints = []
    for facts, (term, columns) in zip(estimate.joints, design.blocks(JointTerm), strict=True):
        contrasts = term.contrast(term.grid(5)) @ transform[columns]
        joints.append(_with_between(facts, degrees(contrasts)))
    return structs.replace(estimate, curves=curves, joints=joints)


def _with_between(facts: Facts, between: float) -> Facts:
    """A smooth's intervals and tests both rest on variances that have these degrees of freedom."""
    intervals, tests = (
        max(_joined(within, between), 1.0)
        for within in (facts.degrees, facts.test_degrees or facts.degrees)
    )
    return structs.replace(facts, degrees=intervals, test_degrees=tests)


def random_effects(
    directions: SitePrior,
    root: Floats,
    slope: Floats,
    variance: Callable[[Floats], Variance],
    design: Design,
    maps: Floats,
    noise: float,
) -> RandomEffects:
    """The root of `directions` is the axes in which L is `root`, and REML has this `slope` a site.

    `variance` is as in `Information`, and `maps` is any site's from `Design.uncentre`.
    """
    axes, count = directions.root, len(design.correlated)
    reported = maps[[place for place, _ in design.means], design.own_names] @ axes
    # At its optimum REML's slope has the axes of LL', and tells apart those of no variance.
    apart = root @ root.T - slope
    principal = np.linalg.eigh(apart[:count, :count])[1].T @ np.eye(count, len(root))
    curves = []
    for term, columns in design.site_curves:
        rows = axes[columns.start - design.common : columns.stop - design.common]
        parts = [rows[part] / np.sqrt(part.stop - part.start) for part in term.strata]
        whole = np.vstack(parts[: len(term.curve_strata)])
        curves.append([variance(each) for each in (whole, *parts)])
    prior = SitePrior(directions.fixed, axes @ root)
    return RandomEffects(
        prior=prior,
        covariance=noise * prior.root @ prior.root.T,
        linear=[variance(row[None]) for row in reported],
        curves=curves,
        axes=axes @ principal.T,
        principal=[variance(row[None]) for row in principal],
    )


def _joined(first: float, second: float) -> float:
    """Degrees of freedom for two sources of doubt about one variance."""
    return float(first * second / (first + second))


def _trace(one: Floats, other: Floats) -> float:
    """The sum over sites of the trace of a product."""
    return float(np.einsum("jik,jki->", one, other))
