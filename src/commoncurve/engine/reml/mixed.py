"""REML for the covariance of the sites' random coefficients, from their cross-products.

A site's r random coefficients are u ~ N(0, noise * LL'). Once its fixed coefficients are
eliminated, it has the cross-products G (r, r) among the random columns, B (r, K) with the common
ones and g with the outcome. With C = L(L'GL + I)^-1 L', it takes B'CB from A and B'Cg from b. So
the criterion becomes

    misfit(c - sum g'Cg - b'theta) + log|H| - log|S|+ + sum log|L'GL + I|,

and each evaluation is linear in the sites. Searching over L allows variances of zero. The lambdas
need no further sum over sites, so at each L they are taken to their own minimum by Newton's method.
There the criterion is flat in them, so its slope in L stays exact.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, cholesky

from commoncurve.engine.fitting.working import Working
from commoncurve.engine.reml.criterion import PenalisedFit, Problem
from commoncurve.engine.reml.profile import Range
from commoncurve.engine.reml.search import descend
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import (
    SitePrior,
    eliminate,
    scaled_eigh,
    small_inverses,
    summed_products,
    times,
)
from commoncurve.model.design import Design, Model, width

RUNAWAY = (
    "The random effects' variances have no finite estimate. That happens where nearly all events "
    "are at one site or level, or where its own coefficients give the outcome exactly."
)
MAX_EVALUATIONS = 2000
# Rounding in the criterion stops a search by its values at about this slope.
VALUE_PRECISION = 1e-5
# A search starts at least this far from a variance of zero, where the slope in L vanishes.
LEAST_START = 0.1


@dataclass(frozen=True)
class Mixed:
    """A working model as its random coefficients see it.

    The site's own coefficients are `fixed` @ f + `axes` @ u. The axes make the mean G near I, so
    the search does not depend on how terms are coded. Entry (i, j) of L is parameter
    `slots[i, j]`, or zero where that is -1. `problem` is in the basis `transform`, and has no
    random coefficients. `to_random` (m, r, q) maps a site's scores to those of u. The `lambdas`
    stay as they are, but for those with `spans`. A slope within `tolerance` counts as zero.
    `restriction` is the family's.

    Where weights or clusters make a site's g noisier than G says, `excess` (m, r, r) is the
    difference. The criterion then gains sum tr(C excess), so noise is not taken for variance.
    """

    fixed: Floats
    axes: Floats
    slots: Ints
    to_random: Floats
    gram: Floats
    arms: Floats
    rhs: Floats
    problem: Problem
    lambdas: Floats
    spans: dict[int, Range]
    tolerance: float
    excess: Floats | None
    restriction: float = 1.0

    def root(self, parameters: Floats) -> Floats:
        return np.append(parameters, 0.0)[self.slots]

    def root_of(self, prior: SitePrior) -> Floats:
        return np.asarray(np.linalg.lstsq(self.axes, prior.root)[0])

    def prior(self, root: Floats) -> SitePrior:
        return SitePrior(self.fixed, self.axes @ root)

    def alike(self, one: SitePrior, other: SitePrior, within: float = 0.05) -> bool:
        """Whether a typical site's V = I + LL' is too nearly the same to call for other lambdas."""
        first, second = (np.eye(len(L)) + L @ L.T for L in map(self.root_of, (one, other)))
        return bool(np.abs(np.linalg.solve(first, second - first)).max() < within)


@dataclass(frozen=True)
class Evaluation:
    """The fit at one L. With V = I + X LL' X', a site's `precision` is X'V^-1 X."""

    mixed: Mixed
    root: Floats

    @cached_property
    def _inner(self) -> tuple[Floats, float]:
        """The inverses of L'GL + I, and the sum of its log-determinants."""
        root = self.root
        return small_inverses(times(times(root.T, self.mixed.gram), root) + np.eye(root.shape[1]))

    @cached_property
    def posterior(self) -> Floats:
        """Each site's C."""
        return times(times(self.root, self._inner[0]), self.root.T)

    @cached_property
    def left(self) -> Floats:
        """I - GC, which takes a site's scores to what its shrunken coefficients leave of them."""
        return np.eye(len(self.root)) - times(self.mixed.gram, self.posterior)

    @cached_property
    def fit(self) -> PenalisedFit:
        """That of the common columns, once the random ones are eliminated."""
        mixed, problem = self.mixed, self.mixed.problem
        taken = np.einsum("jik,jk->ji", self.posterior, mixed.rhs)
        left = replace(
            problem,
            matrix=problem.matrix - summed_products(mixed.arms, times(self.posterior, mixed.arms)),
            vector=problem.vector - taken.ravel() @ mixed.arms.reshape(taken.size, -1),
            explained=problem.explained + float(np.vdot(taken, mixed.rhs)),
        )
        return descend(PenalisedFit(left, mixed.lambdas), mixed.spans, mixed.tolerance**2)[0]

    @property
    def inverse(self) -> Floats:
        return self.fit.inverse

    @cached_property
    def arms(self) -> Floats:
        """X'V^-1 Z, (m, r, K)."""
        return times(self.left, self.mixed.arms)

    @cached_property
    def precision(self) -> Floats:
        return times(self.left, self.mixed.gram)

    @cached_property
    def spread(self) -> Floats:
        """The covariance of `scores` if theta were known: the precision, and any excess."""
        if self.mixed.excess is None:
            return self.precision
        return self.precision + self.left @ self.mixed.excess @ self.left.swapaxes(1, 2)

    @cached_property
    def spent(self) -> Floats:
        """What estimating theta takes from that covariance."""
        flat = self.arms.reshape(-1, self.arms.shape[2]) @ self.inverse
        return flat.reshape(self.arms.shape) @ self.arms.swapaxes(1, 2)

    @cached_property
    def scores(self) -> Floats:
        """X'V^-1 times the residuals, (m, r), over the noise's standard deviation."""
        residuals = self.mixed.rhs - self.mixed.arms @ self.fit.theta
        noise = self.fit.problem.noise(self.fit.explained)
        return np.einsum("jik,jk->ji", self.left, residuals) / np.sqrt(noise)

    @property
    def criterion(self) -> float:
        total = self.fit.restricted(self.mixed.restriction) + self._inner[1]
        excess = self.mixed.excess
        return float(total + (0.0 if excess is None else np.vdot(self.posterior, excess)))

    @property
    def slope(self) -> Floats:
        """The derivative of the criterion by LL'."""
        return (self.spread - self.mixed.restriction * self.spent).sum(
            axis=0
        ) - self.scores.T @ self.scores


def as_mixed(
    working: Working, transform: Floats, fit: PenalisedFit, spans: dict[int, Range]
) -> Mixed:
    """A `fit` in the basis `transform` gives the scale, the degrees of freedom and the lambdas."""
    equations, design = working.informative, working.plan.model.design
    fixed, (_, own) = fixed_directions(working.plan.model, working.own_means), equations.gram.blocks
    schur = eliminate(equations.gram, equations.rhs, prior=SitePrior(fixed, fixed[:, :0]))
    left = np.eye(len(fixed)) - own @ schur.sites.inverse
    axes, slots = coordinates(design, (left @ own).mean(axis=0), own.mean(axis=0))
    to_random, matrix = axes.T @ left, transform.T @ schur.matrix @ transform
    # The fit's sum of squares lacks what the random coefficients explained, which is given back.
    explained = schur.explained - equations.schur.explained
    excess = working.excess
    if working.shape is not None:
        excess = working.shape.excess + (0.0 if excess is None else excess)
    return Mixed(
        fixed=fixed,
        axes=axes,
        slots=slots,
        to_random=to_random,
        gram=to_random @ own @ axes,
        arms=to_random @ (equations.gram.blocks[0] @ transform),
        rhs=np.einsum("jrq,jq->jr", to_random, equations.rhs[:, design.common :]),
        problem=replace(
            fit.problem, matrix=matrix, vector=transform.T @ schur.vector, explained=explained
        ),
        lambdas=fit.lambdas,
        spans=spans,
        tolerance=working.plan.model.family.precision,
        restriction=working.plan.model.family.restriction,
        excess=None if excess is None else to_random @ excess @ to_random.swapaxes(1, 2),
    )


def first_prior(working: Working) -> SitePrior:
    """A start at which the typical site is shrunk halfway."""
    model, design, each = (
        working.plan.model,
        working.plan.model.design,
        working.newton.gram.blocks[1],
    )
    own = each.mean(axis=0)
    if model.options.intercept == "random":
        within = np.diag(own) - (each[:, 0] ** 2 / each[:, :1, 0]).mean(axis=0)
        for place, _ in design.means[1:]:
            if (
                within[place - design.own_names.start]
                <= 1e-10 * np.diag(own)[place - design.own_names.start]
            ):
                raise CommonCurveError(
                    f"{design.names[place]!r} cannot be random: it does not vary within sites. "
                    "Name it in shared= instead."
                )
    return SitePrior(
        fixed_directions(working.plan.model, working.own_means), coordinates(design, own, own)[0]
    )


def best_prior(mixed: Mixed, start: SitePrior) -> tuple[SitePrior, PenalisedFit]:
    """Minimise the criterion, until its slope in L, in standard units, is within `tolerance`."""
    from scipy.optimize import minimize  # Only here, since it is slow to import.

    used, root = mixed.slots >= 0, mixed.root_of(start)
    root = cholesky(root @ root.T + LEAST_START**2 * np.eye(len(root)), lower=True)
    first = np.bincount(mixed.slots[used], root[used]) / np.bincount(mixed.slots[used])
    # In these units the criterion's curvature is about the same in every parameter.
    rows = np.hypot(1, np.linalg.norm(root, axis=1))[np.nonzero(used)[0]]
    units = np.bincount(mixed.slots[used], rows) / np.bincount(mixed.slots[used])
    units, least = units / np.sqrt(len(mixed.gram)), np.inf

    def objective(scaled: Floats) -> tuple[float, Floats]:
        """The criterion and its slope. The lambdas start from those of the best L so far."""
        nonlocal mixed, least
        found = Evaluation(mixed, mixed.root(scaled * units))
        if (value := found.criterion) < least:
            mixed, least = replace(mixed, lambdas=found.fit.lambdas), value
        slope = 2 * found.slope @ found.root
        return value, np.bincount(mixed.slots[used], slope[used]) * units

    options = {
        "gtol": max(mixed.tolerance, VALUE_PRECISION),
        "ftol": 1e-14,  # A smaller gain is rounding, which a line search would chase.
        "maxfun": MAX_EVALUATIONS,
        "maxcor": 30,
    }
    try:
        found = minimize(objective, first / units, jac=True, method="L-BFGS-B", options=options)
    except np.linalg.LinAlgError:
        raise CommonCurveError(RUNAWAY) from None
    if found.nfev > MAX_EVALUATIONS:
        raise CommonCurveError(RUNAWAY)
    best = _polished(objective, found.x) if mixed.tolerance < VALUE_PRECISION else found.x
    root = mixed.root(best * units)
    return mixed.prior(root), Evaluation(mixed, root).fit


def _polished(objective: Callable[[Floats], tuple[float, Floats]], start: Floats) -> Floats:
    """One Newton step on the slope, which is precise where the values are lost in rounding."""
    slope, step = objective(start)[1], 1e-5
    hessian = [(objective(start + step * unit)[1] - slope) / step for unit in np.eye(len(start))]
    end = start - np.linalg.lstsq(np.array(hessian), slope, rcond=1e-5)[0]
    return end if np.linalg.norm(objective(end)[1]) < np.linalg.norm(slope) else start


def fixed_directions(model: Model, means: Floats) -> Floats:
    """The columns (q, f) along which a site's coefficients move freely.

    A random intercept is the site's level at the `means`, over all sites, of its fixed terms. At
    zero it would depend on where each of them is measured from.
    """
    design = model.design
    directions = np.eye(len(design.random))
    if model.options.intercept == "random":
        named = width(design.own_named)
        directions[0, :named] -= means[:named]
    return directions[:, ~design.random]


def coordinates(design: Design, gram: Floats, whole: Floats) -> tuple[Floats, Ints]:
    """The `axes` and `slots` of `Mixed`, given the mean G before and after the fixed are gone.

    A random curve's line is correlated with the intercept and the slopes. Were it not, people who
    start high and drop out early would bend the mean curve.
    """
    named = design.correlated
    values, vectors, scale = scaled_eigh(gram[np.ix_(named, named)], np.diag(whole)[named])
    if (lost := values < 1e-10).any():
        curves = [f"s({term.label})" for term, _ in design.site_curves for _ in range(term.lines)]
        names = np.array([design.names[place] for place, _ in design.means] + curves)
        raise CommonCurveError(
            f"{listing(names[np.abs(vectors[:, lost]).max(axis=1) > 1e-4].tolist())} cannot be "
            "random: it does not vary within sites, or other terms repeat it."
        )
    axes = [np.eye(len(gram))[:, named] @ (vectors / np.sqrt(values) * scale[:, None])]
    count = len(named) * (len(named) + 1) // 2
    slots = [np.zeros((len(named), len(named)), np.int64)]
    slots[0][np.tril_indices(len(named))] = np.arange(1, count + 1)
    for term, columns in design.site_curves:
        for part in term.strata[bool(term.lines) :]:
            own = np.arange(part.start, part.stop) + columns.start - design.common
            axes.append(np.eye(len(gram))[:, own] / np.sqrt(np.diag(whole)[own].sum()))
            slots.append((count := count + 1) * np.eye(len(own), dtype=np.int64))
    return np.hstack(axes), block_diag(*slots).astype(np.int64) - 1
