"""The working model: the least-squares problem that one round of cross-products defines.

With the gradient g and G = U'WU at the coefficients beta, its normal equations are
G x = g + G beta. For a Gaussian outcome that is the model itself.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.fitting.quadrature import Shape, shape_of, with_present_weights
from commoncurve.engine.messages.exchange import Exchange, ask, check_rows
from commoncurve.engine.messages.rounds import (
    Linearisation,
    Point,
    Products,
    ProductsRequest,
    SiteProducts,
    SiteValues,
    whole,
)
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import Arrow, Schur, SitePrior, eliminate


@dataclass(frozen=True)
class NormalEquations:
    """Each site's G and right-hand side (m, P)."""

    gram: Arrow
    rhs: Floats
    prior: SitePrior | None = None

    @cached_property
    def schur(self) -> Schur:
        return eliminate(self.gram, self.rhs, prior=self.prior)


@dataclass(frozen=True)
class Working:
    """The sites' `sums` for the loss expanded `at` a point. `means` are the common columns'.

    `shape_sums` are the family's. With random effects, `own_means` are those of the own columns
    over all sites, and `prior` and `excess` (m, q, q) are as in `mixed`. `first_means` are the
    `site_means` of the first round.
    """

    plan: Plan
    at: Linearisation | None
    sums: SiteProducts
    shape_sums: Floats
    means: Floats
    own_means: Floats = field(default_factory=lambda: np.zeros(0))
    prior: SitePrior | None = None
    excess: Floats | None = None
    first_means: Floats | None = None

    @cached_property
    def point(self) -> Point:
        if self.at is not None:
            return self.at.point
        design = self.plan.model.design
        own = np.zeros((len(self.plan.names), design.size - design.common))
        return Point(np.zeros(design.common), SiteValues(values=own))

    @cached_property
    def shape(self) -> Shape | None:
        """That of the random coefficients' posterior, if the sums were averaged over its nodes."""
        used = self.at.posterior if self.at else None
        if used is None or self.sums.node_sums is None:
            return None
        return shape_of(used, self.gram.blocks[1], self.sums.node_sums[:, 0])

    @cached_property
    def gradient(self) -> Floats:
        return whole(self.sums.gradient)

    @cached_property
    def gram(self) -> Arrow:
        design = self.plan.model.design
        return Arrow(design.layout, whole(self.sums.gram), design.common)

    @cached_property
    def fitted_sums(self) -> Floats | float:
        """Each site's G times the point, which with the gradient makes the right-hand side."""
        return 0.0 if self.at is None else self.gram.times(self.point.stacked())

    @cached_property
    def newton(self) -> NormalEquations:
        """The equations whose solution is a safe step."""
        return NormalEquations(self.gram, self.gradient + self.fitted_sums, self.prior)

    @cached_property
    def discount(self) -> Floats:
        """The share of each site's information that is real.

        Bias reduction raises a site's fitted events above its observed ones, and G with them. But
        its pseudo-rows move with the fit and tell nothing, so only the recalibrated part counts.
        """
        moments = self.sums.moments
        if moments is None or self.at is None:
            return np.ones(len(self.plan.names))
        return moments.recalibrated_information / moments.information

    @cached_property
    def informative(self) -> NormalEquations:
        """The equations with G discounted, on which the smoothness and the covariance rest."""
        if (self.discount == 1).all():
            return self.newton
        share = self.discount[:, None]
        gram = replace(self.gram, values=self.gram.values * share)
        return NormalEquations(gram, self.gradient + self.fitted_sums * share, self.prior)

    @cached_property
    def column_sums(self) -> Floats:
        """Each site's U'W1, (m, P)."""
        design = self.plan.model.design
        if self.plan.model.options.intercept == "site":  # Then it is the intercept's row of G.
            return np.hstack([block[:, 0] for block in self.gram.blocks])
        return self.gram.times(np.broadcast_to(design.constant, self.gradient.shape))

    @property
    def information(self) -> Floats:
        """Each site's sum of W."""
        return self.column_sums @ self.plan.model.design.constant

    @property
    def site_means(self) -> Floats:
        """Each site's means of the common columns, weighted as at the start, (m, K)."""
        if self.first_means is not None:
            return self.first_means
        return self.column_sums[:, : len(self.means)] / self.information[:, None]

    @property
    def weights(self) -> Floats:
        """Each site's sum of the sampling weights s."""
        return self.plan.survey.counts.weights / self.plan.model.mean_weight

    @cached_property
    def totals(self) -> WorkingTotals:
        """All that adds over the sites."""
        plan, moments, schur = self.plan, self.sums.moments, self.informative.schur
        design, rows, rank = plan.model.design, plan.rows, self.newton.schur.sites.rank
        outcome = plan.census.sums(plan.model.formula.response.label)
        squares = design.layout.diagonal(self.gram.values)[:, design.shared]
        names = ("observed", "expected", "weighted_observed", "weighted_expected")
        noise = {name: float(getattr(moments, name).sum()) if moments else 0.0 for name in names}
        surplus = moments.recalibrated_score - self.gradient @ design.constant if moments else 0.0
        return WorkingTotals(
            rows=int(rows.sum()),
            rank=int(rank.sum()),
            crowding=float((rank**2 / rows).sum()),
            matrix=schur.matrix,
            vector=schur.vector,
            explained=schur.explained,
            loss=float(self.sums.loss.sum()),
            columns=self.means * rows.sum(),
            shared_squares=squares.sum(axis=0),
            information=float(self.information @ self.discount),
            discounted_expected=float(moments.expected @ self.discount) if moments else 0.0,
            surplus=float(np.sum(surplus)),
            outcome=float(outcome.sum()),
            trials=float(plan.census.trials().sum()),
            shape_sums=self.shape_sums,
            offset=float(plan.census.offsets().sum()),
            outcome_squares=float((outcome**2 / rows).sum()),
            **noise,
            **plan.model.family.further_totals(self),
        )

    def with_theta(self, theta: Floats) -> Point:
        """Theta, with each site's best coefficients for it."""
        return Point(theta, SiteValues(values=self.newton.schur.sites.coefficients(theta)))

    def with_prior(self, prior: SitePrior) -> "Working":
        """The same sums under another prior, keeping the products that do not depend on it."""
        other = replace(self, prior=prior)
        kept = {"gradient", "gram", "fitted_sums", "column_sums", "shape"} & vars(self).keys()
        vars(other).update({name: vars(self)[name] for name in kept})
        return other


def expand(
    plan: Plan, at: Linearisation | None = None, last: Working | None = None
) -> Exchange[Working]:
    """One round of cross-products. What only the first round finds comes from the `last`."""
    request = ProductsRequest(names=plan.names, model=plan.model, setup=plan.setup, at=at)
    reply = yield from ask(request, Products)
    check_rows(plan.names, reply.local.rows.sum(axis=1), plan.rows)
    if last is not None:
        found = replace(last, plan=plan, at=at, sums=reply.local, shape_sums=reply.total.shape_sums)
        if plan.model.options.mixed:
            found = replace(found, first_means=last.site_means)
        if (shape := found.shape) is not None:
            found = replace(found, sums=with_present_weights(found))
            vars(found)["shape"] = shape
        return found
    means, common = reply.total.columns / plan.rows.sum(), plan.model.design.common
    return Working(plan, at, reply.local, reply.total.shape_sums, means[:common], means[common:])
